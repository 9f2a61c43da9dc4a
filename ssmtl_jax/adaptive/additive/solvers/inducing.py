"""The posterior of many labels, through inducing rows, in time linear in labels and tasks.

The latent value is φ(x, t)·w + ψ_t(x)·u_t: Nyström features of the terms that tasks share, and of
each task's own terms. A task's u_t is integrated out on its own, which leaves a system in w.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from ssmtl_jax._core.arrays import einsum, map_in_batches, matmul, namespace, pytree
from ssmtl_jax._core.linalg import inverse_cholesky
from ssmtl_jax._core.shapes import Array, Positions, Scalar
from ssmtl_jax.adaptive.additive import pieces
from ssmtl_jax.adaptive.additive.families import Family
from ssmtl_jax.adaptive.additive.inputs import Points, Rows
from ssmtl_jax.adaptive.additive.prior.covariance import OWN, Covariance
from ssmtl_jax.adaptive.additive.sites import ByLatent, Labels, Sites, settle_sites
from ssmtl_jax.adaptive.additive.solvers.posterior import Draws, Posterior

_JITTER = 1e-4
_BLOCKS_AT_ONCE = 32
_REFINEMENTS = 2
_MOST_ROUNDING = 0.5


class Layout(NamedTuple):
    """Label numbers. The labels themselves come in blocks of equal size, each of one task."""

    block_task: Int[Array, " blocks"]
    shared: Int[Array, " shared"]
    own: Int[Array, "tasks own"]  # -1 pads; the last task has none, and stands for new ones


class Weights(NamedTuple):
    """The posterior of the latent values that share their sites' precisions.

    Given w, u_t has the mean own_mean - coupling · w.
    """

    shared_mean: Float[Array, "shared sharers"]
    shared_root: Float[Array, "shared shared"]  # R, with the covariance RᵀR
    own_mean: Float[Array, "tasks own sharers"]
    own_root: Float[Array, "tasks own own"]
    coupling: Float[Array, "tasks own shared"]

    @property
    def own_means(self) -> Float[Array, "tasks own sharers"]:
        """Of u_t, whatever w is."""
        return self.own_mean - matmul(self.coupling, self.shared_mean)

    def given(
        self, phi: Array, psi: Array, task: Array, precision: Array, pull: Array
    ) -> "Weights":
        """With the means for these pulls, (blocks, rows, sharers).

        Nearly exact labels leave float32's factors inexact, so each further pass solves for what
        the last one left.
        """

        def refined(_: Scalar, means: tuple[Array, Array]) -> tuple[Array, Array]:
            shared, own = means[0], means[1] - matmul(self.coupling, means[0])
            left = pull - precision[..., None] * (matmul(phi, shared) + matmul(psi, own[task]))
            own_pull = jax.ops.segment_sum(matmul(psi.mT, left), task, len(own)) - own
            shared_pull = einsum("brm,brc->mc", phi, left) - shared
            shared_pull -= einsum("tpm,tpc->mc", self.coupling, own_pull)
            return (
                shared + matmul(self.shared_root.T, matmul(self.shared_root, shared_pull)),
                means[1] + matmul(self.own_root.mT, matmul(self.own_root, own_pull)),
            )

        shapes = self.shared_root.shape[:1], self.own_root.shape[:2]
        zeros = tuple(jnp.zeros((*shape, pull.shape[-1]), pull.dtype) for shape in shapes)
        shared, own = jax.lax.fori_loop(0, 1 + _REFINEMENTS, refined, zeros)
        return self._replace(shared_mean=shared, own_mean=own)

    def parts(self, phi: Array, psi: Array, task: Array) -> tuple[Array, Array, Array]:
        """For blocks of rows: the means, and the loadings on w's and u_t's independent noise."""

        def one_block(block: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            phi, psi, task = block
            left = phi - matmul(psi, self.coupling[task])
            return matmul(psi, self.own_mean[task]), left, matmul(psi, self.own_root[task].T)

        mean, left, own = map_in_batches(one_block, (phi, psi, task), _BLOCKS_AT_ONCE)
        return mean + matmul(left, self.shared_mean), matmul(left, self.shared_root.T), own

    def marginals(self, phi: Array, psi: Array, task: Array) -> tuple[Array, Array]:
        mean, shared, own = self.parts(phi, psi, task)
        variance = 1e-6 + (jnp.sum(shared**2, -1) + jnp.sum(own**2, -1)).ravel()
        return mean.reshape(-1, mean.shape[-1]).T, variance


@pytree
class Basis:
    covariance: Covariance
    shared: Rows
    own: Rows
    shared_whitening: Float[Array, "shared shared"]
    own_whitening: Float[Array, "tasks own own"]

    def __call__(self, rows: Rows, block_task: Array) -> tuple[Array, Array, Array]:
        """φ and ψ for rows in blocks of one task, and each row's variance that they miss."""
        covariance = self.covariance
        shared = pieces.selected_gram(covariance, rows, self.shared, ~covariance.under(OWN))
        own = _own_grams(covariance, rows, block_task, self.own)
        phi, psi, kept = _whitened(
            shared, own, block_task, self.shared_whitening, self.own_whitening
        )
        return phi, psi, pieces.diagonal(covariance, rows) - kept


