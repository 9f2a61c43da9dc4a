"""Numbers that are time, such as a year, a visit or the days since a start."""

import dataclasses
import re
from typing import Self

import numpy as np

from ssmtl_jax._core.arrays import to_dense
from ssmtl_jax._core.shapes import Column, Key, Table
from ssmtl_jax.columns.base import Cells, ColumnKind, Encoder
from ssmtl_jax.columns.clock import fit_clock
from ssmtl_jax.columns.number import Number
from ssmtl_jax.columns.scores import fit_scores

_TIME_WORDS = re.compile(
    r"(?<![a-z])(time|timestamp|date|t|years?|yr|quarter|months?|weeks?|days?|hours?|minutes?"
    r"|age|visit|wave|period|occasion|session|trial|round|step|epoch)(?![a-z])"
)
_FEWEST_TIMES = 4
_MOST_CLOCKS = 2
_CALENDAR_YEARS = 1600, 2200


@dataclasses.dataclass(frozen=True)
class Index(Number):
    """It is a number too, and has a clock for trends and seasons.

    Attributes:
        orders_tasks: Whether each task is measured about once at each time, as in a panel.
    """

    orders_tasks: bool = dataclasses.field(default=False, kw_only=True)

    @property
    def name(self) -> str:
        return "time"

    @property
    def encoded_as(self) -> ColumnKind:
        return self

    def recognizes(self, cells: Cells) -> bool:
        """It must order each task's rows, and be named as time or run in shared steps."""
        if cells.values.dtype.kind not in "iuf" or cells.task is None:
            return False
        words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", cells.name).lower()
        if _TIME_WORDS.search(words):
            values = cells.values.astype(np.float64)
            # A measured age or duration differs in every row too, but not in the table's order.
            is_scheduled = _is_shared(values) and _avoids_repeats(values, cells.task)
            is_timed = is_scheduled or _rises_in_each_task(values, cells.task)
            return is_timed and _orders_tasks(values, cells.task)
        first = cells.values[:100]
        if not (np.isfinite(first) & (first == first.round())).all() or not _is_shared(
            cells.values
        ):
            return False
        values = cells.values.astype(np.float64)
        is_even = len(np.unique(np.diff(np.unique(values)))) <= 3
        return is_even and _avoids_repeats(values, cells.task) and _orders_tasks(values, cells.task)

    def settled(self, cells: Cells) -> Self:
        task = np.zeros(len(cells.values), int) if cells.task is None else cells.task
        return dataclasses.replace(self, orders_tasks=_orders_tasks(self.read(cells), task))

    def periods(self, times: Column) -> dict[str, float]:
        """Those of the seasons that such times may have."""
        are_years = np.all((times > _CALENDAR_YEARS[0]) & (times < _CALENDAR_YEARS[1]))
        return {"year": 1.0} if are_years else {}

    def fit(self, key: Key, sample: Table, columns: list[np.ndarray]) -> list[Encoder]:
        relevance, by_rank = np.ones(len(columns)), not self.orders_tasks
        encoders: list[Encoder | None] = [fit_scores(sample, np.ravel(columns), relevance, by_rank)]
        for (column,) in columns[:_MOST_CLOCKS]:
            times = to_dense(sample[:, [column]])[:, 0].astype(np.float64)
            encoders.append(fit_clock(int(column), times, self.periods(times[~np.isnan(times)])))
        return [encoder for encoder in encoders if encoder is not None]


def _is_shared(values: Column) -> bool:
    return 2 * len(np.unique(values)) <= len(values)


def _avoids_repeats(values: Column, task: np.ndarray) -> bool:
    """Whether values recur within a task far less often than chance would have them.

    A fine measurement, such as the minutes of a call, seldom recurs in a task either.
    """
    _, position = np.unique_inverse(values)
    cell = task.astype(np.int64) * len(values) + position
    counts = (np.unique_counts(own).counts.astype(float) for own in (cell, position, task))
    repeats, of_values, of_tasks = (own @ (own - 1) for own in counts)
    return bool(2 * repeats < of_values * of_tasks / max(len(values) * (len(values) - 1), 1))


def _rises_in_each_task(values: Column, task: np.ndarray) -> bool:
    order = np.argsort(task, kind="stable")
    steps = np.diff(values[order])[np.diff(task[order]) == 0]
    return len(steps) > 0 and max(np.mean(steps > 0), np.mean(steps < 0)) > 0.9


def _orders_tasks(values: Column, task: np.ndarray) -> bool:
    times, position = np.unique(values, return_inverse=True)
    pairs = len(np.unique(task.astype(np.int64) * len(times) + position))
    is_long = len(times) >= _FEWEST_TIMES and len(values) >= 3 * (task.max() + 1)
    return bool(is_long and pairs >= 0.95 * len(values))
