"""The Laplace approximation at a mode, for any likelihood and prior."""

import jax
import jax.numpy as jnp
from jaxtyping import Float

from ssmtl_jax import limits
from ssmtl_jax._core.arrays import full_precision, pytree
from ssmtl_jax._core.linalg import invert
from ssmtl_jax._core.shapes import (
    Array,
    PyTree,
    Scalar,
    Weights,
)
from ssmtl_jax.ssmtl.likelihood import Likelihood
from ssmtl_jax.ssmtl.posterior import make_posterior
from ssmtl_jax.ssmtl.priors import Prior


@pytree
class Laplace:
    """A Gaussian over the flattened weights. A pooled model has a single task.

    Attributes:
        log_evidence: The log marginal likelihood. NaN if `mean` is not at a maximum.
    """

    mean: Weights
    covariance: Float[Array, "tasks weights tasks weights"]
    log_evidence: Scalar


@jax.jit
@full_precision
def laplace(likelihood: Likelihood, prior: Prior, params: PyTree) -> Laplace:
    """Approximate the posterior at `params`, from `fit`, with the true log-posterior's Hessian.

    The evidence is differentiable, through `fit` too, so hyperparameters can climb it. Traceable.

    Example:
        >>> import numpy as np, ssmtl_jax as sj
        >>> x = np.array([[-1.0], [1.0], [-2.0], [2.0]])
        >>> tasks = sj.make_tasks(x, [0, 1, None, None], ["a", "a", "b", "b"])
        >>> likelihood = sj.pnbc(tasks, sj.linear_basis(x))
        >>> params = sj.fit(likelihood, sj.Independent(v=2.0)).params
        >>> round(float(laplace(likelihood, sj.Independent(v=2.0), params).covariance[1, 0, 1, 0]))
        4
    """
    posterior, weights = make_posterior(likelihood, prior, params)
    rows = sum(blocks.labels.shape[0] * blocks.features.shape[1] for blocks in likelihood.groups)
    limits.check_memory(
        32.0 * weights.size * (weights.size + rows),
        f"The covariance of {weights.size:,} weights",
        "Use ssmtl_jax.adaptive, which never forms it.",
    )
    hessian = jax.hessian(posterior.log_density)(weights)
    covariance, log_det = invert(-hessian.reshape(weights.size, weights.size))
    volume = (weights.size * jnp.log(2 * jnp.pi) - log_det) / 2
    return Laplace(
        weights, covariance.reshape(hessian.shape), posterior.log_density(weights) + volume
    )
