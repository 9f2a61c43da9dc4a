"""The log-posterior (11), and the lower bound (17) that the E-step puts under it."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Float

from ssmtl_jax._core.arrays import full_precision, matmul, pytree
from ssmtl_jax._core.shapes import (
    Array,
    PyTree,
    Scalar,
    Weights,
)
from ssmtl_jax.ssmtl.likelihood import Likelihood, expected_log_likelihood, linear_logits
from ssmtl_jax.ssmtl.priors import Pooled, Prior, couple


@dataclasses.dataclass(frozen=True)
class Posterior:
    """A likelihood and a prior as functions of one flat array of weights (tasks, weights).

    A pooled model has a single row of weights.
    """

    likelihood: Likelihood
    prior: Any
    unravel: Callable[[Array], PyTree]  # one task's weights to its parameters
    num_tasks: int

    @full_precision
    def log_density(self, weights: Weights) -> Scalar:
        params = jax.vmap(self.unravel)(weights)
        return self.likelihood.log_likelihood(params) + self.prior.log_density(weights)

    def e_step(self, weights: Weights) -> tuple[Scalar, "Bound"]:
        """The log-posterior at `weights`, and the bound that touches it there."""
        value, counts = self.likelihood.e_step(jax.vmap(self.unravel)(weights))
        log_prior, slope = jax.value_and_grad(self.prior.log_density)(weights)
        coupling = self.prior.coupling(weights) if hasattr(self.prior, "coupling") else None
        return value + log_prior, Bound(weights, counts, slope, coupling)

    def logits(self, weights: Weights) -> tuple[Float[Array, "blocks rows"], ...]:
        params = jax.vmap(self.unravel)(weights)
        return tuple(self.likelihood.logits(params, blocks) for blocks in self.likelihood.groups)

    def q(self, bound: "Bound", weights: Weights) -> Scalar:
        """Equation (17), up to a constant."""
        move = weights - bound.anchor
        prior = jnp.sum(move * (bound.slope - couple(bound.coupling, move) / 2))
        return self._expected(weights, bound) + prior

    def gradient(self, bound: "Bound") -> Weights:
        """At the bound's anchor, where the log-posterior has the same."""
        return jax.grad(self._expected)(bound.anchor, bound) + bound.slope

    def _expected(self, weights: Weights, bound: "Bound") -> Scalar:
        return sum(map(expected_log_likelihood, self.logits(weights), bound.counts))

    def block_q(
        self, weights: Float[Array, " weights"], features: Array, counts: Float[Array, "2 rows"]
    ) -> Scalar:
        """One block's part of equation (19), from its task's `weights`."""
        logits = self.likelihood.logit_fn(self.unravel(weights), features)
        return expected_log_likelihood(logits, counts)

    def task_curvatures(self, bound: "Bound") -> Float[Array, "tasks weights weights"]:
        """Minus the Hessian of each task's expected log-likelihood."""
        add_by_task = partial(jax.ops.segment_sum, num_segments=len(bound.anchor))
        groups = zip(self.likelihood.groups, self.logits(bound.anchor), bound.counts, strict=True)
        return -sum(
            add_by_task(
                jax.vmap(self._hessian)(bound.anchor[blocks.task], blocks.features, *own),
                blocks.task,
            )
            for blocks, *own in groups
        )

    def _hessian(
        self, weights: Array, features: Array, logits: Array, counts: Float[Array, "2 rows"]
    ) -> Float[Array, "weights weights"]:
        """Of `block_q`. With linear logits it is Φᵀ diag(each row's Hessian in its logit) Φ."""
        if self.likelihood.logit_fn is not linear_logits:
            return jax.hessian(self.block_q)(weights, features, counts)
        by_row = jax.vmap(jax.hessian(expected_log_likelihood), (0, 1))
        return matmul(features.T, by_row(logits[:, None], counts[..., None])[:, 0] * features)

    def params(self, weights: Weights) -> PyTree:
        """The user's parameters, with one entry for each task even if they are pooled."""
        return jax.vmap(self.unravel)(jnp.broadcast_to(weights, (self.num_tasks, weights.shape[1])))


@pytree
class Bound:
    """What the E-step found at `anchor` (tasks, weights)."""

    anchor: Weights
    counts: tuple[Array, ...]
    slope: Weights  # the gradient of the log-prior
    coupling: Any  # (tasks, tasks), or None if the prior has no quadratic bound


def make_posterior(
    likelihood: Likelihood, prior: Prior, params: PyTree | None
) -> tuple[Posterior, Weights]:
    """Join the two, and flatten `params` (default: zeros) into weights."""
    num_tasks, features = likelihood.num_tasks, likelihood.groups[0].features
    if params is None:
        if likelihood.logit_fn is not linear_logits:
            raise ValueError("A custom logit_fn needs starting params, with a leading task axis.")
        params = jnp.zeros((num_tasks, features.shape[-1]), features.dtype)
    shapes = [jnp.shape(leaf) for leaf in jax.tree.leaves(params)]
    if any(shape[:1] != (num_tasks,) for shape in shapes):
        raise ValueError(f"Each leaf of params needs a first axis of {num_tasks} tasks: {shapes}.")
    params = jax.tree.map(lambda leaf: jnp.asarray(leaf, features.dtype), params)
    _, unravel = ravel_pytree(jax.tree.map(lambda leaf: leaf[0], params))
    weights = jax.vmap(lambda own: ravel_pytree(own)[0])(params)
    prior = jax.tree.map(lambda leaf: _cast_floats(leaf, features.dtype), prior)
    if isinstance(prior, Pooled):
        likelihood, weights = likelihood.pooled(), weights[:1]
    return Posterior(likelihood, prior, unravel, num_tasks), weights


def _cast_floats(leaf: Array, dtype: Any) -> Array:
    """The features set the precision, whatever that of the hyperparameters."""
    is_float = jnp.issubdtype(jnp.result_type(leaf), jnp.floating)
    return jnp.asarray(leaf, dtype) if is_float else leaf


@jax.jit
@full_precision
def log_posterior(likelihood: Likelihood, prior: Prior, params: PyTree) -> Scalar:
    """Equation (11), with the prior's constants. A pooled model uses the first task's params.

    Traceable.
    """
    posterior, weights = make_posterior(likelihood, prior, params)
    return posterior.log_density(weights)
