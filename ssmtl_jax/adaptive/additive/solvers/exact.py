"""The posterior given the sites, in time cubic in the labels. All traceable."""

import dataclasses
from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import Float

from ssmtl_jax._core import devices, triangles
from ssmtl_jax._core.arrays import (
    full_precision,
    like,
    namespace,
    padded_numbers,
    project,
    pytree,
)
from ssmtl_jax._core.blas import one_blas_thread
from ssmtl_jax._core.compiling import safe_jit
from ssmtl_jax._core.shapes import Array, Key, Scalar
from ssmtl_jax.adaptive.additive import pieces
from ssmtl_jax.adaptive.additive.families import Family
from ssmtl_jax.adaptive.additive.inputs import Points
from ssmtl_jax.adaptive.additive.prior.covariance import Covariance
from ssmtl_jax.adaptive.additive.sites import ByLatent, Labels, Sites, settle_sites
from ssmtl_jax.adaptive.additive.solvers.posterior import Draws, Posterior, draw_posterior

Whitening = Float[Array, "#latents rows rows"]
"""The lower triangular W, with WᵀW = (K + T⁻¹)⁻¹.

Variances are then sums of squares, where the inverse itself would lose small ones in float32.
"""


@pytree
class Solved:
    """With T the sites' precisions, and m their means.

    Attributes:
        duals: α = (K + T⁻¹)⁻¹ m.
        mean: Of the labels' latent values, and
        variance: their variance.
        divergence: KL(posterior ‖ prior).
    """

    duals: ByLatent
    whitening: Whitening
    mean: ByLatent
    variance: ByLatent
    divergence: Scalar

    @property
    def kernel_gradient(self) -> Float[Array, "rows rows"]:
        """Of the evidence bound in K: ½(ααᵀ - (K + T⁻¹)⁻¹), summed over the latent values."""
        sharers = len(self.duals) // len(self.whitening)
        gradient = triangles.summed_squares(self.whitening)
        gradient *= -sharers / 2
        gradient += project(self.duals.T, self.duals / 2)
        return gradient


def _least_variance(values: Array) -> float:
    """Below this, a variance is rounding error."""
    return 1e-14 if values.dtype == np.float64 else 1e-6


def _jitter(kernel: Float[Array, "rows rows"], sites: Sites) -> ByLatent:
    """What K's diagonal needs so that its rounding errors cannot outweigh the labels' noise.

    It is zero unless the labels are nearly exact.
    """
    rounding = float(np.finfo(kernel.dtype).eps) * len(kernel) * kernel.diagonal()
    return (rounding - 0.5 / sites.precision).clip(0)


def solve(kernel: Float[Array, "rows rows"], sites: Sites) -> Solved:
    """Through B = I + √T K √T, whose eigenvalues are at least one."""
    xp, (count, size) = namespace(kernel, sites), sites.precision.shape
    root = xp.sqrt(sites.precision)
    balanced = root[..., None] * kernel
    balanced *= root[:, None]
    jitter = _jitter(kernel, sites)
    balanced += (1 + jitter * sites.precision)[:, None] * xp.eye(size, dtype=kernel.dtype)
    factor = triangles.inverse_factors(balanced)
    kept, log_det = triangles.squared_norms(factor), -2 * xp.log(factor.diagonal(0, 1, 2))
    targets = (sites.pull / root).reshape(count, -1, size)
    duals = root * project(project(targets, factor.mT), factor).reshape(-1, size)
    mean, least = project(duals, kernel) + jitter * duals, _least_variance(kernel)
    variance = ((1 - kept) / sites.precision).clip(least, kernel.diagonal() + least)
    factor *= root[:, None]
    return Solved(duals, factor, mean, variance, xp.sum(log_det + kept - 1 + duals * mean) / 2)


