"""Learns the sites, the kernel and the family together: `init`, `step` and `fit`."""

import dataclasses
from functools import partial

import jax
import jax.numpy as jnp
import optax

from ssmtl_jax._core.arrays import full_precision, pytree
from ssmtl_jax._core.shapes import PyTree, Scalar
from ssmtl_jax.adaptive.additive import exact
from ssmtl_jax.adaptive.additive.config import Config
from ssmtl_jax.adaptive.additive.families import Family
from ssmtl_jax.adaptive.additive.inputs import Sources
from ssmtl_jax.adaptive.additive.kernels import LEARNT, Covariance, typical_covariance
from ssmtl_jax.adaptive.additive.sites import (
    Labels,
    Sites,
    expected_log_likelihood,
    first_sites,
    move,
    site_evidence,
)

_DEFAULT = Config()


@pytree
class State:
    """What `step` carries.

    Attributes:
        covariance: The kernel, with its hyperparameters.
        family: The likelihood, with its own.
        sites: The labels' Gaussian stand-ins.
        failed: Whether a step was not finite. The state then stays as it was before.
    """

    covariance: Covariance
    family: Family
    sites: Sites
    failed: Scalar
    optimizer_state: PyTree


def _optimizer(config: Config) -> optax.GradientTransformation:
    rate = optax.cosine_decay_schedule(config.learning_rate, max(config.num_steps, 1), alpha=0.05)
    # A short memory, since the first gradients dwarf the rest. The root stays away from zero.
    return optax.adam(rate, b1=0.7, b2=0.9, eps_root=1e-8)


def _learnt(covariance: Covariance, family: Family) -> PyTree:
    return {name: getattr(covariance, name) for name in LEARNT.split()}, family


@partial(jax.jit, static_argnames="config")
@full_precision
def init(labels: Labels, sources: Sources, family: Family, config: Config = _DEFAULT) -> State:
    """Start from typical hyperparameters, and the leaves that `family` has. Traceable."""
    dtype = labels.y.dtype
    covariance = typical_covariance(sources, family.unit, config, dtype)
    family = jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype), family)
    optimizer_state = _optimizer(config).init(_learnt(covariance, family))
    return State(covariance, family, first_sites(family, labels), jnp.array(False), optimizer_state)


@jax.jit
@full_precision
def step(labels: Labels, state: State) -> State:
    """A step for the sites, and one of Adam for all else. Traceable."""
    config, learnt = state.covariance.config, _learnt(state.covariance, state.family)

    def kernel_and_prior(values: PyTree) -> PyTree:
        covariance = dataclasses.replace(state.covariance, **values)
        return covariance(labels.rows, labels.rows), covariance.log_prior()

    (kernel, log_prior), pull_back = jax.vjp(kernel_and_prior, learnt[0])
    solved = exact.solve(kernel, state.sites)
    marginals = labels, solved.mean, solved.variance
    slopes = (
        *pull_back((solved.kernel_gradient, jnp.ones_like(log_prior))),
        jax.grad(lambda f: expected_log_likelihood(f, *marginals) + f.log_prior())(state.family),
    )
    descent = jax.tree.map(jnp.negative, slopes)
    changes, optimizer_state = _optimizer(config).update(descent, state.optimizer_state)
    values, family = optax.apply_updates(learnt, changes)
    sites = move(state.family, labels, state.sites, solved.mean, solved.variance, config.site_rate)
    covariance = dataclasses.replace(state.covariance, **values)

    moved = State(covariance, family, sites, state.failed, optimizer_state)
    is_finite = jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(moved)]).all()
    stopped = dataclasses.replace(state, failed=jnp.array(True))
    return jax.tree.map(partial(jnp.where, is_finite), moved, stopped)


@partial(jax.jit, static_argnames="config")
def fit(labels: Labels, sources: Sources, family: Family, config: Config = _DEFAULT) -> State:
    """`init`, then `config.num_steps` steps in one `lax.scan`. Traceable and differentiable.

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
    return jax.lax.scan(advance, init(labels, sources, family, config), length=config.num_steps)[0]


@jax.jit
@full_precision
def log_evidence(labels: Labels, state: State) -> Scalar:
    """The estimate of log p(y) that the steps climb, without the priors. Traceable.

    Once the sites have settled, its gradient in the features needs none through `fit`, so a
    network is trained through the model at the cost of one step.
    """
    solved = exact.solve(state.covariance(labels.rows, labels.rows), state.sites)
    fit = site_evidence(state.family, labels, state.sites, solved.mean, solved.variance)
    return fit - solved.divergence
