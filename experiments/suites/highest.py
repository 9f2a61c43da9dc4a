"""How many positives, or rows of the top tenth, 120 chosen labels find."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn import ensemble, linear_model

from experiments import campaigns
from experiments.compare.suite import Answer, Figures, Metric, Suite, cases_of


def ours(draw: campaigns.Draw) -> Answer:
    labeled = campaigns.suggested(draw, "highest")
    return Answer(labeled, lambda: campaigns.estimates_afterwards(draw.table, labeled))


def greedy(make: Callable[[], Any], draw: campaigns.Draw) -> np.ndarray:
    """The rows that such a model, which sees the task too, predicts highest."""
    table = draw.table
    x = np.c_[table.coded, np.eye(table.task.max() + 1)[table.task]]

    def pick(labeled: np.ndarray) -> np.ndarray:
        predicted = make().fit(x[labeled], table.y[labeled]).predict(x)
        return np.argsort(np.where(labeled, np.inf, -predicted), kind="stable")[: campaigns.BATCH]

    return campaigns.labels_by(pick, draw)


def _ridge() -> Any:
    return linear_model.RidgeCV(np.logspace(-1.5, 3, 10))


def _extra_trees() -> Any:
    return ensemble.ExtraTreesRegressor(100, max_features=0.5, random_state=0)


def score(draw: campaigns.Draw, labeled: np.ndarray) -> Figures:
    y = draw.table.y
    is_sought = y > 0 if draw.table.has_classes else y >= np.quantile(y, 0.9)
    return {"found": max(np.sum(is_sought & labeled & ~draw.labeled), 0.5)}


SUITE = Suite(
    tuned=cases_of(campaigns.draw, campaigns.TUNED),
    reported=cases_of(campaigns.draw, campaigns.REPORTED),
    quick=("attrition",),
    ours=ours,
    peers={
        "ridge": functools.partial(greedy, _ridge),
        "extra trees": functools.partial(greedy, _extra_trees),
    },
    score=score,
    metric=Metric("found", has_units=True),
    trials=10,
)
