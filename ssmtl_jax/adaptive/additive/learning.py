"""Learns the sites, the kernel and the family together: `init`, `step` and `fit`."""

import dataclasses
from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Float

from ssmtl_jax._core.arrays import full_precision, pytree, thinned
from ssmtl_jax._core.shapes import Array, PyTree, Scalar
from ssmtl_jax.adaptive.additive.config import Config
from ssmtl_jax.adaptive.additive.covariance import Covariance, typical_covariance
from ssmtl_jax.adaptive.additive.families import Family
from ssmtl_jax.adaptive.additive.inputs import Sources, as_cells
from ssmtl_jax.adaptive.additive.sites import (
    Labels,
    Sites,
    expected_log_likelihood,
    first_sites,
    move,
)
from ssmtl_jax.adaptive.additive.solvers import exact
from ssmtl_jax.adaptive.additive.terms import Term, default_terms

_DEFAULT = Config()
_ROWS_FOR_STEP_SIZES = 128


@pytree
class State:
    """What `step` carries.

    Attributes:
        covariance: The terms, with their hyperparameters.
        family: The likelihood, with its own.
        sites: The labels' Gaussian stand-ins.
        failed: Whether a step was not finite. The state then stays as it was before.
    """

    covariance: Covariance
    family: Family
    sites: Sites
    failed: Scalar
    step_sizes: Float[Array, " hyperparameters"]
    optimizer_state: PyTree

    @property
    def hyperparameters(self) -> dict[str, PyTree]:
        """All that is learnt but the sites, as nested dicts of unconstrained arrays."""
        return {"covariance": self.covariance.learnt(), "family": self.family.learnt()}

    def with_hyperparameters(self, values: dict[str, PyTree]) -> "State":
        """A copy with these `values`. Any key may be left out. `settle` then moves the sites."""
        parts = {name: getattr(self, name).with_learnt(part) for name, part in values.items()}
        return dataclasses.replace(self, **parts)

    def log_prior(self) -> Scalar:
        """Of the hyperparameters, up to a constant."""
        return self.covariance.log_prior() + self.family.log_prior()


def _optimizer(config: Config) -> optax.GradientTransformation:
    rate = optax.cosine_decay_schedule(config.learning_rate, max(config.num_steps, 1), alpha=0.05)
    # A short memory, since the first gradients dwarf the rest. The root stays away from zero.
    return optax.adam(rate, b1=0.7, b2=0.9, eps_root=1e-8)


@partial(jax.jit, static_argnames="config")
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
    dtype, rows = labels.y.dtype, as_cells(labels.rows).rows
    terms = default_terms(rows.features, config) if terms is None else terms
    covariance = typical_covariance(terms, rows, sources, family.unit, config, dtype)
    family = family.with_learnt(
        jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype), family.learnt())
    )
    values = {"covariance": covariance.learnt(), "family": family.learnt()}
    sizes = {
        "covariance": covariance.step_sizes(
            rows[thinned(jnp.arange(len(rows.task)), _ROWS_FOR_STEP_SIZES)]
        ),
        "family": jax.tree.map(lambda _: 1.0, values["family"]),
    }
    step_sizes = ravel_pytree(jax.tree.map(jnp.full_like, values, sizes))[0]
    sites, optimizer_state = first_sites(family, labels), _optimizer(config).init(step_sizes)
    return State(covariance, family, sites, jnp.array(False), step_sizes, optimizer_state)


@jax.jit
@full_precision
def step(labels: Labels, state: State) -> State:
    """A step for the sites, and one of Adam for all else. Traceable."""
    config, family = state.covariance.config, state.family

    def kernel_and_prior(values: PyTree) -> tuple[Array, Scalar]:
        covariance = state.covariance.with_learnt(values)
        return covariance(labels.rows, labels.rows), covariance.log_prior()

    def family_objective(values: PyTree) -> Scalar:
        moved = family.with_learnt(values)
        return expected_log_likelihood(moved, labels, *marginals) + moved.log_prior()

    (kernel, log_prior), pull_back = jax.vjp(kernel_and_prior, state.covariance.learnt())
    solved = exact.solve(kernel, state.sites)
    marginals = solved.mean, solved.variance
    slopes = {
        "covariance": pull_back((solved.kernel_gradient, jnp.ones_like(log_prior)))[0],
        "family": jax.grad(family_objective)(family.learnt()),
    }
    # As one vector, since Adam on each leaf apart would lengthen the compilation.
    values, unravel = ravel_pytree(state.hyperparameters)
    descent = -state.step_sizes * ravel_pytree(slopes)[0]
    changes, optimizer_state = _optimizer(config).update(descent, state.optimizer_state)
    sites = move(family, labels, state.sites, *marginals, config.site_rate)

    after = values + state.step_sizes * changes, sites, optimizer_state
    is_finite = jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(after)]).all()
    before = values, state.sites, state.optimizer_state
    values, sites, optimizer_state = jax.tree.map(partial(jnp.where, is_finite), after, before)
    return dataclasses.replace(
        state.with_hyperparameters(unravel(values)),
        sites=sites,
        failed=state.failed | ~is_finite,
        optimizer_state=optimizer_state,
    )


@partial(jax.jit, static_argnames="config")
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
        >>> mean, _ = additive.condition(state.covariance, rows, state.sites).marginals(rows)
        >>> bool(np.abs(mean[0] - labels.y).max() < 0.1)
        True
    """
    advance = jax.checkpoint(lambda state, _: (step(labels, state), None))
    start = init(labels, sources, family, config, terms)
    return jax.lax.scan(advance, start, length=config.num_steps)[0]
