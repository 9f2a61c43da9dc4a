"""What a fitted model has learnt about its outputs, groupings and views. On the host."""

import jax
import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.arrays import full_precision
from ssmtl_jax._core.moments import correlations
from ssmtl_jax._core.shapes import Array
from ssmtl_jax.adaptive.additive.kernels import KERNELS, OWN, Covariance
from ssmtl_jax.adaptive.members import typical_variances
from ssmtl_jax.adaptive.model import AdaptiveModel


def output_correlations(model: AdaptiveModel) -> Float[Array, "outputs outputs"]:
    """Between the latent values of one row's outputs, leaving out the tasks' levels."""
    total = 0
    for member in model.members:
        covariance, prepared = member.covariance, model.problem.prepared
        assert covariance.outputs is not None
        variances = typical_variances(covariance, member.loadings(prepared), prepared)
        rules = np.sum([*variances.values()]) * np.asarray(covariance.outputs.rules)
        total += member.weight * (rules + covariance.row_root @ covariance.row_root.T)
    return correlations(np.asarray(total, float))


def grouping_scales(model: AdaptiveModel) -> Float[Array, " groupings"]:
    """The prior deviation of a level's effect on a typical row: for the tasks, then the others."""
    blocks, found = (None, *model.problem.prepared.maps.blocks), []
    is_present = [KERNELS[name].block in blocks for name, _ in model.problem.config.terms]
    for member in model.members:
        variances = member.covariance.variances[is_present].sum(axis=0)
        found.append(member.weight * np.r_[variances[OWN.argmax()], variances[len(OWN) :]])
    return np.sqrt(np.sum(found, axis=0))


def view_weights(model: AdaptiveModel) -> Float[Array, " views"]:
    """Each view's share of the variance of the rules."""
    total = sum(m.weight * np.asarray(_view_variances(m.covariance), float) for m in model.members)
    return total / np.sum(total)


@jax.jit
@full_precision
def _view_variances(covariance: Covariance) -> Float[Array, " views"]:
    return sum(
        variances.sum() * covariance.view_weights(number)
        for number, variances in enumerate(covariance.variances)
    )
