"""The sites that suit given hyperparameters, differentiated at their fixed point. Traceable."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Float

from ssmtl_jax._core.shapes import Array, PyTree, Scalar
from ssmtl_jax.adaptive.additive.families import Family
from ssmtl_jax.adaptive.additive.sites import Labels, Sites, first_sites, move
from ssmtl_jax.adaptive.additive.solvers import exact

Stacked = Float[Array, "2 latents rows"]  # the sites' precisions and pulls

_MOST_SWEEPS = 400
_LEAST_RATE = 0.05
_GIVE_UP = 30  # Past this many times the tolerance, the sites count as unsettled.


def settled_sites(
    kernel: Float[Array, "rows rows"], family: Family, labels: Labels, start: Sites, rate: float
) -> tuple[Sites, Scalar]:
    """The sites, and whether they have settled. Memory does not grow with the sweeps."""
    if family.is_gaussian:
        return first_sites(family, labels), jnp.array(True)
    start = jax.lax.stop_gradient(start)  # The fixed point does not depend on it.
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
        jnp.stack([start.precision, start.pull]),
        lambda _, guess: _sweep(whole_step, guess, rate, tolerance),
        lambda apply, target: jax.lax.custom_linear_solve(
            apply, target, linear_solve, linear_solve
        ),
        has_aux=True,
    )
    return Sites(*stacked), left < _GIVE_UP * tolerance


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
