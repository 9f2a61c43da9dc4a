"""Joint draws of a whole table's labels, one at a time, so that a million rows fit. On the host.

Each row keeps its own latent mean and variance. How far it lies from that mean, in deviations, is
drawn jointly for some thousands of rows. Any other row follows one of those in its own group and
task, which overstates a little how much a group's rows move together.
"""

import itertools
from collections.abc import Iterator

import jax
import numpy as np
from jaxtyping import Float, Int

from ssmtl_jax import limits
from ssmtl_jax._core.shapes import Array, Column, Key, Positions
from ssmtl_jax.adaptive.additive.inputs import Points, as_cells
from ssmtl_jax.adaptive.members.predictive import Mixture
from ssmtl_jax.adaptive.predicting.draws import labels_given_latents
from ssmtl_jax.adaptive.predicting.queries import Query
from ssmtl_jax.adaptive.predictor import Component
from ssmtl_jax.explain.calculations.selection import Shifts

MAX_GROUPS = 50_000

_LEADERS = 2**14
_FEWEST_LEADERS_A_CELL = 4
_VALUES_AT_ONCE = 2**23
_FEWEST_DRAWS_AT_ONCE = 16
_ROW_VALUES_AT_ONCE = 2**21


def draw_populations(
    query: Query, output: int, group: Positions, key: Key, count: int, shifts: Shifts | None = None
) -> Iterator[Column]:
    """`count` times, each row's label: its own if it has one. Classes come as their positions."""
    tasks = query.tasks
    is_known = tasks.has_label[:, output]
    labels = np.where(is_known, tasks.label_matrix[:, output], np.nan)
    if tasks.further_parts is not None:
        parts = np.c_[labels, tasks.further_parts]
        yield from _draw_rows(query, output, group, parts, key, count, shifts)
        return
    if is_known.all():
        yield from [labels] * count
        return
    for drawn in _draw_rows(query, output, group, None, key, count, shifts):
        yield np.where(is_known, labels, drawn)


def _draw_rows(
    query: Query,
    output: int,
    group: Positions,
    parts: Float[Array, "rows parts"] | None,
    key: Key,
    count: int,
    shifts: Shifts | None,
) -> Iterator[Column]:
    """New labels for all rows. One of several `parts`, such as two ends, narrows its row's."""
    predictor, num_rows = query.predictor, query.tasks.num_rows
    num_latents = sum(component.targets.family.num_latents for component in predictor.components)
    needed = 24.0 * num_rows * query.num_outputs * num_latents
    limits.check_memory(needed, "Estimating these groups", "Pass a few groups' rows at a time.")
    leaders, leader = _choose_leaders(group, query.position)
    cells = predictor.task(query.position), np.full(num_rows, output)
    parts = None if parts is None else parts.astype(predictor.encoding.dtype)
    moments = query.answer(_side_by_side)[:, output].astype(predictor.encoding.dtype)
    points = query.points(leaders * query.num_outputs + output)
    shares = np.cumsum([0, *predictor.weights])
    counts = np.diff(np.round(count * shares / shares[-1])).astype(int)
    for number, component in enumerate(predictor.components):
        own, moments = np.split(moments, [component.targets.family.num_latents], axis=2)
        (means, deviations), at_once = own.swapaxes(0, 1), max(_ROW_VALUES_AT_ONCE // own.size, 1)
        latent_key, label_key = jax.random.split(jax.random.fold_in(key, number))
        changes = _latent_changes(component, latent_key, points[number], int(counts[number]))
        for start in range(0, counts[number], at_once):
            batch = np.array([*itertools.islice(changes, min(at_once, counts[number] - start))])
            latents = means + batch.mT[:, leader] * (deviations / deviations[leaders[leader]])
            if shifts is not None:  # There is then one member.
                latents[..., shifts.latent] += shifts.draws[
                    start : start + len(batch), shifts.stratum
                ]
            batch_key = jax.random.fold_in(label_key, start)
            yield from labels_given_latents(component.targets, batch_key, latents, *cells, parts)


def _choose_leaders(
    group: Positions, task: Positions
) -> tuple[Int[Array, " leaders"], Int[Array, " rows"]]:
    """The rows that are drawn jointly, and for each row which of them it follows."""
    _, _, cell, sizes = np.unique_all(group * (task.max() + np.int64(1)) + task)
    if len(sizes) > MAX_GROUPS:
        _, _, cell, sizes = np.unique_all(group)
    room = np.clip(_FEWEST_LEADERS_A_CELL * len(sizes), _LEADERS, MAX_GROUPS)
    # All rows of a small cell are drawn jointly. The large cells share the remaining room evenly.
    ordered = np.sort(sizes)
    evenly = (room - np.cumsum(ordered) + ordered) // np.arange(len(sizes), 0, -1)
    counts = np.minimum(sizes, max(evenly.max(), 1))
    shuffled = np.random.default_rng(0).permutation(len(cell))
    order = shuffled[np.argsort(cell[shuffled], kind="stable")]
    turn = np.empty(len(cell), int)
    turn[order] = np.arange(len(cell)) - (np.cumsum(sizes) - sizes)[cell[order]]
    leader = (np.cumsum(counts) - counts)[cell] + turn % counts[cell]
    return order[(turn < counts[cell])[order]], leader


def _side_by_side(mixture: Mixture) -> Float[Array, "cells 2 latents"]:
    """The means and the deviations of all members' latent values, with their offsets."""
    found = []
    for member in mixture.members:
        mean = np.asarray(member.mean) + member.targets.offset(member.log_exposure, member.output)
        deviation = np.sqrt(np.asarray(member.variance) + 1e-12)
        found.append(np.stack([mean.T, deviation.T], axis=1))
    return np.concatenate(found, axis=2)


def _latent_changes(
    component: Component, key: Key, points: Points, count: int
) -> Iterator[Float[Array, "latents leaders"]]:
    """Joint draws less their mean, without end. About `count` will be asked for."""
    size = len(as_cells(points).row) * component.targets.family.num_latents
    at_once = max(min(count, _VALUES_AT_ONCE // size), _FEWEST_DRAWS_AT_ONCE)
    while True:
        key, own_key = jax.random.split(key)
        draws = component.posterior.sample_for_host(own_key, points, at_once)
        yield from (draws - draws.mean(axis=0)) * (at_once / (at_once - 1)) ** 0.5
