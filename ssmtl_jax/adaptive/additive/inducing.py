"""The posterior of many labels, through inducing rows, in time linear in labels and tasks.

The latent value is φ(x, t)·w + ψ_t(x)·u_t: Nyström features of the terms that tasks share, and of
each task's own terms. A task's u_t is integrated out on its own, which leaves a system in w.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, Int

from ssmtl_jax._core.arrays import einsum, full_precision, matmul, pytree
from ssmtl_jax._core.linalg import inverse_cholesky
from ssmtl_jax._core.shapes import Array, Scalar
from ssmtl_jax.adaptive.additive.families import Family
from ssmtl_jax.adaptive.additive.inputs import Rows
from ssmtl_jax.adaptive.additive.kernels import OWN, Covariance
from ssmtl_jax.adaptive.additive.sites import ByLatent, Labels, Sites, settle_sites

_JITTER = 1e-4
_BLOCKS_AT_ONCE = 32


class Layout(NamedTuple):
    """Label numbers. The labels themselves come in blocks of equal size, each of one task."""

    block_task: Int[Array, " blocks"]
    shared: Int[Array, " shared"]
    own: Int[Array, "tasks own"]  # -1 pads; the last task has none, and stands for new ones


class Weights(NamedTuple):
    """One latent value's posterior. Given w, u_t has the mean own_mean - coupling · w."""

    shared_mean: Float[Array, " shared"]
    shared_root: Float[Array, "shared shared"]  # R, with the covariance RᵀR
    own_mean: Float[Array, "tasks own"]
    own_root: Float[Array, "tasks own own"]
    coupling: Float[Array, "tasks own shared"]

    def parts(self, phi: Array, psi: Array, task: Array) -> tuple[Array, Array, Array]:
        """For blocks of rows: the means, and the loadings on w's and u_t's independent noise."""

        def one_block(block: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            phi, psi, task = block
            left = phi - matmul(psi, self.coupling[task])
            return matmul(psi, self.own_mean[task]), left, matmul(psi, self.own_root[task].T)

        mean, left, own = jax.lax.map(one_block, (phi, psi, task), batch_size=_BLOCKS_AT_ONCE)
        return mean + matmul(left, self.shared_mean), matmul(left, self.shared_root.T), own

    def marginals(self, phi: Array, psi: Array, task: Array) -> tuple[Array, Array]:
        mean, shared, own = self.parts(phi, psi, task)
        return mean.ravel(), 1e-6 + (jnp.sum(shared**2, -1) + jnp.sum(own**2, -1)).ravel()


@pytree
class Basis:
    covariance: Covariance
    shared: Rows
    own: Rows
    shared_whitening: Float[Array, "shared shared"]
    own_whitening: Float[Array, "tasks own own"]

    def __call__(self, rows: Rows, block_task: Array) -> tuple[Array, Array, Array]:
        """φ and ψ for rows in blocks of one task, and each row's variance that they miss."""
        blocks = jax.tree.map(
            lambda a: a.reshape(len(block_task), len(a) // len(block_task), *a.shape[1:]), rows
        )

        def one_block(pair: tuple[Rows, Scalar]) -> tuple[Array, Array]:
            block, task = pair
            psi = matmul(self.covariance(block, self.own[task], OWN), self.own_whitening[task].T)
            return self.covariance(block, self.shared, ~OWN), psi

        cross, psi = jax.lax.map(one_block, (blocks, block_task), batch_size=_BLOCKS_AT_ONCE)
        phi = matmul(cross, self.shared_whitening.T)
        kept = jnp.sum(phi**2, axis=-1) + jnp.sum(psi**2, axis=-1)
        return phi, psi, self.covariance.diagonal(rows) - kept.ravel()


@pytree
class InducingPosterior:
    """As `ExactPosterior`. The family's noise has taken up what the basis typically misses."""

    basis: Basis
    weights: Weights  # with a leading axis for the latent values
    typically_missed: Scalar

    def marginals(self, rows: Rows, run: int = 1) -> tuple[ByLatent, ByLatent]:
        features, missed = self._features(rows, run)
        means, variances = _marginals(self.weights, *features)
        return means, variances + missed

    def joint(self, rows: Rows, latents: Array = ...) -> Float[Array, "latents rows rows"]:
        features, missed = self._features(rows, 1)

        def one_latent(weights: Weights) -> Array:
            _, shared, own = (part[:, 0] for part in weights.parts(*features))
            return matmul(shared, shared.T) + matmul(own, own.T) * (rows.task[:, None] == rows.task)

        chosen = jax.tree.map(lambda leaf: leaf[latents], self.weights)
        return jax.lax.map(one_latent, chosen) + jnp.diag(missed)

    def _features(self, rows: Rows, run: int) -> tuple[tuple[Array, Array, Array], Array]:
        task = jnp.minimum(rows.task[::run], len(self.basis.own_whitening) - 1)
        phi, psi, missed = self.basis(rows, task)
        return (phi, psi, task), jnp.maximum(missed - self.typically_missed, 0)


def _whitening(kernel: Array, is_real: Bool[Array, " rows"]) -> Array:
    """L⁻¹ for the real inducing rows, and zero for padding."""
    ridge = jnp.where(is_real, _JITTER * jnp.diagonal(kernel).max(), 1)
    return inverse_cholesky(kernel * is_real * is_real[:, None] + jnp.diag(ridge)) * is_real


def _basis(covariance: Covariance, rows: Rows, layout: Layout) -> Basis:
    shared, own = rows[layout.shared], rows[layout.own]
    shared_whitening = _whitening(covariance(shared, shared, ~OWN), layout.shared >= 0)
    kernels = jax.vmap(lambda one: covariance(one, one, OWN))(own)
    return Basis(
        covariance, shared, own, shared_whitening, jax.vmap(_whitening)(kernels, layout.own >= 0)
    )


def _solve(phi: Array, psi: Array, layout: Layout, precision: Array, pull: Array) -> Weights:
    precision, pull = precision.reshape(psi.shape[:2]), pull.reshape(psi.shape[:2])

    def by_task(subscripts: str, *operands: Array) -> Array:
        return jax.ops.segment_sum(
            einsum(subscripts, *operands), layout.block_task, len(layout.own)
        )

    weighted = psi * precision[..., None]
    own_identity, identity = (jnp.eye(x.shape[-1], dtype=x.dtype) for x in (psi, phi))
    own_root = inverse_cholesky(own_identity + by_task("brp,brq->bpq", weighted, psi))
    own_covariance = matmul(own_root.mT, own_root)
    coupling = matmul(own_covariance, by_task("brp,brm->bpm", weighted, phi))
    own_pull = by_task("brp,br->bp", psi, pull)
    # Schur's complement as a sum of squares, since its usual difference cancels in float32.
    left = (phi - matmul(psi, coupling[layout.block_task])).reshape(-1, phi.shape[-1])
    schur = matmul(left.T * precision.ravel(), left) + einsum("tpm,tpn->mn", coupling, coupling)
    root = inverse_cholesky(identity + schur)
    mean = matmul(root.T, matmul(root, matmul(pull.ravel(), left)))
    return Weights(mean, root, einsum("tpq,tq->tp", own_covariance, own_pull), own_root, coupling)


def _posterior(phi: Array, psi: Array, layout: Layout, sites: Sites) -> Weights:
    """With a leading axis for the latent values."""
    return jax.lax.map(lambda site: _solve(phi, psi, layout, site.precision, site.pull), sites)


def _marginals(weights: Weights, phi: Array, psi: Array, task: Array) -> tuple[ByLatent, ByLatent]:
    return jax.lax.map(lambda one: one.marginals(phi, psi, task), weights)


@jax.jit
@full_precision
def settle(
    covariance: Covariance, family: Family, labels: Labels, layout: Layout
) -> tuple[Family, Sites]:
    """Fit the sites and the family to all labels, under a kernel learnt from some. Traceable."""
    assert isinstance(labels.rows, Rows)
    phi, psi, _ = _basis(covariance, labels.rows, layout)(labels.rows, layout.block_task)

    def marginals(sites: Sites) -> tuple[ByLatent, ByLatent]:
        return _marginals(_posterior(phi, psi, layout, sites), phi, psi, layout.block_task)

    return settle_sites(marginals, family, labels, covariance.config)


@jax.jit
@full_precision
def condition(
    covariance: Covariance, labels: Labels, layout: Layout, sites: Sites
) -> InducingPosterior:
    """The posterior for predicting. Traceable."""
    assert isinstance(labels.rows, Rows)
    basis = _basis(covariance, labels.rows, layout)
    phi, psi, missed = basis(labels.rows, layout.block_task)
    typical = jnp.average(missed, weights=labels.weight)
    return InducingPosterior(basis, _posterior(phi, psi, layout, sites), typical)
