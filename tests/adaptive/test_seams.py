"""A kernel, family, kind of column or solver that is written outside the package works in it."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn.base import clone

import ssmtl_jax as sj
from ssmtl_jax import explain
from ssmtl_jax.adaptive import additive
from ssmtl_jax.adaptive.additive import Term
from ssmtl_jax.estimators import AdaptiveMTLClassifier, AdaptiveMTLRegressor, NOTAM2Regressor
from tests.adaptive import own_classes as own

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {"site": np.arange(240) % 3, "day": 19_000 + np.arange(240.0), "dose": RNG.normal(size=240)}
)
NOISE, IS_LABELED = RNG.normal(size=240), np.arange(240) < 120
SIGNAL = np.sin(TABLE.dose.to_numpy()) + TABLE.site.to_numpy() / 3
NO_TIME = {"day": "number"}  # The unlabeled days would otherwise be a forecast, with its doubt.


def regress(y, table=TABLE, **settings):
    labels = np.where(IS_LABELED.reshape(-1, *[1] * (np.ndim(y) - 1)), y, np.nan)
    return AdaptiveMTLRegressor(task_column="site", **settings).fit(table, labels)


def error(model, truth, table=TABLE):
    return np.sqrt(np.mean((model.predict(table) - truth)[~IS_LABELED] ** 2))


@pytest.mark.slow
def test_a_periodic_term_learns_its_period_and_carries_the_season_on(tmp_path):
    truth = np.sin(2 * np.pi * TABLE.day.to_numpy() / 7) + TABLE.dose.to_numpy() / 2
    model = regress(truth + NOISE / 10, terms=[Term(own.Periodic(np.log(7.1)), columns=["day"])])
    assert error(model, truth) < 0.15 < 0.6 < error(regress(truth + NOISE / 10), truth)
    assert np.exp(model.terms_[-1].kernel.log_period) == pytest.approx(7, abs=0.02)
    assert model.candidates_[0]["features"] == "Periodic"
    assert_allclose(pickle.loads(pickle.dumps(model)).predict(TABLE), model.predict(TABLE))
    assert error(model.update(TABLE[120:125], truth[120:125]), truth) < 0.15
    assert explain.importances(model)["column"][0] == "day"
    assert len(clone(model).terms) == 1
    with pytest.raises(TypeError, match="Cannot save a Periodic"):
        sj.save(model, tmp_path / "model")


@pytest.mark.slow
def test_terms_may_be_the_whole_model_in_any_units_and_with_blanks():
    table = TABLE.assign(dose=(1000 * TABLE.dose).where(np.arange(240) % 40 > 0))
    terms = [Term(additive.Constant(), columns=[]), Term(own.Smooth(300.0), columns="dose")]
    model = regress(SIGNAL + NOISE / 10, table, terms=terms, default_terms=False)
    assert [term.title for term in model.terms_] == ["Constant", "Smooth"]
    assert model.terms_[1].kernel.length > 500
    assert error(model, np.where(table.dose.isna(), model.predict(table), SIGNAL), table) < 0.1


@pytest.mark.slow
def test_built_in_kernels_in_terms_can_be_saved(tmp_path):
    model = regress(SIGNAL, terms=[Term(additive.Matern(), columns=["dose"], own=0.0)])
    sj.save(model, tmp_path / "model")
    assert_allclose(sj.load(tmp_path / "model").predict(TABLE), model.predict(TABLE))


@pytest.mark.slow
def test_a_precomputed_kernel_is_not_learnt():
    hidden = RNG.normal(size=(240, 2))
    matrix, truth = hidden @ hidden.T, hidden @ [1.0, -2.0]
    table, terms = TABLE.assign(item=range(240)), [Term(own.Precomputed(matrix), columns=["item"])]
    model = regress(truth + NOISE / 10, table, terms=terms, column_kinds={"item": "termsonly"})
    assert error(model, truth, table) < 0.1
    assert_allclose(model.terms_[-1].kernel.matrix, matrix, atol=1e-5)


class Lopsided(additive.Kernel):
    def __call__(self, a, b):
        return a[:, 0] * 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"terms": [Term(own.Smooth(), columns=["dosage"])]}, "unknown column 'dosage'"),
        ({"terms": [Term(own.Smooth(), columns=["site"])]}, "'site' is a task"),
        (
            {"terms": [Term(own.Smooth(), columns=["dose"])], "categorical_features": ["dose"]},
            "needs numbers",
        ),
        ({"terms": [Term(additive.MinMax(), features="counts")]}, "needs the features 'counts'"),
        ({"terms": [Term(own.Smooth, columns=["dose"])]}, "instance of a Kernel"),
        ({"terms": [Term(Lopsided(), columns=["dose"])]}, r"gives \(n, m\)"),
        ({"terms": [own.Smooth()]}, "terms must be a list such as"),
        ({"default_terms": False}, "has no terms"),
        ({"config": additive.Config(terms=(("wavy", (1, 1, 1)),))}, "'wavy' is none of them"),
    ],
)
def test_a_term_that_cannot_work_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        regress(SIGNAL, **settings)


@pytest.mark.parametrize("usual", [(), additive.Config.terms])
def test_the_pure_functions_drop_no_term_in_silence(usual):
    rows, sources = additive.from_features(np.ones((4, 1)), np.zeros(4, int), 1)
    labels = additive.Labels(rows, np.ones(4), np.ones(4), np.zeros(4))
    config = additive.Config(terms=(*usual, ("minmax", (1.0, 1.0, 1.0))))
    with pytest.raises(ValueError, match="'minmax' needs the features 'counts'"):
        additive.init(labels, sources, additive.Gaussian(), config)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("centre", "scale"),
    [
        (300, 50),
        pytest.param(0, 1, marks=pytest.mark.slow),
        pytest.param(-2, 0.01, marks=pytest.mark.slow),
    ],
)
def test_a_family_of_ones_own_takes_targets_in_any_units(centre, scale):
    y = centre + scale * (SIGNAL + NOISE / 10 + 8 * (np.arange(240) % 30 == 0))
    model = regress(y, target=own.StudentT(), column_kinds=NO_TIME)
    without_outliers = error(regress(SIGNAL + NOISE / 10, column_kinds=NO_TIME), SIGNAL)
    assert error(model, centre + scale * SIGNAL) < 1.05 * scale * without_outliers
    low, high = model.predict_interval(TABLE).T
    assert 0.8 < np.mean((low < y) & (y < high)) < 0.97
    assert len(model.suggest(TABLE, count=3)) == 3


def test_the_mean_and_quantiles_follow_from_the_draws(float64):
    f, none = np.log([6.0]), np.zeros(1)
    mean, slope = jax.value_and_grad(lambda f: own.Poisson().mean(f, none, 0))(f)
    assert_allclose([mean, slope[0]], 6, rtol=0.06)
    assert own.Poisson().quantile(f, none, 0, 0.9) == stats.poisson.ppf(0.9, 6)
    assert_allclose(own.StudentT().quantile(f, none, 0, 0.9), f + stats.t.ppf(0.9, 4), atol=0.1)


@pytest.mark.parametrize(
    "family",
    [additive.Count(), additive.Bernoulli(), additive.Softmax(3), additive.Ordinal(np.zeros(2))],
)
def test_a_built_in_family_draws_what_its_density_says(family):
    f, keys = np.linspace(0.5, 1.5, family.num_latents), jax.random.split(jax.random.key(0), 20_000)
    counts = np.bincount(jax.jit(jax.vmap(family.sample, (0, None, None)))(keys, f, 0).astype(int))
    chances = np.exp(jax.vmap(family.log_prob, (None, 0, None))(f, np.arange(len(counts) * 1.0), 0))
    assert_allclose(counts / 20_000, chances, atol=0.01)


@pytest.mark.slow
def test_a_second_latent_value_learns_the_noise():
    spread = np.where(TABLE.dose > 0, 5.0, 0.5)
    y = 40 + 10 * SIGNAL + spread * NOISE
    low, high = (
        regress(y, target=own.MeanAndNoise(), column_kinds=NO_TIME).predict_interval(TABLE).T
    )
    assert np.median((high - low)[TABLE.dose > 0.3]) > 3 * np.median(
        (high - low)[TABLE.dose < -0.3]
    )
    assert np.mean(((low < y) & (y < high))[~IS_LABELED]) > 0.8


@pytest.mark.slow
def test_a_label_of_two_parts():
    share, trials = special.expit(SIGNAL), RNG.integers(5, 60, 240)
    y = np.c_[RNG.binomial(trials, share), trials]
    model = regress(y, target=own.Binomial())
    assert error(model, share) < error(regress(y[:, 0] / trials), share)
    only_new = np.where(np.arange(240)[:, None] // 10 == 12, y, np.nan)
    labeled = pickle.loads(pickle.dumps(model)).update(TABLE, only_new).model_.labeled
    assert labeled.further_parts.sum() == trials[:130].sum()
    with pytest.raises(ValueError, match="each of the 2 parts"):
        regress(share, target=own.Binomial())


@pytest.mark.slow
def test_the_classifier_takes_a_family():
    truth = np.where(SIGNAL + NOISE / 4 > 0.3, "yes", "no")
    model = AdaptiveMTLClassifier(task_column="site", family=own.Probit())
    assert model.fit(TABLE[:120], truth[:120]).score(TABLE, truth) > 0.85
    with pytest.raises(ValueError, match="3 classes.*add up to"):
        model.fit(TABLE, np.arange(240) // 80)


@pytest.mark.slow
def test_a_kind_of_column_reads_encodes_and_brings_a_term():
    degrees, point = RNG.integers(360, size=240), RNG.normal(size=(240, 2)).round(2)
    truth = np.cos(np.radians(degrees)) + point[:, 1]
    table = TABLE.assign(wind=[f"{d}°" for d in degrees], place=[f"{a};{b}" for a, b in point])
    table.loc[3, "wind"] = None
    with pytest.warns(UserWarning, match="'place' has another value in nearly every row"):
        assert (
            regress(truth, table, column_kinds=[own.Bearing()]).column_kinds_["wind"] == "bearing"
        )
    model = regress(truth, table, column_kinds={"wind": own.Bearing(), "place": own.Point()})
    assert model.terms_[-1].title == "Periodic"
    assert error(pickle.loads(pickle.dumps(model)), truth, table) < 0.2
    x, position = model.encode(table)
    slopes = jax.grad(lambda x: model.predictor()(x, position).sum())(x)
    assert np.corrcoef(slopes[4:, 2], -np.sin(np.radians(degrees[4:])))[0, 1] > 0.9
    assert len(explain.effect(model, table, "wind")["value"]) > 10
    with pytest.raises(ValueError, match="does not take columns of the kind 'point'"):
        NOTAM2Regressor(
            task_column="site", column_kinds={"wind": "ignored", "place": own.Point()}
        ).fit(table, truth)


class Forgetful(additive.Exact):
    """Uses the first 60 labels only."""

    def condition(self, covariance, labels, sites):
        kept = sites.take(np.where(np.arange(len(labels.y)) < 60, np.arange(len(labels.y)), -1))
        return super().condition(covariance, labels, kept)


@pytest.mark.slow
def test_a_solver_of_ones_own_is_used():
    models = regress(SIGNAL + NOISE, solver=Forgetful()), regress(SIGNAL + NOISE)
    fewer, all_ = (np.diff(model.predict_interval(TABLE)).mean() for model in models)
    assert fewer > 1.005 * all_
