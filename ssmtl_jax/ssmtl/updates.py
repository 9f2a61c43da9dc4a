"""M-steps. Each climbs the bound that the E-step left, and any of them fits any prior."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import ClassVar, Literal, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Float

from ssmtl_jax import limits
from ssmtl_jax._core import linalg
from ssmtl_jax._core.arrays import einsum
from ssmtl_jax._core.shapes import (
    Array,
    PyTree,
    Weights,
)
from ssmtl_jax.data.settings import check_choice
from ssmtl_jax.ssmtl import secants
from ssmtl_jax.ssmtl.posterior import Bound, Posterior
from ssmtl_jax.ssmtl.priors import couple

_MAX_CHOLESKY_SIZE = 256
_MAX_HESSIAN_WEIGHTS = 400
_STALE_LOGIT_SHIFT = 0.5


class Move(NamedTuple):
    weights: Weights
    state: PyTree
    change: Array  # what the stopping rule compares with its tolerance


class Hessians(NamedTuple):
    logits: tuple[Array, ...]  # where they were taken
    curvatures: Float[Array, "tasks weights weights"]
    inverses: Array  # of the joint matrix's diagonal blocks, for preconditioning


class NewtonState(NamedTuple):
    hessians: Hessians | None
    history: secants.Secants


class Update(Protocol):
    """An M-step. It is a static argument of `fit`, so must be hashable."""

    needs_search: ClassVar[bool]
    """Whether EM must shorten the step until the log-posterior rises."""

    def init(self, posterior: Posterior, weights: Weights) -> PyTree: ...

    def __call__(self, posterior: Posterior, bound: Bound, state: PyTree) -> Move: ...


@dataclasses.dataclass(frozen=True)
class Newton:
    """One Newton step on all tasks together, with a line search. This is the default.

    The bound's curvature is the tasks' own Hessians, from `jax.hessian`, plus coupling ⊗ I.
    They cost as much as the rest of a step, so are taken again only once the logits have moved.

    Attributes:
        solver: "cholesky" forms that matrix. "cg" uses conjugate gradients, preconditioned with
            its diagonal blocks. "hessian_free" forms no Hessian at all. "auto" goes by size.
        momentum: Lengthen the step along the directions in which EM has been creeping, provided
            that the objective still rises.
    """

    solver: Literal["auto", "cholesky", "cg", "hessian_free"] = "auto"
    momentum: bool = True
    needs_search: ClassVar[bool] = True

    def init(self, posterior: Posterior, weights: Weights) -> PyTree:
        history = secants.no_secants(weights)
        if self._choose(*weights.shape) == "hessian_free":
            return NewtonState(None, history)
        blocks = jnp.zeros((*weights.shape, weights.shape[1]), weights.dtype)
        far_away = tuple(jnp.full_like(logits, jnp.inf) for logits in posterior.logits(weights))
        return NewtonState(Hessians(far_away, blocks, blocks), history)

    def __call__(self, posterior: Posterior, bound: Bound, state: PyTree) -> Move:
        _require_coupling(bound)
        (hessians, history), solver = state, self._choose(*bound.anchor.shape)
        if solver == "hessian_free":
            _, curvature = jax.linearize(jax.grad(lambda w: -posterior.q(bound, w)), bound.anchor)
            solve = partial(conjugate_gradients, curvature, precondition=lambda residual: residual)
        else:
            hessians = _refresh(posterior, bound, hessians, invert=solver == "cg")
            method = _solve_jointly if solver == "cholesky" else _solve_iteratively
            solve = partial(method, hessians, bound.coupling)
        gradient = posterior.gradient(bound)
        if self.momentum:
            history = secants.remember(history, bound.anchor, gradient)
        step = secants.direction(history, solve) if self.momentum else solve(gradient)
        return Move(bound.anchor + step, NewtonState(hessians, history), jnp.abs(step).max())

    def _choose(self, num_tasks: int, num_weights: int) -> str:
        check_choice("solver", self.solver, ("auto", "cholesky", "cg", "hessian_free"))
        if self.solver == "auto":
            if num_weights > _MAX_HESSIAN_WEIGHTS or num_tasks * num_weights**2 > 2**26:
                return "hessian_free"
            small = num_tasks == 1 or num_tasks * num_weights <= _MAX_CHOLESKY_SIZE
            return "cholesky" if small else "cg"
        blocks = {"cholesky": num_tasks**2, "cg": num_tasks, "hessian_free": 0}[self.solver]
        limits.check_memory(16.0 * blocks * num_weights**2, "This Hessian", "Use solver='auto'.")
        return self.solver


@dataclasses.dataclass(frozen=True)
class TaskByTask:
    """The paper's Table I: a Newton step and a line search for each task in turn."""

    momentum: ClassVar[bool] = False
    needs_search: ClassVar[bool] = False

    def init(self, posterior: Posterior, weights: Weights) -> PyTree:
        return ()

    def __call__(self, posterior: Posterior, bound: Bound, state: PyTree) -> Move:
        _require_coupling(bound)
        num_tasks, num_weights = bound.anchor.shape
        limits.check_memory(16.0 * num_tasks * num_weights**2, "This Hessian", "Use Newton().")
        # A task's own terms do not depend on the tasks updated before it, so their derivatives
        # are taken for all tasks at once.
        curvatures = _diagonal_blocks(posterior.task_curvatures(bound), bound.coupling)
        slopes = posterior.gradient(bound)

        def update_task(weights: Array, task: Array) -> tuple[Array, Array]:
            def loss(own: Array) -> Array:
                return -posterior.q(bound, weights.at[task].set(own))

            gradient = couple(bound.coupling, weights - bound.anchor)[task] - slopes[task]
            direction = -linalg.solve(curvatures[task], gradient)
            step = line_search(loss, weights[task], direction, loss(weights[task]), gradient)
            return weights.at[task].add(step), jnp.abs(direction).max()

        weights, changes = jax.lax.scan(update_task, bound.anchor, jnp.arange(num_tasks))
        return Move(weights, state, changes.max())


