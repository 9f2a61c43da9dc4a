"""Labels as people write them give the clean fit, or a message that names the cause."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge

import ssmtl_jax as sj
from ssmtl_jax.columns.targets import read_written
from ssmtl_jax.estimators import AdaptiveMTLClassifier, AdaptiveMTLRegressor
from ssmtl_jax.model_selection import TaskKFold, task_cross_val_predict, task_cross_val_score

RNG = np.random.default_rng(0)
X = pd.DataFrame({"site": np.arange(90) % 3, "size": RNG.normal(size=90)})
PRICES = (4000 + 900 * X["size"] + 100 * RNG.normal(size=90)).round(2)
GRADES = pd.Series(np.where(X["size"] + RNG.normal(size=90) > 0, "mid", "low"))
ORDER = ["low", "mid", "high"]


def in_german(number):
    return f"{number:,.2f} €".translate(str.maketrans(",.", ".,"))


STYLES = ["{:.2f}".format, "{:,.2f}".format, "${:,.2f}".format, "{:.2f} kg".format, in_german]


def regressor():
    return AdaptiveMTLRegressor("normal", task_column="site")


@given(st.lists(st.integers(0, 10**9), min_size=1, max_size=30), st.sampled_from(STYLES))
def test_any_amounts_come_back(cents, style):
    amounts = np.array(cents) / 100
    read, _ = read_written([*map(style, amounts), "n/a", None], "auto", {})
    assert_allclose(np.array(read, float), [*amounts, np.nan, np.nan])


@pytest.mark.parametrize("holder", [pd.Series, pl.Series, list])
def test_a_written_target_gives_the_clean_fit_and_score(holder):
    y = holder([in_german(v) if row < 60 else "#DIV/0!" for row, v in enumerate(PRICES)])
    clean, model = regressor().fit(X, PRICES.where(X.index < 60)), regressor().fit(X, y)
    assert_allclose(model.predict(X), clean.predict(X))
    assert model.score(X, y) == pytest.approx(clean.score(X[:60], PRICES[:60]))
    assert all(test.max() < 60 for _, test in TaskKFold(3).split(X, y))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_each_column_of_y_has_its_own_format(frame):
    y = frame({"eu": [*map(in_german, PRICES)], "us": [*map(STYLES[2], PRICES)], "n": [*PRICES]})
    read, formats = read_written(y, "auto", {})
    assert list(read.columns) == ["eu", "us", "n"]
    assert [kind.locale for kind in formats.values()] == ["de_DE", "en_US"]
    assert_allclose(np.array(read.to_numpy(), float), np.tile(PRICES, (3, 1)).T)


def test_later_labels_are_read_in_the_fits_format(tmp_path):
    sj.save(regressor().fit(X[:60], PRICES[:60].map(in_german)), tmp_path / "model")
    model = sj.load(tmp_path / "model").update(X[60:62], ["4.123", 4000.125])
    assert {4123, 4000.125} <= set(model.model_.labeled.labels)
    with pytest.raises(ValueError, match=r"'\$4123' in row 0"):
        model.update(X[62:63], ["$4123"])
    assert not hasattr(model.fit(X, PRICES), "target_formats_")


def test_another_librarys_model_gets_the_numbers():
    scores = (
        task_cross_val_score(Ridge(), X, y, X.site, cv=2) for y in (PRICES, PRICES.map(STYLES[2]))
    )
    assert_allclose(*scores)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (PRICES.map(STYLES[1]).mask(X.index % 9 == 0, "<500"), "'<500' in row 0.*unlabeled="),
        (PRICES.map("{:,.0f}".format), "may be .* or .*Convert y to numbers"),
        (PRICES.map(STYLES[2])[::-1], "different orders"),
    ],
)
def test_a_doubtful_target_is_refused(y, message):
    with pytest.raises(ValueError, match=message):
        regressor().fit(X, y)


def test_a_written_copy_of_the_target_is_a_leak():
    with pytest.raises(ValueError, match="seems to be the target itself"):
        regressor().fit(X.assign(paid=PRICES.map(STYLES[2])), PRICES.map(STYLES[2]))


@pytest.mark.parametrize("mark", ["#DIV/0!", "#VALUE!", "#NULL!", ".", "..", "—", "NaT", "n.a."])
def test_a_mark_for_no_value_is_no_class(mark):
    y = GRADES.where(X.index < 60, mark)
    with pytest.raises(ValueError, match="ambiguous"):
        sj.make_tasks(X, y)
    assert sj.make_tasks(X, y, unlabeled=mark).classes.tolist() == ["low", "mid"]


@pytest.mark.parametrize("other", [0, 2, 7])
def test_minus_one_is_a_class_only_beside_plus_one(other):
    with pytest.raises(ValueError, match="-1 among the values"):
        sj.make_tasks(X[:4], [-1, other, -1, other])
    assert sj.make_tasks(X[:4], [-1, 1, -1, 1]).classes.tolist() == [-1, 1]
    assert len(sj.make_tasks(X[:4], ["--", "-", "+", "++"]).classes) == 4


def test_an_ordered_class_needs_no_label(tmp_path):
    model = AdaptiveMTLClassifier(task_column="site", ordered=ORDER).fit(X[:80], GRADES[:80])
    assert (model.classes_.tolist(), model.unseen_classes_) == (ORDER, ["high"])
    chances = model.predict_proba(X)[:, 2]
    assert 0 < chances.min() < chances.max() < 0.2
    assert np.corrcoef(np.log(chances), X["size"])[0, 1] > 0.8
    sj.save(model, tmp_path / "model")
    model = sj.load(tmp_path / "model").update(X[80:81], ["low"])
    assert model.classes_.tolist() == ORDER
    y = pd.concat([GRADES[:80], pd.Series(["low", "high"], [80, 81])])
    model.update(X[81:82], y[81:])
    fresh = AdaptiveMTLClassifier(task_column="site", ordered=ORDER).fit(X[:82], y)
    assert_array_equal(model.classes_, fresh.classes_)
    assert_allclose(model.predict_proba(X), fresh.predict_proba(X), atol=0.02)
    # One fold has no label of "high", which is first among the sorted classes.
    held_out = task_cross_val_predict(fresh, X[:82], y, cv=2, method="predict_proba")
    assert held_out[:, 0].max() < 0.35
