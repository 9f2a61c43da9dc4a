"""Trends and seasons in grouped series."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ssmtl_jax as sj
from ssmtl_jax import explain, plots
from ssmtl_jax.adaptive.additive.prior import temporal
from ssmtl_jax.columns.clock import fit_clock
from ssmtl_jax.columns.table import decide_kinds
from ssmtl_jax.estimators import AdaptiveMTLClassifier, AdaptiveMTLRegressor
from ssmtl_jax.model_selection import ForwardKFold, task_cross_val_predict, task_cross_val_score

RNG = np.random.default_rng(0)
SHOP, DAY = np.divmod(np.arange(4 * 63), 63)
TABLE = pd.DataFrame({"shop": SHOP, "date": pd.Timestamp("2024-01-01") + pd.to_timedelta(DAY, "D")})
TRUTH = 50 + 3 * SHOP + DAY / 4 + 5 * (DAY % 7 >= 5)
Y = TRUTH + RNG.normal(size=len(DAY))
# The last shop opens late, and a tenth of the days are missing.
IS_PAST = (DAY < 49) & ((SHOP < 3) | (DAY >= 45)) & (RNG.random(len(DAY)) < 0.9)
IS_FUTURE, LABELS = DAY >= 49, np.where(IS_PAST, Y, np.nan)


@pytest.fixture(scope="module")
def model():
    return AdaptiveMTLRegressor(task_column="shop").fit(TABLE, LABELS)


def test_the_trend_and_the_week_carry_on_with_growing_doubt(model, tmp_path):
    assert model.column_kinds_ == {"date": "time"}
    found, (low, high) = model.predict(TABLE), model.predict_interval(TABLE).T
    assert np.abs(found - TRUTH)[IS_FUTURE].mean() < 1.2
    assert np.mean(((low < Y) & (high > Y))[IS_FUTURE]) > 0.85
    assert (np.diff((high - low).reshape(4, 9, 7)[:, 6:].mean(axis=2)) > 0).all()
    sj.save(model, tmp_path / "model")
    assert_allclose(sj.load(tmp_path / "model").predict(TABLE), found, atol=1e-3)
    assert_allclose(jax.jit(model.predictor())(*model.encode(TABLE)), found, atol=0.02)


def test_it_does_not_matter_whether_the_future_was_in_the_fit(model):
    past = AdaptiveMTLRegressor(task_column="shop").fit(TABLE[~IS_FUTURE], LABELS[~IS_FUTURE])
    assert_allclose(past.predict_interval(TABLE), model.predict_interval(TABLE), atol=0.02)


@pytest.mark.slow
def test_a_mistyped_date_does_no_harm():
    table = TABLE.assign(
        date=TABLE.date.mask(np.arange(len(DAY)) == 10, pd.Timestamp("1924-01-11"))
    )
    found = AdaptiveMTLRegressor(task_column="shop").fit(table, LABELS).predict(TABLE)
    assert np.abs(found - TRUTH)[IS_FUTURE].mean() < 1.2


@pytest.mark.slow
def test_the_trend_and_the_season_are_shown_apart(model):
    week = explain.effect(model, TABLE, "date", part="week")
    assert week["value"].tolist() == ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
    assert_allclose(week["estimate"], 5 * (np.arange(7) >= 5) - 10 / 7, atol=0.5)
    trend = explain.effect(model, TABLE, "date", part="trend")
    assert_allclose(trend["estimate"], np.linspace(-31, 31, 15) / 4, atol=1.25)
    with pytest.raises(ValueError, match=r"\['trend', 'week'\]"):
        explain.effect(model, TABLE, "date", part="year")
    axes = plots.plot_forecast(model, TABLE, LABELS, tasks=[3])
    assert_allclose(axes[0].lines[0].get_ydata(), model.predict(TABLE)[SHOP == 3])


def test_forward_folds_never_train_on_the_future():
    folds = ForwardKFold("date", 2, horizon=7)
    for (train, test), start in zip(folds.split(TABLE, LABELS), (35, 42), strict=True):
        assert DAY[train][IS_PAST[train]].max() < start == DAY[test].min() == DAY[test].max() - 6
    with pytest.raises(ValueError, match="never predict the first"):
        task_cross_val_predict(AdaptiveMTLRegressor(), TABLE, LABELS, cv=folds)


@pytest.mark.slow
def test_the_report_on_a_random_walk_promises_what_forecasts_get():
    walks = RNG.normal(size=(4, 63)).cumsum(axis=1).ravel()
    model = AdaptiveMTLRegressor(task_column="shop").fit(TABLE, np.where(IS_FUTURE, np.nan, walks))
    plain = AdaptiveMTLRegressor(task_column="shop", column_kinds={"date": "number"})
    plain.fit(TABLE.assign(date=DAY), np.where(IS_FUTURE, np.nan, walks))
    forward, random = (explain.report(own, compare=False) for own in (model, plain))
    assert "panel to forecast" in forward.summary[-1]
    assert forward.scores["estimate"][0] < random.scores["estimate"][0] - 0.1
    errors = -task_cross_val_score(model, TABLE, walks, cv=ForwardKFold("date", 2))
    assert (errors > 1.5).all()


@pytest.mark.slow
def test_classes_and_counts_have_seasons_too():
    is_weekend, rng = DAY % 7 >= 5, np.random.default_rng(0)
    busy = np.where(IS_PAST, rng.random(len(DAY)) < 0.1 + 0.8 * is_weekend, np.nan)
    found = AdaptiveMTLClassifier(task_column="shop").fit(TABLE, busy).predict(TABLE)
    assert np.mean((found == is_weekend)[IS_FUTURE]) > 0.9  # Without the season, 5 of 7.
    counts = np.where(IS_PAST, rng.poisson(10 + 20 * is_weekend), np.nan)
    found = AdaptiveMTLRegressor("count", task_column="shop").fit(TABLE, counts).predict(TABLE)
    # A weekday's own mean is 7% off by chance. Without the season, the error is over 50%.
    assert np.abs(found / (10 + 20 * is_weekend) - 1)[IS_FUTURE].mean() < 0.15


def test_which_numbers_are_time():
    measured = RNG.normal(size=len(DAY))
    frame = pd.DataFrame(
        {"visit": DAY, "n": DAY, "dose": measured, "age": measured, "year": DAY % 2}
    )
    kinds = decide_kinds(frame, [], {}, task=SHOP)
    assert [kinds[j].name for j in range(5)] == ["time", "time", *["number"] * 3]
    for kind, column in (("number", "visit"), ("time", "dose")):
        model = AdaptiveMTLRegressor(column_kinds={column: kind}).fit(frame, None, SHOP)
        assert model.column_kinds_[column] == kind


@pytest.mark.parametrize(
    ("times", "seasons"),
    [(np.arange(100) / 24, ["day"]), (np.arange(30.0), ["week"]), (np.arange(40) * 30.4, ["year"])],
)
def test_the_seasons_that_times_can_show(times, seasons):
    clock = fit_clock(0, times, {"day": 1, "week": 7, "year": 365.25})
    assert [name for name, _ in clock.seasons] == seasons


def test_the_kernels_are_those_of_simulated_paths():
    u = np.linspace(0, 1, 201)
    features = np.c_[np.ones(201), u, 200 * u, u][::40]
    walks = np.c_[np.zeros(20_000), RNG.normal(size=(20_000, 200)).cumsum(axis=1) / 10]
    assert_allclose(temporal.Drift()(features, features), np.cov(walks[:, ::40].T), atol=0.06)
    bends = np.sqrt(3) * walks.cumsum(axis=1) / 200
    assert_allclose(temporal.Bend()(features, features), np.cov(bends[:, ::40].T), atol=0.07)


@pytest.mark.slow
def test_update_learns_a_level_and_a_task_that_only_the_future_had():
    table = TABLE.assign(offer=np.where((DAY >= 49) & (DAY % 2 == 0), "sale", "none"))
    table["shop"], y = np.where((SHOP == 3) & IS_FUTURE, 4, SHOP), Y + 20 * (table.offer == "sale")
    model = AdaptiveMTLRegressor(task_column="shop").fit(table, LABELS)
    assert np.isfinite(model.predict(table)).all()
    model.update(table, y.where(IS_PAST | (IS_FUTURE & (DAY < 57))))
    assert np.abs(model.predict(table) - y)[DAY >= 57].mean() < 2.5
