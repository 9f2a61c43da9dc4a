"""The labelling loop from no label, through late classes and rows that are passed over."""

import contextlib
import pickle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ssmtl_jax as sj
from ssmtl_jax.adaptive.suggesting.batches import Request
from ssmtl_jax.adaptive.suggesting.beliefs import Belief
from ssmtl_jax.adaptive.suggesting.goals import Predictions
from ssmtl_jax.estimators import AdaptiveMTLClassifier, AdaptiveMTLRegressor

RNG = np.random.default_rng(0)
CLUSTER, TASK = np.arange(240) % 6, np.arange(240) // 60
X = 4 * np.eye(6)[CLUSTER] + RNG.normal(size=(240, 6)) / 3
Y = np.array(["mid", "mid", "low", "low", "high", "high"])[CLUSTER]


def only(rows, y=Y):
    return np.where(np.isin(np.arange(240), rows), y, None)


@pytest.mark.parametrize("y", [None, np.full(240, np.nan), np.full(240, "?")])
def test_a_first_batch_covers_the_clusters_and_the_tasks(y, tmp_path):
    model = AdaptiveMTLClassifier(unlabeled="?").fit(X, y, TASK)
    rows, gains = model.suggest(X, TASK, count=6, return_gain=True)
    assert (len(set(CLUSTER[rows])), len(set(TASK[rows]))) == (6, 4)
    assert gains[0] > gains[-1] > 0
    assert gains.sum() < 1
    sj.save(model, tmp_path / "empty")
    for copy in (sj.load(tmp_path / "empty"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.suggest(X, TASK, count=6), rows)
    assert not hasattr(model, "feature_importances_")
    with pytest.raises(ValueError, match="no labels yet"):
        model.predict(X, TASK)


@pytest.mark.parametrize("ordered", [False, True])
def test_classes_that_come_one_by_one_give_the_fit_on_all(ordered):
    order = ["low", "mid", "high"] if ordered else None
    rows = np.flatnonzero(np.arange(240) % 7 == 0)
    model = AdaptiveMTLClassifier(ordered=order).fit(X, only(rows[Y[rows] == "mid"]), TASK)
    with pytest.warns(UserWarning, match="All labels so far are 'mid'"):
        assert set(model.predict(X, TASK)) == {"mid"}
    assert "mid" not in Y[model.suggest(X, TASK, count=3)]
    model.update(X, only(rows[Y[rows] != "high"]), TASK)
    is_new = pytest.warns(UserWarning, match="the class 'high'.*added as a new class")
    with contextlib.nullcontext() if ordered else is_new:
        model.update(X, only(rows), TASK)
    whole = AdaptiveMTLClassifier(ordered=order).fit(X, only(rows), TASK)
    assert model.classes_.tolist() == ["high", "low", "mid"]
    assert model.model_.training.recipe.ranks == (((2, 0, 1),) if ordered else None)
    assert_allclose(model.label_distributions_, whole.label_distributions_, atol=0.01)


@pytest.mark.parametrize(
    ("settings", "late", "message"),
    [
        ({}, 3, "Code the classes as in the fit"),
        ({}, "n/a", "ambiguous"),
        ({"ordered": ["low", "mid"]}, "high", "'high' is not once"),
    ],
)
def test_a_late_class_that_is_doubtful_changes_nothing(settings, late, message):
    model = AdaptiveMTLClassifier(**settings).fit(X, only([0, 1]), TASK)
    with pytest.raises(ValueError, match=message):
        model.update(X[5:6], [late], TASK[5:6])
    assert (model.classes_.tolist(), model.model_.labeled.num_rows) == (["mid"], 2)


def test_the_bins_of_pandas_cut_are_ordered_classes(tmp_path):
    y = pd.cut(pd.Series(CLUSTER * 5), [-1.0, 5, 15, 30]).where(np.arange(240) % 7 == 0)
    model = AdaptiveMTLClassifier().fit(X, y, TASK)
    sj.save(model, tmp_path / "bins")
    assert model.classes_.tolist() == ["(-1.0, 5.0]", "(15.0, 30.0]", "(5.0, 15.0]"]
    assert sj.load(tmp_path / "bins").model_.training.recipe.ranks == ((0, 2, 1),)


@pytest.mark.slow
def test_a_label_matrix_takes_a_late_class():
    y = np.where(np.arange(240)[:, None] < 12, np.c_[CLUSTER % 2, CLUSTER // 3], np.nan)
    model = AdaptiveMTLClassifier().fit(X, y)
    y[12:14, 1] = -5
    with pytest.warns(UserWarning, match="the class -5"):
        model.update(X, y)
    assert [own.tolist() for own in model.classes_] == [[0, 1], [-5, 0, 1]]
    assert np.bincount(model.model_.labeled.labels[:, 1]).tolist() == [2, 6, 6]
    cells = model.suggest(X, count=3)
    assert not {*map(tuple, cells)} & {*map(tuple, model.suggest(X, count=3, exclude=cells))}


@pytest.mark.parametrize("target", ["real", "count"])
def test_rows_that_were_passed_over_are_not_offered_again(target):
    model = AdaptiveMTLRegressor(target).fit(X, task=TASK)
    rows = model.suggest(X, TASK, count=2, per_task=True)
    model.update(X[rows], CLUSTER[rows], TASK[rows])
    passed = model.suggest(X, TASK, count=5)
    again = model.suggest(X, TASK, count=5, exclude=passed)
    assert not {*again} & {*passed, *rows}
    assert_array_equal(model.suggest(X, TASK, count=5, exclude=np.isin(range(240), passed)), again)
    assert len(model.suggest(X, TASK, count=5, exclude=range(240))) == 0
    for wrong in ([240], [-1], [0.5], [True, False], ["a"]):
        with pytest.raises(ValueError, match="exclude must be positions"):
            model.suggest(X, TASK, exclude=wrong)


@pytest.mark.parametrize("is_rare", [False, True])
def test_the_search_for_doubtful_rows_goes_as_far_as_it_needs(is_rare):
    doubts, asked = np.random.default_rng(0).uniform(size=20_000) ** (400 if is_rare else 1), []

    def doubt(rows):
        asked.extend(rows)
        return doubts[rows]

    (found,) = Predictions(SimpleNamespace(doubt=doubt))._most_doubtful([np.arange(20_000)], 100)
    assert len(asked) == len(set(asked)) == (20_000 if is_rare else 300)
    assert set(found) == set(np.argsort(-doubts[: len(asked)])[:100])


def test_the_gain_is_the_variance_that_a_label_takes_away():
    root = np.random.default_rng(1).normal(size=(8, 8))
    prior, ones = root @ root.T, np.ones(8)
    beliefs = SimpleNamespace(
        doubt=np.ones_like, about=lambda pool: [Belief(prior[pool][:, pool], 2 * ones, ones)]
    )
    request = Request(Predictions(beliefs), 3, False)
    picked, gains = request.choose(np.arange(8), np.zeros(8, int), 0)
    after = np.linalg.inv(np.linalg.inv(prior) + 2 * np.diag(np.isin(range(8), picked)))
    assert_allclose(gains.sum(), 1 - after.trace() / prior.trace())
