"""The Gibbs block for the sticks, each pair's atom and each atom's kind.

Most of its Metropolis steps propose from the prior, so the acceptance ratio is the likelihood
ratio. The others are *flips*, which propose to turn a view off if it is on, and on if it is off.
When no heavy atom is a spike, the prior seldom proposes one, and a useless view would stay on.

Likelihoods are the cost, and two kinds of step need none. Many leave the likelihood as it is, such
as a new kind for an atom that no pair uses. And turning a needed view off is always refused, so
most steps that would turn a view off are dropped unseen, and the ratio of the rest makes up for
that (delayed acceptance). An inner loop takes both kinds. A `lax.cond` would not do: under `vmap`
it runs both branches.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from ssmtl_jax._core.shapes import Array, Key, Scalar
from ssmtl_jax.notam2.modelling import sticks
from ssmtl_jax.notam2.modelling.design import Design
from ssmtl_jax.notam2.modelling.model import Sites, site_log_likelihood
from ssmtl_jax.notam2.modelling.parameters import Settings, atom_matrices

_PASSES = 3
_LOG_CHANCE_TO_TRY_OFF = math.log(0.2)


class Structure(NamedTuple):
    choices: Int[Array, " pairs"]
    kinds: Int[Array, " atoms"]


class _Steps(NamedTuple):
    """A sweep's Metropolis steps. Each changes one place: the pairs come first, then the atoms."""

    place: Int[Array, " steps"]
    is_flip: Bool[Array, " steps"]
    from_prior: Int[Array, " steps"]  # the value that a step proposes, unless it is a flip
    to_propose: Float[Array, " steps"]  # uniform
    to_screen: Float[Array, " steps"]  # uniform
    to_accept: Float[Array, " steps"]  # uniform


def update_structure(key: Key, design: Design, sites: Sites) -> Sites:
    """Update each pair's atom and each atom's kind a few times, and then α and the sticks."""
    start, alpha, xi = Structure(sites["choices"], sites["kinds"]), sites["alpha"], sites["xi"]
    step_key, stick_key = jax.random.split(key)
    log_weights = sticks.log_weights(alpha, xi)
    fixed = sites | {"atoms": atom_matrices(sites, np.arange(len(start.kinds)))}

    def log_likelihood(structure: Structure) -> Scalar:
        value = site_log_likelihood(design, fixed | structure._asdict())
        return jnp.where(jnp.isfinite(value), value, -jnp.inf)

    steps = _plan_steps(step_key, log_weights, len(xi), design.settings)
    updated = _metropolis(log_likelihood, start, steps, log_weights, len(xi))
    alpha, xi = sticks.resample(stick_key, alpha, xi, updated.choices, design.settings.alpha_prior)
    return updated._asdict() | {"alpha": alpha, "xi": xi}


def _plan_steps(
    key: Key, log_weights: Float[Array, "pairs atoms"], num_views: int, settings: Settings
) -> _Steps:
    """Each pass proposes from the prior at every place, and then flips each view's own pair."""
    (pairs, atoms), dtype = log_weights.shape, log_weights.dtype
    places = np.r_[np.arange(pairs + atoms), _own_pairs(num_views)]
    to_propose, to_screen, to_accept = jax.random.uniform(key, (3, _PASSES, len(places)), dtype)
    for_choices, for_kinds, for_flips = jnp.split(to_propose, [pairs, pairs + atoms], axis=1)
    choices = propose_choices(for_choices, log_weights)
    kinds = propose_kinds(for_kinds, np.log(settings.kind_probabilities).astype(dtype))
    return _Steps(
        jnp.asarray(np.tile(places, _PASSES)),
        jnp.asarray(np.tile(np.arange(len(places)) >= pairs + atoms, _PASSES)),
        jnp.hstack([choices, kinds, jnp.zeros_like(for_flips, int)]).ravel(),
        to_propose.ravel(),
        to_screen.ravel(),
        to_accept.ravel(),
    )


def propose_choices(
    uniforms: Float[Array, "passes pairs"], log_weights: Float[Array, "pairs atoms"]
) -> Int[Array, "passes pairs"]:
    return sticks.categorical(uniforms, log_weights)


def propose_kinds(
    uniforms: Float[Array, "passes atoms"], log_prior: Float[Array, "3"]
) -> Int[Array, "passes atoms"]:
    return sticks.categorical(uniforms, log_prior)


def propose_flip(
    uniform: Scalar, log_weights: Float[Array, " atoms"], would_flip: Bool[Array, " atoms"]
) -> tuple[Int[Array, ""], Scalar]:
    """An atom from the prior, among those that would flip a view, and the log prior odds of a flip.

    The acceptance ratio is these odds times the likelihood ratio. If no atom would do, it is zero.
    """
    weights = jnp.exp(log_weights)
    cumulative = jnp.cumsum(weights * would_flip)
    atom = jnp.argmax(would_flip & (cumulative >= uniform * cumulative[-1]))
    return atom, jnp.log(cumulative[-1]) - jnp.log(jnp.sum(weights * ~would_flip))


