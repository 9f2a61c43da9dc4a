"""Joint draws have the covariance of a dense Gaussian process, under each solver."""

import dataclasses

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ssmtl_jax.adaptive import additive
from ssmtl_jax.adaptive.additive.solvers import prior_draws
from ssmtl_jax.adaptive.predicting.queries import Query
from ssmtl_jax.estimators import AdaptiveMTLClassifier, AdaptiveMTLRegressor

FEW = {"max_exact_labels": 64, "num_steps": 10}
CASES = {
    "Exact": (["site", "ward"], additive.Config(num_steps=10)),
    "Inducing": ("site", additive.Config(**FEW)),
    "Iterative": (["site", "ward"], additive.Config(**FEW, iterative_steps=4)),
}


def simulate(count):
    """The last two of 12 sites have no label."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"site": rng.integers(12, size=count), "ward": rng.integers(40, size=count)}
    )
    table[["a", "b"]] = rng.normal(size=(count, 2))
    y = np.sin(table.a) + rng.normal(size=12)[table.site] + rng.normal(size=40)[table.ward] / 2
    y += rng.normal(size=count) / 3
    return table, y.where((table.index < 150) & (table.site < 10))


def dense_posterior(posterior, points):
    """By plain algebra in float64, from the prior covariance alone."""
    between, labeled = jax.jit(lambda a, b: posterior.covariance(a, b)), posterior.labeled
    known, cross, prior = (
        np.asarray(between(*pair), float)
        for pair in ((labeled, labeled), (labeled, points), (points, points))
    )
    precision, pull = (
        np.asarray(part[0], float) for part in (posterior.sites.precision, posterior.sites.pull)
    )
    gain = np.linalg.solve(known + np.diag(1 / precision), cross)
    return pull / precision @ gain, prior - cross.T @ gain


def check(posterior, points, sums, count=2000):
    mean, covariance = dense_posterior(posterior, points)
    for sample in (posterior.sample, posterior.sample_for_host):
        check_draws(
            np.asarray(sample(jax.random.key(0), points, count))[:, 0], mean, covariance, sums
        )


def check_draws(draws, mean, covariance, sums):
    deviations = np.sqrt(covariance.diagonal())
    assert np.abs((draws.mean(axis=0) - mean) / deviations).mean() < 0.1
    assert_allclose(draws.std(axis=0), deviations, rtol=0.15)
    assert np.abs(np.corrcoef(draws.T) - covariance / deviations / deviations[:, None]).max() < 0.2
    assert_allclose(
        (draws @ sums.T).std(axis=0), np.sqrt(np.diag(sums @ covariance @ sums.T)), rtol=0.1
    )


@pytest.mark.slow
@pytest.mark.parametrize("num_rows", [256, 3072])
@pytest.mark.parametrize("solver", CASES)
def test_under_each_solver(solver, num_rows):
    (table, y), (groupings, config) = simulate(num_rows), CASES[solver]
    model = AdaptiveMTLRegressor(task_column=groupings, config=config).fit(table, y)
    assert type(model.model_.problem.solver).__name__ == solver
    (rows,) = Query(model.model_, model._read_query(table, None)).points(np.arange(num_rows))
    sums = np.r_[
        np.eye(12)[table.site].T, np.eye(40)[table.ward].T[:5], [np.ones(num_rows), table.a]
    ]
    check(model.predictor().components[0].posterior, rows[:num_rows], sums)


def test_equal_rows_share_their_doubt_but_not_their_noise():
    table, y = simulate(256)
    twins = table[table.site == 11].iloc[[0, 0]]
    model = AdaptiveMTLRegressor(task_column="site").fit(table, y)
    doubt = np.asarray(model.predictor().sample(jax.random.key(0), *model.encode(twins), 2000))
    draws = model.predict_draws(twins, count=2000)
    assert np.corrcoef(doubt.T)[0, 1] > 0.999
    assert np.cov(draws)[0, 1] == pytest.approx(doubt.var(), rel=0.15)
    assert_allclose(
        np.quantile(draws, [0.05, 0.95], axis=1).T, model.predict_interval(twins), atol=0.25
    )


@pytest.mark.slow
def test_equal_rows_draw_related_classes():
    table, y = simulate(256)
    twins = table[table.site == 11].iloc[[0, 0]]
    classifier = AdaptiveMTLClassifier(task_column="site").fit(
        table, (y > 0).map({True: "up", False: "down"}).where(y.notna())
    )
    is_up = classifier.predict_draws(twins, count=2000) == "up"
    assert is_up.mean() == pytest.approx(classifier.predict_proba(twins)[0, 1], abs=0.04)
    assert 0.05 < np.corrcoef(is_up)[0, 1] < 0.9


@pytest.mark.slow
def test_in_blocks_and_with_several_outputs(monkeypatch, optimized):
    monkeypatch.setattr(prior_draws, "_BLOCKS_DRAWN_WHOLE", 1)
    monkeypatch.setattr(prior_draws, "SHARED_BLOCK", 192)
    monkeypatch.setattr(prior_draws, "OWN_BLOCK", 48)
    table, y = simulate(300)
    table.iloc[-1] = table.iloc[200]
    y = pd.concat([y.where(table.index < 100), -y.where(table.index > 60)], axis=1, keys=["p", "q"])
    model = AdaptiveMTLRegressor(task_column=["site", "ward"], config=CASES["Exact"][1]).fit(
        table, y
    )
    (cells,) = Query(model.model_, model._read_query(table, None)).points(np.arange(600))
    cells = dataclasses.replace(
        cells, rows=cells.rows[:300], row=cells.row[:600], output=cells.output[:600]
    )
    sums = np.r_[np.kron(np.eye(12)[table.site].T, [1, -1]), [np.arange(600) % 2]]
    check(model.predictor().components[0].posterior, cells, sums)
