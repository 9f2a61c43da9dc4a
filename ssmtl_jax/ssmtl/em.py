"""Expectation maximization, equations (14) to (20), at three heights: `init`, `step`, `fit`."""

import dataclasses
import enum
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Float

from ssmtl_jax._core.arrays import full_precision, pytree
from ssmtl_jax._core.compiling import BRIEF, LEAN, lean_jit
from ssmtl_jax._core.linalg import solve_indefinite
from ssmtl_jax._core.shapes import (
    Array,
    PyTree,
    Scalar,
    Weights,
)
from ssmtl_jax.ssmtl.likelihood import Likelihood
from ssmtl_jax.ssmtl.posterior import Bound, Posterior, make_posterior
from ssmtl_jax.ssmtl.priors import Prior
from ssmtl_jax.ssmtl.updates import Move, Newton, Update

_NEWTON = Newton()
_SHORTEST_STEP = 2.0**-30
_MAX_DENSE_TANGENT_SIZE = 1024


class Status(enum.IntEnum):
    """How a fit ended. A result holds it as an integer array."""

    CONVERGED = 0
    CAPPED = 1
    FAILED = 2

    @property
    def advice(self) -> str:
        return {
            Status.CONVERGED: "The fit converged.",
            Status.CAPPED: "The fit reached max_steps before it converged. Raise max_steps or "
            "the tolerance, or make the prior tighter (a smaller v).",
            Status.FAILED: "The fit stopped on a step that was not finite or could not raise the "
            "objective. Standardize the features and check the hyperparameters; for a non-convex "
            "base classifier, use update=Optax(...).",
        }[self]


@pytree
class EMState:
    """What `step` carries.

    Attributes:
        params: The tasks' parameters; (tasks, weights) for the default base classifier.
        objective: The log-posterior at `params`.
        change: The size of the last update, which falls to zero at an optimum. NaN if that
            update failed, in which case `params` stayed where they were.

    The other fields are not public.
    """

    params: PyTree
    objective: Scalar
    change: Scalar
    bound: Bound
    update_state: PyTree


@pytree
class FitResult:
    """What `fit` returns.

    Attributes:
        params: The tasks' parameters; (tasks, weights) for the default base classifier.
        objective: The log-posterior at `params`.
        history: (max_steps + 1,), the objective at the start and after each step. The last
            value is repeated to the end.
        num_steps: How many steps were taken.
        status: A `Status` code. After a failure, `params` are the last finite ones.
    """

    params: PyTree
    objective: Scalar
    history: Float[Array, " steps"]
    num_steps: Scalar
    status: Scalar

    @property
    def converged(self) -> Array:
        return self.status == Status.CONVERGED


@partial(jax.jit, static_argnames="update")
@full_precision
def init(
    likelihood: Likelihood, prior: Prior, params: PyTree | None = None, *, update: Update = _NEWTON
) -> EMState:
    """Start at `params` (default: zeros) and take the first E-step. Traceable."""
    posterior, weights = make_posterior(likelihood, prior, params)
    return _start(posterior, weights, update, *posterior.e_step(weights))


@partial(jax.jit, static_argnames="update")
@full_precision
def step(
    likelihood: Likelihood, prior: Prior, state: EMState, *, update: Update = _NEWTON
) -> EMState:
    """One M-step and the next E-step. After changing the likelihood or prior, `init` again.

    Traceable.

    Example:
        >>> import numpy as np, ssmtl_jax as sj
        >>> x = np.array([[-1.0], [1.0], [-2.0], [2.0]])
        >>> tasks = sj.make_tasks(x, [0, 1, None, None], ["a", "a", "b", "b"])
        >>> likelihood = sj.pnbc(tasks, sj.linear_basis(x))
        >>> state = sj.init(likelihood, sj.SoftDP())
        >>> bool(sj.step(likelihood, sj.SoftDP(), state).objective > state.objective)
        True
    """
    posterior, _ = make_posterior(likelihood, prior, state.params)
    move = update(posterior, state.bound, state.update_state)
    return _take(posterior, state, move, update.needs_search)


@partial(jax.jit, static_argnames=("update", "max_steps"))
@full_precision
def fit(
    likelihood: Likelihood,
    prior: Prior,
    params: PyTree | None = None,
    *,
    update: Update = _NEWTON,
    max_steps: int = 1000,
    tolerance: Scalar | None = None,
) -> FitResult:
    """Find a mode of the posterior by EM.

    `params` and `objective` of the result are differentiable in the likelihood and the prior, by
    the implicit function theorem. That holds at an optimum, so check `converged`. Traceable.

    Args:
        likelihood: From `pnbc`.
        prior: `SoftDP`, `Independent`, `Pooled`, `TaskCovariance`, or your own.
        params: Where to start, with a leading task axis on each leaf. Default: zeros.
        update: The M-step: `Newton`, `TaskByTask` or `Optax`.
        max_steps: The cap on EM steps.
        tolerance: Stop once no weight moves by more than this. Default: 1e-4 in float32 and
            1e-9 in float64, or 100 roundings of the largest weight if that is more.

    Example:
        >>> import numpy as np, ssmtl_jax as sj
        >>> x = np.array([[-1.0], [1.0], [-2.0], [2.0]])
        >>> tasks = sj.make_tasks(x, [0, 1, None, None], ["a", "a", "b", "b"])
        >>> likelihood = sj.pnbc(tasks, sj.linear_basis(x))
        >>> result = sj.fit(likelihood, sj.SoftDP())
        >>> bool(result.converged), bool(result.params[1, 1] > 0)  # "b" borrows the slope of "a"
        (True, True)
    """
    # The loop is not differentiated: gradients come from the optimality condition below.
    posterior, start = make_posterior(*jax.lax.stop_gradient((likelihood, prior, params)))
    state, history, num_steps, status = _iterate(posterior, start, update, max_steps, tolerance)

    posterior, _ = make_posterior(likelihood, prior, params)
    weights = jax.lax.custom_root(
        jax.grad(posterior.log_density), state.bound.anchor, lambda _, root: root, _solve_tangent
    )
    return FitResult(
        posterior.params(weights), posterior.log_density(weights), history, num_steps, status
    )


