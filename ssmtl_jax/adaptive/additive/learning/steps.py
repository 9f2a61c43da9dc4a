"""Learns the sites, the kernel and the family together: `init`, `step` and `fit`."""

import dataclasses
from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.arrays import flat_vector, full_precision, namespace, pytree, shaped_like
from ssmtl_jax._core.compiling import BRIEF, safe_jit
from ssmtl_jax._core.shapes import Array, PyTree, Scalar
from ssmtl_jax.adaptive.additive import pieces
from ssmtl_jax.adaptive.additive.ascent import Adam, Vector
from ssmtl_jax.adaptive.additive.config import Config
from ssmtl_jax.adaptive.additive.families import Family
from ssmtl_jax.adaptive.additive.inputs import Rows, Sources, as_cells
from ssmtl_jax.adaptive.additive.learning.fixed_point import settled_sites
from ssmtl_jax.adaptive.additive.prior.covariance import Covariance, typical_covariance
from ssmtl_jax.adaptive.additive.prior.terms import Term, default_terms
from ssmtl_jax.adaptive.additive.sites import (
    Labels,
    Sites,
    first_sites,
    move_with_slope,
)
from ssmtl_jax.adaptive.additive.solvers import exact
from ssmtl_jax.adaptive.additive.solvers.posterior import Posterior

_DEFAULT = Config()
_ROWS_FOR_STEP_SIZES = 128
_LAST_RATE = 0.12  # as a share of the first


@pytree
class State:
    """What `step` carries.

    Attributes:
        covariance: The terms, with their hyperparameters.
        family: The likelihood, with its own.
        labels: Those that it last saw, and
        sites: their Gaussian stand-ins.
        failed: Whether a step was not finite. The state then stays as it was before.
    """

    covariance: Covariance
    family: Family
    labels: Labels
    sites: Sites
    failed: Scalar
    step_sizes: Float[Array, " hyperparameters"]
    adam: Adam

    @property
    def hyperparameters(self) -> dict[str, PyTree]:
        """All that is learnt but the sites, as nested dicts of unconstrained arrays."""
        return {"covariance": self.covariance.learnt(), "family": self.family.learnt()}

    def with_hyperparameters(self, values: dict[str, PyTree]) -> "State":
        """A copy with these `values`, and with the sites that suit them. Keys may be left out."""
        return settle(self.labels, _with_values(self, values))

    def posterior(self) -> Posterior:
        """Of any rows' latent values, given the labels. Traceable and differentiable."""
        return exact.condition(self.covariance, self.labels.rows, self.sites)

    def log_prior(self) -> Scalar:
        """Of the hyperparameters, up to a constant."""
        return self.covariance.log_prior() + self.family.log_prior()


def _with_values(state: State, values: dict[str, PyTree]) -> State:
    parts = {name: getattr(state, name).with_learnt(part) for name, part in values.items()}
    return dataclasses.replace(state, **parts)


@safe_jit
@full_precision
def settle(labels: Labels, state: State) -> State:
    """`state`, with the sites that suit its hyperparameters and these `labels`. Traceable.

    They are differentiated at their fixed point, so memory does not grow with the sweeps that it
    takes to get there. If they do not settle, the result's `failed` is set.
    """
    kernel, rate = state.covariance(labels.rows, labels.rows), state.covariance.config.site_rate
    sites, has_settled = settled_sites(kernel, state.family, labels, state.sites, rate)
    return dataclasses.replace(
        state, labels=labels, sites=sites, failed=state.failed | ~has_settled
    )


@partial(safe_jit, static_argnames="config")
@full_precision
def init(
    labels: Labels,
    sources: Sources,
    family: Family,
    config: Config = _DEFAULT,
    terms: Sequence[Term] | None = None,
) -> State:
    """Start from typical hyperparameters, and the fields that `family` and `terms` have.

    `terms` is the whole model. By default it is `default_terms`. Traceable.
    """
    return begin(labels, sources, family, config, terms)


def begin(
    labels: Labels, sources: Sources, family: Family, config: Config, terms: Sequence[Term] | None
) -> State:
    """`init`, in pieces if it is not traced."""
    rows = as_cells(labels.rows).rows
    spread = np.linspace(0, len(rows.task) - 1, _ROWS_FOR_STEP_SIZES).astype(int)
    given = rows[spread], sources, family, terms
    covariance, family, sizes = _start(*given, config=config, dtype=labels.y.dtype)
    sites = first_sites(family, labels)
    return State(covariance, family, labels, sites, np.False_, sizes, Adam.at_rest(sizes))


