"""From the values of the sample sites to the covariances of tasks and of views."""

import dataclasses
from collections.abc import Mapping
from functools import partial
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from ssmtl_jax._core.arrays import einsum, matmul, pytree, static
from ssmtl_jax._core.linalg import invert
from ssmtl_jax._core.shapes import (
    Array,
    Scalar,
    TaskMatrix,
)
from ssmtl_jax.data.settings import check_choice, check_count

MAX_FULL_ATOM_WIDTH = 10
SIGNS = (0, 1, -1)
"""The sign of each kind of atom. Zero is the spike."""

NOISE_FREEDOM = 2.0
"""Of Student's t for a task's log noise. A light tail would pull a very noisy task to the rest."""

_JITTER = 1e-4
_LOG_NOISE_FACTOR_RANGE = -2.5, 5.0


@dataclasses.dataclass(frozen=True)
class Settings:
    """The choices that set the model's shape.

    Attributes:
        mode: "learned" relates tasks by their graph and their labels, and "graph" by the graph
            alone. "literal" is the paper's: the graph ties intercepts, but no coefficients; all
            tasks have one noise; and a missing view counts as its mean.
        atoms: "full" for inverse-Wishart atoms, or "isotropic" for multiples of the identity.
            "auto" takes full atoms while no view is wider than 10.
        truncation: H, the number of atoms.
        rank: r, the rank of the term that is learnt from labels.
    """

    mode: Literal["learned", "graph", "literal"] = "learned"
    atoms: Literal["auto", "full", "isotropic"] = "auto"
    truncation: int = 20
    rank: int = 3

    def __post_init__(self) -> None:
        check_choice("mode", self.mode, ("learned", "graph", "literal"))
        check_choice("atoms", self.atoms, ("auto", "full", "isotropic"))
        check_count("truncation", self.truncation, 2, 1000)
        check_count("rank", self.rank, 1, 100)

    def resolve(self, widths: tuple[int, ...]) -> "Settings":
        if self.atoms != "auto":
            return self
        is_narrow = max(widths) <= MAX_FULL_ATOM_WIDTH
        return dataclasses.replace(self, atoms="full" if is_narrow else "isotropic")


@pytree
class TaskGraph:
    """The task graph's Laplacian: its smoothest modes, and one eigenvalue for all the others."""

    modes: Float[Array, "tasks modes"]
    eigenvalues: Float[Array, " modes"]
    rest: Array


class Factors(NamedTuple):
    """A covariance of the tasks: loadings loadingsᵀ + own I."""

    loadings: Float[Array, "tasks factors"]
    own: Scalar

    def between(self, a: Int[Array, " n"], b: Int[Array, " m"]) -> Float[Array, "n m"]:
        """Its entries for the tasks `a` and `b`."""
        left = self._of(a)
        return matmul(left, (left if b is a else self._of(b)).T) + self.own * (a[:, None] == b)

    def variances(self, task: Int[Array, " rows"]) -> Float[Array, " rows"]:
        return jnp.sum(self._of(task) ** 2, axis=1) + self.own

    def times(self, x: Float[Array, "tasks k"]) -> Float[Array, "tasks k"]:
        return matmul(self.loadings, matmul(self.loadings.T, x)) + self.own * x

    def _of(self, task: Int[Array, " rows"]) -> Float[Array, "rows factors"]:
        # A product with indicators has a cheaper gradient than indexing, which needs a scatter.
        member = jax.nn.one_hot(task, len(self.loadings), dtype=self.loadings.dtype)
        return matmul(member, self.loadings)


