"""AUC where a random third of the tasks have their labels flipped. Each has 20 labels."""

import dataclasses
from typing import NamedTuple

import numpy as np

from experiments.compare.suite import Figures, Metric, Suite, cases_of
from experiments.suites.scoreboard import adaptive, cases, chance_figures, peers


class Draw(NamedTuple):
    problem: cases.Problem
    labeled: np.ndarray
    is_flipped: np.ndarray  # (tasks,)


def _draw(name: str, trial: int, seed: int) -> Draw:
    problem = cases.load(name)
    count = len(problem.task_rows)
    is_flipped = np.random.default_rng([seed, trial]).permutation(count) < count // 3
    y = np.where(is_flipped[problem.index], 1 - problem.data.y, problem.data.y)
    problem = cases.Problem(name, dataclasses.replace(problem.data, y=y))
    return Draw(problem, problem.draw(20, trial, seed), is_flipped)


def score(draw: Draw, chances: np.ndarray) -> Figures:
    aucs = draw.problem.aucs(chances, ~draw.labeled)
    figures = {"AUC": np.nanmean(aucs), "AUC, flipped tasks": np.nanmean(aucs[draw.is_flipped])}
    return figures | chance_figures(draw.problem, chances, ~draw.labeled)


SUITE = Suite(
    tuned=cases_of(_draw, {"opposed": "spam"}),
    reported=cases_of(_draw, {"opposed-arrests": "arrests"}),
    quick=("opposed",),
    ours=lambda draw: adaptive(draw.problem, draw.labeled),
    peers={"per-task logistic": lambda draw: peers.per_task_logistic(draw.problem, draw.labeled)},
    score=score,
    metric=Metric("AUC"),
    trials=10,
)
