"""A question about a column's effect, put to the labels as a mixed model would put it."""

import functools
from typing import Any

import numpy as np

from ssmtl_jax._core.arrays import group_rows
from ssmtl_jax._core.shapes import Positions
from ssmtl_jax.data.settings import check_choice
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.explain.calculations.effects import Estimates, Summing
from ssmtl_jax.explain.calculations.mixed.design import Background
from ssmtl_jax.explain.calculations.mixed.refit import Refit
from ssmtl_jax.explain.calculations.mixed.responses import SCALES, read_response
from ssmtl_jax.explain.grids import Grid, grouping_names, read_regressor
from ssmtl_jax.explain.subject import Subject, with_interval
from ssmtl_jax.explain.tasks import find_task


class Question:
    """It holds what the refits for several columns of `tasks` share."""

    def __init__(self, model: Any, subject: Subject, tasks: Tasks, scale: str) -> None:
        check_choice("scale", scale, SCALES)
        self.subject, self.tasks, self.groupings = subject, tasks, grouping_names(model)
        self.response = read_response(subject.model, subject.quantity, scale)
        self.background = Background(subject.model)
        self.on_link = scale == "link" and bool(self.response.link)

    def about(self, grid: Grid, by: Grid | None = None, in_own_task: bool = False) -> Summing:
        """For the population of every grouping, or with each row in its own task."""
        labeled = self.subject.model.labeled
        regressor = read_regressor(labeled, grid.feature, grid.kind)
        asked = [regressor, *([] if by is None else [read_regressor(labeled, by.feature, by.kind)])]
        given = self.subject.model, self.background, self.response
        refit = Refit(*given, asked, [regressor], self._start)
        # A grouping that is itself asked about keeps its levels.
        is_own = np.array([name == grid.name for name in self.groupings])
        is_own[0] = in_own_task
        return functools.partial(refit.contrast, is_own=is_own, on_link=self.on_link)

    @functools.cached_property
    def _start(self) -> Refit | None:
        """A fit that asks nothing. Normal labels have their sites without one."""
        if self.response.targets.family.is_gaussian:
            return None
        return Refit(self.subject.model, self.background, self.response)

    @property
    def unit(self) -> str:
        return f"the {self.response.link}" if self.on_link else self.subject.unit

    def columns(self, found: Estimates, level: float, is_bounded: bool) -> dict[str, np.ndarray]:
        """On a link's scale, with the ratios that its changes stand for."""
        if not self.on_link:
            bounds = self.subject.change_bounds if is_bounded else (-np.inf, np.inf)
            return with_interval(found, level, bounds)
        ends = with_interval(found, level)
        ratios = (np.exp(own.clip(max=700)) for own in ends.values())
        return ends | dict(zip(("ratio", "ratio_low", "ratio_high"), ratios, strict=True))


def rows_by_task(tasks: Tasks, by_task: Any) -> tuple[list[int], list[Positions]]:
    """The tasks that True or a list of names selects, and each one's rows."""
    present = {number: tasks.order[rows] for number, rows in group_rows(tasks.index[tasks.order])}
    chosen = list(present)
    if by_task is not True:
        names = by_task if np.ndim(by_task) else [by_task]
        chosen = list(dict.fromkeys(find_task(tasks.ids, name) for name in names))
    if not chosen or set(chosen) - set(present):
        raise ValueError(f"by_task must list tasks that have rows in X, not {by_task!r}.")
    return chosen, [present[number] for number in chosen]
