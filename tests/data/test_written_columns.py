"""Cells as people write them give the clean numbers and names, or an error that says why."""

import datetime
import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import ssmtl_jax as sj
from ssmtl_jax import columns
from ssmtl_jax.columns.table import decide_kinds
from ssmtl_jax.data import tables

RNG = np.random.default_rng(0)
AMOUNTS = np.round(RNG.normal(500, 900, 60), 2)
DATES = pd.Timestamp("2021") + pd.to_timedelta(RNG.integers(900, size=60), "D")
DAYS = (DATES - pd.Timestamp("1970")).days.to_numpy()
GERMAN = str.maketrans(",.", ".,")
FRAMES = pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])


def read(fitted, later=None, kind=None, frame=pd.DataFrame, name="a"):
    """The kind that a fit on these cells settles, and what it reads from them or from `later`."""
    kinds = decide_kinds(frame({name: fitted}), [], {} if kind is None else {0: kind})
    table, names = tables.checked_table(frame({name: fitted if later is None else later}))
    return kinds[0], kinds.read(table, np.arange(1), names).squeeze()


@FRAMES
@pytest.mark.parametrize(
    "write",
    [
        "{:.2f} minutes".format,
        "{:,.2f}m²".format,
        "R$ {:.2f}".format,
        "{:.2f}%".format,
        "{:,.2f}".format,
        lambda x: f"${x:,.2f}" if x > 0 else f"(${-x:,.2f})",
        lambda x: f"{x:,.2f} €".translate(GERMAN),
        lambda x: f"{x:,.2f}".replace(",", "\u202f").replace(".", ",").replace("-", "−"),
        lambda x: f"CHF {x:,.2f}".replace(",", "'"),
    ],
)
def test_quantities(write, frame):
    kind, values = read([*map(write, AMOUNTS), "unknown", None], frame=frame)
    assert kind.name == "number"
    assert_allclose(values, [*AMOUNTS, np.nan, np.nan])


@given(st.lists(st.integers(-(10**9), 10**9), min_size=1, max_size=20), st.booleans())
def test_any_cents_are_read_in_either_locale(cents, is_german):
    texts = [f"{n / 100:,.2f}".translate(GERMAN if is_german else {}) for n in cents]
    assert_allclose(read(texts)[1], np.squeeze(cents) / 100)


@FRAMES
@pytest.mark.parametrize(
    "form", ["%d%b%Y", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%y", "%Y/%m/%d", "%B %d, %Y", "%y/%m/%d"]
)
def test_dates_keep_the_format_of_the_fit(form, frame):
    texts = DATES.strftime(form).tolist()
    kind, days = read(texts, frame=frame)
    assert kind.name == "time"
    assert_array_equal(days, DAYS)
    doubtful = DATES.day <= 12
    assert_array_equal(read(texts, DATES[doubtful].strftime(form))[1], DAYS[doubtful])
    assert_array_equal(read(texts, DATES)[1], DAYS)


def test_periods_and_zones():
    months = DATES.to_period("M")
    starts = read(months.start_time)[1]
    for cells in (months, months.strftime("%Y %b"), months.strftime("%Y-%m")):
        assert_array_equal(read(cells)[1], starts)
    quarters = DATES.to_period("Q")
    assert_array_equal(read(quarters.strftime("%Y Q%q"))[1], read(quarters)[1])
    local = DATES.tz_localize("Europe/Oslo")
    for later in (local, local.tz_convert("Asia/Tokyo"), local.astype(str)):
        assert_allclose(read(local, later)[1], DAYS)
    assert_allclose(read(local.astype(str))[1], DAYS)


@FRAMES
def test_times_of_day(frame):
    times = [datetime.time(hour, 30) for hour in range(24)]
    for form in ("%H:%M", "%H:%M:%S", "%I:%M %p", None):
        cells = [time.strftime(form) for time in times] if form else times
        assert_allclose(read(cells, frame=frame)[1], (np.arange(24) + 0.5) / 24)


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["1,234", "5,678", "12"], "may be 5678 or 5.678"),
        (["01/02/2024", "03/04/2024"], "no cell says which"),
        ([f"{n} kg" for n in range(40)] + ["300 g"], "'300 g' in row 40"),
        ([f"{n}.5" for n in range(40)] + ["five"], "'five' in row 40"),
        (["59:30", "1:02:03"], "minutes and seconds"),
        (list("AaBbCc"), "one name or two"),
        ([[1.0, 2.0], [1.0]], "vectors of 2"),
    ],
)
def test_what_allows_two_readings_is_refused(cells, cause):
    with pytest.raises(ValueError, match=f"(?s)(?=.*'a')(?=.*{cause})"):
        read(cells)


def test_a_kind_settles_the_doubt():
    assert read(["1,234", "12"], kind=columns.Quantity("de_DE"))[1].tolist() == [1.234, 12]
    assert read(["01/02/1970"], kind=columns.Time("%d/%m/%Y"))[1] == 31
    assert len(set(read(list("AaBb"), kind=columns.Category(verbatim=True))[1])) == 4


