"""Trees as members: read from scikit-learn, judged, stored, and differentiated."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ssmtl_jax as sj
from ssmtl_jax import checks, explain
from ssmtl_jax.adaptive.members import stacking
from ssmtl_jax.adaptive.members.trees import growers, member
from ssmtl_jax.adaptive.members.trees.forest import SECANT_STEP
from ssmtl_jax.adaptive.members.trees.levels import LevelMeans
from ssmtl_jax.estimators import AdaptiveMTLClassifier, AdaptiveMTLRegressor

RNG = np.random.default_rng(0)
# Rounded, so that some thresholds equal an input.
INPUTS = RNG.normal(size=(900, 4)).round(2).astype(np.float32)
SIGNAL = INPUTS[:, 0] + np.abs(INPUTS[:, 1])
TARGETS = {
    "numbers": (SIGNAL[:, None], "squared_error"),
    "counts": (RNG.poisson(np.exp(SIGNAL / 2))[:, None], "poisson"),
    "two classes": (SIGNAL[:, None] > 1, "log_loss"),
    "three classes": (np.eye(3)[np.digitize(SIGNAL, [0, 1])], "log_loss"),
}


@pytest.mark.parametrize("target", TARGETS)
def test_forests_predict_as_scikit_learn_does(target):
    y, loss = TARGETS[target]
    sample = growers.Sample(INPUTS, y.astype(float), RNG.uniform(1, 2, 900), loss)
    boosting, extra = growers.Boosting(rounds=10), growers.ExtraTrees(count=5)
    model = boosting._fitted(sample, stops_early=False)
    if loss == "log_loss":
        expected = model.decision_function(INPUTS)
    else:
        expected = boosting.link(model.predict(INPUTS), loss)
    assert_allclose(boosting.grow(sample)(INPUTS), expected.reshape(y.shape), atol=1e-5)
    expected = extra._fitted(sample, is_scored=False).predict(INPUTS).reshape(y.shape)
    assert_allclose(extra.grow(sample)(INPUTS), growers._evened(expected, sample), atol=1e-5)


def test_a_forest_has_the_slope_of_its_secant():
    sample = growers.Sample(INPUTS, SIGNAL[:, None], np.ones(900), "squared_error")
    forest, x = growers.Boosting(rounds=80).grow(sample), INPUTS[:200].clip(-1.5, 1.5)
    slopes = jax.grad(lambda x: forest(x).sum())(x)
    step = np.float32([SECANT_STEP, 0, 0, 0])
    secant = (forest(x + step) - forest(x - step))[:, 0] / (2 * SECANT_STEP)
    assert_allclose(slopes[:, 0], secant, atol=1e-4)
    assert_allclose(slopes.mean(axis=0), [1, np.sign(x[:, 1]).mean(), 0, 0], atol=0.12)


def test_levels_are_shrunk_as_random_intercepts_and_never_show_a_label_its_own_value():
    rng = np.random.default_rng(1)
    level = np.arange(3000) % 600
    y = rng.normal(size=600)[level] + rng.normal(size=3000)
    means, given = LevelMeans.fit(level, y[:, None], np.ones(3000))
    found, variances = means(np.arange(601))
    observed = (np.bincount(level, y) / 5 - y.mean()) / y.std()
    assert_allclose(found[:600, 0], observed * 5 / 6, atol=0.05)
    assert_allclose([found[600, 0], variances[0], variances[600]], [0, 1 / 12, 1 / 2], atol=0.03)
    noise = rng.normal(size=(3000, 1))
    given = LevelMeans.fit(level, noise, np.ones(3000))[1]
    assert abs(np.corrcoef(given[:, 0], noise[:, 0])[0, 1]) < 0.06


def _boxes(count):
    """Sharp steps in four columns at once, and a hill in a fifth."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(-2, 2, (count, 5)), columns=list("abcde"))
    inside = (X.a > -0.9) & (X.b < 1.1) & (X.c > -1.2) & (X.d < 0.8)
    return X.assign(site=rng.integers(6, size=count)), 4.0 * inside - (X.e - 0.7) ** 2 / 4, rng


def _tree_weight(model):
    return sum(own["weight"] for own in model.candidates_ if "trees" in own["features"])


@pytest.fixture(scope="module")
def boxes():
    X, truth, rng = _boxes(1100)
    y = truth + 0.2 * rng.normal(size=1100)
    return AdaptiveMTLRegressor("normal", task_column="site").fit(X, y.where(y.index < 600)), X, y