@full_precision
def _fit_from_zero(
    likelihood: Likelihood, prior: Prior, update: Update, max_steps: int, tolerance: Scalar | None
) -> FitResult:
    posterior, start = make_posterior(likelihood, prior, None)
    state, *progress = _iterate(posterior, start, update, max_steps, tolerance)
    return FitResult(state.params, state.objective, *progress)


lean_fit, brief_fit = (
    lean_jit(_fit_from_zero, options, static_argnames=("update", "max_steps"))
    for options in (LEAN, BRIEF)
)
"""`fit` without gradients, in programs that compile sooner."""


def _start(
    posterior: Posterior, weights: Weights, update: Update, objective: Scalar, bound: Bound
) -> EMState:
    change = jnp.asarray(jnp.inf, weights.dtype)
    own = update.init(posterior, weights)
    return EMState(posterior.params(weights), objective, change, bound, own)


def _take(posterior: Posterior, state: EMState, move: Move, search: Scalar) -> EMState:
    """The E-step at `move`. With `search`, the move is halved until the objective does not fall."""
    anchor, is_finite = state.bound.anchor, jnp.isfinite(move.weights).all()
    step = jnp.where(is_finite, move.weights - anchor, 0)
    # At the optimum a step gains less than rounding, which is convergence and not failure.
    floor = state.objective - 16 * jnp.finfo(anchor.dtype).eps * (1 + jnp.abs(state.objective))
    Attempt = tuple[Array, Array, Array, Bound]

    def attempt(carry: Attempt) -> Attempt:
        size = jnp.where(carry[1] > _SHORTEST_STEP, carry[1] / 2, 0)
        objective, bound = posterior.e_step(anchor + size * step)
        return search & is_finite & (size > 0) & ~(objective >= floor), size, objective, bound

    first = (jnp.array(True), jnp.asarray(2, anchor.dtype), state.objective, state.bound)
    _, size, objective, bound = jax.lax.while_loop(lambda carry: carry[0], attempt, first)
    change = jnp.where(is_finite & jnp.isfinite(objective) & (size > 0), move.change, jnp.nan)
    return EMState(posterior.params(bound.anchor), objective, change, bound, move.state)


def _iterate(
    posterior: Posterior, start: Weights, update: Update, max_steps: int, tolerance: Array | None
) -> tuple[EMState, Array, Array, Array]:
    Carry = tuple[EMState, Array, Array, Array]

    def is_small(state: EMState) -> Array:
        if tolerance is not None:
            return state.change <= tolerance
        rounding = 100 * jnp.finfo(start.dtype).eps * jnp.abs(state.bound.anchor).max()
        return state.change <= jnp.maximum(1e-9 if start.dtype == "float64" else 1e-4, rounding)

    def is_running(carry: Carry) -> Array:
        _, _, num_steps, status = carry
        return (status == Status.CAPPED) & (num_steps < max_steps)

    def advance(carry: Carry) -> Carry:
        state, history, num_steps, _ = carry
        move = jax.lax.cond(
            has_begun := num_steps >= 0,
            lambda: update(posterior, state.bound, state.update_state),
            lambda: Move(start, state.update_state, state.change),
        )
        state = _take(posterior, state, move, has_begun & update.needs_search)
        status = jnp.where(is_small(state), Status.CONVERGED, Status.CAPPED)
        status = jnp.where(jnp.isnan(state.change), Status.FAILED, status)
        status = jnp.where(has_begun, status, Status.CAPPED)
        history = history.at[num_steps + 1].set(state.objective)
        return state, history, num_steps + 1, status.astype(jnp.int32)

    # The loop takes the first E-step too, as step -1, so that there is one copy of it to compile.
    objective, blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(posterior.e_step, start))
    state = _start(posterior, start, update, objective, dataclasses.replace(blank, anchor=start))
    carry = (state, jnp.full(max_steps + 1, objective), jnp.int32(-1), jnp.int32(Status.CAPPED))
    state, history, num_steps, status = jax.lax.while_loop(is_running, advance, carry)
    history = jnp.where(jnp.arange(max_steps + 1) > num_steps, state.objective, history)
    return state, history, num_steps, status


@full_precision
def _solve_tangent(hessian_times: Callable[[Array], Array], target: Weights) -> Weights:
    """Solve with the Hessian of the true log-posterior, which is not the bound's."""
    if target.size <= _MAX_DENSE_TANGENT_SIZE:
        hessian = jax.jacfwd(hessian_times)(jnp.zeros_like(target)).reshape(target.size, -1)
        hessian = jax.lax.stop_gradient(hessian)

        def solve_densely(_: Callable[[Array], Array], target: Array) -> Array:
            return solve_indefinite(hessian, target.ravel()).reshape(target.shape)

        return jax.lax.custom_linear_solve(hessian_times, target, solve_densely, symmetric=True)
    precision = 10 * float(jnp.finfo(target.dtype).eps) ** 0.8

    def solve(multiply: Callable[[Array], Array], target: Array) -> Array:
        return jax.scipy.sparse.linalg.cg(multiply, target, tol=precision, maxiter=2000)[0]

    # On its own, `cg` closes over a value made from its target, which cannot be transposed.
    return jax.lax.custom_linear_solve(lambda x: -hessian_times(x), -target, solve, symmetric=True)
