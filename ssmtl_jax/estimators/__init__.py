"""scikit-learn estimators over the functional core."""

from ssmtl_jax.estimators.ssmtl import SSMTLClassifier

__all__ = ["SSMTLClassifier"]
