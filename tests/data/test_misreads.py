"""Labels, ids and tables that could be read two ways give the right result or a message."""

import datetime

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import ssmtl_jax as sj
from ssmtl_jax.estimators import AdaptiveMTLClassifier, SSMTLClassifier
from ssmtl_jax.model_selection import TaskKFold, task_scorer
from tests import problems

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
X, Y, TASK, TRUTH = problems.table()
FOUR = np.arange(4.0)[:, None]


@pytest.mark.parametrize(
    ("y", "marker"),
    [
        (np.array(["no", "yes", -1, "yes"]), -1),
        (np.array(["no", "yes", -1.0, "yes"]), -1),
        (np.array([b"no", b"yes", b"-1", b"yes"]), -1),
        (pd.Series(["no", "yes", " -1", "yes"]), np.array([-1, -9])),
        (np.array(["no", "yes", np.nan, "yes"]), np.nan),
        (np.array(["no", "yes", None, "yes"], str), [None]),
        ([0, 1, -1, 1], "-1"),
        (np.float32([0, 1, -999.9, 1]), -999.9),
    ],
)
def test_a_marker_is_found_as_a_number_or_as_text(y, marker):
    assert sj.make_tasks(FOUR, y, unlabeled=marker).labels.tolist() == [0, 1, -1, 1]


@pytest.mark.parametrize("y", [[0, 1, -999, 1], np.uint8([0, 1, 255, 1]), ["a", "b", "NaN", "b"]])
def test_a_class_that_is_often_a_marker_is_refused(y):
    with pytest.raises(ValueError, match="ambiguous"):
        sj.make_tasks(FOUR, y)
    assert len(sj.make_tasks(FOUR, y, unlabeled=None).classes) == 3


def test_a_word_for_no_label_is_a_class_unless_most_rows_have_it():
    with pytest.warns(UserWarning, match="taken as a class"):
        sj.make_tasks(FOUR, ["a", "b", "None", "b"])
    with pytest.raises(ValueError, match="unlabeled='unknown'"):
        sj.make_tasks(np.eye(5), ["a", "b", *["unknown"] * 3])


def test_a_second_likely_marker_is_refused():
    with pytest.raises(ValueError, match="unlabeled='nan'"):
        sj.make_tasks(FOUR, ["no", "yes", "nan", "-1"], unlabeled=-1)
    with pytest.raises(ValueError, match="are -1.*unlabeled=-1"):
        sj.make_tasks(X, np.where(np.isnan(Y), -1, X[:, 0]), regression=True)


def test_folds_and_scores_refuse_the_marker_that_estimators_refuse():
    y = np.nan_to_num(Y, nan=-1)
    with pytest.raises(ValueError, match="ambiguous.*unlabeled=-1"):
        next(TaskKFold(2).split(X, y))
    assert all((y[test] >= 0).all() for _, test in TaskKFold(2, unlabeled=-1).split(X, y))
    assert len(list(TaskKFold(2).split(X, np.arange(len(X)) - 5))) == 2
    with pytest.raises(ValueError, match="ambiguous"):
        SSMTLClassifier().fit(X, Y, TASK).score(X, np.where(TRUTH, 1, -1), TASK)


FRAME, LABELS, SITES = pd.DataFrame(X), pd.Series(Y), pd.Series(TASK)


@pytest.mark.parametrize(
    "arguments",
    [
        (FRAME.iloc[1:], LABELS.iloc[:-1], None),
        (FRAME.iloc[:-1], LABELS.iloc[1:], None),
        (FRAME.drop(3), LABELS.drop(30), None),
        (X, LABELS.sample(frac=1, random_state=0), SITES),
        (FRAME, Y, SITES[::-1]),
    ],
)
def test_pandas_objects_that_were_cut_or_sorted_apart_are_refused(arguments):
    model = SSMTLClassifier().fit(X, Y)
    for read in (
        sj.make_tasks,
        model.score,
        lambda *given: next(TaskKFold(2).split(*given)),
        lambda *given: task_scorer()(model, *given),
    ):
        with pytest.raises(ValueError, match="different orders"):
            read(*arguments)