class ExactPosterior(Posterior):
    """Its fields are not public."""

    covariance: Covariance
    labeled: Points
    sites: Sites
    duals: ByLatent
    whitening: Whitening

    def marginals(self, rows: Points, run: int = 1) -> tuple[ByLatent, ByLatent]:
        mean, variance = _marginals(self, rows)
        return like(mean, self.duals), like(variance, self.duals)

    def joint(self, rows: Points, latents: Array = ...) -> Float[Array, "latents rows rows"]:
        return like(_joint(self, rows, self.sites.systems(latents)), self.duals)

    def variances_of_sums(
        self, rows: Points, weights: Float[Array, "latents sums rows"]
    ) -> Float[Array, " sums"]:
        return _variances_of_sums(self, rows, weights)

    def means_given(self, pulls: Draws) -> Callable[[Points], Draws]:
        site_means = pulls / self.sites.precision[..., None]
        duals = project(self.whitening.mT, project(self.whitening, site_means))
        return lambda rows: project(pieces.gram(self.covariance, rows, self.labeled), duals)

    def sample_for_host(self, key: Key, rows: Points, count: int) -> Float[Array, "count _ rows"]:
        with devices.on_host(), one_blas_thread():
            return draw_posterior(jax.device_get(self), key, rows, count)


@pieces.whole_or_in_pieces
def _marginals(posterior: ExactPosterior, rows: Points) -> tuple[ByLatent, ByLatent]:
    cross = pieces.gram(posterior.covariance, posterior.labeled, rows)
    prior = pieces.diagonal(posterior.covariance, rows)
    left = prior - triangles.squared_norms(triangles.products(posterior.whitening, cross))
    mean, xp = project(posterior.duals, cross), namespace(cross)
    return mean, xp.broadcast_to(xp.maximum(left, _least_variance(left)), mean.shape)


@pieces.whole_or_in_pieces
def _joint(posterior: ExactPosterior, rows: Points, systems: Array) -> Array:
    cross = pieces.gram(posterior.covariance, posterior.labeled, rows)
    known = triangles.products(posterior.whitening[systems], cross)
    return pieces.gram(posterior.covariance, rows) - project(known.mT, known)


@pieces.whole_or_in_pieces
def _variances_of_sums(posterior: ExactPosterior, rows: Points, weights: Array) -> Array:
    """The sums are taken first, so no latent value needs a covariance of the rows."""
    prior = project(weights, pieces.gram(posterior.covariance, rows)) * weights
    cross = project(weights, pieces.gram(posterior.covariance, rows, posterior.labeled))
    known = project(cross, posterior.whitening.mT)
    return prior.sum(axis=(0, 2)) - (known**2).sum(axis=(0, 2))


@safe_jit
@full_precision
def condition(covariance: Covariance, labeled: Points, sites: Sites) -> ExactPosterior:
    """The `Posterior` of any rows' latent values. Traceable and differentiable."""
    return _condition(covariance, labeled, sites)


@pieces.whole_or_in_pieces
def _condition(covariance: Covariance, labeled: Points, sites: Sites) -> ExactPosterior:
    solved = solve(pieces.gram(covariance, labeled), sites)
    return ExactPosterior(covariance, labeled, sites, solved.duals, solved.whitening)


@pieces.whole_or_in_pieces
def _settle(
    covariance: Covariance, family: Family, labels: Labels, sites: Sites, sweeps: Scalar
) -> tuple[Family, Sites]:
    kernel = pieces.gram(covariance, labels.rows)

    def marginals(sites: Sites) -> tuple[ByLatent, ByLatent]:
        solved = solve(kernel, sites)
        return solved.mean, solved.variance

    return settle_sites(marginals, family, labels, sites, sweeps, covariance.config)


@dataclasses.dataclass(frozen=True)
class Exact:
    """The `Solver` that factors the covariance of all labels."""

    is_exact = True
    run = 1

    def order(self, num_labels: int) -> np.ndarray:
        return padded_numbers(np.arange(num_labels))

    def settle(
        self, covariance: Covariance, family: Family, labels: Labels, sites: Sites, sweeps: int
    ) -> tuple[Covariance, Family, Sites]:
        family, sites = _settle(covariance, family, labels, sites, sweeps)
        return covariance, family, sites

    def condition(self, covariance: Covariance, labels: Labels, sites: Sites) -> Posterior:
        return _condition(covariance, labels.rows, sites)
