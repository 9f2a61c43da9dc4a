"""What people really pass, through the estimators."""

import warnings

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from ssmtl_jax.estimators import AdaptiveMTLClassifier, SSMTLClassifier
from tests import problems

X, Y, TASK, TRUTH = problems.table(sizes=(30, 25, 28), labels=8)
X = np.round(20 * X)
NAMES = np.array(["east", "north", "west"])[TASK]

both = pytest.mark.parametrize("estimator", [SSMTLClassifier, AdaptiveMTLClassifier])


@both
def test_every_form_of_one_table_gives_one_fit(estimator):
    wanted = estimator().fit(X, Y, TASK)
    words = [None if np.isnan(y) else ["ham", "spam"][int(y)] for y in Y]
    columns = {"a": X[:, 0].astype(int), "site": NAMES, "b": X[:, 1]}
    cases = [
        (X.astype(int).tolist(), 2 * Y - 1, 1000 * TASK - 7, None),
        (jnp.asarray(X), jnp.asarray(Y), jnp.asarray(TASK), None),
        (sparse.csc_matrix(X), pd.array(Y).astype("boolean"), list(NAMES), None),
        (pd.DataFrame(columns), pd.Series(words), None, "site"),
        (pl.DataFrame(columns), pl.Series(words), None, "site"),
    ]
    for table, y, task, column in cases:
        model = estimator(task_column=column).fit(table, y, task)
        assert_allclose(model.label_distributions_, wanted.label_distributions_, atol=2e-4)
        assert_allclose(model.predict_proba(table, task), wanted.predict_proba(X, TASK), atol=2e-4)
        assert model.score(table, y, task) == wanted.score(X, Y, TASK)
    assert model.classes_.tolist() == ["ham", "spam"]
    assert model.tasks_.tolist() == ["east", "north", "west"]


@pytest.mark.parametrize(
    "model",
    [SSMTLClassifier(), SSMTLClassifier(centres="kmeans"), AdaptiveMTLClassifier()],
    ids=str,
)
def test_row_order_does_not_matter_even_when_rows_are_subsampled(model):
    x, y, task, _ = problems.table(sizes=(2200, 2100), labels=8)
    order = np.random.default_rng(0).permutation(len(x))
    first = model.fit(x, y, task).label_distributions_
    assert_allclose(
        model.fit(x[order], y[order], task[order]).label_distributions_, first[order], atol=1e-4
    )


@both
def test_awkward_tasks_give_sensible_results(estimator):
    x = np.c_[X, np.full(len(X), 0.1)]
    x[1:4] = x[0]
    y = np.where(TASK == 1, np.where(np.isnan(Y), np.nan, 1), np.where(TASK == 2, np.nan, Y))
    task = np.r_[TASK[:-1], 3]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model = estimator().fit(x, y, task)
        far = model.predict_proba([[1e30, -1e30, 5]], 0)
    for probabilities in (model.label_distributions_, far):
        assert_allclose(probabilities.sum(axis=1), 1)
    assert np.isfinite(model.sharing_).all()
    assert model.score(x[task == 0], TRUTH[task == 0], 0) > 0.7
    assert model.label_distributions_[task == 1, 1].mean() > 0.5


@both
def test_a_table_of_equal_rows_gives_the_base_rate(estimator):
    model = estimator().fit(np.ones((8, 2)), [0, 1, 1, 1, None, None, None, None])
    assert_allclose(model.label_distributions_[:, 1], 0.68, atol=0.08)


@both
def test_three_classes(estimator):
    classes = np.array(["low", "mid", "top"])[np.digitize(X[:, 0], [-10, 10])]
    y = np.where(np.concatenate([np.arange(n) < 16 for n in (30, 25, 28)]), classes, None)
    model = estimator().fit(X, y, TASK)
    assert model.predict_proba(X, TASK).shape == (len(X), 3)
    assert np.mean(model.predict(X, TASK) == classes) > 0.75
    if estimator is SSMTLClassifier:
        assert model.coef_.shape[:2] == model.intercept_.shape == (3, 3)


