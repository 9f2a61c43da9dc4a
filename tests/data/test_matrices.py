"""Reading label matrices, and keeping their cells."""

import dataclasses
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

import ssmtl_jax as sj
from ssmtl_jax.data import matrix_ledger
from ssmtl_jax.data.matrices import declared_orders, output_ranks, with_label_matrix

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
ROWS = sj.make_tasks(np.arange(4.0)[:, None])
ANSWERS = {"ill": ["no", "yes", None, "no"], "grade": [1, None, 3, 2]}


def read(y, fitted=None, regression=False, rows=ROWS):
    return with_label_matrix(rows, y, "auto", regression, fitted)


@pytest.mark.parametrize(
    "y",
    [
        pd.DataFrame(ANSWERS),
        pl.DataFrame(ANSWERS),
        pa.table(ANSWERS),
        [*zip(*ANSWERS.values(), strict=True)],
    ],
)
def test_each_output_keeps_its_own_classes(y):
    tasks = read(y)
    assert [own.tolist() for own in tasks.classes] == [["no", "yes"], [1, 2, 3]]
    assert tasks.labels.T.tolist() == [[0, 1, -1, 0], [0, -1, 2, 1]]


def test_a_later_frame_is_matched_by_name():
    fitted = read(pd.DataFrame(ANSWERS))
    assert_array_equal(read(pd.DataFrame(ANSWERS)[["grade", "ill"]], fitted).labels, fitted.labels)
    only = read(pd.DataFrame({"grade": [3, 3, None, None]}), fitted)
    assert only.labels.T.tolist() == [[-1] * 4, [2, 2, -1, -1]]
    for y, message in [
        (pd.DataFrame(ANSWERS).rename(columns={"ill": "Ill"}), "the output 'Ill'"),
        (np.zeros((4, 3)), "3 outputs, but the fit had 2"),
        (np.zeros(4), "a column for each of the fit's 2 outputs"),
        (pd.DataFrame({"grade": ["A"] * 4}), "Output 'grade': y holds the class 'A'"),
    ]:
        with pytest.raises(ValueError, match=message):
            read(y, fitted)


def test_an_output_with_too_few_classes_takes_those_of_the_others():
    tasks = read([[0, 1, None], [1, 1, None], [0, None, None], [1, 1, None]])
    assert [own.tolist() for own in tasks.classes] == [[0, 1]] * 3
    assert tasks.labels[:, 1].tolist() == [1, 1, -1, 1]


@pytest.mark.parametrize(
    ("y", "regression", "message"),
    [
        (pd.DataFrame(ANSWERS | {"empty": [None] * 4}), False, "Output 'empty' has no label"),
        (pd.DataFrame(ANSWERS | {"same": ["a"] * 4}), False, "'same' has one class only, 'a'"),
        (pd.DataFrame(ANSWERS | {"dose": [0.5] * 4}), False, "Output 'dose': .*continuous"),
        (pd.DataFrame(ANSWERS), True, "Output 'ill': y holds text"),
        ([["1", 1], ["(2)", 1], ["3", 1], ["4", 1]], True, r"such as '\(2\)'"),
        ([[0, 0], [1, 1], [-1, 0], [0, 1]], False, "Output 0: .*ambiguous"),
        (sparse.csr_array(np.eye(4)), False, "zero may be a label or a blank"),
        (np.zeros((3, 2)), True, "X has 4 rows but y has 3"),
        (np.full((4, 2), np.nan), True, "No row has a label"),
        (np.zeros((4, 1001)), True, "1,001 outputs"),
    ],
)
def test_a_doubtful_matrix_is_refused_with_its_cause(y, regression, message):
    with pytest.raises(ValueError, match=message):
        read(y, regression=regression)


def test_ordered_categoricals_give_each_outputs_order():
    sizes = pd.Categorical(["S", "L", "M", "S"], ["S", "M", "L"], ordered=True)
    y = pd.DataFrame({"size": sizes, "ill": ANSWERS["ill"]})
    assert output_ranks(None, declared_orders(y), read(y)) == ((2, 1, 0), (0, 1))
    y["grade"] = ANSWERS["grade"]
    with pytest.raises(ValueError, match="'size' has ordered classes, but 'grade' has not"):
        output_ranks(None, declared_orders(y), read(y))
    assert output_ranks(False, declared_orders(y), read(y)) is None