def _own_grams(
    covariance: Covariance, rows: Rows, block_task: Int[Array, " blocks"], own: Rows
) -> Float[Array, "blocks rows own"]:
    """The tasks' own part of K, between each block of rows and its task's inducing rows."""
    count, room, is_own = block_task.shape[0], own.task.shape[1], covariance.under(OWN)
    if not pieces.in_pieces(covariance, rows, block_task):
        blocks = jax.tree.map(lambda a: a.reshape(count, a.shape[0] // count, *a.shape[1:]), rows)
        return map_in_batches(
            lambda pair: covariance(pair[0], own[pair[1]], is_own),
            (blocks, block_task),
            _BLOCKS_AT_ONCE,
        )
    # As many tasks at a time as have room in a tile.
    task, step = np.repeat(block_task, len(rows.task) // count), max(pieces.TILE // room, 1)
    found, present = np.empty((len(task), room), covariance.dtype), np.unique(task)
    for some in np.split(present, range(step, len(present), step)):
        numbers = np.flatnonzero(np.isin(task, some))
        inducing = own[np.repeat(some, room), np.tile(np.arange(room), len(some))]
        grams = pieces.selected_gram(covariance, rows[numbers], inducing, is_own)
        place = np.arange(len(numbers)), np.searchsorted(some, task[numbers])
        found[numbers] = grams.reshape(len(numbers), len(some), room)[place]
    return found.reshape(count, -1, room)


@pieces.piece
def _whitened(
    shared: Array,
    own: Array,
    block_task: Int[Array, " blocks"],
    shared_whitening: Array,
    own_whitening: Array,
) -> tuple[Array, Array, Array]:
    """φ, ψ, and each row's variance that they keep."""
    phi = matmul(shared, shared_whitening.T).reshape(*own.shape[:2], shared.shape[1])
    psi = map_in_batches(
        lambda pair: matmul(pair[0], own_whitening[pair[1]].T), (own, block_task), _BLOCKS_AT_ONCE
    )
    return phi, psi, jnp.ravel(jnp.sum(phi**2, axis=-1) + jnp.sum(psi**2, axis=-1))


class InducingPosterior(Posterior):
    """The family's noise has taken up what the basis typically misses."""

    covariance: Covariance
    labeled: Rows
    sites: Sites
    block_task: Int[Array, " blocks"]
    basis: Basis
    weights: Weights  # with a leading axis for the rows of the sites' precisions
    typically_missed: Scalar

    def marginals(self, rows: Points, run: int = 1) -> tuple[ByLatent, ByLatent]:
        assert isinstance(rows, Rows)
        return _marginals_of_rows(self, rows, rows.task[::run])

    def joint(self, rows: Points, latents: Array = ...) -> Float[Array, "latents rows rows"]:
        return _joint(self, rows, self.sites.systems(latents))

    def means_given(self, pulls: Draws) -> Callable[[Points], Draws]:
        phi, psi, _ = self.basis(self.labeled, self.block_task)

        def weight_means(given: tuple[Weights, Array, Array]) -> tuple[Array, Array]:
            weights = given[0].given(phi, psi, self.block_task, *_eased(phi, psi, *given[1:]))
            return weights.shared_mean, weights.own_means

        # Latent values that share a system are further columns of its pulls.
        (num_latents, size, count), num_systems = pulls.shape, len(self.sites.precision)
        columns = pulls.reshape(num_systems, -1, size, count).swapaxes(1, 2)
        shared, own = jax.lax.map(weight_means, (self.weights, self.sites.precision, columns))

        def means(rows: Points) -> Draws:
            assert isinstance(rows, Rows)
            phi, psi, task = self.features(rows, rows.task)[0]
            values = matmul(phi[:, 0], shared) + einsum("rp,lrpc->lrc", psi[:, 0], own[:, task])
            values = values.reshape(*values.shape[:2], -1, count).swapaxes(1, 2)
            return values.reshape(num_latents, -1, count)

        return means

    def features(
        self, rows: Rows, block_task: Int[Array, " blocks"]
    ) -> tuple[tuple[Array, ...], Array]:
        """φ, ψ and the blocks' tasks; and the variance that they miss, beyond what is typical."""
        task = block_task.clip(max=len(self.basis.own_whitening) - 1)
        phi, psi, missed = self.basis(rows, task)
        return (phi, psi, task), (missed - self.typically_missed).clip(0)


@pieces.whole_or_in_pieces
def _marginals_of_rows(
    posterior: InducingPosterior, rows: Rows, block_task: Int[Array, " blocks"]
) -> tuple[ByLatent, ByLatent]:
    features, missed = posterior.features(rows, block_task)
    means, variances = _marginals(posterior.weights, *features)
    return means, namespace(means).broadcast_to(variances + missed, means.shape)


@pieces.whole_or_in_pieces
def _joint(posterior: InducingPosterior, rows: Rows, systems: Array) -> Array:
    features, missed = posterior.features(rows, rows.task)
    chosen = jax.tree.map(lambda leaf: leaf[systems], posterior.weights)
    return _covariances(chosen, features, rows.task, missed)


@pieces.piece
def _covariances(weights: Weights, features: tuple, task: Positions, missed: Array) -> Array:
    def one_latent(weights: Weights) -> Array:
        _, shared, own = (part[:, 0] for part in weights.parts(*features))
        return matmul(shared, shared.T) + matmul(own, own.T) * (task[:, None] == task)

    return jax.lax.map(one_latent, weights) + jnp.diag(missed)


@pieces.piece
def _whitenings(kernels: Array, are_real: Bool[Array, "matrices rows"]) -> Array:
    """L⁻¹ for the real inducing rows, and zero for padding."""

    def whitening(kernel: Array, is_real: Array) -> Array:
        ridge = jnp.where(is_real, _JITTER * jnp.diagonal(kernel).max() + 1e-12, 1)
        return inverse_cholesky(kernel * is_real * is_real[:, None] + jnp.diag(ridge)) * is_real

    return jax.vmap(whitening)(kernels, are_real)


def _basis(covariance: Covariance, rows: Rows, layout: Layout) -> Basis:
    shared, own, tasks = rows[layout.shared], rows[layout.own], np.arange(len(layout.own))
    kernel = pieces.selected_gram(covariance, shared, shared, ~covariance.under(OWN))
    (shared_whitening,) = _whitenings(kernel[None], layout.shared[None] >= 0)
    kernels = _own_grams(covariance, rows[layout.own.ravel()], tasks, own)
    return Basis(covariance, shared, own, shared_whitening, _whitenings(kernels, layout.own >= 0))


def _eased(phi: Array, psi: Array, precision: Array, pull: Array) -> tuple[Array, Array]:
    """The sites in blocks, weakened if so exact that rounding errors would outweigh the prior."""
    precision = precision.reshape(psi.shape[:2])
    total = jnp.sum(precision * (jnp.sum(phi**2, axis=-1) + jnp.sum(psi**2, axis=-1)))
    share = 1 / jnp.maximum(total * jnp.finfo(phi.dtype).eps / _MOST_ROUNDING, 1)
    return share * precision, share * pull.reshape(*psi.shape[:2], -1)


def _solve(phi: Array, psi: Array, layout: Layout, precision: Array, pull: Array) -> Weights:
    precision, pull = _eased(phi, psi, precision, pull.T)

    def by_task(subscripts: str, *operands: Array) -> Array:
        return jax.ops.segment_sum(
            einsum(subscripts, *operands), layout.block_task, len(layout.own)
        )

    weighted = psi * precision[..., None]
    own_identity, identity = (jnp.eye(x.shape[-1], dtype=x.dtype) for x in (psi, phi))
    own_root = inverse_cholesky(own_identity + by_task("brp,brq->bpq", weighted, psi))
    own_covariance = matmul(own_root.mT, own_root)
    coupling = matmul(own_covariance, by_task("brp,brm->bpm", weighted, phi))
    # Schur's complement as a sum of squares, since its usual difference cancels in float32.
    left = (phi - matmul(psi, coupling[layout.block_task])).reshape(-1, phi.shape[-1])
    schur = matmul(left.T * precision.ravel(), left) + einsum("tpm,tpn->mn", coupling, coupling)
    root = inverse_cholesky(identity + schur)
    factors = Weights(root[:, :0], root, own_root[..., :0], own_root, coupling)
    return factors.given(phi, psi, layout.block_task, precision, pull)


@pieces.piece
def _posterior(phi: Array, psi: Array, layout: Layout, sites: Sites) -> Weights:
    pulls = sites.pull.reshape(len(sites.precision), -1, sites.pull.shape[1])
    return jax.lax.map(lambda site: _solve(phi, psi, layout, *site), (sites.precision, pulls))


@pieces.piece
def _marginals(weights: Weights, phi: Array, psi: Array, task: Array) -> tuple[ByLatent, ByLatent]:
    means, variances = jax.lax.map(lambda one: one.marginals(phi, psi, task), weights)
    return means.reshape(-1, means.shape[-1]), variances


@pieces.whole_or_in_pieces
def _settle(
    covariance: Covariance,
    family: Family,
    labels: Labels,
    layout: Layout,
    sites: Sites,
    sweeps: Scalar,
) -> tuple[Family, Sites]:
    assert isinstance(labels.rows, Rows)
    phi, psi, _ = _basis(covariance, labels.rows, layout)(labels.rows, layout.block_task)

    def marginals(sites: Sites) -> tuple[ByLatent, ByLatent]:
        return _marginals(_posterior(phi, psi, layout, sites), phi, psi, layout.block_task)

    return settle_sites(marginals, family, labels, sites, sweeps, covariance.config)


@pieces.whole_or_in_pieces
def _condition(
    covariance: Covariance, labels: Labels, layout: Layout, sites: Sites
) -> InducingPosterior:
    assert isinstance(labels.rows, Rows)
    basis = _basis(covariance, labels.rows, layout)
    phi, psi, missed = basis(labels.rows, layout.block_task)
    typical = (missed * labels.weight).sum() / labels.weight.sum()
    weights = _posterior(phi, psi, layout, sites)
    return InducingPosterior(
        covariance, labels.rows, sites, layout.block_task, basis, weights, typical
    )


@dataclasses.dataclass(frozen=True)
class Inducing:
    """The `Solver`. `blocks` holds the labels' numbers in blocks of one task, padded with -1."""

    blocks: np.ndarray
    layout: Layout

    is_exact = False
    run = 32

    def order(self, num_labels: int) -> np.ndarray:
        return self.blocks

    def settle(
        self, covariance: Covariance, family: Family, labels: Labels, sites: Sites, sweeps: int
    ) -> tuple[Covariance, Family, Sites]:
        family, sites = _settle(covariance, family, labels, self.layout, sites, sweeps)
        return covariance, family, sites

    def condition(self, covariance: Covariance, labels: Labels, sites: Sites) -> Posterior:
        return _condition(covariance, labels, self.layout, sites)
