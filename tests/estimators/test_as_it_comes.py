"""Untidy tables through whole fits: each gives the clean table's result, or an error."""

import copy

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import ssmtl_jax as sj
from ssmtl_jax.estimators import AdaptiveMTLClassifier, AdaptiveMTLRegressor, SSMTLClassifier
from ssmtl_jax.model_selection import task_cross_val_score

RNG, ROWS = np.random.default_rng(0), np.arange(400)
LEVELS = ["none", "low", "mid", "high", "top"]
RANK = np.where(ROWS < 100, ROWS % 4, ROWS % 5)
TABLE = pd.DataFrame(
    {
        "site": RNG.choice(["north", "south", "east"], 400),
        "price": RNG.normal(50, 10, 400).round(2),
        "grade": pd.Categorical.from_codes(RANK, LEVELS, ordered=True),
        "place": list(RNG.normal(size=(400, 3)) * [1, 1, 0.001]),
    }
)
TRUTH = 20 + TABLE.price / 10 + RANK + np.stack(TABLE.place)[:, 0] + 0.3 * RNG.normal(size=400)
Y = TRUTH.where(ROWS < 100).rename("y")


def fit(table=TABLE, y=Y, **settings):
    return AdaptiveMTLRegressor(task_column="site", **settings).fit(table, y)


@pytest.fixture(scope="module")
def model():
    return fit()


def test_an_order_and_a_vector_are_used_and_saved(model, tmp_path):
    assert model.column_kinds_ == {"price": "number", "grade": "category", "place": "vector"}
    errors = model.predict(TABLE) - TRUTH
    assert errors.std() < 0.5
    assert abs(errors[RANK == 4].mean()) < 0.7  # Without the order it would be 2.5.
    sj.save(model, tmp_path / "model")
    as_polars = pl.from_pandas(TABLE.astype({"grade": str}))
    assert_allclose(sj.load(tmp_path / "model").predict(as_polars), model.predict(TABLE))
    assert_allclose(model.predictor()(*model.encode(TABLE)), model.predict(TABLE), atol=1e-3)


def test_an_untidy_table_gives_the_same_fit(model):
    untidy = TABLE.assign(
        site=TABLE.site.where(ROWS % 7 > 0, TABLE.site.str.upper() + " "),
        price=TABLE.price.map("{:.2f} €".format).str.replace(".", ","),
        id=ROWS,
        tags=[["a", "b"]] * 400,
    )
    found = fit(untidy, column_kinds={"tags": "ignored"})
    assert_allclose(found.predict(untidy), model.predict(TABLE), atol=0.02)


def test_a_code_in_a_column_is_a_blank(model):
    coded, blank = (TABLE.assign(price=TABLE.price.mask(ROWS % 9 == 0, v)) for v in (-999, None))
    assert_allclose(model.predict(coded), model.predict(blank))
    assert_allclose(fit(coded).predict(coded), fit(blank).predict(blank), atol=0.02)


def test_the_papers_model_reads_prices_and_refuses_codes():
    table, y = TABLE[["price"]], (TABLE.price > 50).where(ROWS < 100)
    written = table.assign(price=table.price.map("${:.2f}".format), id=ROWS)
    clean, other = (SSMTLClassifier(basis="linear").fit(own, y) for own in (table, written))
    assert_allclose(other.predict_proba(written), clean.predict_proba(table), atol=1e-4)
    coded = table.assign(price=table.price.mask(ROWS == 3, -999))
    for call in (clean.predict, lambda X: SSMTLClassifier().fit(X, y)):
        with pytest.raises(ValueError, match="'price' holds -999 in row 3"):
            call(coded)


@pytest.mark.parametrize("code", [-1, -999, 9999])
def test_a_code_among_the_targets_is_refused(model, code):
    with pytest.raises(ValueError, match=f"unlabeled={code}"):
        fit(y=Y.mask(ROWS < 2, code))
    with pytest.raises(ValueError, match=f"unlabeled={code}"):
        copy.copy(model).update(TABLE[200:201], [code], mode="add")
    with pytest.raises(ValueError, match=f"unlabeled={code}"):
        AdaptiveMTLClassifier().fit(TABLE, np.where(ROWS < 100, ROWS % 2, code))


def test_targets_that_run_down_to_minus_one_are_values():
    delays = RNG.integers(-1, 9, 400)
    assert sj.make_tasks(np.c_[ROWS], delays, regression=True).labels.min() == -1


def test_the_target_in_the_table_is_refused():
    for table, y in (
        (TABLE.assign(copy=TRUTH), Y),
        (TABLE.assign(y=TRUTH > 27), Y.gt(27).where(ROWS < 20)),
    ):
        estimator = AdaptiveMTLRegressor if y is Y else AdaptiveMTLClassifier
        with pytest.raises(ValueError, match="the target itself"):
            task_cross_val_score(estimator(task_column="site"), table, y, cv=2)


@pytest.mark.parametrize("ordered", [True, False])
def test_a_declared_class_without_a_label_is_unlikely(ordered):
    codes = np.where(ROWS < 100, 2 * (TABLE.price > 50), -1)
    y = pd.Series(pd.Categorical.from_codes(codes, LEVELS[:3], ordered=ordered))
    model = AdaptiveMTLClassifier().fit(TABLE[["price"]], y)
    assert model.classes_.tolist() == sorted(LEVELS[:3])
    assert 0 < model.predict_proba(TABLE[["price"]])[:, 0].mean() < 0.1
