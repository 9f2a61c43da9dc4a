"""Amounts, shares, gross errors, uneven noise, trials, censoring, known errors and weights."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.special import expit

from ssmtl_jax import explain
from ssmtl_jax.estimators import AdaptiveMTLRegressor
from ssmtl_jax.model_selection import task_cross_val_score, task_scorer
from tests.marks import slow, slow_among

RNG, ROWS = np.random.default_rng(3), np.arange(900)
X, TASK, NOISE = RNG.normal(size=(900, 3)), ROWS % 5, RNG.normal(size=900)
F, KNOWN = X[:, 0] + 0.3 * TASK, ROWS < 200
TRIALS, ERRORS = RNG.integers(5, 30, 900), RNG.uniform(0.1, 1.5, 900)
LIVES, LOOKED = np.exp(3 + 0.7 * F + 0.5 * NOISE), RNG.uniform(10, 120, 900)
CENSORED = np.c_[np.minimum(LIVES, LOOKED), np.where(LIVES < LOOKED, LIVES, np.inf)]

# The target to ask for, the labels, their true means, the likelihood, and the values' bounds.
CASES = {
    "height": ("real", 170 + 5 * F + 2 * NOISE, 170 + 5 * F, "normal", 0, np.inf),
    "amount": ("real", np.exp(F + NOISE / 2), np.exp(F + 1 / 8), "positive", 0, np.inf),
    "claims": (
        "real",
        (RNG.random(900) < expit(X[:, 1])) * np.exp(F / 2 + NOISE / 2),
        expit(X[:, 1]) * np.exp(F / 2 + 1 / 8),
        "often_zero",
        0,
        np.inf,
    ),
    "percent": ("real", 100 * expit(2 * F + NOISE / 2), 100 * expit(1.9 * F), "share", 0, 100),
    "slips": ("real", F + NOISE / 4 + 9 * (ROWS % 40 == 0), F, "robust", -np.inf, np.inf),
    "fan": ("real", F + NOISE * np.exp(X[:, 1] - 1), F, "varying_noise", -np.inf, np.inf),
    "trials": (
        "binomial",
        np.c_[RNG.binomial(TRIALS, expit(F)), TRIALS],
        expit(F),
        "binomial",
        0,
        1,
    ),
    "lives": ("censored", CENSORED, np.exp(3.125 + 0.7 * F), "positive, censored", 0, np.inf),
    "studies": ("measured", np.c_[F + ERRORS * NOISE, ERRORS], F, "measured", -np.inf, np.inf),
}


def fit(y, target="real", weights=None, table=X, **settings):
    labels = np.where(KNOWN.reshape(-1, *[1] * (y.ndim - 1)), y, np.nan)
    return AdaptiveMTLRegressor(target, **settings).fit(table, labels, TASK, weights)


@pytest.fixture(scope="module", params=slow_among(CASES, "trials", "lives", "fan", "percent"))
def case(request):
    target, y, *rest = CASES[request.param]
    return fit(y, target), y, *rest


def test_it_finds_the_likelihood_and_the_means(case):
    model, y, means, likelihood, low, high = case
    found, ends = model.predict(X, TASK), model.predict_interval(X, TASK)
    assert model.likelihood_.startswith(likelihood)
    most = 0.5 if likelihood == "often_zero" else 0.25  # Half of those labels only say "zero".
    assert np.abs(found - means).mean() < most * np.abs(means - means.mean()).mean()
    assert low <= ends.min() < ends.max() <= high
    if y.ndim == 1:
        assert 0.83 < np.mean(((ends[:, 0] <= y) & (y <= ends[:, 1]))[~KNOWN]) < 0.97
    if y.ndim == 1 and low == 0:
        assert_allclose(found[KNOWN].sum(), y[KNOWN].sum(), rtol=0.05)


def best_skill(y, means):
    """That of the true means: R², or for censored labels Somers' D, pair by pair."""
    if y.ndim == 2 and np.isinf(y).any():
        first, second = np.nonzero(y[:, 1, None] < y[:, 0])
        return np.mean(np.sign(means[second] - means[first]))
    values = y if y.ndim == 1 else y[:, 0] / (y[:, 1] if y.dtype == int else 1)
    return 1 - np.mean((values - means) ** 2) / values.var()


@pytest.mark.slow
def test_the_report_states_the_skill_of_the_true_means(case):
    model, y, means, *_ = case
    report = explain.report(model, compare=False)
    least, estimate = report.scores["low"][0], report.scores["estimate"][0]
    assert least - 0.02 < best_skill(y[KNOWN], means[KNOWN]) < estimate + 0.12
    assert 0.84 < report.calibration["observed"][2] < 0.97


@pytest.mark.slow
def test_a_line_on_a_columns_own_scale_carries_on():
    table = np.exp(X)
    table[5, 0], y = 1e6, table.sum(axis=1) + NOISE / 5
    model = fit(np.where(ROWS == 5, np.nan, y), table=table)
    assert np.std((model.predict(table, TASK) - y)[ROWS != 5]) < 0.3
    far = [[1.0, 1.0, 3 * table[:, 2].max()]]
    assert_allclose(model.predict(far, 0), np.sum(far), rtol=0.1)


@pytest.mark.parametrize("target", ["positive", *slow("count")])
def test_an_exponential_does_not_run_away_from_the_labels(target):
    # Three causes multiply, but only up to a ceiling that few labels come near.
    logs = np.minimum(X.sum(axis=1), 2.5)
    y = np.ceil(50 * np.exp(logs + NOISE / 10))
    found = fit(np.where(ROWS < 40, y, np.nan), target).predict(X, TASK)
    assert np.mean((found - y) ** 2) < 0.3 * y.var()


