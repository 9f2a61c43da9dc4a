import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import LinearSVC

from ssmtl_jax.estimators import SSMTLClassifier
from ssmtl_jax.model_selection import TaskKFold, learning_curves, task_cross_val_score, task_scorer
from tests import problems


@given(st.integers(0, 99), st.integers(2, 3), st.sampled_from(["labels", "tasks"]))
def test_each_label_is_scored_once_and_unlabeled_rows_always_train(seed, count, hold_out):
    X, y, task, _ = problems.table(seed, labels=7)
    splits = list(TaskKFold(count, hold_out=hold_out, random_state=seed).split(X, y, task))
    assert sorted(np.concatenate([test for _, test in splits])) == list(
        np.flatnonzero(~np.isnan(y))
    )
    for train, test in splits:
        assert sorted([*train, *test]) == list(range(len(y)))
        held = np.bincount(task[test], minlength=3)
        assert set(held) <= ({0, 7} if hold_out == "tasks" else {7 // count, 7 // count + 1})


def test_with_copies_every_fit_sees_every_row_and_no_scored_label():
    X, y, task, _ = problems.table()
    frame = pd.DataFrame(X).assign(site=task, row=range(len(X)))
    table, labels, splits = TaskKFold(3, task_column="site").with_unlabeled_copies(frame, y)
    for train, test in splits:
        assert sorted(table.row.iloc[train]) == list(range(len(X)))
        known = table.row.iloc[train][pd.notna(labels[train])]
        assert sorted([*known, *table.row.iloc[test]]) == list(np.flatnonzero(~np.isnan(y)))


def test_scorers_average_scikit_learns_metrics_over_tasks():
    X, y, task, truth = problems.table()
    model = SSMTLClassifier().fit(X, y, task)
    hidden = np.where(np.isnan(y), np.where(task == 2, 1, truth), np.nan)
    p, rows = model.predict_proba(X, task)[:, 1], [(task == t) & np.isnan(y) for t in range(3)]
    auc = np.mean([metrics.roc_auc_score(hidden[own], p[own]) for own in rows[:2]])
    loss = np.mean([metrics.log_loss(hidden[own], p[own], labels=[0, 1]) for own in rows])
    assert_allclose(task_scorer()(model, X, hidden, task), auc)
    assert_allclose(task_scorer("neg_log_loss")(model, X, hidden, task), -loss)
    with pytest.raises(ValueError, match="No task has the two different labels"):
        task_scorer()(model, X[rows[2]], hidden[rows[2]], 2)
    with pytest.raises(ValueError, match="Code the classes as in the fit"):
        task_scorer()(model, X, np.where(truth, "yes", "no"), task)


def grouped(classes=2, seed=0):
    """Three tasks, of which the last has one class only."""
    rng = np.random.default_rng(seed)
    X, task = rng.normal(size=(150, 2)), np.arange(150) % 3
    y = np.digitize(X[:, 0] + rng.normal(size=150), [0, 0.8][: classes - 1]) * (task < 2)
    return X, np.array(["a", "b", "c"])[y], task


@pytest.mark.parametrize(
    ("metric", "oracle"),
    [
        ("f1", lambda y, p: metrics.f1_score(y, p > 0.5)),
        (metrics.f1_score, lambda y, p: metrics.f1_score(y, p > 0.5)),
        ("average_precision", metrics.average_precision_score),
        (metrics.average_precision_score, metrics.average_precision_score),
        (metrics.brier_score_loss, lambda y, p: -metrics.brier_score_loss(y, p)),
        (metrics.zero_one_loss, lambda y, p: -metrics.zero_one_loss(y, p > 0.5)),
        (
            metrics.make_scorer(metrics.recall_score, pos_label="a"),
            lambda y, p: metrics.recall_score(~y, p <= 0.5),
        ),
        (lambda model, X, y: np.mean(model.predict(X) != y), lambda y, p: np.mean((p > 0.5) != y)),
    ],
)
def test_any_metric_is_taken_task_by_task(metric, oracle):
    X, y, task = grouped()
    model = LogisticRegression().fit(X, y)
    found, p = task_scorer(metric).by_task(model, X, y, task), model.predict_proba(X)[:, 1]
    for t in (0, 1):
        assert_allclose(found[t], oracle(y[task == t] == "b", p[task == t]))


def test_a_metric_skips_only_the_tasks_that_leave_it_undefined():
    X, y, task = grouped()
    for model in (LogisticRegression().fit(X, y), LinearSVC().fit(X, y)):
        found = task_scorer("average_precision").by_task(model, X, y, task)
        assert np.isnan([*found.values()]).tolist() == [False, False, True]
    X, y, task = grouped(3)
    model = LogisticRegression().fit(X, y)
    assert np.isnan(task_scorer("roc_auc_ovr").by_task(model, X, y, task)[2])
    with pytest.raises(ValueError, match="multiclass"):
        task_scorer("f1")(model, X, y, task)
    with pytest.raises(ValueError, match="get_scorer_names"):
        task_scorer("rmse")


def test_metrics_for_numbers_are_weighted_and_negated():
    X, _, task = grouped()
    y, weights = X[:, 0] ** 2, np.linspace(1, 2, 150)
    model = Ridge().fit(X, y)
    errors = model.predict(X) - y
    for metric, power in [(metrics.mean_absolute_error, 1), (metrics.root_mean_squared_error, 2)]:
        own = [np.average(abs(errors[task == t]) ** power, 0, weights[task == t]) for t in range(3)]
        found = task_scorer(metric)(model, X, y, task, weights)
        assert_allclose(found, -np.mean(np.power(own, 1 / power)))


def test_another_librarys_model_is_scored_on_our_folds():
    X, y, task = grouped()
    y = np.where(np.arange(150) < 90, y, None)
    found = task_cross_val_score(LogisticRegression(), X, y, task, scoring="accuracy", cv=3)
    for score, (train, test) in zip(found, TaskKFold(3).split(X, y, task), strict=True):
        model = LogisticRegression().fit(X[train[train < 90]], y[train[train < 90]])
        is_right = pd.Series(model.predict(X[test]) == y[test])
        assert_allclose(score, is_right.groupby(task[test]).mean().mean())


def test_learning_curves_share_their_draws_and_never_train_on_a_scored_label():
    X, _, task = grouped()
    seen = []

    class Spy(Ridge):
        def fit(self, X, y):
            seen.append(set(y))
            return super().fit(X, y)

    def scoring(model, rows, y):
        assert not seen[-1] & set(y)
        return -np.mean((model.predict(rows) - y) ** 2)

    models = {"weak": Spy(), "strong": Spy(30)}
    found = learning_curves(models, X, X[:, 0], task, label_counts=[2, 20], scoring=scoring)
    assert [len(labels) for labels in seen[:6]] == [6] * 3 + [60] * 3
    assert seen[:6] == seen[6:]
    assert found["model"].tolist() == ["weak", "weak", "strong", "strong"]
    assert found["estimate"][1] > found["estimate"][3] > found["estimate"][2]
    assert len(found.plot().get_legend().texts) == 2
    assert learning_curves(Ridge(), X, X[:, 0], task)["labels"].tolist() == [2, 4, 8, 16, 33]
