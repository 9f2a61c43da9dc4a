"""Reading label matrices, and keeping their cells."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import ssmtl_jax as sj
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