def test_trees_win_on_sharp_steps_and_their_intervals_hold(boxes, tmp_path):
    model, X, y = boxes
    assert _tree_weight(model) > 0.5
    assert (model.predict(X) - y)[600:].std() < 0.65
    low, high = model.predict_interval(X[600:]).T
    assert 0.85 < y[600:].between(low, high).mean() < 0.98
    sj.save(model, tmp_path / "model")
    assert_allclose(sj.load(tmp_path / "model").predict(X), model.predict(X), atol=1e-5)
    assert explain.importances(model)["column"][-1] == "e"


@pytest.mark.slow
def test_an_input_climbs_to_the_top_of_a_hill_that_trees_predict(boxes):
    model, X, _ = boxes
    x, position = model.encode(X[:16].assign(a=1.0, b=-1.0, c=1.0, d=-1.0, e=-1.5))
    slope = jax.jit(jax.value_and_grad(lambda x: model.predictor()(x, position).sum()))
    assert_allclose(
        slope(x)[0],
        model.predict(X[:16].assign(a=1.0, b=-1.0, c=1.0, d=-1.0, e=-1.5)).sum(),
        rtol=1e-3,
    )
    for _ in range(30):
        x[:, 4] += 0.3 * np.asarray(slope(x)[1])[:, 4]
    assert abs(np.median(x[:, 4]) - 0.7) < 0.5


@pytest.mark.slow
@pytest.mark.parametrize("target", ["two", "three", "ordered", "count", "positive"])
def test_trees_serve_each_kind_of_target(target):
    X, truth, rng = _boxes(1400)
    noisy, known = truth + 0.3 * rng.normal(size=1400), np.arange(1400) < 900
    if target in ("count", "positive"):
        y = rng.poisson(np.exp(truth)) if target == "count" else np.exp(noisy)
        model = AdaptiveMTLRegressor(target, task_column="site").fit(X, np.where(known, y, np.nan))
        assert abs(model.predict(X[~known]).sum() / y[~known].sum() - 1) < 0.1
        low, high = model.predict_interval(X[~known]).T
        assert np.mean((low <= y[~known]) & (y[~known] <= high)) > 0.85
    else:
        y = np.digitize(noisy, [2] if target == "two" else [-0.6, 2])
        model = AdaptiveMTLClassifier(ordered=target == "ordered", task_column="site")
        chances = model.fit(X, np.where(known, y, np.nan)).predict_proba(X[~known])
        assert abs(chances.max(axis=1).mean() - np.mean(chances.argmax(axis=1) == y[~known])) < 0.05
    assert _tree_weight(model) > 0.3
    draws = model.predictor().sample(jax.random.key(0), *model.encode(X[:5]), 400)
    assert_allclose(draws.mean(axis=0), model.predictor()(*model.encode(X[:5])), 0.2, 0.1)
    more = np.where(np.arange(1400) < 910, y, np.nan)
    assert _tree_weight(model.update(X, more)) > 0.3
    assert explain.report(model, compare=False).scores["estimate"][0] > 0.5


@pytest.mark.slow
@pytest.mark.parametrize("heaviest", ["varying_noise", "often_zero"])
def test_trees_join_a_likelihood_of_two_latent_values(heaviest):
    X, truth, rng = _boxes(2600)
    y = truth + np.exp(X.e) * rng.normal(0, 0.3, 2600)
    if heaviest == "often_zero":
        y = np.exp(truth / 3 + rng.normal(0, 0.3, 2600)) * (X.e + rng.normal(size=2600) > 0)
    found = pd.DataFrame(AdaptiveMTLRegressor(task_column="site").fit(X, y).candidates_)
    is_trees = found.features.str.contains("trees")
    assert set(found.likelihood[~is_trees & found.loo_log_likelihood.notna()]) == {heaviest}
    assert found.weight[is_trees].sum() > 0.1


@pytest.mark.slow
@pytest.mark.parametrize("target", ["real", "two classes"])
def test_trees_pass_the_list_of_checks(target, monkeypatch):
    """Its tables are small and smooth, so here trees are let in and given an even share."""
    monkeypatch.setattr(member, "_FEWEST_LABELS", 32)
    monkeypatch.setattr(member, "_adds_to", lambda *given: True)
    monkeypatch.setattr(stacking, "stack", lambda odds, score: np.full(len(odds), 1 / len(odds)))
    case = checks.Case(next(own for own in checks.TARGETS if own.name == target))
    assert _tree_weight(checks.Trial(case).model) > 0.3
    # Their slope is a secant, which finite differences over a tiny step are not.
    found = checks.run([case], [own for own in checks.CHECKS if "grad" not in repr(own)])
    assert found["passed"].all(), found["reason"][~found["passed"]]