@both
def test_predicting_needs_the_tasks_and_the_fitted_columns(estimator):
    frame = pd.DataFrame(X, columns=["a", "b"])
    model = estimator().fit(frame, Y, NAMES)
    with pytest.raises(ValueError, match="needs each row's task"):
        model.predict(frame)
    with pytest.raises(ValueError, match=r"(?s)same order.*\['a', 'b'\]"):
        model.predict(frame[["b", "a"]], NAMES)
    with pytest.raises(ValueError, match="another type"):
        model.predict(frame, TASK)
    assert_allclose(model.predict_proba(frame, "East "), model.predict_proba(frame, "east"))
    if estimator is SSMTLClassifier:
        with pytest.raises(ValueError, match="'south' was not in the fit.*AdaptiveMTLClassifier"):
            model.predict(frame, "south")


def test_score_averages_over_tasks_and_skips_unlabeled_rows():
    model = SSMTLClassifier().fit(X, Y, TASK)
    y = np.where(np.arange(len(X)) % (1 + TASK) == 0, TRUTH, np.nan)
    right = model.predict(X, TASK) == y
    assert_allclose(
        model.score(X, y, TASK),
        np.mean([right[(t == TASK) & ~np.isnan(y)].mean() for t in range(3)]),
    )


@pytest.mark.slow
def test_a_wide_table_warns_of_a_vanishing_basis_and_a_mixed_walk():
    x, y, task, _ = problems.table(sizes=(500,), width=60)
    with pytest.warns(UserWarning, match='kernel_width="median" or basis="linear"'):
        SSMTLClassifier("soft_dp", "rbf", False, kernel_width=5.0).fit(x, y, task)
    with pytest.warns(UserWarning, match="spreads each label evenly"):
        SSMTLClassifier("soft_dp", "rbf", True, kernel_width="median").fit(x, y, task)


def test_wide_sparse_and_dense_tables_give_the_same_linear_model():
    x = sparse.random_array((len(X), 2000), density=0.05, rng=0)
    fits = [SSMTLClassifier("soft_dp", "linear", False).fit(t, Y, TASK) for t in (x, x.toarray())]
    assert fits[0].coef_.shape == (3, 2000)
    assert_allclose(fits[0].coef_, fits[1].coef_, atol=1e-4)
    assert_allclose(fits[0].label_distributions_, fits[1].label_distributions_, atol=1e-3)


def test_each_capped_fit_warns_with_advice_at_the_users_line():
    with warnings.catch_warnings(record=True, action="default") as shown:
        SSMTLClassifier(max_steps=1).fit(X, Y, TASK)
        SSMTLClassifier(max_steps=1).fit(X, Y, TASK)
    advice = [w for w in shown if w.category is ConvergenceWarning]
    assert [w.filename for w in advice] == [__file__, __file__]
    assert "Raise max_steps" in str(advice[0].message)


@pytest.mark.parametrize(
    "wrong",
    [
        {"prior": "dp"},
        {"alpha": -1},
        {"v": [1, 2]},
        {"semi_supervised": "no"},
        {"kernel_width": "wide"},
    ],
)
def test_a_wrong_setting_is_named(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong)).split("_")[0]):
        SSMTLClassifier(**wrong).fit(X, Y, TASK)


@both
def test_refitting_at_a_similar_size_does_not_recompile(estimator, compilations):
    x, y, task, _ = problems.table(1, sizes=(85, 70, 90), width=3, labels=21)
    estimator().fit(x, y, task).predict(x[:22], task[:22])
    compilations.clear()
    x, y, task, _ = problems.table(2, sizes=(80, 75, 94), width=3, labels=20)
    estimator().fit(x, y, task).predict(x[:17], task[:17])
    assert not compilations
