"""Group means against closed forms, plain joint draws and planted truths."""

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from ssmtl_jax import explain
from ssmtl_jax.adaptive.additive import families
from ssmtl_jax.estimators import AdaptiveMTLClassifier, AdaptiveMTLRegressor
from ssmtl_jax.explain.calculations import populations

pytestmark = pytest.mark.usefixtures("optimized")


def shops(seed=0, count=12, size=40, labels=5):
    """The first shop has all its labels, and the last none. `chain` describes a shop."""
    rng, shop = np.random.default_rng(seed), np.repeat(np.arange(count), size)
    X = pd.DataFrame({"shop": shop, "x": rng.normal(size=len(shop))})
    X["kind"], X["chain"] = rng.choice(["a", "b"], len(X)), np.where(shop % 2, "yes", "no")
    y = 2 * X.x + (X.kind == "b") + 1.5 * (shop % 2) + rng.normal(size=count)[shop]
    y += rng.normal(size=len(X))
    return X, y, (shop == 0) | (X.index % size < labels) & (shop < count - 1)


@pytest.fixture(scope="module")
def fitted():
    X, y, is_known = shops()
    return AdaptiveMTLRegressor(task_column="shop").fit(X, y.where(is_known)), X, y, is_known


def test_known_labels_count_as_they_are_and_the_rest_as_predicted(fitted):
    model, X, y, is_known = fitted
    found = pd.DataFrame(explain.group_means(model, X, y.where(is_known)))
    assert found.low[0] == found.estimate[0] == found.high[0]
    assert_allclose(found.estimate[0], y[:40].mean(), rtol=1e-12)
    assert_allclose(found.observed, y.where(is_known).groupby(X.shop).mean())
    assert found.labels.tolist() == [40, *[5] * 10, 0]
    assert_allclose(
        found.estimate, y.where(is_known, model.predict(X)).groupby(X.shop).mean(), atol=0.15
    )
    assert (found.high - found.low).idxmax() == 11


@pytest.mark.parametrize("leaders", [2**14, 96])
@pytest.mark.slow
def test_draws_have_the_spread_of_plain_joint_draws(fitted, monkeypatch, leaders):
    monkeypatch.setattr(populations, "_LEADERS", leaders)
    model, X, *_ = fitted
    found = explain.group_means(model, X, count=2000).draws
    plain = model.predict_draws(X, count=2000).reshape(12, 40, -1).mean(axis=1)
    assert_allclose(found.std(axis=1).mean(), plain.std(axis=1).mean(), rtol=0.05)
    assert_allclose(found.mean(axis=0).std(), plain.mean(axis=0).std(), rtol=0.1)


def test_each_statistic_of_a_labeled_table_is_exact(fitted):
    model, X, y, _ = fitted
    weights, keys = np.exp(X.x), [X.chain, X.kind]
    for options, truth in [
        ({"statistic": "total"}, y.groupby(keys).sum()),
        ({"statistic": np.median}, y.groupby(keys).median()),
        ({"above": 0, "below": 2}, y.between(0, 2).groupby(keys).mean()),
        (
            {"below": 0, "statistic": "total", "weights": weights},
            (weights * (y < 0)).groupby(keys).sum(),
        ),
        ({"weights": weights}, (weights * y).groupby(keys).sum() / weights.groupby(keys).sum()),
        ({"weights": weights, "statistic": np.dot}, (weights * y).groupby(keys).sum()),
    ]:
        found = explain.group_means(model, X, y, by=["chain", "kind"], count=20, **options)
        assert [*zip(found["chain"], found["kind"], strict=True)] == truth.index.tolist()
        for column in ("observed", "estimate", "low", "high"):
            assert_allclose(found[column], truth)
        assert_array_equal(found["rank_high"], truth.rank(ascending=False))


