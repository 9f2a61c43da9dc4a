"""The posterior given the sites, in time cubic in the labels. All traceable."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Float

from ssmtl_jax._core.arrays import einsum, full_precision, matmul, pytree
from ssmtl_jax._core.linalg import inverse_cholesky, invert
from ssmtl_jax._core.shapes import Array, Scalar
from ssmtl_jax.adaptive.additive.families import Family
from ssmtl_jax.adaptive.additive.inputs import Cells, Rows
from ssmtl_jax.adaptive.additive.kernels import Covariance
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
    variance = ((1 - kept) / sites.precision).clip(1e-6, jnp.diagonal(kernel))
    divergence = (log_det.sum() + jnp.sum(kept - 1 + duals * mean)) / 2
    return Solved(duals, root[..., None] * inverse * root[:, None], mean, variance, divergence)


@pytree
class ExactPosterior:
    """Gives the latent values of any rows. Its fields are not public."""

    covariance: Covariance
    labeled: Rows | Cells
    duals: ByLatent
    whitening: Float[Array, "latents rows rows"]  # W, with WᵀW = (K + T⁻¹)⁻¹

    def marginals(self, rows: Rows | Cells, run: int = 1) -> tuple[ByLatent, ByLatent]:
        """Their means and variances, without any offset.

        It may save time to promise that each `run` consecutive rows are of one task.
        """
        cross = self.covariance(self.labeled, rows)
        known = jnp.sum(matmul(self.whitening, cross) ** 2, axis=1)
        return matmul(self.duals, cross), jnp.maximum(self.covariance.diagonal(rows) - known, 1e-6)

    def joint(self, rows: Rows | Cells, latents: Array = ...) -> Float[Array, "latents rows rows"]:
        """Their covariances."""
        known = matmul(self.whitening[latents], self.covariance(self.labeled, rows))
        return self.covariance(rows, rows) - matmul(known.mT, known)


@jax.jit
def condition(covariance: Covariance, labeled: Rows | Cells, sites: Sites) -> ExactPosterior:
    """The posterior for predicting. Traceable, and its mean is differentiable."""
    kernel = covariance(labeled, labeled)
    root, balanced = _balanced(kernel, sites)
    # A sum of squares, where the inverse itself would lose small variances in float32.
    whitening = inverse_cholesky(jax.lax.stop_gradient(balanced)) * root[:, None]
    return ExactPosterior(covariance, labeled, solve(kernel, sites).duals, whitening)


@jax.jit
@full_precision
def settle(covariance: Covariance, family: Family, labels: Labels) -> tuple[Family, Sites]:
    """Fit the sites and the family to all labels, under a kernel learnt from some."""
    kernel = covariance(labels.rows, labels.rows)

    def marginals(sites: Sites) -> tuple[ByLatent, ByLatent]:
        solved = solve(kernel, sites)
        return solved.mean, solved.variance

    return settle_sites(marginals, family, labels, covariance.config)
