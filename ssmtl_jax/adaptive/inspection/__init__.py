"""The numbers behind `ssmtl_jax.explain`. All on the host."""