def test_groups_are_read_as_people_give_them(fitted):
    model, X, y, _ = fitted
    clean = explain.group_means(model, X, y, by="kind")["estimate"]
    typed = X.kind.where(X.index % 7 > 0, X.kind + " ")
    for by in (typed, typed.tolist(), typed.to_frame(), pl.Series(typed.tolist())):
        assert_allclose(explain.group_means(model, X, y, by=by)["estimate"], clean)
    found = explain.group_means(model, X, y, by=X.kind.where(X.x > 0).rename("rows"))
    assert found["rows_"].tolist() == ["a", "b", "(blank)"]
    assert_allclose(explain.group_means(model, X, y, by=[])["estimate"], y.mean())
    bands = pd.cut(X.x, [-9, -1, 0, 9])
    assert_allclose(explain.group_means(model, X, y, by=bands)["estimate"], y.groupby(bands).mean())
    kinds = X.assign(kind=pd.Categorical(X.kind, ["b", "a"], ordered=True))
    assert_allclose(explain.group_means(model, kinds, y, by="kind")["estimate"], clean[::-1])


def test_differences_and_ranks_come_from_the_same_draws(fitted):
    model, X, y, is_known = fitted
    found = explain.group_means(model, X, y.where(is_known))
    gap = found.take(slice(2, None)).difference(3, 4)
    assert_allclose(gap["estimate"], found["estimate"][3] - found["estimate"][4])
    assert_allclose(gap["high"], np.quantile(found.draws[3] - found.draws[4], 0.95))
    assert_array_equal(np.argsort(found["rank"]), np.argsort(-found["estimate"]))
    truth = y.groupby(X.shop).mean().rank(ascending=False)
    assert truth.between(found["rank_low"], found["rank_high"]).mean() > 0.8
    assert found.plot().get_yticklabels()[0].get_text() == str(found["estimate"].argmax())
    with pytest.raises(ValueError, match="no group 99"):
        found.difference(3, 99)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "town"}, "unknown column 'town'"),
        ({"by": np.arange(9)}, "must match"),
        ({"statistic": "median"}, "statistic"),
        ({"above": 2, "below": 1}, "No value"),
        ({"of_class": 1}, "classifier"),
        ({"weights": np.arange(480) // 40}, "are zero"),
        ({"weights": -np.ones(480)}, "weights must"),
    ],
)
def test_bad_arguments_are_named(fitted, options, message):
    with pytest.raises(ValueError, match=message):
        explain.group_means(*fitted[:2], **options)


def test_a_class_keeps_its_name_when_y_lacks_the_others():
    X, y, is_known = shops(count=6)
    y = pd.cut(y, [-99, 0, 2, 99], labels=["low", "mid", "high"]).astype(str)
    model = AdaptiveMTLClassifier(task_column="shop").fit(X, y.where(is_known))
    given = y.where(is_known & (y == "mid"))
    chances = pd.Series(model.predict_proba(X)[:, 2]).where(given.isna(), 1)
    found = explain.group_means(model, X, given, of_class="mid")
    assert_allclose(found["estimate"], chances.groupby(X.shop).mean(), atol=0.02)


@pytest.mark.slow
@pytest.mark.parametrize(
    "target", ["count", "positive", "often_zero", "binomial", "censored", "measured", "matrix"]
)
def test_every_target_gives_possible_means_that_hold(target):
    X, f, is_known = shops(count=20)
    rng, rate = np.random.default_rng(1), np.exp(f / 3)
    truth = {
        "count": pd.Series(rng.poisson(rate)),
        "often_zero": rate * (rng.random(len(f)) < 0.6),
        "binomial": pd.Series(rng.binomial(200, rate / (1 + rate)) / 200),
    }.get(target, rate)
    second = {
        "binomial": 200,
        "censored": truth.where(truth < 3, np.inf),
        "measured": 0.2,
        "matrix": f + rng.normal(size=len(f)),
    }.get(target)
    y = {"binomial": (truth * 200).round(), "censored": truth.clip(upper=3)}.get(target, truth)
    y = y if second is None else pd.DataFrame({"a": y, "b": second})
    output, y = "a" if target == "matrix" else None, y.where(pd.Series(is_known), axis=0)
    model = AdaptiveMTLRegressor("real" if output else target, task_column="shop").fit(X, y)
    found = explain.group_means(model, X, y, output=output)
    assert found["low"].min() >= 0
    assert (
        truth.groupby(X.shop).mean().between(found["low"] - 1e-6, found["high"] + 1e-6).mean()
        >= 0.7
    )


