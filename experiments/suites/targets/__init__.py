"""Predicted distributions of real amounts and shares."""

import numpy as np

from experiments.compare.measures import COVERAGE, coverage
from experiments.compare.suite import Answer, Figures, Metric, Suite, cases_of
from experiments.suites.targets import cases, peers
from ssmtl_jax.estimators import AdaptiveMTLRegressor


def ours(case: cases.Case) -> Answer:
    table = case.table
    model = AdaptiveMTLRegressor("count" if case.spec.twist == "count" else "real")
    model.fit(table.X, case.given, table.task, case.weights)
    mean = model.predict(table.X, table.task)
    quantiles = model.predict_quantiles(table.X, table.task, peers.LEVELS)

    def impossible() -> Figures:
        draws = model.predict_draws(table.X[:200], table.task[:200], 20)
        values = np.r_[mean, quantiles.ravel(), draws.ravel()]
        return {"share impossible": np.mean(values != case.possible(values))}

    return Answer((mean, quantiles), impossible)


def score(case: cases.Case, forecast: peers.Forecast) -> Figures:
    """Quantiles are cut to what can occur, which can only help a peer."""
    hidden = ~case.labeled
    y, mean, quantiles = case.table.y[hidden], forecast[0][hidden], forecast[1][hidden]
    quantiles = case.possible(quantiles)
    gaps, low, high = y[:, None] - quantiles, quantiles[:, 0], quantiles[:, -1]
    figures = {"CRPS": 2 * np.mean(gaps * (peers.LEVELS - (gaps < 0)))} | coverage(low, high, y)
    fifths = np.array_split(mean.argsort(), 5)
    for name, rows in ("lowest", fifths[0]), ("highest", fifths[-1]):
        figures[f"{COVERAGE}, {name} fifth"] = coverage(low[rows], high[rows], y[rows])[COVERAGE]
    return figures | ({"total over the true": mean.sum() / y.sum()} if y.min() >= 0 else {})


SUITE = Suite(
    tuned=cases_of(cases.draw, cases.TUNED),
    reported=cases_of(cases.draw, cases.REPORTED),
    quick=("medical", "diamonds", "houses-with-errors", "tobacco", "pensions"),
    ours=ours,
    peers=peers.PEERS,
    score=score,
    metric=Metric("CRPS", is_loss=True, has_units=True),
    trials=3,
)
