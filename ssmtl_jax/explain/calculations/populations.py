"""Joint draws of a whole table's labels, one at a time, so that a million rows fit. On the host.

Each row keeps its own latent mean and variance. How far it lies from that mean, in deviations, is
drawn jointly for some thousands of rows. Any other row follows one of those in its own group and
task, which overstates a little how much a group's rows move together.
"""

import itertools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from ssmtl_jax import limits
from ssmtl_jax._core.arrays import host_rng
from ssmtl_jax._core.shapes import Array, Column, Key, Positions, Scalar
from ssmtl_jax.adaptive.additive import Family
from ssmtl_jax.adaptive.additive.families import Latents
from ssmtl_jax.adaptive.additive.inputs import Points, as_cells
from ssmtl_jax.adaptive.predicting.draws import labels_given_latents
from ssmtl_jax.adaptive.predicting.queries import Query
from ssmtl_jax.adaptive.predictor import Voter
from ssmtl_jax.explain.calculations.reshaping import reshaped

MAX_GROUPS = 50_000

_LEADERS = 2**14
_FEWEST_LEADERS_A_CELL = 4
_VALUES_AT_ONCE = 2**23
_FEWEST_DRAWS_AT_ONCE = 16
_ROW_VALUES_AT_ONCE = 2**21


def draw_populations(
    query: Query, output: int, group: Positions, key: Key, count: int
) -> Iterator[Column]:
    """`count` times, each row's label: its own if it has one. Classes come as their positions."""
    tasks, rng = query.tasks, host_rng(key)
    is_known = tasks.has_label[:, output]
    labels = np.where(is_known, tasks.label_matrix[:, output], np.nan)
    if tasks.further_parts is not None:
        yield from _draw_rows(query, output, group, np.c_[labels, tasks.further_parts], key, count)
        return
    if is_known.all():
        yield from [labels] * count
        return
    has_classes = query.model.predictor.targets.has_classes
    for drawn in _draw_rows(query, output, group, None, key, count):
        yield np.where(is_known, labels, drawn if has_classes else reshaped(drawn, labels, rng))


def _draw_rows(
    query: Query,
    output: int,
    group: Positions,
    parts: Float[Array, "rows parts"] | None,
    key: Key,
    count: int,
) -> Iterator[Column]:
    """New labels for all rows. One of several `parts`, such as two ends, narrows its row's."""
    predictor, num_rows = query.model.predictor, query.tasks.num_rows
    targets, dtype = predictor.targets, predictor.encoding.dtype
    cells = num_rows * query.num_outputs * targets.family.num_latents
    advice = "Pass a few groups' rows at a time."
    limits.check_memory(24.0 * cells * len(predictor.voters), "Estimating these groups", advice)
    leaders, leader = _choose_leaders(group, query.position)
    place, classes = predictor.place(query.position), targets.real_ranks[output]
    told = np.full(num_rows, output) if predictor.encoding.has_outputs else place
    parts = None if parts is None else parts.astype(dtype)
    centres, scales = targets.centres[place, output], targets.scales[place, output]
    moments = query.summarize(_moments, np.zeros(0))[:, :, output].astype(dtype)
    points = query.points(leaders * query.num_outputs + output)
    shares = np.cumsum([0, *(voter.weight for voter in predictor.voters)])
    counts = np.diff(np.round(count * shares / shares[-1])).astype(int)
    at_once = max(_ROW_VALUES_AT_ONCE // moments[0].size, 1)
    for number, voter in enumerate(predictor.voters):
        latent_key, label_key = jax.random.split(jax.random.fold_in(key, number))
        means, deviations = moments[number].swapaxes(0, 1)
        changes = _latent_changes(voter, latent_key, points[number], int(counts[number]))
        for start in range(0, counts[number], at_once):
            batch = np.array([*itertools.islice(changes, min(at_once, counts[number] - start))])
            latents = means + batch.mT[:, leader] * (deviations / deviations[leaders[leader]])
            given = jax.random.fold_in(label_key, start), latents, told, classes, parts
            drawn = labels_given_latents(voter.family, *given)
            yield from (centres + scales * drawn).clip(*targets.bounds[:, output])


def _choose_leaders(
    group: Positions, task: Positions
) -> tuple[Int[Array, " leaders"], Int[Array, " rows"]]:
    """The rows that are drawn jointly, and for each row which of them it follows."""
    _, _, cell, sizes = np.unique_all(group * (task.max() + np.int64(1)) + task)
    if len(sizes) > MAX_GROUPS:
        _, _, cell, sizes = np.unique_all(group)
    room = np.clip(_FEWEST_LEADERS_A_CELL * len(sizes), _LEADERS, MAX_GROUPS)
    # Small cells lead themselves, and the large ones share the remaining room evenly.
    ordered = np.sort(sizes)
    evenly = (room - np.cumsum(ordered) + ordered) // np.arange(len(sizes), 0, -1)
    counts = np.minimum(sizes, max(evenly.max(), 1))
    shuffled = np.random.default_rng(0).permutation(len(cell))
    order = shuffled[np.argsort(cell[shuffled], kind="stable")]
    turn = np.empty(len(cell), int)
    turn[order] = np.arange(len(cell)) - (np.cumsum(sizes) - sizes)[cell[order]]
    leader = (np.cumsum(counts) - counts)[cell] + turn % counts[cell]
    return order[(turn < counts[cell])[order]], leader


def _moments(family: Family, mean: Latents, variance: Latents, task: Scalar, _: Array) -> Array:
    return jnp.stack([mean, jnp.sqrt(variance + 1e-12)])


def _latent_changes(
    voter: Voter, key: Key, points: Points, count: int
) -> Iterator[Float[Array, "latents leaders"]]:
    """Joint draws less their mean, without end. About `count` will be asked for."""
    size = len(as_cells(points).row) * voter.family.num_latents
    at_once = max(min(count, _VALUES_AT_ONCE // size), _FEWEST_DRAWS_AT_ONCE)
    while True:
        key, own_key = jax.random.split(key)
        draws = voter.posterior.sample_for_host(own_key, points, at_once)
        yield from (draws - draws.mean(axis=0)) * (at_once / (at_once - 1)) ** 0.5
