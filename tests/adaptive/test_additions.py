"""A few more labels keep the hyperparameters. Anything more is learnt afresh."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ssmtl_jax as sj
from ssmtl_jax.estimators import AdaptiveMTLClassifier, AdaptiveMTLRegressor
from tests.marks import slow

RNG = np.random.default_rng(0)
ROWS = np.arange(600)
X, TASK = RNG.normal(size=(600, 3)), ROWS % 4
Y = np.sin(2 * X[:, 0]) + X[:, 1] + 0.3 * TASK + 0.3 * RNG.normal(size=600)


def fit(count, estimator=AdaptiveMTLRegressor, y=Y):
    return estimator().fit(X, np.where(count > ROWS, y, np.nan), TASK, row_ids=ROWS)


def updated(model, rows, y=Y, **options):
    return copy.copy(model).update(X[rows], y[rows], TASK[rows], row_ids=ROWS[rows], **options)


def scales(model):
    return model.model_.members[0].member.covariance.log_scales


@pytest.fixture(scope="module")
def model():
    return fit(100)


def test_added_labels_give_the_exact_posterior_under_the_kept_hyperparameters(model):
    more = updated(model, slice(100, 110))
    assert np.array_equal(scales(more), scales(model))
    member = more.model_.members[0].member
    labels = member.problem.labels(np.arange(110), None)
    kernel = np.asarray(member.covariance(labels.rows, labels.rows), float)
    noise = np.diag(member.family.noise(labels.rows.task) ** 2)
    wanted = kernel @ np.linalg.solve(kernel + noise, member.family.warp(labels.y))
    found = more.predictor().components[0].posterior.marginals(labels.rows)[0][0]
    assert_allclose(found, wanted, atol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [AdaptiveMTLRegressor, *slow(AdaptiveMTLClassifier)])
def test_twenty_updates_are_as_good_as_a_fresh_fit(estimator):
    y = Y if estimator is AdaptiveMTLRegressor else Y > 0.5
    model, relearnt = fit(100, estimator, y), 0
    for start in range(100, 200, 5):
        before, model = scales(model), updated(model, slice(start, start + 5), y)
        relearnt += not np.array_equal(before, scales(model))
    hidden = np.where(ROWS >= 200, y, np.nan)
    assert 3 <= relearnt <= 5
    assert model.score(X, hidden, TASK) > fit(200, estimator, y).score(X, hidden, TASK) - 0.01


def test_a_surprising_label_is_learnt_from_at_once(model):
    assert not np.array_equal(scales(updated(model, [100], Y + 5)), scales(model))


def test_a_corrected_or_withdrawn_label_leaves_no_trace(model):
    wrong = fit(100, y=Y + 3 * (ROWS == 7))
    assert_allclose(updated(wrong, [7]).predict(X, TASK), model.predict(X, TASK), atol=1e-3)
    withdrawn = updated(fit(101), [100], mode="withdraw")
    assert_allclose(withdrawn.predict(X, TASK), model.predict(X, TASK), atol=1e-3)


def test_a_file_remembers_which_labels_were_added(model, tmp_path):
    sj.save(updated(model, slice(100, 110)), tmp_path / "model")
    later = updated(sj.load(tmp_path / "model"), slice(110, 120))
    assert_allclose(later.predict(X, TASK), fit(120).predict(X, TASK), atol=1e-3)


def test_label_distributions_are_of_the_rows_as_they_were_fitted(tmp_path):
    table = X.copy()
    model = AdaptiveMTLClassifier().fit(table, np.where(ROWS < 100, Y > 0.5, np.nan), TASK)
    table[:] = 0
    sj.save(copy.copy(model), tmp_path / "model")
    for one in (pickle.loads(pickle.dumps(model)), sj.load(tmp_path / "model"), model):
        assert_allclose(one.label_distributions_, model.predict_proba(X, TASK), atol=1e-5)
