"""What a fitted model has learnt about its outputs, groupings and views."""

import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.arrays import full_precision
from ssmtl_jax._core.compiling import safe_jit
from ssmtl_jax._core.moments import correlations
from ssmtl_jax._core.shapes import Array
from ssmtl_jax.adaptive.additive.prior.covariance import NUM_RELATIONS, OWN, Covariance
from ssmtl_jax.adaptive.ensemble import AdaptiveModel
from ssmtl_jax.adaptive.members.process import rule_variances


def output_correlations(model: AdaptiveModel) -> Float[Array, "outputs outputs"]:
    """Between the latent values of one row's outputs, leaving out the tasks' levels."""
    total = 0
    for weight, process in model.processes:
        covariance, loadings = process.covariance, process.loadings
        assert covariance.outputs is not None
        rules = rule_variances(covariance, loadings).sum() * np.asarray(covariance.outputs.rules)
        total += weight * (rules + covariance.row_root @ covariance.row_root.T)
    return correlations(np.asarray(total, float))


def grouping_scales(model: AdaptiveModel) -> Float[Array, " groupings"]:
    """The prior deviation of a level's effect on a typical row: for the tasks, then the others."""
    variances = np.sum(
        [weight * own.covariance.variances.sum(axis=0) for weight, own in model.processes],
        axis=0,
    )
    return np.sqrt(np.r_[variances[OWN], variances[NUM_RELATIONS:]])


def view_weights(model: AdaptiveModel) -> Float[Array, " views"]:
    """Each view's share of the variance of the rules."""
    total = sum(
        weight * np.asarray(_view_variances(process.covariance), float)
        for weight, process in model.processes
    )
    return total / np.sum(total)


@safe_jit
@full_precision
def _view_variances(covariance: Covariance) -> Float[Array, " views"]:
    return covariance.variances.sum(axis=1) @ covariance.view_weights