@partial(pieces.piece, options=BRIEF, static_argnames=("config", "dtype"))
def _start(
    rows: Rows,
    sources: Sources,
    family: Family,
    terms: Sequence[Term] | None,
    config: Config,
    dtype: np.dtype,
) -> tuple[Covariance, Family, Vector]:
    terms = default_terms(rows.features, config) if terms is None else terms
    covariance = typical_covariance(terms, rows, sources, family.unit, config, dtype)
    family = family.with_learnt(jax.tree.map(partial(jnp.asarray, dtype=dtype), family.learnt()))
    values = covariance.learnt(), family.learnt()
    sizes = covariance.step_sizes(rows), family.step_sizes()
    return covariance, family, flat_vector(jax.tree.map(jnp.full_like, values, sizes))


@safe_jit
@full_precision
def step(labels: Labels, state: State) -> State:
    """A step for the sites, and one of Adam for all else. Traceable."""
    return advance(labels, state)


@pieces.whole_or_in_pieces
def advance(labels: Labels, state: State, share: Scalar = 1.0) -> State:
    """`step`, in pieces if it is not traced. `labels` may be a `share` of all."""
    covariance, config, xp = state.covariance, state.covariance.config, namespace(labels, state)
    solved = exact.solve(pieces.gram(covariance, labels.rows), state.sites)
    sites, family_slope = move_with_slope(
        state.family, labels, state.sites, solved.mean, solved.variance, config.site_rate
    )
    slope = pieces.pull_back(covariance, labels.rows, solved.kernel_gradient)
    slope = xp.concatenate([slope + share * prior_with_slope(covariance)[1], family_slope])

    adam = state.adam.after(state.step_sizes * slope)
    progress = xp.minimum(state.adam.count / max(config.num_steps, 1), 1)
    rate = config.learning_rate * (1 - (1 - _LAST_RATE) * xp.sin(np.pi / 2 * progress) ** 2)
    values = flat_vector(state.hyperparameters) + rate * state.step_sizes * adam.direction
    moved = _with_values(state, shaped_like(values, state.hyperparameters))
    if moved.family.is_gaussian:
        sites = first_sites(moved.family, labels)

    is_finite = xp.isfinite(flat_vector((values, sites, adam))).all()
    values, sites, adam = jax.tree.map(
        partial(xp.where, is_finite),
        (values, sites, adam),
        (flat_vector(state.hyperparameters), state.sites, state.adam),
    )
    moved = _with_values(state, shaped_like(values, state.hyperparameters))
    failed = state.failed | ~is_finite
    return dataclasses.replace(moved, labels=labels, sites=sites, failed=failed, adam=adam)


def restarted(state: State) -> State:
    """With the learning rate back at its start."""
    return dataclasses.replace(state, adam=Adam.at_rest(state.adam.mean))


def is_still_climbing(state: State, num_labels: int) -> bool:
    """Whether the last steps all went one way, up a slope that is worth following. On the host."""
    adam = jax.device_get(state.adam)
    steady_slope = np.abs(adam.mean) @ (np.abs(adam.direction) > 0.8)

    return bool(steady_slope > 6 + num_labels / 40) and not state.failed


@partial(pieces.piece, options=BRIEF)
def prior_with_slope(covariance: Covariance) -> tuple[Scalar, Vector]:
    def log_prior(values: PyTree) -> Scalar:
        return covariance.with_learnt(values).log_prior()

    value, slope = jax.value_and_grad(log_prior)(covariance.learnt())
    return value, flat_vector(slope)


@partial(safe_jit, static_argnames="config")
def fit(
    labels: Labels,
    sources: Sources,
    family: Family,
    config: Config = _DEFAULT,
    terms: Sequence[Term] | None = None,
) -> State:
    """`init`, then `config.num_steps` steps in one `lax.scan`. Traceable and differentiable.

    The latent values are expected to lie about zero, with a spread of about `family.unit`. For
    targets in other units, pass `rescaled(family, y)`.

    Example:
        >>> import numpy as np
        >>> from ssmtl_jax.adaptive import additive
        >>> x = np.linspace(-2, 2, 24, dtype=np.float32)[:, None]
        >>> rows, sources = additive.from_features(x, np.arange(24) % 3, num_tasks=3)
        >>> labels = additive.Labels(rows, np.sin(2 * x[:, 0]), np.ones(24), np.zeros(24))
        >>> state = additive.fit(labels, sources, additive.Gaussian())
        >>> mean, _ = state.posterior().marginals(rows)
        >>> bool(np.abs(mean[0] - labels.y).max() < 0.1)
        True
    """
    one_step = jax.checkpoint(lambda state, _: (step(labels, state), None))
    start = init(labels, sources, family, config, terms)
    return jax.lax.scan(one_step, start, length=config.num_steps)[0]
