"""The Gibbs block for the sticks, each pair's atom and each atom's kind.

Its Metropolis steps propose from the prior, so only the likelihood judges them. Most change nothing
that the labels can see, such as the kind of an atom that no pair has. A loop skips past those,
where a `lax.cond` would compute the likelihood all the same under `vmap`.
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
    """Passes over each pair's atom and each atom's kind, and then α and the sticks given those."""
    start, alpha, xi = Structure(sites["choices"], sites["kinds"]), sites["alpha"], sites["xi"]
    pairs, places = len(start.choices), len(start.choices) + len(start.kinds)
    step_key, stick_key = jax.random.split(key)
    drawn, judged = jax.random.uniform(step_key, (2, _PASSES, places), alpha.dtype)
    choices = propose_choices(drawn[:, :pairs], sticks.log_weights(alpha, xi))
    kinds = propose_kinds(drawn[:, pairs:], np.log(KIND_PROBABILITIES).astype(alpha.dtype))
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

    found = _metropolis(log_likelihood, start, propose, judged.ravel(), len(xi))
    alpha, xi = sticks.resample(stick_key, alpha, xi, found.choices)
    return found._asdict() | {"alpha": alpha, "xi": xi}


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

    def following(step: Scalar, structure: Structure) -> Walk:
        return step + 1, structure, propose(step + 1, structure)

    def is_unseen(walk: Walk) -> Scalar:
        step, old, new = walk
        return (step < len(uniforms)) & (_seen(old, num_views) == _seen(new, num_views)).all()

    def attempt(carry: tuple[Walk, Scalar]) -> tuple[Walk, Scalar]:
        (step, old, new), value = carry
        new_value = log_likelihood(new)
        accept = (step < 0) | (value - new_value < -jnp.log1p(-uniforms[step]))
        kept = jax.tree.map(lambda *both: jnp.where(accept, *both), new, old)
        walk = jax.lax.while_loop(is_unseen, lambda w: following(w[0], w[2]), following(step, kept))
        return walk, jnp.where(accept, new_value, value)

    # Step -1 finds the first value, so that the loop holds the only likelihood to compile.
    first = (jnp.int32(-1), start, start), jnp.zeros((), uniforms.dtype)
    return jax.lax.while_loop(lambda carry: carry[0][0] < len(uniforms), attempt, first)[0][1]


def _seen(structure: Structure, num_views: int) -> Int[Array, " pairs"]:
    """All that the likelihood depends on: for each pair that counts, its atom and a link's kind."""
    v, w = np.tril_indices(num_views)
    kinds = structure.kinds[structure.choices]
    is_on = kinds[np.flatnonzero(v == w)] != 0
    counts = is_on[v] & is_on[w] & (kinds != 0)
    return jnp.where(counts, 3 * structure.choices + kinds * (v != w), -1)
