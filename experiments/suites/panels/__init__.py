"""Forecasts of the last points of real panels."""

import numpy as np

from experiments.compare.measures import coverage
from experiments.compare.suite import Answer, Figures, Metric, Suite, cases_of
from experiments.suites.panels import cases, peers
from ssmtl_jax.estimators import AdaptiveMTLRegressor


def ours(panel: cases.Panel) -> Answer:
    is_past = np.resize(np.arange(panel.y.shape[1]) < panel.spec.history, panel.y.size)
    y, future = panel.y.ravel(), panel.X[~is_past]
    model = AdaptiveMTLRegressor(task_column=panel.spec.task)
    model.fit(panel.X, np.where(is_past, y, np.nan))

    def intervals() -> Figures:
        low, high = model.predict_interval(future).T
        return coverage(low, high, y[~is_past])

    return Answer(model.predict(future).reshape(len(panel.y), -1), intervals)


def score(panel: cases.Panel, forecast: np.ndarray) -> Figures:
    return {"error": panel.error(forecast)}


SUITE = Suite(
    tuned=cases_of(cases.draw, cases.TUNED),
    reported=cases_of(cases.draw, cases.REPORTED),
    quick=("housing", "cigarettes", "lifespans", "lodging", "births", "milk", "states"),
    ours=ours,
    peers=peers.PEERS,
    score=score,
    metric=Metric("error", is_loss=True, has_units=True),
    trials=3,
)
