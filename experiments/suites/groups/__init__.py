"""Each group's mean, with its interval, on real tables in which some groups have no label."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from experiments.compare.measures import COVERAGE, coverage
from experiments.compare.suite import Answer, Figures, Metric, Suite, cases_of
from experiments.suites.groups import peers
from experiments.suites.tables import cases, fit_adaptive
from ssmtl_jax import explain

SPENDING = cases.Source(
    "Ecdat/VietNamH", "commune", "lntotal", "real", 4, "lnmed lnrlfood lnexp12m"
)
_ROUNDS = 4


class Draw(NamedTuple):
    """With `suggests`, our model chooses its own labels, as many as the peers' random ones."""

    table: cases.Table
    labeled: np.ndarray
    is_bare: np.ndarray  # (groups,)
    suggests: bool

    @property
    def truth(self) -> np.ndarray:
        return np.bincount(self.table.task, self.table.y) / np.bincount(self.table.task)


def _draw(source: cases.Source, trial: int, seed: int, suggests: bool = False) -> Draw:
    """A fifth of the groups have no label."""
    table, labeled = cases.draw(source, trial, seed)
    count = table.task.max() + 1
    is_bare = np.random.default_rng([seed, trial, 1]).permutation(count) < count / 5
    return Draw(table, labeled & ~is_bare[table.task], is_bare, suggests)


def _suggested(draw: Draw) -> np.ndarray:
    """A fifth of the labels stay random, and the rest come from `suggest`, in four rounds."""
    table, count = draw.table, draw.labeled.sum() // (_ROUNDS + 1)
    labeled = draw.labeled & (np.cumsum(draw.labeled) <= count)  # The table is shuffled.
    for _ in range(_ROUNDS):
        model, passed = fit_adaptive(table, labeled), labeled | draw.is_bare[table.task]
        labeled[model.suggest(table.X, table.task, count=count, exclude=passed)] = True
    return labeled


def _held(found: np.ndarray, truth: np.ndarray) -> float:
    """A group that is all labeled has an interval of no width, so rounding must not count."""
    margin = 1e-9 * (1 + np.abs(truth))
    return coverage(found[1] - margin, found[2] + margin, truth)[COVERAGE]


def ours(draw: Draw) -> Answer:
    table, labeled = draw.table, _suggested(draw) if draw.suggests else draw.labeled
    model, y = fit_adaptive(table, labeled), np.where(labeled, table.y, np.nan)

    def means(by: list[str] | None) -> np.ndarray:
        found = explain.group_means(model, table.X, y, table.task, by=by)
        return np.array([found["estimate"], found["low"], found["high"]])

    return Answer(
        means(None), lambda: {f"{COVERAGE}, whole table": _held(means([]), table.y.mean())}
    )


def _within_the_labels_range(peer: Callable[..., np.ndarray], draw: Draw) -> np.ndarray:
    """No peer loses for a value that cannot be."""
    table = draw.table
    return peer(table, draw.labeled, table.task).clip(table.y.min(), table.y.max())


def score(draw: Draw, found: np.ndarray) -> Figures:
    (estimate, low, high), truth = found, draw.truth
    misses = np.maximum(low - truth, 0) + np.maximum(truth - high, 0)
    return {
        "RMSE": np.sqrt(np.mean((estimate - truth) ** 2)),
        "interval score": np.mean(high - low + 20 * misses),
        COVERAGE: _held(found, truth),
        f"{COVERAGE}, no label": _held(found[:, draw.is_bare], truth[draw.is_bare]),
    }


def _with_means(sources: dict[str, cases.Source]) -> dict[str, cases.Source]:
    return {name: own for name, own in sources.items() if own.kind in ("binary", "real", "count")}


_TUNED = _with_means(cases.TUNED) | {"spending": SPENDING}
_SUGGESTED = {f"{n}, suggested": _TUNED[n] for n in ("contraception", "exam", "ames", "spending")}

SUITE = Suite(
    tuned=cases_of(_draw, _TUNED) | cases_of(functools.partial(_draw, suggests=True), _SUGGESTED),
    reported=cases_of(_draw, _with_means(cases.REPORTED)),
    quick=("contraception", "exam", "stay"),
    ours=ours,
    peers={name: functools.partial(_within_the_labels_range, p) for name, p in peers.PEERS.items()},
    score=score,
    metric=Metric("RMSE", is_loss=True, has_units=True),
    trials=10,
)
