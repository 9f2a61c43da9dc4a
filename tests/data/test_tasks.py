import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

import ssmtl_jax as sj

X = np.array([[1, 5], [2, 7], [3, 6], [4, 9]])
TASK = ["b", "a", "b", "a"]


@pytest.mark.parametrize(
    "y",
    [
        [0, 1, None, 1],
        [-1, 1, np.nan, 1],
        [False, True, None, True],
        ["ham", "spam", np.nan, "spam"],
        np.ma.array([0, 1, 7, 1], mask=[0, 0, 1, 0]),
        jnp.array([0, 1, np.nan, 1]),
        np.array([[0], [1], [np.nan], [1]]),
        pd.Series([0, 1, pd.NA, 1], dtype="Int64"),
        pd.Series([False, True, pd.NA, True], dtype="boolean"),
        pd.Series(["ham", "spam", pd.NA, "spam"], dtype="string"),
        pd.Series(["ham", "spam", None, "spam"], dtype="category"),
        pl.Series(["ham", "spam", None, "spam"]),
        pl.Series([False, True, None, True]),
    ],
)
def test_every_coding_of_labels_reads_alike(y):
    assert sj.make_tasks(X, y, TASK).labels.tolist() == [0, 1, -1, 1]


def test_a_mask_hides_labels():
    tasks = sj.make_tasks(X, [0, 1, 9, 1], labeled=[True, True, False, True])
    assert tasks.labels.tolist() == [0, 1, -1, 1]
    with pytest.raises(ValueError, match="boolean mask"):
        sj.make_tasks(X, [0, 1, 0, 1], labeled=[0, 1, 2, 3])


@pytest.mark.parametrize(
    ("y", "marker"),
    [([0, 1, -1, 1], -1), *((["a", "b", word, "b"], word) for word in ("", " ", "nan", "-1"))],
)
def test_an_ambiguous_marker_is_refused_and_settled_either_way(y, marker):
    with pytest.raises(ValueError, match=r"ambiguous.*unlabeled=.*unlabeled=None"):
        sj.make_tasks(X, y)
    assert sj.make_tasks(X, y, unlabeled=marker).labels.tolist() == [0, 1, -1, 1]
    assert len(sj.make_tasks(X, y, unlabeled=None).classes) == 3


@pytest.mark.parametrize(
    ("table", "column"),
    [
        (pd.DataFrame({"u": X[:, 0], "site": TASK, "v": X[:, 1]}), "site"),
        (pd.DataFrame({"site": pd.Categorical(TASK), "u": X[:, 0], "v": X[:, 1]}), 0),
        (pl.DataFrame({"u": X[:, 0], "v": X[:, 1], "site": TASK}), "site"),
        ([[*row, task] for row, task in zip(X.tolist(), TASK, strict=True)], -1),
        (jnp.array(np.c_[X, [70, -3, 70, -3]]), 2),
        (sparse.coo_matrix(np.c_[[4, 0, 4, 0], X]), 0),
    ],
)
def test_every_container_reads_alike(table, column):
    tasks = sj.make_tasks(table, task_column=column)
    assert_array_equal(sparse.csr_array(tasks.features).toarray(), X)
    assert tasks.index.tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"task": ["a", "b", None, "a"]}, "row 2 is missing.*keep_default_na"),
        ({"task": [1, 1, 0.25, 2]}, "row 2 is 0.25.*scaler"),
        ({"task": ["a", "A", "b", "b"]}, "one name or two"),
        ({"task": ["a", 1, "b", "b"]}, "mixes text"),
        ({"task": [1, 2]}, "4 rows but task has 2"),
        ({"y": [0, 1]}, "4 rows but y has 2.*NaN or None"),
        ({"y": [None] * 4}, "No row has a label"),
        ({"y": [0.5, 1, 0, 1]}, "continuous"),
        ({"X": np.where(X == 7, np.nan, X)}, r"NaN in row 1, column 1 \(task 'a'\).*Imputer"),
        ({"X": sparse.csr_array(np.where(X == 3, np.inf, X))}, "infinity in row 2, column 0"),
        (
            {"X": pd.DataFrame({"size": ["1", "2", "1,5", "4"]})},
            "'size' holds text.*'1,5' in row 2",
        ),
        ({"X": pd.DataFrame({"day": pd.date_range("2020", periods=4)})}, "'day' holds dates"),
        ({"X": [[1, 2], [3], [4, 5], [6, 7]]}, "unequal lengths"),
        ({"X": [1, 2, 3, 4]}, "Reshape"),
        ({"task": None, "task_column": "site"}, "unknown column 'site'"),
        ({"X": pd.DataFrame(X), "y": pd.Series([0, 1, 0, 1])[::-1]}, "different orders"),
    ],
)
def test_bad_input_names_the_place_and_the_remedy(arguments, message):
    with pytest.raises(ValueError, match=message):
        sj.make_tasks(**{"X": X, "y": [0, 1, 0, 1], "task": TASK} | arguments)


def test_slips_in_a_spreadsheet():
    for other in ("Café", "café.", "café ", "cafe\u0301"):
        assert sj.make_tasks(X, task=["café", other, "b", "b"]).num_tasks == 2
    with pytest.warns(UserWarning, match="sum of the others"):
        sj.make_tasks(pd.DataFrame([*X, *X, 2 * X.sum(axis=0)]))


def test_large_integer_ids_stay_apart():
    assert sj.make_tasks(X, task=[2**60, 2**60 + 1] * 2).ids.tolist() == [2**60, 2**60 + 1]


@given(st.integers(0, 999))
def test_the_canonical_order_ignores_how_rows_were_sorted(seed):
    rng = np.random.default_rng(seed)
    rows, task, shuffle = (
        rng.integers(4, size=(30, 3)),
        rng.integers(3, size=30),
        rng.permutation(30),
    )
    a, b = sj.make_tasks(rows, task=task), sj.make_tasks(rows[shuffle], task=task[shuffle])
    assert_array_equal(a.features[a.order], b.features[b.order])


@pytest.mark.parametrize(
    "arguments",
    [
        {"X": np.broadcast_to(1.0, (10**9, 3))},
        {"X": np.broadcast_to(1.0, (10**6, 10**5))},
        {"X": sparse.coo_array((5, 10**9))},
        {"X": np.ones((20_000, 1)), "task": np.arange(20_000)},
    ],
)
def test_input_past_a_limit_is_refused(arguments):
    with pytest.raises(sj.ProblemTooLargeError, match="past the limit"):
        sj.make_tasks(**arguments)
