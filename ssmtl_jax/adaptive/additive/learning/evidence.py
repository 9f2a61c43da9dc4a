"""The evidence as a function of the hyperparameters alone, with the sites settled for them."""

import jax.numpy as jnp

from ssmtl_jax._core.arrays import full_precision
from ssmtl_jax._core.compiling import safe_jit
from ssmtl_jax._core.shapes import Scalar
from ssmtl_jax.adaptive.additive.learning.fixed_point import settled_sites
from ssmtl_jax.adaptive.additive.learning.steps import State
from ssmtl_jax.adaptive.additive.sites import Labels, site_evidence
from ssmtl_jax.adaptive.additive.solvers import exact


@safe_jit
@full_precision
def log_evidence(labels: Labels, state: State) -> Scalar:
    """log p(y | hyperparameters), without their prior. Traceable.

    It is exact for `Gaussian` and `Real`, and otherwise the estimate that `fit` climbs. The sites
    are settled first, so it suits optax and NUTS: see `State.with_hyperparameters`. Where they do
    not settle, it is NaN, which a sampler takes for a step to refuse.
    """
    kernel, rate = state.covariance(labels.rows, labels.rows), state.covariance.config.site_rate
    sites, has_settled = settled_sites(kernel, state.family, labels, state.sites, rate)
    solved = exact.solve(kernel, sites)
    fit = site_evidence(state.family, labels, sites, solved.mean, solved.variance)
    return (fit - solved.divergence) * jnp.where(has_settled, 1, jnp.nan)