def _metropolis(
    log_likelihood: Callable[[Structure], Scalar],
    start: Structure,
    steps: _Steps,
    log_weights: Float[Array, "pairs atoms"],
    num_views: int,
) -> Structure:
    Walk = tuple[Scalar, Structure]  # the next step, and where it starts
    num_steps, num_pairs = len(steps.place), len(start.choices)

    def changed(step: Scalar, old: Structure, value: Scalar) -> Structure:
        # Step -1 only evaluates the start. Doing that inside the loop compiles the likelihood once.
        is_new = (np.arange(num_pairs + len(old.kinds)) == steps.place[step]) & (step >= 0)
        return Structure(
            jnp.where(is_new[:num_pairs], value.astype(old.choices.dtype), old.choices),
            jnp.where(is_new[num_pairs:], value.astype(old.kinds.dtype), old.kinds),
        )

    def without_likelihood(step: Scalar, old: Structure) -> tuple[Structure, Scalar]:
        """Where a step leads if it needs no likelihood, and whether that is so."""
        new, is_flip = changed(step, old, steps.from_prior[step]), steps.is_flip[step]
        is_same = _effective_structure(old, num_views) == _effective_structure(new, num_views)
        flips_off = old.kinds[old.choices[steps.place[step]]] != 0
        turned_off = jnp.where(is_flip, flips_off, _turned_off(old, new, num_views))
        is_dropped = steps.to_screen[step] > jnp.exp(turned_off * _LOG_CHANCE_TO_TRY_OFF)
        return _either(is_dropped, old, new), is_dropped | (~is_flip & is_same.all())

    def attempt(carry: tuple[Walk, Scalar]) -> tuple[Walk, Scalar]:
        (step, old), value = carry
        pair, is_flip, is_spike = steps.place[step], steps.is_flip[step], old.kinds == 0
        would_flip = is_spike != is_spike[old.choices[pair]]
        atom, log_odds = propose_flip(steps.to_propose[step], log_weights[pair], would_flip)
        new = changed(step, old, jnp.where(is_flip, atom, steps.from_prior[step]))
        new_value = log_likelihood(new)
        log_ratio = new_value - value + jnp.where(is_flip, log_odds, 0)
        log_ratio -= _turned_off(old, new, num_views) * _LOG_CHANCE_TO_TRY_OFF
        accept = (step < 0) | (log_ratio > jnp.log1p(-steps.to_accept[step]))
        walk = jax.lax.while_loop(
            lambda walk: (walk[0] < num_steps) & without_likelihood(*walk)[1],
            lambda walk: (walk[0] + 1, without_likelihood(*walk)[0]),
            (step + 1, _either(accept, new, old)),
        )
        return walk, jnp.where(accept, new_value, value)

    first = (jnp.int32(-1), start), jnp.zeros((), log_weights.dtype)
    return jax.lax.while_loop(lambda carry: carry[0][0] < num_steps, attempt, first)[0][1]


def _either(condition: Scalar, first: Structure, second: Structure) -> Structure:
    return jax.tree.map(partial(jnp.where, condition), first, second)


def _own_pairs(num_views: int) -> Int[np.ndarray, " views"]:
    """The position of each view's pair with itself."""
    return np.flatnonzero(np.equal(*np.tril_indices(num_views)))


def _is_on(structure: Structure, num_views: int) -> Bool[Array, " views"]:
    return structure.kinds[structure.choices][_own_pairs(num_views)] != 0


def _turned_off(old: Structure, new: Structure, num_views: int) -> Int[Array, ""]:
    """How many fewer views are on in `new`. Negative if more are."""
    return _is_on(old, num_views).sum() - _is_on(new, num_views).sum()


def atom_uses(sites: Sites) -> Int[Array, " atoms"]:
    """For each atom, the number of pairs through which its matrix enters the likelihood."""
    codes = _effective_structure(Structure(sites["choices"], sites["kinds"]), len(sites["xi"]))
    return jnp.sum(codes[:, None] // 3 == np.arange(len(sites["kinds"])), axis=0)


def _effective_structure(structure: Structure, num_views: int) -> Int[Array, " pairs"]:
    """A code for each pair, such that structures with equal codes have equal likelihoods.

    It is -1 for a spike or if either view is off. Otherwise it tells the pair's atom and, for a
    link between two views, the sign.
    """
    v, w = np.tril_indices(num_views)
    kinds = structure.kinds[structure.choices]
    is_on = _is_on(structure, num_views)
    matters = is_on[v] & is_on[w] & (kinds != 0)
    return jnp.where(matters, 3 * structure.choices + kinds * (v != w), -1)
