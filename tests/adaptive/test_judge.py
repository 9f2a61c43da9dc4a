"""How members are held out, calibrated, weighed and mixed."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats
from scipy.special import expit

from ssmtl_jax._core.arrays import namespace, pytree
from ssmtl_jax.adaptive import Candidate, additive
from ssmtl_jax.adaptive.members import calibration, roster, stacking
from ssmtl_jax.adaptive.members.base import Fit
from ssmtl_jax.adaptive.members.calibration import fit_calibration
from ssmtl_jax.adaptive.members.folds import NEVER, make_folds
from ssmtl_jax.estimators import AdaptiveMTLClassifier, AdaptiveMTLRegressor
from tests.marks import slow

LEVELS = (np.arange(200) + 0.5) / 200


@pytest.mark.parametrize("seed", range(3))
def test_the_ranked_score_is_the_integral_of_the_squared_error_of_the_distribution_function(seed):
    rng = np.random.default_rng(seed)
    members = [stats.norm(rng.normal(), 0.5 + rng.random()) for _ in range(3)]
    weights, y = rng.dirichlet(np.ones(3)), rng.normal(size=1)
    quantiles = np.array([[member.ppf(LEVELS)] for member in members])

    def error(t):
        return (weights @ [member.cdf(t) for member in members] - (t > y[0])) ** 2

    unit = np.mean([member.std() for member in members]) / np.sqrt(np.pi)
    found = stacking.ranked_score(quantiles, y, np.ones(1), np.zeros(1, int))(weights[None])
    assert_allclose(-found * unit, integrate.quad(error, -12, 12, points=y)[0], rtol=0.01)


def test_the_prior_rules_without_labels_and_the_labels_once_they_are_many():
    rng, log_odds = np.random.default_rng(0), np.array([0.0, 0.0, 1.5])
    y = rng.normal(size=3000) + 3 * (rng.random(3000) < 0.3)
    log_probs = stats.norm.logpdf(y, np.c_[[0, 3, 9]])

    def weights(count):
        return stacking.stack(log_odds, stacking.log_score(log_probs[:, :count], np.ones(count)))

    assert weights(0)[2] > 0.7
    assert_allclose(weights(3000), [0.7, 0.3, 0], atol=0.04)


def held_out(y):
    rows = additive.from_features(np.zeros((len(y), 1), np.float32), np.zeros(len(y), int), 1)[0]
    y = y.astype(np.float32)
    return additive.Labels(rows, y, np.ones_like(y), 0 * y)


def test_calibration_recovers_a_planted_shift_and_sharpness():
    rng = np.random.default_rng(0)
    mean = rng.normal(size=(1, 4000)).astype(np.float32)
    labels = held_out(rng.random(4000) < expit(0.5 + 2 * mean[0]))
    found = fit_calibration(additive.Bernoulli(), labels, (mean, 0 * mean + 1e-4), True)[0]
    assert_allclose([found.shift, np.exp(found.log_sharpness)], [0.5, 2], atol=0.15)


@pytest.mark.parametrize(("deviation", "wild", "spread"), [(2, 0, 2), (0.5, 0, 1), (1, 300, 1)])
def test_calibration_widens_but_never_narrows_and_no_one_label_decides(deviation, wild, spread):
    y = deviation * stats.norm.ppf((np.arange(1000) + 0.5) / 1000) + wild * (np.arange(1000) == 0)
    mean, family = np.zeros((1, 1000), np.float32), additive.Gaussian(np.log(0.8))
    found = fit_calibration(family, held_out(y), (mean, mean + 0.36), False)[0]
    assert_allclose(found, [0, 0, np.log(spread)], atol=0.06)


def test_labels_past_those_that_calibrate_get_their_own_probabilities(monkeypatch):
    monkeypatch.setattr(calibration, "_MOST_WORK", 1)
    rng = np.random.default_rng(0)
    mean, y = rng.normal(size=(1, 700)).astype(np.float32), rng.random(700) < 0.3
    found, log_probs = fit_calibration(additive.Bernoulli(), held_out(y), (mean, 0 * mean), True)
    chances = expit(found.shift + np.exp(found.log_sharpness) * mean[0])
    assert_allclose(log_probs, stats.bernoulli.logpmf(y, chances), atol=1e-5)


def test_the_only_label_of_a_class_is_not_held_out():
    X, y = np.arange(11.0)[:, None], [0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 2]
    folds = make_folds(AdaptiveMTLClassifier().fit(X, y).model_.problem)
    assert (folds.fold == NEVER).tolist() == [False] * 10 + [True]
    assert all(is_out.sum() == 2 and not (is_out & shown).any() for is_out, shown in folds)


def monthly(values, target="real"):
    """Fitted to all but the last six months of each series, and the rows of those."""
    shop, month = np.indices(values.shape).reshape(2, -1)
    dates = pd.date_range("2019", periods=values.shape[1], freq="MS")
    X, is_past = pd.DataFrame({"shop": shop, "date": dates[month]}), month < len(dates) - 6
    y = np.where(is_past, values.ravel(), np.nan)
    return AdaptiveMTLRegressor(target, task_column="shop").fit(X, y), X[~is_past]


@pytest.fixture(scope="module", params=["count", *slow("real")])
def launches(request):
    """Three of six products sell nothing at first."""
    rng = np.random.default_rng(1)
    rates = rng.uniform(20, 60, (6, 1)) * (np.arange(36) >= np.c_[[8, 14, 20, 0, 0, 0]])
    return *monthly(rng.poisson(rates), request.param), rates[:, -6:].ravel()


def test_products_that_start_late_are_forecast_at_their_level(launches):
    model, future, rates = launches
    assert model.likelihood_ == "often_zero"
    assert_allclose(model.predict(future), rates, rtol=0.25)


def test_a_forecast_is_judged_by_later_labels_given_earlier_ones(launches):
    model = launches[0].model_
    member, folds, times = model.members[0].member, make_folds(model.problem), model.training.times
    assert all(times[shown].max() < times[is_out].min() for is_out, shown in folds)
    taught = dataclasses.replace(member, sites=member.sites.take(folds.numbers))
    (mean, *_), (variance, *_) = taught.held_out(folds)
    rows = member.problem.labels(np.arange(len(times)), member.like_labels).rows
    kernel = np.asarray(member.covariance(rows, rows), float)
    precision, pull = member.sites.precision[0], member.sites.pull[0]
    for is_out, shown in folds:
        noisy, cross = kernel[shown][:, shown] + np.diag(1 / precision[shown]), kernel[shown]
        weights, out = np.linalg.solve(noisy, cross[:, is_out]), np.flatnonzero(is_out)
        assert_allclose(mean[out], (pull / precision)[shown] @ weights, atol=5e-3)
        left = kernel.diagonal()[out] - np.sum(weights * cross[:, is_out], axis=0)
        assert_allclose(variance[out], left, rtol=0.02, atol=1e-4)


def test_every_answer_of_a_mixture_comes_from_one_distribution(launches):
    """Its members differ in their likelihoods, and here get like weights."""
    model, future, _ = launches
    found = model.model_
    count = len(found.members)
    members = tuple(one._replace(weight=1 / count) for one in found.members)
    model = dataclasses.replace(model)
    vars(model).update(vars(launches[0]), model_=dataclasses.replace(found, members=members))
    draws, levels = model.predict_draws(future, count=4000), np.array([0.1, 0.5, 0.9])
    assert count > 1
    assert_allclose(draws.mean(axis=1), model.predict(future), rtol=0.04)
    quantiles = model.predict_quantiles(future, quantiles=levels)[:, None]
    assert ((draws[..., None] <= quantiles).mean(axis=1) > levels - 0.04).all()
    assert ((draws[..., None] < quantiles).mean(axis=1) < levels + 0.04).all()
    assert_allclose(model.predict_survival(future, times=40)[:, 0], (draws > 40).mean(1), atol=0.04)
    if model.target == "count":
        assert not (draws % 1).any()
        assert not (quantiles % 1).any()


@pytest.mark.parametrize("factor", slow(0.3, 2.0))
def test_one_bad_last_label_leaves_room_for_the_usual_level(factor):
    rng = np.random.default_rng(1)
    level = rng.uniform(80, 120, (6, 1)) + 0.5 * np.arange(36)
    values = level + 2 * rng.normal(size=level.shape)
    values[2, 29] *= factor
    model, future = monthly(values)
    low, high = model.predict_interval(future[future.shop == 2]).T
    assert ((low < level[2, -6:]) & (level[2, -6:] < high)).all()


@pytest.mark.slow
def test_counts_that_keep_falling_are_forecast_to_fall():
    rng = np.random.default_rng(0)
    rates = rng.uniform(500, 5000, (8, 1)) * np.exp(
        -rng.uniform(0.08, 0.14, (8, 1)) * np.arange(40)
    )
    model, future = monthly(rng.poisson(rates))
    assert np.abs(np.log(model.predict(future) / rates[:, -6:].ravel())).mean() < 0.15


@pytree
class Parity:
    """A posterior that knows the target from the last digit of a column, as no kernel can."""

    size: float

    def points(self, rows):
        return rows

    def marginals(self, rows, run=1):
        xp, column = namespace(rows, self), rows.features["columns"][:, 0]
        mean = self.size * xp.cos(np.pi * column)[None]
        return mean, xp.full_like(mean, 1e-4)


@dataclasses.dataclass(frozen=True)
class Oracle:
    """A member that is no Gaussian process."""

    problem: object
    family = additive.Gaussian(jnp.log(0.1))
    like_labels = None

    @classmethod
    def fits(cls, request, ranked):
        problem = request.problems[0]
        rows = problem.labels(request.folds.numbers, None).rows
        described = Candidate("oracle", "all", 1.0, np.nan, False, converged=True)
        yield Fit(cls(problem), Parity(1.0).marginals(rows), 0.0, described)

    def completed(self):
        return self

    def posterior(self, calibration, shown=True):
        return Parity(np.exp(calibration.log_sharpness))


@pytest.mark.parametrize("is_right", [True, *slow(False)])
def test_a_member_of_a_new_kind_gets_the_weight_that_it_earns(is_right, monkeypatch):
    monkeypatch.setattr(roster, "KINDS", (*roster.KINDS, Oracle))
    rng = np.random.default_rng(0)
    X = rng.permutation(2000)[:120, None] * 2.0 + np.arange(120)[:, None] % 2
    truth = np.cos(np.pi * X[:, 0]) if is_right else X[:, 0] / 1000
    own = additive.Term(additive.Linear(), columns=[0])
    model = AdaptiveMTLRegressor("normal", terms=[own]).fit(X, truth + 0.1 * rng.normal(size=120))
    weight = sum(one["weight"] for one in model.candidates_ if one["features"] == "oracle")
    assert weight > 0.9 if is_right else weight < 0.05
    assert_allclose(model.predict(X), truth, atol=0.15)
    assert_allclose(model.predictor()(*model.encode(X)), model.predict(X), atol=0.01)
