"""Picks a diverse batch of rows to label, one at a time, for a goal. On the host."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from ssmtl_jax import limits
from ssmtl_jax._core.shapes import Array, Mask, Positions
from ssmtl_jax.adaptive.suggesting.goals import Goal, Outlook
from ssmtl_jax.data.ledger import NONE, Ledger
from ssmtl_jax.data.ledger.keys import Pairing, value_keys
from ssmtl_jax.data.settings import check_count
from ssmtl_jax.data.tasks import Tasks

MAX_BATCH = 1000

_POOL = 480
_MIN_POOL_PER_TASK = 20


class Choice(NamedTuple):
    picked: Int[Array, " count"]
    gains: Float[Array, " count"]


@dataclasses.dataclass(frozen=True)
class Request:
    goal: Goal
    count: int
    per_task: bool

    def __post_init__(self) -> None:
        check_count("count", self.count)
        advice = "Label these, update, and ask again."
        limits.check_count(self.count, MAX_BATCH, "rows in a batch", advice)

    def choose(self, options: np.ndarray, task: np.ndarray, seed: int) -> Choice:
        """The best of the numbers `options`, the best first."""
        options, budget = np.random.default_rng(seed).permutation(options), task * self.per_task
        picked, worths, total = [np.zeros(0, int)], list[float](), 0.0
        for pool, is_typical in self._pools(options, task):
            outlooks = self.goal.outlooks(pool, is_typical)
            total += sum(outlook.total for outlook in outlooks)
            found = _pick(outlooks, budget[pool], self.count)
            picked.append(pool[list(found)])
            worths += found.values()
        cells = np.concatenate(picked)
        return Choice(cells, self.goal.gains(cells, np.array(worths), total))

    def _pools(self, cells: Positions, task: Positions) -> list[tuple[Positions, Mask]]:
        """Sets of cells to compare jointly, and which of them are typical."""
        budget = task[cells] * self.per_task
        groups = [cells[budget == own] for own in np.unique(budget)]
        size = max(_POOL // max(len(groups), 1), _MIN_POOL_PER_TASK, self.count)
        parts, step = self.goal.shortlists(groups, size), max(_POOL // size, 1)
        batches = (
            zip(*parts[start : start + step], strict=True) for start in range(0, len(parts), step)
        )
        return [(np.concatenate(pool), np.concatenate(typical)) for pool, typical in batches]


def choose_cells(
    ledger: Ledger, tasks: Tasks, request: Request, is_excluded: Bool[Array, "rows outputs"]
) -> Choice:
    """Among the cells that have no label, numbered row by row.

    A row that only equals a labeled one may be another, so is picked if too few others are left.
    """
    labeled, width = ledger.rows, tasks.num_outputs
    is_held, may_be_other = held_cells(ledger, tasks)
    is_free = ~(tasks.has_label | is_excluded | is_held & ~may_be_other[:, None])
    budget = tasks.index * request.per_task
    has_enough = np.bincount(budget, (is_free & ~is_held).sum(axis=1))[budget] >= request.count
    is_open = is_free & ~(is_held & has_enough[:, None])
    cells = (width * tasks.order[:, None] + np.arange(width))[is_open[tasks.order]]
    choice = request.choose(cells, np.repeat(tasks.index, width), labeled.has_label.sum())
    if width > 1:
        return choice  # Equal rows differ in their known outputs, so one cannot stand for another.
    return Choice(_first_of_equals(tasks, choice.picked, is_open[:, 0]), choice.gains)


def held_cells(ledger: Ledger, tasks: Tasks) -> tuple[Bool[Array, "rows outputs"], Mask]:
    """Those whose labels the model has, and the rows that may only equal a labeled one."""
    source, may_be_other = ledger.find_all(tasks)
    return np.r_[ledger.rows.has_label, np.zeros((1, tasks.num_outputs), bool)][
        source
    ], may_be_other


def _first_of_equals(tasks: Tasks, picked: np.ndarray, is_open: np.ndarray) -> np.ndarray:
    """Of equal rows take the first ones, which is where a label without an id is looked for."""
    (keys,) = value_keys(tasks)
    pairing = Pairing(np.full(len(picked), NONE), ~is_open)
    pairing.extend(keys[picked], keys)
    return pairing.partner


def _pick(outlooks: list[Outlook], budget: np.ndarray, count: int) -> dict[int, float]:
    """Greedily take `count` rows for each distinct value of `budget`, each with its worth."""
    is_open, picked = np.ones(len(budget), bool), {}
    while is_open.any():
        worth = np.sum([outlook.worth for outlook in outlooks], axis=0)
        row = int(np.where(is_open, worth, -np.inf).argmax())
        picked[row] = worth[row]
        is_open[row] = False
        if np.sum(budget[list(picked)] == budget[row]) == count:
            is_open[budget == budget[row]] = False
        for outlook in outlooks:
            outlook.observe(row)
    return picked
