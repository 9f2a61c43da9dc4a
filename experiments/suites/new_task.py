"""AUC on tasks that were left out of the fit, rows and all. The others have 20 labels."""

import functools
from typing import NamedTuple

import numpy as np

from experiments.compare.suite import Figures, Metric, Suite, cases_of
from experiments.suites.scoreboard import cases, chance_figures, peers
from ssmtl_jax.estimators import AdaptiveMTLClassifier


class Draw(NamedTuple):
    problem: cases.Problem
    labeled: np.ndarray
    folds: list[np.ndarray]  # Masks of the rows that are left out together.


def _each_in_turn(name: str, trial: int, seed: int) -> Draw:
    problem, labeled = cases.draw(name, 20, trial, seed)
    return Draw(problem, labeled, [problem.index == task for task in np.unique(problem.index)])


def _a_quarter(name: str, trial: int, seed: int) -> Draw:
    problem, labeled, folds = _each_in_turn(name, trial, seed)
    order = np.random.default_rng([seed, trial]).permutation(len(folds))
    return Draw(problem, labeled, [order[problem.index] < len(folds) / 4])


def ours(draw: Draw) -> np.ndarray:
    data, chances = draw.problem.data, np.zeros(len(draw.labeled))
    y = np.where(draw.labeled, data.y, np.nan)
    for is_new in draw.folds:
        model = AdaptiveMTLClassifier().fit(data.X[~is_new], y[~is_new], data.task[~is_new])
        chances[is_new] = model.predict_proba(data.X[is_new], data.task[is_new])[:, 1]
    return chances


def pooled(draw: Draw) -> np.ndarray:
    chances = np.zeros(len(draw.labeled))
    for is_new in draw.folds:
        chances[is_new] = peers.pooled_logistic(draw.problem, draw.labeled & ~is_new)[is_new]
    return chances


def score(draw: Draw, chances: np.ndarray) -> Figures:
    rows = np.any(draw.folds, axis=0)
    auc = np.nanmean(draw.problem.aucs(chances, rows))
    return {"AUC": auc} | chance_figures(draw.problem, chances, rows)


SUITE = Suite(
    tuned={
        "new-task": functools.partial(_each_in_turn, "landmine"),
        "new-quarter": functools.partial(_a_quarter, "landmine"),
    },
    reported=cases_of(_each_in_turn, {"new-task-arrests": "arrests"}),
    quick=("new-quarter",),
    ours=ours,
    peers={"pooled logistic": pooled},
    score=score,
    metric=Metric("AUC"),
    trials=8,
)
