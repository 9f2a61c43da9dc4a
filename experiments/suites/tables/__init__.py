"""Skill on real grouped tables, taken as they come."""

from typing import Any

import numpy as np

from experiments.compare.measures import calibration, coverage
from experiments.compare.suite import Answer, Figures, Metric, Suite, cases_of, unpacking
from experiments.suites.tables import cases, peers
from ssmtl_jax.estimators import AdaptiveMTLClassifier, AdaptiveMTLRegressor


def fit_adaptive(table: cases.Table, labeled: np.ndarray) -> Any:
    kind, y = table.source.kind, np.where(labeled, table.y, np.nan)
    if table.has_classes:
        return AdaptiveMTLClassifier(ordered=kind == "ordinal").fit(table.X, y, table.task)
    return AdaptiveMTLRegressor(kind).fit(table.X, y, table.task)


def interval_figures(model: Any, table: cases.Table, rows: np.ndarray) -> Figures:
    if table.has_classes:
        return {}
    low, high = model.predict_interval(table.X[rows], table.task[rows]).T
    return coverage(low, high, table.y[rows])


def ours(draw: cases.Draw) -> Answer:
    table, labeled = draw
    model = fit_adaptive(table, labeled)
    predicted = peers.output(model, table, table.X, table.task)
    return Answer(predicted, lambda: interval_figures(model, table, ~labeled))


def score(draw: cases.Draw, predicted: np.ndarray) -> Figures:
    table, hidden = draw.table, ~draw.labeled
    skill = {"skill": table.skill(predicted, hidden)}
    return skill | (calibration(predicted[hidden], table.y[hidden]) if table.has_classes else {})


SUITE = Suite(
    tuned=cases_of(cases.draw, cases.TUNED),
    reported=cases_of(cases.draw, cases.REPORTED),
    quick=("contraception", "churn", "exam", "ames", "remifentanil", "soup", "jobs", "stay"),
    ours=ours,
    peers=unpacking(peers.PEERS),
    score=score,
    metric=Metric("skill"),
    trials=10,
)
