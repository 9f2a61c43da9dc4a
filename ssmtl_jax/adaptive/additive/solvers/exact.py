"""The posterior given the sites, in time cubic in the labels. All traceable."""

import dataclasses
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.arrays import einsum, full_precision, matmul, padded_numbers, pytree
from ssmtl_jax._core.linalg import inverse_cholesky, invert
from ssmtl_jax._core.shapes import Array, Scalar
from ssmtl_jax.adaptive.additive.covariance import Covariance
from ssmtl_jax.adaptive.additive.families import Family
from ssmtl_jax.adaptive.additive.inputs import Points
from ssmtl_jax.adaptive.additive.posterior import Draws, Posterior
from ssmtl_jax.adaptive.additive.sites import ByLatent, Labels, Sites, settle_sites


@pytree
class Solved:
    """With T the sites' precisions, and m their means.

    Attributes:
        duals: α = (K + T⁻¹)⁻¹ m.
        explained: (K + T⁻¹)⁻¹.
        mean: Of the labels' latent values, and
        variance: their variance.
        divergence: KL(posterior ‖ prior).
    """

    duals: ByLatent
    explained: Float[Array, "latents rows rows"]
    mean: ByLatent
    variance: ByLatent
    divergence: Scalar

    @property
    def kernel_gradient(self) -> Float[Array, "rows rows"]:
        """Of the evidence bound in K: ½(ααᵀ - (K + T⁻¹)⁻¹), summed over the latent values."""
        return (matmul(self.duals.T, self.duals) - self.explained.sum(axis=0)) / 2


def _least_variance(like: Array) -> float:
    """Below this, a variance is rounding error."""
    return 1e-14 if like.dtype == jnp.float64 else 1e-6


def _balanced(kernel: Array, sites: Sites) -> tuple[Array, Array]:
    """√T, and B = I + √T K √T, whose eigenvalues are at least one."""
    root = jnp.sqrt(sites.precision)
    return root, jnp.eye(len(kernel), dtype=kernel.dtype) + root[..., None] * kernel * root[:, None]


def _through_inverse(balanced: Array, target: Array) -> tuple[Array, Array, Array, Array]:
    """B⁻¹, its diagonal, B⁻¹ target and log det B."""
    inverse, log_det = invert(balanced)
    diagonal = jnp.diagonal(inverse, axis1=1, axis2=2)
    return inverse, diagonal, einsum("lij,lj->li", inverse, target), log_det


@jax.custom_jvp
def _through_factor(balanced: Array, target: Array) -> tuple[Array, Array, Array, Array]:
    """The same, such that B⁻¹, which is half of the work, is only formed if it is used."""
    factor = inverse_cholesky(balanced)
    solution = einsum("lij,li->lj", factor, einsum("lij,lj->li", factor, target))
    log_det = -2 * jnp.log(jnp.diagonal(factor, axis1=1, axis2=2)).sum(axis=1)
    return matmul(factor.mT, factor), jnp.sum(factor**2, axis=1), solution, log_det


_through_factor.defjvp(partial(jax.jvp, _through_inverse))


def solve(kernel: Float[Array, "rows rows"], sites: Sites) -> Solved:
    root, balanced = _balanced(kernel, sites)
    inverse, kept, solution, log_det = _through_factor(balanced, sites.pull / root)
    duals = root * solution
    mean = matmul(duals, kernel)
    least = _least_variance(kernel)
    variance = ((1 - kept) / sites.precision).clip(least, jnp.diagonal(kernel) + least)
    divergence = (log_det.sum() + jnp.sum(kept - 1 + duals * mean)) / 2
    return Solved(duals, root[..., None] * inverse * root[:, None], mean, variance, divergence)


class ExactPosterior(Posterior):
    """Its fields are not public."""

    covariance: Covariance
    labeled: Points
    sites: Sites
    duals: ByLatent
    whitening: Float[Array, "latents rows rows"]  # W, with WᵀW = (K + T⁻¹)⁻¹

    @full_precision
    def marginals(self, rows: Points, run: int = 1) -> tuple[ByLatent, ByLatent]:
        cross = self.covariance(self.labeled, rows)
        left = self.covariance.diagonal(rows) - jnp.sum(matmul(self.whitening, cross) ** 2, axis=1)
        return matmul(self.duals, cross), jnp.maximum(left, _least_variance(left))

    @full_precision
    def joint(self, rows: Points, latents: Array = ...) -> Float[Array, "latents rows rows"]:
        known = matmul(self.whitening[latents], self.covariance(self.labeled, rows))
        return self.covariance(rows, rows) - matmul(known.mT, known)

    def means_given(self, pulls: Draws) -> Callable[[Points], Draws]:
        site_means = pulls / self.sites.precision[..., None]
        duals = matmul(self.whitening.mT, matmul(self.whitening, site_means))
        return lambda rows: matmul(self.covariance(rows, self.labeled), duals)


@jax.jit
@full_precision
def condition(covariance: Covariance, labeled: Points, sites: Sites) -> ExactPosterior:
    """The `Posterior` of any rows' latent values. Traceable and differentiable."""
    root, balanced = _balanced(covariance(labeled, labeled), sites)
    # Variances are then sums of squares, where the inverse itself would lose small ones in float32.
    factor = inverse_cholesky(balanced)
    solution = einsum("lij,li->lj", factor, einsum("lij,lj->li", factor, sites.pull / root))
    return ExactPosterior(covariance, labeled, sites, root * solution, factor * root[:, None])


@jax.jit
@full_precision
def _settle(covariance: Covariance, family: Family, labels: Labels) -> tuple[Family, Sites]:
    kernel = covariance(labels.rows, labels.rows)

    def marginals(sites: Sites) -> tuple[ByLatent, ByLatent]:
        solved = solve(kernel, sites)
        return solved.mean, solved.variance

    return settle_sites(marginals, family, labels, covariance.config)


@dataclasses.dataclass(frozen=True)
class Exact:
    """The `Solver` that factors the covariance of all labels."""

    is_exact = True
    run = 1

    def order(self, num_labels: int) -> np.ndarray:
        return padded_numbers(np.arange(num_labels))

    def settle(
        self, covariance: Covariance, family: Family, labels: Labels
    ) -> tuple[Covariance, Family, Sites]:
        family, sites = _settle(covariance, family, labels)
        return covariance, family, sites

    def condition(self, covariance: Covariance, labels: Labels, sites: Sites) -> Posterior:
        return condition(covariance, labels.rows, sites)