@pytest.mark.parametrize("target", ["positive", *slow("count")])
def test_growth_slows_but_carries_on_into_rows_that_the_labels_plainly_miss(target):
    y = np.ceil(50 * np.exp(X[:, 0] + NOISE / 10))
    is_low = X[:, 0] < 0.5
    found = fit(np.where(is_low, y, np.nan), target).predict(X, TASK)
    far = np.abs(X[:, 0] - 1.5) < 0.1
    assert 1.4 * y[is_low & KNOWN].max() < np.median(found[far]) < 1.2 * np.median(y[far])


@pytest.mark.slow
def test_counts_of_any_dispersion():
    rates = 2000 * np.exp(F / 4)
    low, high = fit(RNG.poisson(rates), "count").predict_interval(X, TASK).T
    assert np.median((high - low) / 3.29 / np.sqrt(rates)) < 1.3
    rates = 20 * np.exp(F / 4)
    found = fit(RNG.poisson(RNG.gamma(0.15, rates / 0.15)), "count").predict(X, TASK)
    assert 0.6 < found.sum() / rates.sum() < 1.5


@pytest.mark.slow
def test_censored_labels_are_scored_by_their_order():
    model, rows = fit(CENSORED, "censored"), TASK == 2
    expected = best_skill(CENSORED[rows], model.predict(X[rows], 2))
    assert_allclose(model.score(X[rows], CENSORED[rows], TASK[rows]), expected)
    given = model, X[KNOWN], CENSORED[KNOWN], TASK[KNOWN]
    assert_allclose(task_cross_val_score(*given, scoring="r2", cv=2), expected, atol=0.15)
    with pytest.raises(ValueError, match="some are censored"):
        task_scorer("neg_root_mean_squared_error")(*given)


@pytest.mark.slow
def test_a_censored_fit_agrees_with_maximum_likelihood():
    design, seen = np.c_[np.ones(900), X, np.eye(5)[TASK, 1:]], LIVES < LOOKED

    def loss(values):
        logs = stats.norm(design @ values[1:], np.exp(values[0]))
        at = np.log(CENSORED[:, 0])
        return -np.where(seen, logs.logpdf(at), logs.logsf(at))[KNOWN].sum()

    best = optimize.minimize(loss, np.zeros(9)).x
    wanted = stats.norm(design @ best[1:], np.exp(best[0])).sf(np.log(40))
    found = fit(CENSORED, "censored").predict_survival(X, TASK, times=[40])[:, 0]
    assert np.abs(found - wanted).mean() < 0.03


@pytest.mark.slow
def test_values_below_a_detection_limit_or_between_two_ends():
    y = F + NOISE / 2
    ends = np.where((y < 0)[:, None], [-np.inf, 0], np.c_[np.floor(y), np.floor(y) + 1])
    assert np.abs(fit(ends, "censored").predict(X, TASK) - F).mean() < 0.2


@pytest.mark.parametrize(
    ("target", "y"),
    [
        ("positive", F),
        ("share", 200 * expit(F)),
        ("binomial", np.c_[TRIALS + 1, TRIALS]),
        ("censored", np.c_[F + 1, F]),
        ("measured", np.c_[F, -ERRORS]),
    ],
)
def test_impossible_labels_are_refused(target, y):
    with pytest.raises(ValueError, match=f"in row .*target='{target}'"):
        fit(y, target)


def test_the_scale_of_relative_weights_changes_nothing():
    y, weights = F + NOISE, RNG.integers(200, 900, 900)
    with pytest.raises(ValueError, match="weight_kind='relative'"):
        fit(y, weights=weights)
    stated = fit(y, weights=weights, weight_kind="relative").predict_interval(X, TASK)
    assert_allclose(
        fit(y, weights=weights / weights.sum()).predict_interval(X, TASK), stated, atol=1e-3
    )
    assert np.mean((stated[:, 0] < y) & (y < stated[:, 1])) > 0.86


def test_a_label_beyond_the_bounds_lifts_them():
    y = F + NOISE / 4 - (F + NOISE / 4)[KNOWN].min()
    model, far = fit(y), np.array([[-6.0, 0, 0]])
    assert model.predict(far, 0) >= 0
    assert model.update(far + 2, [-0.8], 0).predict(far, 0) < -1


def test_groups_of_one_label_are_not_pooled_away():
    group = np.maximum(ROWS % 120 - 89, 0)
    for seed in range(4):
        levels = 1.5 * np.random.default_rng(seed).normal(size=31)
        truth = X[:, 0] + levels[group]
        model = AdaptiveMTLRegressor().fit(
            X, np.where(ROWS < 120, truth + NOISE / 2, np.nan), group
        )
        assert np.std((model.predict(X, group) - truth)[group > 0]) < 0.85


def test_gross_errors_in_a_label_matrix_change_little():
    truth = np.c_[F, 10 * (X[:, 1] - F)]
    y = truth + 0.4 * np.c_[NOISE, 10 * NOISE[::-1]]
    is_wrong = ROWS[:, None] % 37 == [5, 6]
    given = y + is_wrong * [10, 150]
    model = AdaptiveMTLRegressor().fit(X[KNOWN], given[KNOWN], TASK[KNOWN])
    errors = model.predict(X[~KNOWN], TASK[~KNOWN]) - truth[~KNOWN]
    assert model.likelihood_ == "robust"
    assert np.all(np.sqrt(np.mean(errors**2, axis=0)) < [0.17, 1.7])