@dataclasses.dataclass(frozen=True)
class Optax:
    """One step of any optax optimizer, for large or non-convex base classifiers.

    The bound has the log-posterior's gradient where it touches, so this climbs the
    log-posterior itself, and the prior needs no `coupling`. Build the optimizer once and reuse
    it: a new one means a new compilation.
    """

    optimizer: optax.GradientTransformation
    momentum: ClassVar[bool] = False
    needs_search: ClassVar[bool] = False

    def init(self, posterior: Posterior, weights: Weights) -> PyTree:
        return self.optimizer.init(weights)

    def __call__(self, posterior: Posterior, bound: Bound, state: PyTree) -> Move:
        def loss(weights: Array) -> Array:
            return -posterior.log_density(weights)

        value, gradient = jax.value_and_grad(loss)(bound.anchor)
        step, state = optax.with_extra_args_support(self.optimizer).update(
            gradient, state, bound.anchor, value=value, grad=gradient, value_fn=loss
        )
        # A small learning rate also makes a small step, so the slope per label must be small too.
        num_labels = sum(blocks.labels.sum() for blocks in posterior.likelihood.groups)
        slope = jnp.abs(gradient).max() / jnp.maximum(num_labels, 1)
        return Move(bound.anchor + step, state, jnp.maximum(jnp.abs(step).max(), slope))


def line_search(
    loss: Callable[[Array], Array], start: Array, direction: Array, value: Array, gradient: Array
) -> Array:
    """Halve a step along `direction` until `loss` falls enough. NaN if it never does."""
    # At the optimum a step gains less than rounding, which is convergence and not failure.
    rounding = 16 * jnp.finfo(start.dtype).eps * (1 + jnp.abs(value))
    search = optax.scale_by_backtracking_linesearch(30, decrease_factor=0.5, atol=rounding)
    step, state = search.update(
        direction, search.init(start), start, value=value, grad=gradient, value_fn=loss
    )
    return jnp.where(state.info.decrease_error <= rounding, step, jnp.nan)  # type: ignore


def conjugate_gradients(
    multiply: Callable[[Array], Array], target: Array, precondition: Callable[[Array], Array]
) -> Array:
    """Solve multiply(x) = target roughly: the next EM step corrects what is left."""
    return jax.scipy.sparse.linalg.cg(multiply, target, tol=1e-2, maxiter=200, M=precondition)[0]


def _require_coupling(bound: Bound) -> None:
    if bound.coupling is None:
        raise TypeError("Newton updates need a prior with a coupling method; or use update=Optax.")


def _diagonal_blocks(curvatures: Array, coupling: Array) -> Array:
    identity = jnp.eye(curvatures.shape[-1], dtype=curvatures.dtype)
    return curvatures + coupling.diagonal()[:, None, None] * identity


def _refresh(posterior: Posterior, bound: Bound, old: Hessians, invert: bool) -> Hessians:
    logits = posterior.logits(bound.anchor)

    def recompute() -> Hessians:
        curvatures = posterior.task_curvatures(bound)
        if not invert:
            return Hessians(logits, curvatures, old.inverses)
        blocks = _diagonal_blocks(curvatures, bound.coupling)
        return Hessians(logits, curvatures, linalg.invert(blocks)[0])

    def shift(now: Array, then: Array, counts: Array) -> Array:
        """The largest of the blocks' root mean squares, with rows weighted by their counts."""
        weights = counts[:, 0] + counts[:, 1]
        squares = jnp.sum(weights * (now - then) ** 2, axis=1)
        return jnp.sqrt(jnp.max(squares / jnp.maximum(weights.sum(axis=1), 1)))

    moved = jnp.stack([*map(shift, logits, old.logits, bound.counts)]).max()
    return jax.lax.cond(moved < _STALE_LOGIT_SHIFT, lambda: old, recompute)


def _solve_jointly(hessians: Hessians, coupling: Array, target: Weights) -> Weights:
    same_task, same_weight = (jnp.eye(size, dtype=target.dtype) for size in target.shape)
    joint = (
        same_task[:, None, :, None] * hessians.curvatures[:, :, None, :]
        + couple(coupling, same_task)[:, None, :, None] * same_weight[None, :, None, :]
    ).reshape(target.size, target.size)
    return linalg.solve(joint, target.ravel()).reshape(target.shape)


def _solve_iteratively(hessians: Hessians, coupling: Array, target: Weights) -> Weights:
    direction = conjugate_gradients(
        lambda x: einsum("tij,tj->ti", hessians.curvatures, x) + couple(coupling, x),
        target,
        lambda residual: einsum("tij,tj->ti", hessians.inverses, residual),
    )
    # Conjugate gradients stop at once on NaN, and their zero answer would pass for convergence.
    return jnp.where(jnp.isfinite(hessians.inverses).all(), direction, jnp.nan)