@pytree
class Parameters:
    """One draw of everything but the coefficients and intercepts.

    Attributes:
        loadings: And
        own_variance: a scalar. `task_covariance` is made of these two.
        precision: Ψ, (views * q, views * q). Full atoms have q = p, the widest view's width.
            Isotropic ones have q = 1, and stand for this matrix ⊗ I.
        view_on: Boolean.
        view_links: The sign of each link, or zero.
        intercept_scale: ω.
        noise_scale: s, that of a typical task.
        common_level: The deviation of a level that all tasks share. Each task's own level then has
            the deviation ω. None in the literal mode, whose levels have the covariance ω²K.
        noise_factors: Each task's noise over s, or None if they all have s.
        noise_spread: The scale of their logarithms.
    """

    loadings: Float[Array, "tasks factors"]
    own_variance: Scalar
    precision: Float[Array, "n n"]
    view_on: Bool[Array, " views"]
    view_links: Int[Array, "views views"]
    intercept_scale: Scalar
    noise_scale: Scalar
    shares_coefficients: bool = static()
    common_level: Scalar | None = None
    noise_factors: Float[Array, " tasks"] | None = None
    noise_spread: Scalar | None = None

    @property
    def rule_factors(self) -> Factors:
        """Of K_F, the covariance of the tasks' coefficients."""
        if self.shares_coefficients:
            return Factors(self._some_loadings, self.own_variance)
        return Factors(0 * self._some_loadings, jnp.ones_like(self.own_variance))

    @property
    def level_factors(self) -> Factors:
        """Of the covariance of the tasks' intercepts."""
        scale = self.intercept_scale
        if self.common_level is None:
            return Factors(scale * self._some_loadings, scale**2 * self.own_variance)
        return Factors((0 * self._some_loadings).at[:, 0].set(self.common_level), scale**2)

    def levels_between(self, a: Int[Array, " n"], b: Int[Array, " m"]) -> Float[Array, "n m"]:
        """`level_factors.between(a, b)`, without a product where there need be none."""
        if self.common_level is None:
            return self.level_factors.between(a, b)
        return self.common_level**2 + self.intercept_scale**2 * (a[:, None] == b)

    @property
    def _some_loadings(self) -> Float[Array, "tasks _"]:
        """A graph of one task has no mode, but a common level needs a factor."""
        return jnp.pad(self.loadings, ((0, 0), (0, int(self.loadings.shape[1] == 0))))

    @property
    def view_variances(self) -> Float[Array, " views"]:
        """Of a typical coefficient in each view."""
        return jnp.diagonal(self.view_covariance).reshape(len(self.view_on), -1).mean(axis=1)

    @property
    def task_covariance(self) -> TaskMatrix:
        """K = loadings loadingsᵀ + own_variance I."""
        identity = jnp.eye(len(self.loadings), dtype=self.loadings.dtype)
        return matmul(self.loadings, self.loadings.T) + self.own_variance * identity

    @property
    def coefficient_task_covariance(self) -> TaskMatrix:
        """K_F: K, or the identity in the literal mode."""
        if self.shares_coefficients:
            return self.task_covariance
        return jnp.eye(len(self.loadings), dtype=self.loadings.dtype)

    @property
    def view_covariance(self) -> Float[Array, "n n"]:
        """Ψ⁻¹, with zeros for the views that are off."""
        is_on = jnp.repeat(self.view_on, len(self.precision) // len(self.view_on))
        return invert(self.precision)[0] * is_on * is_on[:, None]

    @property
    def view_correlations(self) -> Float[Array, "views views"]:
        """From the traces of Ψ⁻¹'s blocks. Zero for a view that is off."""
        count = len(self.view_on)
        blocks = self.view_covariance.reshape(count, -1, count, len(self.precision) // count)
        traces = jnp.trace(blocks, axis1=1, axis2=3)
        deviations = jnp.sqrt(jnp.where(self.view_on, jnp.diagonal(traces), 1))
        return traces / deviations / deviations[:, None]


# Jitted so that the sampler, which calls it from many places, traces it once.
@partial(jax.jit, static_argnames="mode")
def assemble(
    sites: Mapping[str, Array], graph: TaskGraph, label_counts: Float[Array, " tasks"], mode: str
) -> Parameters:
    """The deterministic half of the model. `sites` holds a value for each site of `prior`."""
    level_scale = sites["intercept_scale"]
    params = Parameters(
        *_task_factors(sites, graph),
        *_block_precision(sites),
        level_scale,
        sites.get("noise_scale", jnp.ones_like(level_scale)),
        mode != "literal",
    )
    if mode == "literal":
        return params
    # The deviation of u in a typical row, as each view has a mean squared norm of 1 / views.
    unit = jnp.sqrt(1 + params.view_variances.mean())
    if "noise_scale" not in sites:
        # A base rate says where the level is in that unit, however strong the rules are.
        return dataclasses.replace(params, common_level=unit, intercept_scale=unit * level_scale)
    spread = sites["noise_spread"]
    factors = noise_factor(spread * sites["task_noise"] / noise_site_scale(spread, label_counts))
    return dataclasses.replace(
        params, common_level=unit, noise_factors=factors, noise_spread=spread
    )


def noise_factor(logarithm: Array) -> Array:
    """Bounded, since a task with no label roams the prior's tails.

    The floor is nearer: a task whose labels are all equal would drag the others' noise down after
    its own, and leave a covariance that float32 cannot factor.
    """
    return jnp.exp(jnp.clip(logarithm, *_LOG_NOISE_FACTOR_RANGE))


def noise_site_scale(
    spread: Scalar, label_counts: Float[Array, " tasks"]
) -> Float[Array, " tasks"]:
    """The prior scale of the site `task_noise`, such that its posterior deviation is about 1.

    n labels tell the logarithm of a deviation with the precision 2n. So HMC meets no funnel,
    whether a task has few labels or many.
    """
    return jnp.sqrt(1 + 2 * label_counts * spread**2)


def _task_factors(
    sites: Mapping[str, Array], graph: TaskGraph
) -> tuple[Float[Array, "tasks factors"], Scalar]:
    """K = unit(G/β + ΛΛᵀ/r) + 1e-4 I, with G = unit((I + σ²Δ)⁻¹), as loadings and a variance."""

    def unit(loadings: Array, own: Array) -> tuple[Array, Array]:
        mean_variance = jnp.sum(loadings**2) / len(loadings) + own
        return loadings / jnp.sqrt(mean_variance), own / mean_variance

    sigma2 = sites["sigma2"]
    own = 1 / (1 + sigma2 * graph.rest)
    # The gap may be zero, so it is rooted apart from what has a gradient.
    gaps = jnp.sqrt(jnp.maximum(graph.rest - graph.eigenvalues, 0))
    loadings, own = unit(
        graph.modes * gaps * jnp.sqrt(sigma2 * own / (1 + sigma2 * graph.eigenvalues)), own
    )
    if "factors" in sites:
        learnt = sites["factors"] * jnp.sqrt(sites["beta"] / sites["factors"].shape[1])
        loadings, own = unit(jnp.hstack([loadings, learnt]), own)
    return loadings, own + _JITTER


def atom_matrices(
    sites: Mapping[str, Array], choices: Int[Array, " chosen"]
) -> Float[Array, "chosen q q"]:
    """Θ of the chosen atoms. A caller that tries many choices may give them all, as "atoms"."""
    if "atoms" in sites:
        return sites["atoms"][choices]
    scales = jnp.exp(1.5 * sites["log_scales"][choices])[:, None, None]
    if "bartlett_diagonal" not in sites:
        return scales
    diagonal = jnp.sqrt(sites["bartlett_diagonal"][choices])
    width = diagonal.shape[1]
    root = diagonal[:, None] * jnp.eye(width, dtype=diagonal.dtype)
    if width > 1:
        root = root.at[:, *np.tril_indices(width, -1)].set(sites["bartlett_lower"][choices])
    return scales * (2 * width + 2) * invert(matmul(root, root.mT))[0]


def _block_precision(sites: Mapping[str, Array]) -> tuple[Array, Array, Array]:
    atoms, count = atom_matrices(sites, sites["choices"]), len(sites["xi"])
    pair = np.zeros((count, count), int)
    pair[np.tril_indices(count)] = range(len(atoms))
    pair, is_diagonal = np.maximum(pair, pair.T), np.eye(count, dtype=bool)
    signs = jnp.array(SIGNS)[sites["kinds"]][sites["choices"]][pair]
    view_on = jnp.diagonal(signs) != 0
    links = signs * (view_on & view_on[:, None] & ~is_diagonal)

    blocks = atoms[pair]
    # Each link also goes into its two diagonal blocks, which keeps the whole positive definite.
    own = einsum("vw,vwij->vij", ((links != 0) | is_diagonal).astype(atoms.dtype), blocks)
    own = jnp.where(view_on[:, None, None], own, jnp.eye(atoms.shape[1], dtype=atoms.dtype))
    blocks = jnp.where(is_diagonal[..., None, None], own[:, None], -links[..., None, None] * blocks)
    return blocks.swapaxes(1, 2).reshape(count * atoms.shape[1], -1), view_on, links
