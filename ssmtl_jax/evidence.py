"""The Laplace approximation at a mode, for any likelihood and prior."""

import jax
import jax.numpy as jnp

from ssmtl_jax import limits
from ssmtl_jax._arrays import Array, PyTree, full_precision, pytree
from ssmtl_jax._linalg import invert
from ssmtl_jax.likelihood import Likelihood
from ssmtl_jax.posterior import make_posterior
from ssmtl_jax.priors import Prior


@pytree
class Laplace:
    """A Gaussian over the flattened weights. A pooled model has a single task.

    Attributes:
        mean: (tasks, weights).
        covariance: (tasks, weights, tasks, weights).
        log_evidence: The log marginal likelihood. NaN if `mean` is not at a maximum.
    """

    mean: Array
    covariance: Array
    log_evidence: Array


@jax.jit
@full_precision
def laplace(likelihood: Likelihood, prior: Prior, params: PyTree) -> Laplace:
    """Approximate the posterior at `params`, from `fit`, with the true log-posterior's Hessian.

    The evidence is differentiable, through `fit` too, so hyperparameters can climb it.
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
