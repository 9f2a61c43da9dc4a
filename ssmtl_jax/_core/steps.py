"""Soft steps along a number, which let a linear kernel find curves and thresholds."""

from jaxtyping import Float

from ssmtl_jax._core.arrays import namespace
from ssmtl_jax._core.shapes import Array


def soft_steps(scores: Float[Array, "*batch"], thresholds: Array) -> Float[Array, "*batch steps"]:
    """From -1 to 1 as a score passes each of the evenly spaced `thresholds`. Traceable."""
    return namespace(scores).tanh((scores[..., None] - thresholds) * (len(thresholds) / 2))
