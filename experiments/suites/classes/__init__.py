"""Accuracy among many classes, with few labels of each."""

import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from experiments.compare.measures import calibration
from experiments.compare.suite import Answer, Case, Figures, Metric, Suite
from experiments.suites.classes import cases, peers
from ssmtl_jax.estimators import AdaptiveMTLClassifier

LABELS_A_CLASS = (1, 5)


class Draw(NamedTuple):
    case: cases.Case
    known: np.ndarray


@functools.lru_cache(1)
def _loaded(load: Callable[[], cases.Case]) -> cases.Case:
    return load()


def _draw(load: Callable[[], cases.Case], labels: int, trial: int, seed: int) -> Draw:
    return Draw(_loaded(load), _loaded(load).draw(labels, trial, seed))


def _at_each_count(sets: Mapping[str, Callable[[], cases.Case]]) -> dict[str, Case]:
    return {
        f"{name}, {labels}": functools.partial(_draw, load, labels)
        for name, load in sets.items()
        for labels in LABELS_A_CLASS
    }


def ours(draw: Draw) -> Answer:
    case, known = draw
    model = AdaptiveMTLClassifier().fit(case.X, np.where(known, case.y, np.nan), case.task)
    chances = model.label_distributions_

    def doubt() -> Figures:
        confidence = chances[~known].max(axis=1).mean()
        return calibration(chances[~known], case.y[~known]) | {"confidence": confidence}

    return Answer(chances.argmax(axis=1), doubt)


def _on_prepared_rows(peer: Callable[..., np.ndarray], draw: Draw) -> np.ndarray:
    return peer(draw.case.prepared, np.flatnonzero(draw.known), draw.case.y[draw.known])


def score(draw: Draw, classes: np.ndarray) -> Figures:
    return {"accuracy": np.mean((classes == draw.case.y)[~draw.known])}


SUITE = Suite(
    tuned=_at_each_count(cases.TUNED),
    reported=_at_each_count(cases.REPORTED),
    quick=("digits, 1", "skewed, 5", "webkb, 5"),
    ours=ours,
    peers={name: functools.partial(_on_prepared_rows, peer) for name, peer in peers.PEERS.items()},
    score=score,
    metric=Metric("accuracy"),
    trials=5,
)