def test_a_censored_or_measured_row_is_drawn_from_its_posterior():
    normal = families.Standardized(np.zeros(1), np.log(0.99), 10.0, 2.0)
    measured = families.Measured(np.zeros(1), np.log(0.99), 10.0, 2.0)
    keys = jax.random.split(jax.random.key(0), 4000)
    for family, y, truth in [
        (families.Censored(normal), [11, 1e30], stats.truncnorm(0.5, np.inf, 10, 2)),
        (families.Censored(normal), [6, 10], stats.truncnorm(-2, 0, 10, 2)),
        (measured, [14, 2], stats.norm(12, 2**0.5)),
    ]:
        draw = jax.jit(jax.vmap(family.given, (0, None, None, None)))
        assert (
            stats.kstest(draw(keys, np.zeros(1), np.array(y, float), 0), truth.cdf).statistic < 0.03
        )


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 3)), min_size=1, max_size=300))
def test_each_row_follows_a_leader_of_its_own_group_and_task(cells):
    cells = np.array(cells)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(populations, "_LEADERS", 100)
        leaders, leader = populations._choose_leaders(*cells.T)
    assert_array_equal(cells[leaders[leader]], cells)
    assert_array_equal(leader[leaders], np.arange(len(leaders)))
    assert min(len(cells), 100 - 24) <= len(leaders) <= 100


def test_slopes_and_contrasts_find_what_was_planted(fitted):
    model, X, *_ = fitted
    found = explain.contrasts(model, X, "chain", reference="no")
    assert found["value"].tolist() == ["yes"]
    assert 0 < found["low"] < 1.5 < found["high"]
    slope = explain.slopes(model, X)
    assert slope["column"].tolist() == ["x"]
    assert slope["low"] < 2 < slope["high"] < slope["low"] + 0.6
    assert list(model.grouping_scales_) == ["shop"]
    with pytest.raises(ValueError, match="use contrasts"):
        explain.slopes(model, X, "kind")


def planted_coverage(count):
    found = []
    for seed in range(40):
        X, y, is_known = shops(seed, count, labels=8)
        model = AdaptiveMTLRegressor(task_column="shop").fit(X, y.where(is_known))
        tables = {
            2: explain.slopes(model, X),
            1: explain.contrasts(model, X, "kind", reference="a"),
            1.5: explain.contrasts(model, X, "chain", reference="no"),
        }
        new, truth, _ = shops(1000 + seed, size=10)
        low, high = model.predict_interval(new.assign(shop=new.shop + 100)).T
        holds = [own["low"][0] < effect < own["high"][0] for effect, own in tables.items()]
        found.append([*holds, truth.between(low, high).mean(), tables[1.5]["estimate"][0] / 1.5])
    *holds, new_rows, ratio = np.mean(found, axis=0)
    print(
        f"{count} groups: effects {np.round(holds, 2)}, new rows {new_rows:.2f}, ratio {ratio:.2f}"
    )
    return np.mean(holds), new_rows, ratio


@pytest.mark.slow
def test_intervals_hold_planted_slopes_contrasts_and_new_groups():
    effects, new_rows, ratios = np.transpose([planted_coverage(6), planted_coverage(30)])
    assert 0.85 <= effects.mean() <= 0.95
    assert 0.85 <= new_rows.min() <= new_rows.max() <= 0.95
    assert abs(ratios[1] - 1) < 0.15
