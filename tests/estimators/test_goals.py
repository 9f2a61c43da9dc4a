"""What `suggest` picks for each goal, and estimates from labels that were chosen."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from experiments import campaigns
from ssmtl_jax import explain
from ssmtl_jax.adaptive.suggesting.beliefs import Belief
from ssmtl_jax.adaptive.suggesting.goals import _OfHighest, _OfMeans
from ssmtl_jax.estimators import AdaptiveMTLClassifier, AdaptiveMTLRegressor
from ssmtl_jax.explain.calculations.selection import find_selection


def test_a_labels_worth_for_the_means_is_that_of_the_dense_normal_distribution():
    rng, group = np.random.default_rng(0), np.arange(9) % 3
    root, precision, slope = rng.normal(size=(9, 12)), *rng.uniform(0.5, 2, (2, 9))
    sizes = np.array([5.0, 8, 4])
    outlook = _OfMeans(Belief(root @ root.T, precision, slope), group, sizes, np.full(3, 3.0))
    labels = root @ root.T + np.diag(1 / precision)
    means = (np.arange(3)[:, None] == group) * slope / sizes[:, None]
    assert_allclose(outlook.total, np.trace(means @ labels @ means.T))
    for cell, others in (4, [0, 1, 7, 8]), (7, [0, 1, 8]):
        outlook.observe(cell)
        labels = labels - np.outer(labels[cell], labels[cell]) / labels[cell, cell]
        cuts = np.sum((means @ labels) ** 2, axis=0)[others] / labels.diagonal()[others]
        assert_allclose(outlook.worth[others], cuts)


def test_a_pick_for_the_highest_gives_way_to_a_row_unlike_it():
    twins = np.array([[1.0, 1, 0], [1, 1, 0], [0, 0, 1]])
    outlook = _OfHighest([Belief(twins, np.full(3, 9.0), np.ones(3))], np.array([1, 0.9, 0.6]))
    assert outlook.worth.argsort().tolist() == [2, 1, 0]
    outlook.observe(0)
    assert outlook.worth[2] > outlook.worth[1]


def _table(seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(600, 3)), columns=list("abc")).assign(site=np.arange(600) % 6)
    return X, X.a + np.maximum(-X.b, 0) ** 2 / 2 + 0.3 * X.site + 0.5 * rng.normal(size=600)


def test_goals_work_from_no_labels_and_with_each_option():
    X, y = _table()
    model, known = AdaptiveMTLRegressor(task_column="site").fit(X), np.zeros(600, bool)
    first = model.suggest(X, count=36, goal="means")
    assert X.site[first].value_counts().min() >= 4
    assert len(model.suggest(X, count=3, goal="highest")) == 3
    known[first] = True
    model.update(X, y.where(known))
    assert y[model.suggest(X, count=10, goal="highest")].mean() > y.quantile(0.85)
    assert y[model.suggest(X, count=10, goal="lowest")].mean() < y.quantile(0.15)
    picks = model.suggest(X, count=2, goal="highest", per_task=True, exclude=X.a > 1)
    assert (X.site[picks].value_counts() == 2).all()
    assert X.a[picks].max() <= 1
    is_small = X.index < 30
    assert is_small[model.suggest(X, count=10, goal="means", by=is_small)].sum() >= 4
    for wrong, message in [
        ({"goal": "best"}, "goal must be one of"),
        ({"goal": "highest", "of_class": 1}, "of_class is for a classifier"),
        ({"by": "site"}, 'for the goal "means"'),
    ]:
        with pytest.raises(ValueError, match=message):
            model.suggest(X, **wrong)


def test_a_mean_holds_where_labels_were_picked_by_a_column_that_bends_beyond_them():
    X, y = _table()
    model = AdaptiveMTLRegressor(task_column="site")
    at_random = y.where(X.index < 100)
    assert find_selection(model.fit(X, at_random).model_, None) is None
    plain = explain.group_means(model, X, at_random, by=[])
    picked = y.where((X.b > 0.2) & (X.index < 250))
    found = explain.group_means(model.fit(X, picked), X, picked, by=[])
    assert found["low"] < y.mean() < found["high"]
    assert found["high"] - found["low"] > 2 * (plain["high"] - plain["low"])


@pytest.mark.slow
def test_the_report_speaks_of_the_table_after_the_hardest_rows_were_labeled():
    X, y = _table(1)
    y, known = (y > y.median()) * 1.0, np.arange(600) < 24
    model = AdaptiveMTLClassifier(task_column="site").fit(X, y.where(known))
    for _ in range(6):
        known[model.suggest(X, count=15)] = True
        model.update(X, y.where(known))
    skill = 1 - ((model.predict_proba(X)[:, 1] - y)[~known] ** 2).mean() / y[~known].var()
    report = explain.report(model, X, compare=False)
    assert report.scores["low"][0] < skill < report.scores["high"][0]
    assert "no random sample" in report.summary[-1]


@pytest.mark.slow
@pytest.mark.parametrize("trial", [0, 1])
def test_the_report_allows_that_chosen_labels_predict_each_other_badly(trial):
    draw = campaigns.draw(campaigns.TUNED["churn"], trial, 0)
    found = campaigns.estimates_afterwards(draw.table, campaigns.suggested(draw, "means"))
    assert found["coverage, report"] == 1
