"""What a fit can afford: the labels that teach the hyperparameters, and a solver. On the host."""

import itertools
import math

import numpy as np

from ssmtl_jax import limits
from ssmtl_jax._core.arrays import bucket, group_rows, pad_to, padded_numbers, thinned
from ssmtl_jax._core.shapes import Column
from ssmtl_jax.adaptive.additive import solvers
from ssmtl_jax.adaptive.additive.config import Config
from ssmtl_jax.adaptive.additive.families import Family
from ssmtl_jax.adaptive.additive.inputs import Rows
from ssmtl_jax.adaptive.additive.solvers import components
from ssmtl_jax.adaptive.additive.solvers.inducing import Layout
from ssmtl_jax.data.tasks import Tasks

_MAX_COUPLING_ENTRIES = 2**26
_MAX_PART_ENTRIES = 2**24
_DRAWN_COLUMNS = 384
_OWN_WIDTH = 16
_INDUCING_A_LEVEL = 32
_FEW_A_LEVEL = 4
_FEW_LATENTS = 4
_FEWEST = 256
_FEWEST_IN_A_SERIES = 64


def _num_systems(family: Family) -> int:
    return 1 if family.shares_precision else family.num_latents


def _affordable(most: int, family: Family, power: int) -> int:
    """Less than `most` rows for many classes, where each class costs the rows to this `power`."""
    return int(most / max(_num_systems(family) / _FEW_LATENTS, 1) ** (1 / power))


def most_exact_labels(family: Family, config: Config) -> int:
    # A few inducing rows for each of many classes would not do, and one factorization serves all.
    return _affordable(config.max_exact_labels * (2 if family.shares_precision else 1), family, 2)


def learning_labels(
    labeled: Tasks, family: Family, config: Config, times: Column | None, block: int
) -> np.ndarray:
    """The labels of one step of learning, padded: all, or a `block` of some rows of many tasks."""
    most, counts = _affordable(config.max_learning_labels, family, 3), _label_counts(labeled)
    if counts.sum() <= most:
        return padded_numbers(np.arange(counts.sum()))
    rng, sizes = np.random.default_rng(block), labeled.sizes
    # The least share that fills the budget, but enough to tell a task's own terms from noise.
    needed = min(math.ceil(most / counts.mean()), labeled.num_rows)
    fewest = 16 if times is None else _FEWEST_IN_A_SERIES
    share = next(
        n for n in itertools.count(min(fewest, most)) if np.minimum(sizes, n).sum() >= needed
    )
    chosen = [
        _latest_first(rng.permutation(labeled.task_rows[task]), times, share)[:share]
        for task in rng.permutation(len(sizes))
    ]
    ends = np.cumsum(counts)
    numbers = [
        np.arange(ends[row] - counts[row], ends[row]) for row in np.concatenate(chosen)[:most]
    ]
    return padded_numbers(np.concatenate(numbers)[:most])


def _latest_first(rows: np.ndarray, times: Column | None, count: int) -> np.ndarray:
    """In a panel, two thirds of the first `count` are the latest, which teach forecasts most."""
    if times is None:
        return rows
    is_late = np.argsort(np.argsort(-times[rows], kind="stable")) < 2 * count // 3
    return np.r_[rows[is_late], rows[~is_late]]


def _label_counts(labeled: Tasks) -> np.ndarray:
    return labeled.has_label.sum(axis=1)


