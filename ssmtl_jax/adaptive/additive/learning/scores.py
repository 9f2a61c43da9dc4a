"""Class probabilities, and how well a fit explains its own labels. On the host."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.arrays import matmul
from ssmtl_jax._core.blas import one_blas_thread
from ssmtl_jax._core.shapes import Array, Mask, Scalar
from ssmtl_jax.adaptive.additive import pieces
from ssmtl_jax.adaptive.additive.families import Family, Latents
from ssmtl_jax.adaptive.additive.learning.steps import State
from ssmtl_jax.adaptive.additive.prior.covariance import Covariance
from ssmtl_jax.adaptive.additive.sites import ByLatent, Labels, Sites, over_labels, site_evidence
from ssmtl_jax.adaptive.additive.solvers import exact

Classes = Float[Array, " classes"]


def _log_odds(log_chances: Float[Array, "*batch classes"]) -> Float[Array, "*batch classes"]:
    """log p - log(1 - p). For the likeliest class, 1 - p is summed, since it would cancel."""
    is_top = jnp.arange(log_chances.shape[-1]) == log_chances.argmax(axis=-1, keepdims=True)
    others = jnp.where(is_top, -jnp.inf, log_chances)
    top_rest = jax.nn.logsumexp(others, axis=-1, keepdims=True)
    return log_chances - jnp.where(is_top, top_rest, jnp.log1p(-jnp.exp(others)))


def _class_log_chances(
    family: Family, mean: Latents, variance: Latents, task: Scalar, classes: Classes
) -> tuple[Float[Array, "nodes classes"], Float[Array, " nodes"]]:
    """Each class's log probability at each node of the quadrature, and the nodes' weights."""
    latents, weights = family.at_nodes(mean, variance)
    return jax.vmap(family.class_log_probs, (0, None, None))(latents, classes, task), weights


def class_chances(
    family: Family, mean: Latents, variance: Latents, task: Scalar, classes: Classes
) -> Classes:
    """For one row, the probabilities of some or all `classes`. Traceable and differentiable."""
    log_chances, weights = _class_log_chances(family, mean, variance, task, classes)
    return matmul(weights, jnp.exp(log_chances))


def class_summary(
    family: Family, mean: Latents, variance: Latents, task: Scalar, classes: Classes
) -> Float[Array, "3 classes"]:
    """For one row and all `classes`: each one's probability, and its log odds' mean and variance.

    Traceable.
    """
    log_chances, weights = _class_log_chances(family, mean, variance, task, classes)
    log_odds = _log_odds(log_chances)
    centre = matmul(weights, log_odds)
    return jnp.stack(
        [matmul(weights, jnp.exp(log_chances)), centre, matmul(weights, (log_odds - centre) ** 2)]
    )


def evidence(labels: Labels, state: State) -> float:
    """The estimate of log p(y), at the sites that the state has."""
    mean, variance, divergence = _solve(state.covariance, labels, state.sites)
    return float(_site_evidence(state.family, labels, state.sites, mean, variance) - divergence)


def left_out(covariance: Covariance, labels: Labels, sites: Sites) -> tuple[ByLatent, ByLatent]:
    """Each label's latent means and variances given the others: its marginal, less its own site."""
    mean, variance = map(np.asarray, _solve(covariance, labels, sites)[:2])
    return without_own_sites(mean, variance, sites, labels.weight)


def without_own_sites(
    mean: ByLatent, variance: ByLatent, sites: Sites, weight: Array
) -> tuple[ByLatent, ByLatent]:
    # A weight of two stands for two labels, of which one is taken out.
    share = 1 / np.maximum(weight, 1)
    variance = variance / np.maximum(1 - share * sites.precision * variance, 1e-4)
    mean = mean - share * variance * (sites.pull - sites.precision * mean)
    return mean, np.broadcast_to(variance, mean.shape)


def given_some(
    kernel: Float[Array, "labels labels"], sites: Sites, shown: Mask, asked: Mask
) -> tuple[ByLatent, ByLatent]:
    """The latent means and variances of the labels `asked` about, given those `shown`."""
    cross, prior = kernel[np.ix_(shown, asked)], kernel.diagonal()[asked]
    with one_blas_thread():
        solved = exact.solve(kernel[np.ix_(shown, shown)], sites.take(np.flatnonzero(shown)))
        mean, known = solved.duals @ cross, np.sum((solved.whitening @ cross) ** 2, axis=1)
    return mean, np.broadcast_to((prior - known).clip(1e-6), mean.shape)


@pieces.whole_or_in_pieces
def _solve(covariance: Covariance, labels: Labels, sites: Sites) -> tuple[Array, Array, Scalar]:
    solved = exact.solve(pieces.gram(covariance, labels.rows), sites)
    return solved.mean, solved.variance, solved.divergence


_site_evidence = over_labels(site_evidence)
