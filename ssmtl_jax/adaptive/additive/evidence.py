"""The evidence as a function of the hyperparameters alone, with the sites settled for them."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Float

from ssmtl_jax._core.arrays import full_precision
from ssmtl_jax._core.compiling import safe_jit
from ssmtl_jax._core.shapes import Array, PyTree, Scalar
from ssmtl_jax.adaptive.additive.learning import State
from ssmtl_jax.adaptive.additive.sites import Labels, Sites, first_sites, move, site_evidence
from ssmtl_jax.adaptive.additive.solvers import exact

Stacked = Float[Array, "2 latents rows"]  # the sites' precisions and pulls

_MOST_SWEEPS = 400
_LEAST_RATE = 0.05
_GIVE_UP = 30  # Past this many times the tolerance, the sites count as unsettled.


@safe_jit
@full_precision
def settle(labels: Labels, state: State) -> State:
    """`state`, with the sites that suit its hyperparameters. Traceable.

    They are differentiated at their fixed point, so memory does not grow with the sweeps that it
    takes to get there. If they do not settle, the result's `failed` is set.
    """
    return _settled(labels, state, state.covariance(labels.rows, labels.rows))


@safe_jit
@full_precision
def log_evidence(labels: Labels, state: State) -> Scalar:
    """log p(y | hyperparameters), without their prior. Traceable.

    It is exact for `Gaussian` and `Real`, and otherwise the estimate that `fit` climbs. The sites
    are settled first, so it suits optax and NUTS: see `State.with_hyperparameters`. Where they do
    not settle, it is NaN.
    """
    kernel = state.covariance(labels.rows, labels.rows)
    state = _settled(labels, dataclasses.replace(state, failed=jnp.array(False)), kernel)
    solved = exact.solve(kernel, state.sites)
    fit = site_evidence(state.family, labels, state.sites, solved.mean, solved.variance)
    return (fit - solved.divergence) * jnp.where(state.failed, jnp.nan, 1)


def _settled(labels: Labels, state: State, kernel: Float[Array, "rows rows"]) -> State:
    family, rate = state.family, state.covariance.config.site_rate
    if family.is_gaussian:
        return dataclasses.replace(state, sites=first_sites(family, labels))
    tolerance = 1e-9 if kernel.dtype == jnp.float64 else 1e-3

    def whole_step(stacked: Stacked) -> tuple[Stacked, Scalar]:
        """The change, and how far it would move any label's marginal, in its own deviations."""
        sites = Sites(*stacked)
        solved = exact.solve(kernel, sites)
        target = move(family, labels, sites, solved.mean, solved.variance, 1.0)
        precision, pull = change = jnp.stack([target.precision, target.pull]) - stacked
        shift = (pull - precision * solved.mean) * jnp.sqrt(solved.variance)
        return change, jnp.max(jnp.abs(shift) + jnp.abs(precision) * solved.variance)

    def linear_solve(apply: Callable[[Stacked], Stacked], target: Stacked) -> Stacked:
        """The linearized step is near minus the identity, so the same sweeps solve it."""

        def residual(guess: Stacked) -> tuple[Stacked, Scalar]:
            change = apply(guess) - target
            return change, jnp.abs(change).max() / (jnp.abs(target).max() + 1e-30)

        return _sweep(residual, -target, rate, tolerance)[0]

    stacked, left = jax.lax.custom_root(
        lambda stacked: whole_step(stacked)[0],
        jnp.stack([state.sites.precision, state.sites.pull]),
        lambda _, start: _sweep(whole_step, start, rate, tolerance),
        lambda apply, target: jax.lax.custom_linear_solve(
            apply, target, linear_solve, linear_solve
        ),
        has_aux=True,
    )
    failed = state.failed | ~(left < _GIVE_UP * tolerance)
    return dataclasses.replace(state, sites=Sites(*stacked), failed=failed)


def _sweep(
    step: Callable[[Stacked], tuple[Stacked, Scalar]], start: Stacked, rate: float, tolerance: float
) -> tuple[Stacked, Scalar]:
    """Take damped steps until their size is within `tolerance`; and give the last size."""

    def goes_on(carry: PyTree) -> Scalar:
        count, *_, size = carry
        return (count < _MOST_SWEEPS) & (size > tolerance)

    def advance(carry: PyTree) -> PyTree:
        count, values, last_change, damping, _ = carry
        change, size = step(values)
        # A step that undoes the last one is a sign that they are too long.
        swings = jnp.vdot(change, last_change) < -0.5 * jnp.vdot(last_change, last_change)
        damping = jnp.where(swings, jnp.maximum(damping / 2, _LEAST_RATE), damping)
        return count + 1, values + damping * change, change, damping, size

    damping, size = jnp.asarray(rate, start.dtype), jnp.asarray(jnp.inf, start.dtype)
    carry = jax.lax.while_loop(goes_on, advance, (0, start, jnp.zeros_like(start), damping, size))
    return carry[1], carry[-1]
