"""A column's effect, a task's offset, and the parts of one prediction."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from ssmtl_jax._core.arrays import group_rows, thinned
from ssmtl_jax._core.shapes import Array, Positions, Table
from ssmtl_jax.adaptive.additive.pieces import TILE
from ssmtl_jax.adaptive.additive.solvers.components import levels_of
from ssmtl_jax.adaptive.ensemble import AdaptiveModel
from ssmtl_jax.adaptive.inspection import importance
from ssmtl_jax.adaptive.inspection.mixing import mixed
from ssmtl_jax.adaptive.predicting.predictions import expectations
from ssmtl_jax.adaptive.predicting.queries import Query
from ssmtl_jax.data.ledger import NONE
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.explain.calculations.contrasts import BLOCK, Contrasts, Quantity, contrast
from ssmtl_jax.explain.calculations.mixed.refit import Refit

_FEWEST_ROWS = 8
_BREAKDOWN_BLOCKS = 6
_COMPARED_CELLS = 2**14


class Estimates(NamedTuple):
    """At a Student's t of z, each is mean + √variance · (exp(skew · z) - 1) / skew."""

    mean: Float[Array, "..."]
    variance: Float[Array, "..."]
    freedom: Float[Array, "..."] | float = np.inf
    skew: Float[Array, "..."] | float = 0.0


Summing = Callable[[Tasks, Float[Array, "sums rows"]], Contrasts]
"""Weighted sums of some predictions of those rows."""


class Parts(NamedTuple):
    """Of one prediction: its start, the task's level, and then a Shapley value for each part."""

    total: Estimates
    shared: Float[Array, " _"]  # as they would be in the average task


def typical_changes(
    swaps: importance.Swaps, columns: Int[Array, " columns"], quantity: Quantity
) -> Estimates:
    """For each column, the standard deviation of the prediction as that column alone varies."""
    found = [_typical_change(swaps, own, quantity) for own in columns]
    return Estimates(*np.reshape(found, (-1, 2)).T)


