"""A time column's trend and seasons, each apart from the others."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.arrays import thinned
from ssmtl_jax._core.shapes import Array
from ssmtl_jax._display.table import Table
from ssmtl_jax.adaptive.inspection import importance
from ssmtl_jax.adaptive.inspection.mixing import mixed
from ssmtl_jax.columns import Time
from ssmtl_jax.columns.clock import Clock
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.explain.calculations.contrasts import BLOCK, contrast
from ssmtl_jax.explain.calculations.effects import Estimates
from ssmtl_jax.explain.subject import Subject, with_interval

_TREND_POINTS = 15
_MOST_PHASES = 26
_MOST_CYCLES = 4
_SHIFTS = 28
_ROWS = 16
_FIRST_MONDAY = 4  # in days since 1970
Sums = tuple[np.ndarray, Float[Array, " times"], Float[Array, "points times"]]


def time_part(
    subject: Subject, tasks: Tasks, column: int, name: Any, part: str, level: float
) -> Table:
    """`column` is the position among the features of the one that is called `name`."""
    prepared = subject.model.training.prepared
    encoders = (encoder for view in prepared.features.views for encoder in view.encoders)
    clock = next((e for e in encoders if isinstance(e, Clock) and e.column == column), None)
    periods = dict(clock.seasons) if clock else {}
    if clock is None or part not in ("trend", *periods):
        has = "is no time" if clock is None else f"has the parts {['trend', *periods]}"
        raise ValueError(f"Column {name!r} {has}, so has no part {part!r}.")
    is_dated = isinstance(prepared.kinds[column], Time)
    if part == "trend":
        shown, times, weights = _trend(clock, tasks.column(column))
        shown = _as_dates(shown) if is_dated else shown
    else:
        shown, times, weights = _season(clock, periods[part])
        shown = _named_phases(shown, part) if is_dated else shown
    rows, each, found = thinned(tasks.order, _ROWS), BLOCK // len(times), []
    where = importance.parts(prepared.kinds, np.array([column]))
    for some in np.split(rows, range(each, len(rows), each)):
        made = tasks.subset(np.repeat(some, len(times)))
        donors = np.zeros((made.num_rows, len(where)))
        donors[:, column] = np.tile(times, len(some))
        features = mixed(made.features, donors, np.tile([True, False], (made.num_rows, 1)), where)
        centred = np.tile(weights - weights.mean(axis=0), len(some)) / len(some)
        made = dataclasses.replace(made, features=features)
        found.append(contrast(subject.model, made, centred, subject.quantity)[1:])
    estimates = Estimates(*np.mean(found, axis=0))
    columns = {"value": shown} | with_interval(estimates, level, subject.change_bounds)
    title = f"The trend in {name}" if part == "trend" else f"The season of a {part} in {name}"
    return Table(columns, title, f"Change in {subject.unit}", "curves", str(name))


def _phases(clock: Clock, period: float) -> Float[Array, " phases"]:
    """Whole cycles of any shorter season apart, so that it adds the same to each."""
    shorter = max((other for _, other in clock.seasons if other < period), default=0)
    count = int(np.clip(round(period / max(clock.step, shorter)), 3, _MOST_PHASES))
    phases = np.arange(count) * period / count
    return np.round(phases / shorter) * shorter if shorter else phases


def _season(clock: Clock, period: float) -> Sums:
    """Each phase's mean over the last few cycles, less the trend within them."""
    phases, end = _phases(clock, period), clock.start + clock.span
    count = int(np.clip(clock.span // period, 1, _MOST_CYCLES))
    first = (end - _FIRST_MONDAY * (period == 7)) // period - count
    starts = (first + np.arange(count + 1)) * period + _FIRST_MONDAY * (period == 7)
    shorter = max((other for _, other in clock.seasons if other < period), default=0)
    starts = np.round(starts / shorter) * shorter if shorter else starts
    weights = np.tile(np.eye(len(phases)), count) / count
    weights[:, 0] += phases / period / count
    return (
        phases,
        np.r_[(starts[:-1, None] + phases).ravel(), starts[-1]],
        np.c_[weights, -phases / period / count],
    )


def _trend(clock: Clock, times: Float[Array, " rows"]) -> Sums:
    """A moving average over the longest season, at times that take in each phase of the others."""
    points = np.linspace(np.nanmin(times), np.nanmax(times), _TREND_POINTS)
    periods = [period for _, period in clock.seasons]
    shifts = np.zeros(_SHIFTS if periods else 1)
    # Each season goes round at a pace of its own, so that their phases are not tied together.
    for pace, period in zip((1, 5, 11), sorted(periods, reverse=True), strict=False):
        phases = _phases(clock, period)
        shifts += phases[np.arange(_SHIFTS) * pace % _SHIFTS * len(phases) // _SHIFTS]
    shifts -= shifts.mean()
    weights = np.kron(np.eye(len(points)), np.full(len(shifts), 1 / len(shifts)))
    return points, (points[:, None] + shifts).ravel(), weights


def _as_dates(days: np.ndarray) -> np.ndarray:
    return (days * 86_400).astype("datetime64[s]")


def _named_phases(days: np.ndarray, season: str) -> np.ndarray:
    form = {"day": "%H:%M", "week": "%a", "year": "%d %b"}[season]
    moments = _as_dates(days + _FIRST_MONDAY * (season == "week") + 1e-6).tolist()
    return np.array([moment.strftime(form) for moment in moments], object)
