"""A table as people save it gives the clean result, or a message that names column and cause."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from ssmtl_jax.columns.table import decide_kinds
from ssmtl_jax.data import tables
from ssmtl_jax.data.tasks import read_rows

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
PRICES = (np.arange(60) * 137.25).tolist()
DAYS = [datetime.date(2024, 1, 1) + datetime.timedelta(day) for day in range(60)]
TREES = ["oak", "ash", "red elm"] * 20


def read(cells, frame=pd.DataFrame, fitted=None):
    table = frame({"a": cells})
    kinds = decide_kinds(table if fitted is None else frame({"a": fitted}), [], {})
    return kinds[0].name, tables.read_table(table, {}, kinds.read)[0]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize(
    ("saved", "clean"),
    [
        ([f" {price}" for price in PRICES], PRICES),
        *(([word, *map(str, PRICES[1:])], [None, *PRICES[1:]]) for word in ("#DIV/0!", "n/a", "")),
        ([str(day) for day in DAYS], DAYS),
        ([f"{day}T00:00:00Z" for day in DAYS], DAYS),
        ([None, *DAYS[1:]], [None, *map(str, DAYS[1:])]),
        ([None, True, False], [None, 1, 0]),
        (["oak ", "ash", "red\xa0 elm", *TREES[3:]], TREES),
        (["", *TREES], [None, *TREES]),
    ],
)
def test_it_reads_as_the_clean_column_does(saved, clean, frame):
    assert read(saved, frame)[0] == read(clean)[0]
    assert_array_equal(read(saved, frame)[1], read(clean)[1])


@pytest.mark.parametrize(
    "saved",
    [
        [f"{price:,.0f}" for price in PRICES],
        ["cm", *map(str, PRICES)],
        ["cm", *"123" * 20],
        ["cm", "oops", *"123" * 20],
        [f"{day:%d.%m.%y}" for day in DAYS[:3]] * 20,
    ],
)
def test_numbers_and_dates_that_could_be_read_two_ways_are_refused(saved):
    with pytest.raises(
        ValueError, match="olumn 'a'.*(no cell says which|in row 0 is written otherwise)"
    ):
        read(saved)


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["1", "2", "3+"] * 20, "category"),
        (["0-4", "5-9", "10-14"] * 20, "category"),
        (["1st", "2nd", "3rd"] * 20, "category"),
        (["01234", "20500", "90210"] * 20, "category"),
        (pd.Categorical([1, 2, 3] * 20), "category"),
        ([f"pupil{row // 2}" for row in range(600)], "category"),
        ([f"the {row}th remark on it" for row in range(60)], "text"),
        (pd.to_timedelta(range(60), "h"), "number"),
        ([None] * 60, "category"),
    ],
)
def test_the_kind_of_a_column(cells, kind):
    assert read(cells)[0] == kind


def test_text_that_never_recurs_is_ignored():
    with pytest.warns(UserWarning, match="'a' has another value in nearly every row"):
        assert read([f"id{row}" for row in range(60)])[0] == "ignored"


def test_a_column_keeps_its_kind_in_later_tables():
    levels = read([1, 2.0, None], fitted=pd.Categorical([1, 2]))[1]
    assert_array_equal(levels, read(["1", "2", ""], fitted=["1", "2", "3+"] * 2)[1])
    with pytest.raises(ValueError, match="'oak' in row 0"):
        read(TREES, fitted=PRICES)


@given(st.lists(st.floats(-1e15, 1e15) | st.none(), min_size=1).filter(any))
def test_numbers_survive_being_written_as_text(values):
    text = ["NA" if value is None else repr(value) for value in values]
    assert_allclose(read(text)[1][:, 0], np.array(values, float), rtol=0)


def test_a_row_of_totals_is_noticed_beside_text():
    dose = np.arange(1.0, 21)
    table = pd.DataFrame({"tree": [*["oak", "ash"] * 10, "Total"], "dose": [*dose, dose.sum()]})
    with pytest.warns(UserWarning, match="sum of the others"):
        read_rows(table, None, None, None, True, decide_kinds(table, [], {}).read)