def test_a_fresh_index_beside_a_filtered_one_is_matched_by_position():
    with pytest.warns(UserWarning, match="matched by position"):
        assert_array_equal(sj.make_tasks(FRAME[::2], pd.Series(TRUTH[::2])).labels, TRUTH[::2])
    assert sj.make_tasks(FRAME[40:], pd.Series(TRUTH[40:])).num_rows == 6


DAYS = [datetime.date(2024, 1, 4 + int(task)) for task in TASK]
FORMS = [
    DAYS,
    list(pd.to_datetime(DAYS)),
    pd.Series(pd.to_datetime(DAYS)).astype("datetime64[ns]"),
    np.array(DAYS, "datetime64[D]"),
    [str(day) for day in DAYS],
    [day if row % 2 else pd.Timestamp(day) for row, day in enumerate(DAYS)],
]


@pytest.mark.parametrize("fitted", FORMS[:3])
def test_a_day_is_one_task_in_any_type(fitted):
    model = AdaptiveMTLClassifier().fit(X, Y, fitted)
    for given in FORMS:
        assert_array_equal(model.predict_proba(X, given), model.label_distributions_)
    with pytest.raises(ValueError, match="another type"):
        model.predict(X, pd.to_datetime(DAYS).tz_localize("+09:00"))
    with pytest.raises(ValueError, match="another type"):
        model.predict(X, TASK)
    assert len(model.update(X[:5], None, datetime.date(2023, 1, 1)).tasks_) == 4
    assert model.model_.labeled.sizes.tolist() == [0, 5, 5, 5]


def test_a_single_task_with_a_date_for_an_id_needs_no_task_later():
    model = SSMTLClassifier().fit(X, Y, np.full(len(X), np.datetime64("2024-01-04", "ns")))
    assert model.score(X, TRUTH) > 0.7


def test_another_spelling_of_a_date_is_pointed_out_and_of_a_number_known():
    with pytest.warns(UserWarning, match="another type: dates"):
        AdaptiveMTLClassifier().fit(X, Y, DAYS).predict(X, "01/04/2024")
    model = AdaptiveMTLClassifier().fit(X, Y, TASK.astype(str))
    assert np.array_equal(model.predict_proba(X, "1.0"), model.predict_proba(X, "1"))


@pytest.mark.parametrize(
    "arguments",
    [
        {"task": np.float32(20240104 + np.arange(4))},
        {"task": 2.0**63 * np.arange(1, 5)},
        {"task": [2**53 + 1, 2**53, 1.0, 2]},
        {"X": np.c_[FOUR, 20240104 + np.arange(4)].astype(np.float32), "task_column": 1},
        {"X": sparse.csr_array(np.c_[FOUR, 2.0**60 + np.arange(4)]), "task_column": 1},
        {"y": np.float32([20240104, 20240105, 0, 0])},
    ],
)
def test_floats_too_large_to_stay_apart_are_refused(arguments):
    with pytest.raises(ValueError, match="cannot keep whole numbers apart"):
        sj.make_tasks(**{"X": FOUR} | arguments)


def test_signed_and_unsigned_ids_stay_apart():
    model = AdaptiveMTLClassifier().fit(X, Y, 2**60 + TASK)
    model.update(X, None, (2**60 + TASK + 1).astype(np.uint64))
    assert model.tasks_.tolist() == [2**60 + task for task in range(4)]


@pytest.mark.parametrize(
    ("table", "advice"),
    [
        ([{"a": 1}, {"a": 2}], r"pandas.DataFrame\(X\)"),
        ({"a": [1, 2]}, r"pandas.DataFrame\(X\)"),
        (np.zeros(2, [("a", float)]), r"pandas.DataFrame\(X\)"),
        ("table.csv", "read_csv"),
        (iter([[1], [2]]), r"list\(X\)"),
        ([FOUR, FOUR[:2]], "Stack their rows"),
    ],
)
def test_other_containers_get_advice_that_fits(table, advice):
    with pytest.raises(ValueError, match=advice):
        sj.make_tasks(table)