@pytest.mark.parametrize(
    "cells",
    [
        ["1st", "2nd", "3rd"],
        ["1", "2", "3+"],
        ["4", "6", "rotary"],
        ["18-24", "25-34", "35-44"],
        ["A1", "A2", "B1"],
        ["1.2.3", "1.2.10", "2.0.1"],
        ["01", "02", "10"],
        ["May", "June"],
        [f"{row}{seat}" for row in range(1, 30) for seat in "ABC"],
    ],
)
def test_codes_stay_categories(cells):
    kind, codes = read(cells * 4)
    assert (kind.name, len(set(codes))) == ("category", len(cells))


@pytest.mark.parametrize(
    ("fitted", "later"),
    [
        (["Red", "dark  blue"], ["RED ", "Dark Blue"]),
        (["A", "B"], ["a", "b"]),
        (["01", "02"], [1, 2]),
        (["True", "False", "maybe"], [True, False]),
    ],
)
def test_levels_are_known_in_another_case_or_type(fitted, later):
    assert_array_equal(read(fitted * 3, later)[1], read(fitted * 3)[1][:2])


@pytest.mark.parametrize("cells", [["AA", "Aa", "aa"], ["01", "1", "x"], ["mW", "MW", "W"]])
def test_spellings_that_differ_on_purpose_stay_apart(cells):
    assert len(set(read(cells * 3)[1])) == 3
    tasks = sj.make_tasks(np.eye(3), cells, cells)
    assert (tasks.num_tasks, len(tasks.classes)) == (3, 3)


def test_tasks_and_classes_take_their_commonest_spelling():
    names = ["Yes", "yes ", "yes", "no", "NO", "no"]
    tasks = sj.make_tasks(np.eye(6), names, names)
    assert tasks.ids.tolist() == tasks.classes.tolist() == ["no", "yes"]
    assert tasks.labels.tolist() == tasks.index.tolist() == [1, 1, 1, 0, 0, 0]


@pytest.mark.parametrize("fitted", [DATES, DATES - DATES[0], ["red", "blue"]])
def test_a_column_that_comes_back_as_numbers_is_refused(fitted):
    with pytest.raises(ValueError, match="Column 'a'"):
        read(fitted, [1_600_000_000_000, 2])


def test_large_codes_beside_a_blank_stay_apart():
    codes = [2**60, 2**60 + 1, None]
    for cells, frame in ((pd.array(codes, "Int64"), pd.DataFrame), (codes, pl.DataFrame)):
        assert len(set(read(cells, kind=columns.Category(), frame=frame)[1])) == 3


def test_vectors_from_each_kind_of_frame():
    vectors = RNG.normal(size=(5, 3))
    assert_array_equal(read([*vectors, None])[1], np.r_[vectors, [[np.nan] * 3]])
    for cells in (vectors.tolist(), pl.Series(vectors)):
        assert_array_equal(read(cells, frame=pl.DataFrame)[1], vectors)
        assert_array_equal(read(cells, frame=lambda d: pl.DataFrame(d).to_arrow())[1], vectors)


def test_row_numbers_go_by_their_name():
    saved = pd.read_csv(io.StringIO(pd.DataFrame({"x": range(20)}).to_csv()))
    for name in ("id", "rownames", "PassengerId", "user_id", saved.columns[0]):
        assert read(np.arange(20), name=name)[0].name == "ignored"
    for name, cells in (("paid", range(20)), ("price_index", range(20)), ("id", [1, 2] * 10)):
        assert read(list(cells), name=name)[0].name == "number"


def test_lists_of_numbers_are_levels_and_rs_row_names_are_ignored():
    lines = [f"{n % 14 + 1}" if n % 3 else f"{n % 9 + 1}, {n % 7 + 10}" for n in range(120)]
    names = [n // 8 + 1 + (n % 8 + 1) / 10 for n in range(120)]
    kinds = decide_kinds(pd.DataFrame({"lines": lines, "rownames": names, "id": names}), [], {})
    assert [kinds[j].name for j in range(3)] == ["category", "ignored", "number"]


@pytest.mark.parametrize("form", ["%d/%m/%Y", "%Y-%m-%d"])
def test_no_date_is_read_from_the_clock_and_far_ones_are_read(form):
    days = pd.date_range("2021-01-01", periods=40).strftime(form).tolist()
    kind = columns.Time().settled(columns.Cells(np.array(days, object), "'day'"))
    for word in ("today", "now"):
        with pytest.raises(ValueError, match=f"'{word}' in row 40"):
            kind.read(columns.Cells(np.array([*days, word], object), "'day'"))
    last = form.replace("%d", "31").replace("%m", "12").replace("%Y", "9999")
    found = kind.read(columns.Cells(np.array([*days, last], object), "'day'"))
    assert found[-1] == np.datetime64("9999-12-31").astype(int)