def choose_solver(
    labeled: Tasks,
    rows: Rows,
    table_rows: int,
    family: Family,
    config: Config,
    times: Column | None,
) -> solvers.Solver:
    """The exact one, unless it would cost too much. `rows` are the `labeled` ones, encoded."""
    num_cells = table_rows * labeled.num_outputs  # which will all be predicted
    within_budget = max(math.sqrt(config.prediction_budget / num_cells) // 128 * 128, _FEWEST)
    exact = min(most_exact_labels(family, config), _affordable(int(within_budget), family, 2))
    shared = _affordable(int(min(config.shared_inducing_rows, within_budget)), family, 2)
    if _label_counts(labeled).sum() <= exact:
        return solvers.Exact()
    # Inducing rows can carry a category's effects only while each level has a few of them.
    has_large_category = any(len(np.unique(own)) * _FEW_A_LEVEL > shared for own in rows.codes.T)
    if rows.groups or has_large_category or labeled.outputs is not None:
        return solvers.Iterative(_iterative_layout(labeled, rows, table_rows, family, config))
    return solvers.Inducing(
        *_inducing_layout(labeled, rows, family, shared, config.own_inducing_rows, times)
    )


def _iterative_layout(
    labeled: Tasks, encoded: Rows, table_rows: int, family: Family, config: Config
) -> components.Layout:
    rows, outputs, num_latents = labeled.num_rows, labeled.num_outputs, family.num_latents
    draws = int(np.clip(_DRAWN_COLUMNS // (outputs * num_latents), 16, 64))
    affordable = (
        config.iterative_inducing_rows[bool({"counts", "principal"} & {*encoded.features})],
        math.sqrt(config.prediction_budget / table_rows),
        _MAX_PART_ENTRIES / rows,
        _MAX_PART_ENTRIES / (outputs * max(outputs, draws * num_latents)),
    )
    shared = min(max(int(min(affordable)) // 64 * 64, 64), rows)
    levels = [np.unique(level) for level in components.levels_of(encoded)]
    width = int(np.clip(_MAX_PART_ENTRIES // (rows * outputs * draws), 1, min(_OWN_WIDTH, shared)))
    of_groups, of_categories = levels[: 1 + len(encoded.groups)], levels[1 + len(encoded.groups) :]
    widths = (
        *(width if _INDUCING_A_LEVEL * len(some) > shared else 0 for some in of_groups),
        *(min(width, rows // (_FEW_A_LEVEL * len(some))) for some in of_categories),
    )
    own_weights = sum(len(some) * (1 + count) for some, count in zip(levels, widths, strict=True))
    limits.check_memory(
        12.0 * rows * shared
        + 24.0 * outputs * draws * (rows * (1 + width) + num_latents * (shared + own_weights))
        + 16.0 * outputs**2 * (shared + own_weights)
        + 12.0 * labeled.has_label.sum() * family.quadrature[0].size,
        f"The adaptive model on {rows:,} labeled rows and {outputs:,} output(s)",
        "Fit on a subsample of the labeled rows.",
    )
    padded_levels = tuple(pad_to(some, bucket(len(some)), value=2**31 - 1) for some in levels)
    inducing = np.random.default_rng(0).permutation(rows)[:shared]
    return components.Layout(inducing, padded_levels, widths, draws)


def _inducing_layout(
    labeled: Tasks, encoded: Rows, family: Family, shared: int, most_own: int, times: Column | None
) -> tuple[np.ndarray, Layout]:
    """Label numbers in blocks of one task, padded with -1, and the inducing rows among them."""
    counts, num_systems = labeled.sizes[labeled.sizes > 0], _num_systems(family)
    size = bucket(min(counts.mean(), 128))
    blocks = [
        pad_to(rows, math.ceil(len(rows) / size) * size, value=-1) for rows in labeled.task_rows
    ]
    block_task = np.repeat(np.arange(len(blocks)), [len(rows) // size for rows in blocks])
    num_tasks, num_blocks = bucket(labeled.num_tasks + 1), math.ceil(len(block_task) / 32) * 32
    order = pad_to(np.concatenate(blocks), num_blocks * size, value=-1)
    block_task = pad_to(block_task, num_blocks, value=num_tasks - 1)

    real = np.flatnonzero(order >= 0)
    affordable = _MAX_COUPLING_ENTRIES // max(num_tasks * num_systems, num_blocks) // shared
    room = min(bucket(counts.max()), most_own, max(affordable, 8))
    limits.check_memory(
        24.0
        * shared
        * (len(order) + room * max(num_tasks * num_systems / 3, num_tasks, num_blocks))
        + 12.0 * len(order) * family.quadrature[0].size,
        f"The adaptive model on {labeled.num_rows:,} labels",
        "Fit on a subsample of the labels.",
    )
    own, rng = np.full((num_tasks, room), -1), np.random.default_rng(0)
    ordered_times = None if times is None else times[order]
    for task, rows in group_rows(labeled.index[order[real]]):
        chosen = thinned(real[rows], room)
        if times is not None:
            chosen = _latest_first(rng.permutation(real[rows]), ordered_times, room)[:room]
        own[task, : len(chosen)] = chosen
    spread = rng.permutation(real)
    for codes in encoded.codes.T:  # Each level has a row among the first.
        firsts = np.unique(codes[order[spread]], return_index=True)[1]
        spread = np.r_[spread[firsts], np.delete(spread, firsts)]
    if ordered_times is not None:  # One row for each time comes first.
        is_first = np.isin(
            np.arange(len(spread)), np.unique(ordered_times[spread], return_index=True)[1]
        )
        spread = np.r_[
            _latest_first(spread[is_first], ordered_times, shared // 2), spread[~is_first]
        ]
    spread = spread[:shared]
    return order, Layout(block_task, pad_to(spread, shared, value=-1), own)
