"""The Gibbs block for the sticks, each pair's atom and each atom's kind.

Its Metropolis steps propose from the prior, so the acceptance ratio is the likelihood ratio. Most
proposals leave the likelihood as it is, such as a new kind for an atom that no pair uses. An inner
loop accepts those without evaluating it. A `lax.cond` would not do: under `vmap` it runs both
branches.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from ssmtl_jax._core.shapes import Array, Key, Scalar
from ssmtl_jax.notam2.modelling import sticks
from ssmtl_jax.notam2.modelling.design import Design
from ssmtl_jax.notam2.modelling.model import KIND_PROBABILITIES, Sites, site_log_likelihood
from ssmtl_jax.notam2.modelling.parameters import atom_matrices

_PASSES = 3


class Structure(NamedTuple):
    choices: Int[Array, " pairs"]
    kinds: Int[Array, " atoms"]


def update_structure(key: Key, design: Design, sites: Sites) -> Sites:
    """Update each pair's atom and each atom's kind a few times, and then α and the sticks."""
    start, alpha, xi = Structure(sites["choices"], sites["kinds"]), sites["alpha"], sites["xi"]
    pairs, places = len(start.choices), len(start.choices) + len(start.kinds)
    step_key, stick_key = jax.random.split(key)
    to_propose, to_accept = jax.random.uniform(step_key, (2, _PASSES, places), alpha.dtype)
    choices = propose_choices(to_propose[:, :pairs], sticks.log_weights(alpha, xi))
    kinds = propose_kinds(to_propose[:, pairs:], np.log(KIND_PROBABILITIES).astype(alpha.dtype))
    proposals = jnp.hstack([choices, kinds]).ravel().astype(start.kinds.dtype)
    fixed = sites | {"atoms": atom_matrices(sites, np.arange(len(start.kinds)))}

    def propose(step: Scalar, old: Structure) -> Structure:
        is_new = np.arange(places) == step % places
        return Structure(
            jnp.where(is_new[:pairs], proposals[step], old.choices),
            jnp.where(is_new[pairs:], proposals[step], old.kinds),
        )

    def log_likelihood(structure: Structure) -> Scalar:
        value = site_log_likelihood(design, fixed | structure._asdict())
        return jnp.where(jnp.isfinite(value), value, -jnp.inf)

    updated = _metropolis(log_likelihood, start, propose, to_accept.ravel(), len(xi))
    alpha, xi = sticks.resample(stick_key, alpha, xi, updated.choices)
    return updated._asdict() | {"alpha": alpha, "xi": xi}


def propose_choices(
    uniforms: Float[Array, "passes pairs"], log_weights: Float[Array, "pairs atoms"]
) -> Int[Array, "passes pairs"]:
    return sticks.categorical(uniforms, log_weights)


def propose_kinds(
    uniforms: Float[Array, "passes atoms"], log_prior: Float[Array, "3"]
) -> Int[Array, "passes atoms"]:
    return sticks.categorical(uniforms, log_prior)


def _metropolis(
    log_likelihood: Callable[[Structure], Scalar],
    start: Structure,
    propose: Callable[[Scalar, Structure], Structure],
    uniforms: Float[Array, " steps"],
    num_views: int,
) -> Structure:
    Walk = tuple[Scalar, Structure, Structure]  # the step, where it starts, and what it proposes

    def next_step(step: Scalar, structure: Structure) -> Walk:
        return step + 1, structure, propose(step + 1, structure)

    def keeps_likelihood(walk: Walk) -> Scalar:
        step, old, new = walk
        return (step < len(uniforms)) & (
            _effective_structure(old, num_views) == _effective_structure(new, num_views)
        ).all()

    def attempt(carry: tuple[Walk, Scalar]) -> tuple[Walk, Scalar]:
        (step, old, new), value = carry
        new_value = log_likelihood(new)
        accept = (step < 0) | (value - new_value < -jnp.log1p(-uniforms[step]))
        kept = jax.tree.map(lambda *options: jnp.where(accept, *options), new, old)
        walk = jax.lax.while_loop(
            keeps_likelihood, lambda w: next_step(w[0], w[2]), next_step(step, kept)
        )
        return walk, jnp.where(accept, new_value, value)

    # Step -1 only evaluates the start. Doing that inside the loop compiles the likelihood once.
    first = (jnp.int32(-1), start, start), jnp.zeros((), uniforms.dtype)
    return jax.lax.while_loop(lambda carry: carry[0][0] < len(uniforms), attempt, first)[0][1]


def _effective_structure(structure: Structure, num_views: int) -> Int[Array, " pairs"]:
    """A code for each pair, such that structures with equal codes have equal likelihoods.

    It is -1 for a spike or if either view is off. Otherwise it tells the pair's atom and, for a
    link between two views, the sign.
    """
    v, w = np.tril_indices(num_views)
    kinds = structure.kinds[structure.choices]
    is_on = kinds[np.flatnonzero(v == w)] != 0
    matters = is_on[v] & is_on[w] & (kinds != 0)
    return jnp.where(matters, 3 * structure.choices + kinds * (v != w), -1)
