import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn import metrics

from ssmtl_jax.estimators import SSMTLClassifier
from ssmtl_jax.model_selection import TaskKFold, task_scorer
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