def _typical_change(
    swaps: importance.Swaps, column: int, quantity: Quantity
) -> tuple[float, float]:
    """And its variance: from the model's doubt about some of the pairs, and from sampling them."""
    tried, gaps, weight = swaps.of_column(column)
    gaps = gaps[:, *quantity]
    if not gaps.any():
        return 0.0, 0.0
    squares = weight * gaps**2 / 2
    root = np.sqrt(squares.sum())
    some = np.flatnonzero(gaps)[: TILE // 2]
    rows = swaps.swapped(np.array([column]), np.tile(tried[some], 2), np.repeat([-1, 0], len(some)))
    # The root of a mean square moves as this sum does.
    slopes = root * gaps[some] / np.sum(gaps[some] ** 2)
    doubt = contrast(swaps.model, rows, np.r_[slopes, -slopes][None], quantity).variance[0]
    return root, doubt + len(squares) * squares.var() / (2 * root) ** 2


def own_predictions(model: AdaptiveModel, tasks: Tasks, quantity: Quantity) -> Summing:
    """The model's, for rows that are made from these."""
    loadings = Query(model, tasks, NONE).new_loadings
    return functools.partial(contrast, model, quantity=quantity, new_loadings=loadings)


def curves(
    summing: Summing,
    tasks: Tasks,
    groups: list[Positions],
    part: Int[Array, " features"],
    grid: Int[Array, " grid"],
    sums: Float[Array, "sums grid"],
    between: Float[Array, "mixes groups"] | None = None,
) -> Estimates:
    """(groups, sums) of a curve: a group's mean prediction as part 0 takes the `grid` rows' values.

    The variance includes that from sampling the rows. With `between`, it is for those weighted sums
    over the groups.
    """
    size, found = len(grid), []
    each = max(BLOCK // size // len(groups), _FEWEST_ROWS)
    for batch in _batches(groups, BLOCK // size // each if between is None else len(groups)):
        chosen = [thinned(rows, each) for rows in batch]
        row, point = np.repeat(np.concatenate(chosen), size), np.tile(grid, sum(map(len, chosen)))
        takes = np.tile([True, False], (len(row), 1))
        features = mixed(tasks.features[row], tasks.features[point], takes, part)
        mixes = np.eye(len(batch)) if between is None else between
        weights = np.kron(mixes @ _averaging(chosen), sums)
        values, *estimates = summing(_with(tasks.subset(row), features), weights)
        by_row = np.split(values.reshape(-1, size) @ sums.T, np.cumsum([*map(len, chosen)])[:-1])
        sampling = [
            drawn.var(axis=0) * (1 / len(drawn) - 1 / len(group))
            for drawn, group in zip(by_row, batch, strict=True)
        ]
        mean, variance, *shape = np.reshape(estimates, (4, len(mixes), -1))
        found.append((mean, variance + mixes**2 @ sampling, *shape))
    return Estimates(*np.concatenate(found, axis=1))


def grouping_offsets(refit: Refit, grouping: int) -> tuple[list[Positions], Estimates]:
    """Each level's rows among `refit.seen`; and their predictions less those of the population."""
    tasks, levels = refit.seen.tasks, levels_of(refit.seen.rows)
    groups, found = [rows for _, rows in group_rows(levels[grouping])], []
    for batch in _batches(
        [thinned(rows, _FEWEST_ROWS) for rows in groups], BLOCK // 2 // _FEWEST_ROWS
    ):
        row, weights = np.concatenate(batch), np.kron([1, -1], _averaging(batch))
        if len(batch) == len(groups):
            weights -= weights.mean(axis=0)
        is_own = np.outer(np.repeat([True, False], len(row)), np.arange(len(levels)) == grouping)
        found.append(refit.contrast(tasks.subset(np.tile(row, 2)), weights, is_own)[1:])
    mean, *spread = np.concatenate(found, axis=1)
    return groups, Estimates(mean - mean.mean(), *spread)


def offsets(model: AdaptiveModel, quantity: Quantity) -> Estimates:
    """For each task, its predictions on its labeled rows less those of the average task.

    They are centred. A task without labels borrows rows from the others.
    """
    labeled, found = model.labeled, []
    each = int(np.clip(BLOCK // 2 // labeled.num_tasks, 2 * _FEWEST_ROWS, 64))
    groups = [thinned(rows if len(rows) else labeled.order, each) for rows in labeled.task_rows]
    for batch in _batches(list(enumerate(groups)), BLOCK // 2 // each):
        task, chosen = zip(*batch, strict=True)
        row, index = np.concatenate(chosen), np.repeat(task, [*map(len, chosen)])
        rows = dataclasses.replace(labeled.subset(np.tile(row, 2)), index=np.tile(index, 2))
        weights = np.kron([1, -1], _averaging(list(chosen)))
        if len(batch) == len(groups):
            # With few tasks, the doubt about their mean would swamp that about their differences.
            weights -= weights.mean(axis=0)
        is_average = np.repeat([False, True], len(row))
        found.append(contrast(model, rows, weights, quantity, is_average)[1:3])
    mean, variance = np.concatenate(found, axis=1)
    return Estimates(mean - mean.mean(), variance)


def agreement(model: AdaptiveModel, task: int) -> Float[Array, " tasks"]:
    """The correlation of each task's predictions with that one's, on the same typical rows."""
    num_tasks = model.labeled.num_tasks
    count = int(np.clip(_COMPARED_CELLS // num_tasks, 32, 256))
    rows, found = importance.typical_rows(model, count), []
    for batch in _batches([task, *range(num_tasks)], 4 * BLOCK // count):
        copies = rows.subset(np.tile(np.arange(count), len(batch)))
        copies = dataclasses.replace(copies, index=np.repeat(batch, count))
        values = expectations(Query(model, copies, NONE)).reshape(len(batch), count, -1)
        values = (values - values.mean(axis=1, keepdims=True)).reshape(len(batch), -1)
        found.append(values / np.linalg.norm(values, axis=1, keepdims=True).clip(1e-30))
    directions = np.concatenate(found)
    return directions[1:] @ directions[0]


def breakdown(
    model: AdaptiveModel,
    row: Tasks,
    part: Int[Array, " features"],
    num_parts: int,
    quantity: Quantity,
) -> Parts:
    """From a typical row, the parts take this row's values in a random order, and in its reverse.

    The start and the steps therefore sum to this row's prediction.
    """
    steps, rng, found = num_parts + 1, np.random.default_rng(0), []
    chains, loadings = BLOCK // (4 * steps) * 2, Query(model, row, NONE).new_loadings
    starts = importance.typical_rows(model, _BREAKDOWN_BLOCKS * chains // 2).features
    for block in range(_BREAKDOWN_BLOCKS):
        turns = rng.permuted(np.tile(np.arange(num_parts), (chains // 2, 1)), axis=1)
        turns = np.r_[turns, num_parts - 1 - turns]
        chain, step = np.divmod(np.arange(2 * chains * steps) % (chains * steps), steps)
        rows, start = row.subset(0 * chain), starts[(block * chains + 2 * chain % chains) // 2]
        features = mixed(rows.features, start, turns[chain] >= step[:, None], part)
        change = (step[:, None] == turns[chain] + 1) * 1.0 - (step[:, None] == turns[chain])
        is_average = np.arange(len(chain)) >= chains * steps
        moves = np.c_[step == 0, change].T / chains
        own, shared = moves * ~is_average, moves * is_average
        weights = np.r_[shared[:1], own[:1] - shared[:1], own[1:], shared[1:]]
        rows = _with(rows, features)
        found.append(contrast(model, rows, weights, quantity, is_average, loadings)[1:3])
    mean, variance = np.mean(found, axis=0)
    total = Estimates(mean[: steps + 1], variance[: steps + 1])
    return Parts(total, np.r_[mean[0], 0, mean[steps + 1 :]])


def _with(rows: Tasks, features: Table) -> Tasks:
    return dataclasses.replace(rows, features=features)


def _batches(items: list, size: int) -> list[list]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _averaging(groups: list[Positions]) -> Float[Array, "groups rows"]:
    """Takes the mean of each group, for groups that follow one another."""
    sizes = np.array([*map(len, groups)])
    return np.repeat(np.diag(1 / sizes), sizes, axis=1)
