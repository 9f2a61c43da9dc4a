"""Whether 90% intervals hold on simulated tables, from a dozen labels to a thousand.

Each draw has effects of other sizes. The designs that are only reported have heavy-tailed noise,
and an interaction or a season.
"""

import functools
from typing import NamedTuple

import numpy as np
import pandas as pd

from experiments.compare.measures import COVERAGE, coverage
from experiments.compare.suite import Case, Figures, Metric, Suite
from ssmtl_jax.estimators import AdaptiveMTLRegressor

LABELS = (12, 48, 200, 1000)

_ASKED = 120  # rows of each kind
_NEW_GROUPS, _NEW_LEVELS = 40, 8


class Draw(NamedTuple):
    """`kind` says why each row is asked about, and is empty for one that has a label."""

    X: pd.DataFrame
    y: np.ndarray
    kind: np.ndarray
    is_in_fit: np.ndarray


def _noise(rng: np.random.Generator, size: int, is_rough: bool) -> np.ndarray:
    return rng.standard_t(5, size) * np.sqrt(3 / 5) if is_rough else rng.normal(size=size)


def _size(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def grouped(labels: int, is_rough: bool, trial: int, seed: int) -> Draw:
    """Groups differ in their level, in one slope, and in a column that their level goes with."""
    rng = np.random.default_rng([seed, trial, labels])
    kind = np.repeat(["", "seen groups", "new groups", "unseen levels"], [labels, *[_ASKED] * 3])
    turn, groups, levels = np.arange(len(kind)), min(labels // 3, 25), rng.integers(3, 7)
    group = np.where(kind == "new groups", groups + turn % _NEW_GROUPS, turn % groups)
    level = rng.permutation(len(kind)) % levels
    level = np.where(kind == "unseen levels", levels + turn % _NEW_LEVELS, level)
    shift, own_level, own_slope = rng.normal(size=(3, groups + _NEW_GROUPS))[:, group]
    x = rng.normal(size=(len(kind), 3)) + np.outer(shift, [0, 0, 1])
    y = x[:, :2] @ rng.normal(0, _size(rng, 0.3, 1.5), 2) + _size(rng, 0.1, 1) * np.sin(2 * x[:, 1])
    y += _size(rng, 0.2, 1.5) * (own_level + shift) + _size(rng, 0.05, 0.5) * own_slope * x[:, 0]
    y += rng.normal(0, _size(rng, 0.2, 1.5), levels + _NEW_LEVELS)[level]
    y += is_rough * _size(rng, 0.2, 1) * x[:, 0] * x[:, 1] + 0.5 * _noise(rng, len(y), is_rough)
    X = pd.DataFrame(x, columns=list("abc")).assign(level=[f"level {own}" for own in level])
    # Half of the levels without a label are in the table of the fit.
    is_in_fit = (kind != "new groups") & (level < levels + _NEW_LEVELS // 2)
    return Draw(X.assign(group=group), y, kind, is_in_fit)


def series(labels: int, is_rough: bool, trial: int, seed: int) -> Draw:
    """Monthly series whose levels and slopes wander, in part together."""
    rng = np.random.default_rng([seed, trial, labels])
    history = int(np.clip(2 * np.sqrt(labels), 12, 40))
    count, length = labels // history, history + history // 4

    def wandering(scale: float) -> np.ndarray:
        return scale * (rng.normal(size=(count, length)) + rng.normal(size=length)).cumsum(axis=1)

    slopes = rng.normal(0, _size(rng, 0.02, 0.3), (count, 1)) + wandering(_size(rng, 0.002, 0.03))
    y = rng.normal(0, 3, (count, 1)) + slopes.cumsum(axis=1) + wandering(_size(rng, 0.05, 0.5))
    group, month = np.indices(y.shape).reshape(2, -1)
    y = y.ravel() + is_rough * np.sin(np.pi / 6 * month) + 0.5 * _noise(rng, y.size, is_rough)
    X = pd.DataFrame({"date": pd.date_range("2020", periods=length, freq="MS")[month]})
    return Draw(X.assign(group=group), y, np.where(month < history, "", "later times"), month >= 0)


def ours(draw: Draw) -> np.ndarray:
    y = np.where(draw.kind == "", draw.y, np.nan)
    model = AdaptiveMTLRegressor(task_column="group").fit(draw.X[draw.is_in_fit], y[draw.is_in_fit])
    return model.predict_interval(draw.X)


def score(draw: Draw, intervals: np.ndarray) -> Figures:
    """The interval score is the width, plus twenty times any miss."""
    is_asked = draw.kind != ""
    (low, high), y, kind = intervals[is_asked].T, draw.y[is_asked], draw.kind[is_asked]
    misses = np.maximum(low - y, 0) + np.maximum(y - high, 0)
    figures = {"interval score": np.mean(high - low + 20 * misses)} | coverage(low, high, y)
    for name in np.unique(kind):
        figures[f"{COVERAGE}, {name}"] = coverage(*np.array([low, high, y])[:, kind == name])[
            COVERAGE
        ]
    return figures


def _cases(prefix: str, is_rough: bool) -> dict[str, Case]:
    return {
        f"{prefix}{design.__name__}, {labels}": functools.partial(design, labels, is_rough)
        for design in (grouped, series)
        for labels in LABELS
    }


SUITE = Suite(
    tuned=_cases("", is_rough=False),
    reported=_cases("rough ", is_rough=True),
    quick=("grouped, 12", "grouped, 200", "series, 48"),
    ours=ours,
    score=score,
    metric=Metric("interval score", is_loss=True, has_units=True),
    trials=40,
)