def table(x, y, ids=None):
    rows = sj.make_tasks(np.c_[x].astype(float), row_ids=ids)
    return dataclasses.replace(rows, labels=np.asarray(y, float), classes=None, outputs=(0, 1, 2))


def start(tasks):
    return matrix_ledger.MatrixLedger.for_table(tasks).after(tasks, "auto")


def cells(held, tasks):
    """The labels that the ledger takes the rows of `tasks` to have."""
    return np.r_[held.rows.labels, [[np.nan] * 3]][matrix_ledger.find_rows(held, tasks)]


STEPS = st.lists(st.sampled_from(["whole", "batch", "add", "withdraw", "replace"]), max_size=8)


@given(st.integers(0, 9999), STEPS, st.sampled_from(["ids", "distinct", "equal"]))
def test_the_ledger_holds_what_a_plain_array_does(seed, steps, kind):
    rng, everyone = np.random.default_rng(seed), np.arange(40)
    x = rng.permutation(40) if kind == "distinct" else rng.integers(3, size=40)

    def some(rows, share):
        return np.where(rng.random((len(rows), 3)) < share, rng.normal(size=(len(rows), 3)), np.nan)

    def call(rows, y):
        return table(x[rows], y, rows if kind == "ids" else None)

    wanted = some(everyone, 0.4)
    held = start(call(everyone, wanted))
    for step in steps:
        rows = rng.permutation(40)[:8] if kind != "equal" else everyone
        if step == "replace":
            wanted = some(everyone, 0.4)
            held = held.after(call(everyone, wanted), "replace")
        elif step == "withdraw":
            y = wanted[rows] + 0 * some(rows, 0.2)
            if not np.isnan(y).all():
                held = held.after(call(rows, y), "withdraw")
                wanted[rows] = np.where(np.isnan(y), wanted[rows], np.nan)
        else:
            rows = everyone if step == "whole" else rows
            y = np.where(np.isnan(wanted[rows]), some(rows, 0.2), np.nan)
            mode = "add" if step == "add" and kind == "ids" else "auto"
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "These rows nearly equal")
                held = held.after(call(rows, y), mode)
            wanted[rows] = np.where(np.isnan(y), wanted[rows], y)
        assert held.rows.has_label.sum() == np.sum(~np.isnan(wanted))
        assert_array_equal(cells(held, table(x, wanted)), wanted)


def test_equal_rows_are_never_matched_by_a_guess():
    rng = np.random.default_rng(0)
    x, y, order = rng.integers(3, size=40), rng.normal(size=(40, 3)), rng.permutation(40)
    held = start(table(x, y))
    assert np.isnan(cells(held, table(x[5:9], y[5:9]))).all()
    with pytest.warns(UserWarning, match="another order"):
        assert np.isnan(cells(held, table(x[order], y))).all()
    with pytest.raises(ValueError, match="come again in another order"):
        held.after(table(x[order], y[order]), "auto")
    with pytest.raises(ValueError, match="120 of their labels differ"):
        held.after(table(x, y + 1), "auto")
    with pytest.raises(ValueError, match="no row that is known"):
        held.after(table(x[5:9], y[5:9]), "correct")
    with pytest.warns(UserWarning, match="added as new rows"):
        assert held.after(table(x[5:9], y[5:9] + 1), "auto").rows.num_rows == 44
    assert_array_equal(cells(held.after(table(x, y + 1), "correct"), table(x, y)), y + 1)


def test_a_few_equal_rows_leave_the_others_known_in_any_order():
    x, y = np.r_[0, :39], np.random.default_rng(0).normal(size=(40, 3))
    found = cells(start(table(x, y)), table(x[::-1], y))[::-1]
    assert np.isnan(found[:2]).all()
    assert_array_equal(found[2:], y[2:])
