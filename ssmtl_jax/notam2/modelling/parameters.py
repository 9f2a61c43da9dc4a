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
from ssmtl_jax._core.shapes import Array, Scalar, TaskMatrix
from ssmtl_jax.data.settings import check_choice, check_count, check_positive

MAX_FULL_ATOM_WIDTH = 10
SIGNS = (0, 1, -1)
"""The sign of each kind of atom. Zero is the spike."""

NOISE_FREEDOM = 2.0
"""The degrees of freedom of Student's t for a task's log noise. With a lighter tail, a very noisy
task would be shrunk towards the rest."""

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
        links: False ties no view to another, for an ablation. Views can still be turned off.
        spike_probability: The prior probability that an atom is the spike.
        alpha_prior: The shape and the rate of α's gamma prior.
        sigma2_prior: The shape and the scale of σ²'s inverse gamma prior.
        beta_prior: The shape and the rate of β's gamma prior.
    """

    mode: Literal["learned", "graph", "literal"] = "learned"
    atoms: Literal["auto", "full", "isotropic"] = "auto"
    truncation: int = 20
    rank: int = 3
    links: bool = True
    spike_probability: float = 0.5
    alpha_prior: tuple[float, float] = (1.0, 1.0)
    sigma2_prior: tuple[float, float] = (0.5, 0.05)
    beta_prior: tuple[float, float] = (1.0, 0.2)

    def __post_init__(self) -> None:
        check_choice("mode", self.mode, ("learned", "graph", "literal"))
        check_choice("atoms", self.atoms, ("auto", "full", "isotropic"))
        check_count("truncation", self.truncation, 2, 1000)
        check_count("rank", self.rank, 1, 100)
        check_choice("links", self.links, (True, False))
        if check_positive("spike_probability", self.spike_probability) >= 1:
            raise ValueError(f"spike_probability must be below 1, not {self.spike_probability}.")
        for name in ("alpha_prior", "sigma2_prior", "beta_prior"):
            if np.shape(pair := getattr(self, name)) != (2,):
                raise ValueError(f"{name} must be two numbers, not {pair!r}.")
            # As a tuple, since settings are hashed.
            object.__setattr__(self, name, tuple(float(check_positive(name, n)) for n in pair))

    @property
    def kind_probabilities(self) -> Float[np.ndarray, "3"]:
        """The prior probabilities that an atom is the spike, positive or negative."""
        slab = (1 - self.spike_probability) / 2
        return np.array([self.spike_probability, slab, slab])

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
    """A covariance of the tasks: loadings loadingsᵀ + own I, where `own` is unshared variance."""

    loadings: Float[Array, "tasks factors"]
    own: Scalar

    def between(self, a: Int[Array, " n"], b: Int[Array, " m"]) -> Float[Array, "n m"]:
        """The covariances between the tasks at positions `a` and those at `b`."""
        left = self._loadings_of(a)
        return matmul(left, (left if b is a else self._loadings_of(b)).T) + self.own * (
            a[:, None] == b
        )

    def variances(self, task: Int[Array, " rows"]) -> Float[Array, " rows"]:
        return jnp.sum(self._loadings_of(task) ** 2, axis=1) + self.own

    def times(self, x: Float[Array, "tasks k"]) -> Float[Array, "tasks k"]:
        return matmul(self.loadings, matmul(self.loadings.T, x)) + self.own * x

    def _loadings_of(self, task: Int[Array, " rows"]) -> Float[Array, "rows factors"]:
        # A product with indicators has a cheaper gradient than indexing, which needs a scatter.
        member = jax.nn.one_hot(task, len(self.loadings), dtype=self.loadings.dtype)
        return matmul(member, self.loadings)


@pytree
class Parameters:
    """One draw of everything but the coefficients and intercepts.

    Attributes:
        loadings: L in the tasks' covariance K = L Lᵀ + own_variance I.
        own_variance: The variance that a task shares with no other.
        precision: Ψ, (views * q, views * q). Full atoms have q = p, the widest view's width.
            Isotropic ones have q = 1, and stand for this matrix ⊗ I.
        view_on: Whether each view is used.
        view_links: The sign of each link, or zero.
        intercept_scale: ω, the scale of the tasks' levels.
        noise_scale: s, the noise deviation of a typical task.
        common_level: The deviation of a level that all tasks share. Each task's own level then has
            the deviation ω. None in the literal mode, whose levels have the covariance ω²K.
        noise_factors: Each task's noise deviation divided by s, or None if they all have s.
        noise_spread: τ, the scale of the logarithms of `noise_factors`.
        has_common_rule: Whether the first loading is the same for all tasks, new ones included.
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
    has_common_rule: bool = static(default=False)

    @property
    def rule_factors(self) -> Factors:
        """K_F, the covariance between the tasks' coefficients, as factors."""
        if self.shares_coefficients:
            return Factors(self._nonempty_loadings, self.own_variance)
        return Factors(0 * self._nonempty_loadings, jnp.ones_like(self.own_variance))

    @property
    def level_factors(self) -> Factors:
        """The covariance between the tasks' intercepts, as factors."""
        scale = self.intercept_scale
        if self.common_level is None:
            return Factors(scale * self._nonempty_loadings, scale**2 * self.own_variance)
        return Factors((0 * self._nonempty_loadings).at[:, 0].set(self.common_level), scale**2)

    def levels_between(self, a: Int[Array, " n"], b: Int[Array, " m"]) -> Float[Array, "n m"]:
        """`level_factors.between(a, b)`. With a common level it needs no matrix product."""
        if self.common_level is None:
            return self.level_factors.between(a, b)
        return self.common_level**2 + self.intercept_scale**2 * (a[:, None] == b)

    @property
    def _nonempty_loadings(self) -> Float[Array, "tasks _"]:
        """`loadings` with at least one column, for the common level. A lone task has none."""
        return jnp.pad(self.loadings, ((0, 0), (0, int(self.loadings.shape[1] == 0))))

    @property
    def view_variances(self) -> Float[Array, " views"]:
        """The mean prior variance of a coefficient in each view."""
        return jnp.diagonal(self.view_covariance).reshape(len(self.view_on), -1).mean(axis=1)

    @property
    def task_covariance(self) -> TaskMatrix:
        """K = loadings loadingsᵀ + own_variance I."""
        identity = jnp.eye(len(self.loadings), dtype=self.loadings.dtype)
        return matmul(self.loadings, self.loadings.T) + self.own_variance * identity

    @property
    def view_covariance(self) -> Float[Array, "n n"]:
        """Ψ⁻¹, with zeros for the views that are off."""
        is_on = jnp.repeat(self.view_on, len(self.precision) // len(self.view_on))
        return invert(self.precision)[0] * is_on * is_on[:, None]

    @property
    def view_correlations(self) -> Float[Array, "views views"]:
        """Correlations between views, from the traces of Ψ⁻¹'s blocks. Zero if a view is off."""
        count = len(self.view_on)
        blocks = self.view_covariance.reshape(count, -1, count, len(self.precision) // count)
        traces = jnp.trace(blocks, axis1=1, axis2=3)
        deviations = jnp.sqrt(jnp.where(self.view_on, jnp.diagonal(traces), 1))
        return traces / deviations / deviations[:, None]


# Jitted so that the sampler, which calls it from many places, traces it once.
@partial(jax.jit, static_argnames="settings")
def assemble(
    sites: Mapping[str, Array],
    graph: TaskGraph,
    label_counts: Float[Array, " tasks"],
    settings: Settings,
) -> Parameters:
    """The deterministic half of the model. `sites` holds a value for each site of `prior`."""
    level_scale, mode = sites["intercept_scale"], settings.mode
    params = Parameters(
        *_task_factors(sites, graph),
        *_block_precision(sites, settings.links),
        level_scale,
        sites.get("noise_scale", jnp.ones_like(level_scale)),
        mode != "literal",
        has_common_rule=_has_common_rule(sites, graph),
    )
    if mode == "literal":
        return params
    # The deviation of u in a typical row, as each view has a mean squared norm of 1 / views.
    unit = jnp.sqrt(1 + params.view_variances.mean())
    if "noise_scale" not in sites:
        # For classes, a task's base rate depends on its level divided by `unit`. Scaling the levels
        # by it keeps the prior of the base rates the same, however large the coefficients are.
        return dataclasses.replace(params, common_level=unit, intercept_scale=unit * level_scale)
    spread = sites["noise_spread"]
    factors = noise_factor(spread * sites["task_noise"] / noise_site_scale(spread, label_counts))
    return dataclasses.replace(
        params, common_level=unit, noise_factors=factors, noise_spread=spread
    )


def noise_factor(logarithm: Array) -> Array:
    """A task's noise deviation relative to s, from its logarithm, which is clipped.

    A task with no label would otherwise wander far into the prior's heavy tails. The lower bound is
    the tighter: a task whose labels are all equal would drag the others' noise down after its own,
    and leave a covariance that float32 cannot factor.
    """
    return jnp.exp(jnp.clip(logarithm, *_LOG_NOISE_FACTOR_RANGE))


def noise_site_scale(
    spread: Scalar, label_counts: Float[Array, " tasks"]
) -> Float[Array, " tasks"]:
    """The prior scale of the site `task_noise`, such that its posterior deviation is about 1.

    n labels estimate the logarithm of a deviation with a precision of about 2n. This scale moves
    from a non-centred parameterization for few labels to a centred one for many, so HMC meets a
    funnel in neither case.
    """
    return jnp.sqrt(1 + 2 * label_counts * spread**2)


def _has_common_rule(sites: Mapping[str, Array], graph: TaskGraph) -> bool:
    return "agreement" in sites and graph.modes.shape[1] > 0  # A lone task's graph has no modes.


def _task_factors(
    sites: Mapping[str, Array], graph: TaskGraph
) -> tuple[Float[Array, "tasks factors"], Scalar]:
    """K = ρ 11ᵀ + (1 - ρ) unit(G/β + ΛΛᵀ/r) + 1e-4 I, as loadings and a variance.

    G = unit((I + σ²Δ)⁻¹), and unit(·) divides a matrix by the mean of its diagonal.
    """

    def unit(loadings: Array, own_variance: Array) -> tuple[Array, Array]:
        mean_variance = jnp.sum(loadings**2) / len(loadings) + own_variance
        return loadings / jnp.sqrt(mean_variance), own_variance / mean_variance

    sigma2 = sites["sigma2"]
    own_variance = 1 / (1 + sigma2 * graph.rest)
    # A gap may be zero, where a square root has no derivative. So it is kept apart from σ².
    gaps = jnp.sqrt(jnp.maximum(graph.rest - graph.eigenvalues, 0))
    loadings, own_variance = unit(
        graph.modes * gaps * jnp.sqrt(sigma2 * own_variance / (1 + sigma2 * graph.eigenvalues)),
        own_variance,
    )
    if "factors" in sites:
        learnt = sites["factors"] * jnp.sqrt(sites["beta"] / sites["factors"].shape[1])
        loadings, own_variance = unit(jnp.hstack([loadings, learnt]), own_variance)
    if _has_common_rule(sites, graph):
        # The graph's first mode is constant, so it takes the rule that all tasks share.
        shared, rest = jax.nn.sigmoid(sites["agreement"]), jax.nn.sigmoid(-sites["agreement"])
        common = jnp.sqrt(shared + rest * loadings[:, 0] ** 2)
        loadings, own_variance = (
            (jnp.sqrt(rest) * loadings).at[:, 0].set(common),
            rest * own_variance,
        )
    return loadings, own_variance + _JITTER


def atom_matrices(
    sites: Mapping[str, Array], choices: Int[Array, " chosen"]
) -> Float[Array, "chosen q q"]:
    """The matrix Θ of each chosen atom.

    A caller that tries many choices can build all atoms once, and pass them as `sites["atoms"]`.
    """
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


def pair_numbers(num_views: int) -> Int[np.ndarray, "views views"]:
    """Each pair's position in the site `choices`."""
    v, w = np.indices((num_views, num_views))
    return np.maximum(v, w) * (np.maximum(v, w) + 1) // 2 + np.minimum(v, w)


def _block_precision(sites: Mapping[str, Array], has_links: bool) -> tuple[Array, Array, Array]:
    """Ψ, which views are on, and the signs of the links between them."""
    atoms, count = atom_matrices(sites, sites["choices"]), len(sites["xi"])
    pair, is_diagonal = pair_numbers(count), np.eye(count, dtype=bool)
    signs = jnp.array(SIGNS)[sites["kinds"]][sites["choices"]][pair]
    view_on = jnp.diagonal(signs) != 0
    links = signs * (view_on & view_on[:, None] & ~is_diagonal & has_links)

    blocks = atoms[pair]
    # Each link also goes into its two diagonal blocks, which keeps the whole positive definite.
    diagonal = einsum("vw,vwij->vij", ((links != 0) | is_diagonal).astype(atoms.dtype), blocks)
    diagonal = jnp.where(
        view_on[:, None, None], diagonal, jnp.eye(atoms.shape[1], dtype=atoms.dtype)
    )
    blocks = jnp.where(
        is_diagonal[..., None, None], diagonal[:, None], -links[..., None, None] * blocks
    )
    return blocks.swapaxes(1, 2).reshape(count * atoms.shape[1], -1), view_on, links
