"""More labels, levels or classes do no harm, and a map in a few columns is found."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from sklearn.gaussian_process.kernels import Matern

from ssmtl_jax.adaptive import additive
from ssmtl_jax.adaptive.members import screens
from ssmtl_jax.estimators import AdaptiveMTLClassifier, AdaptiveMTLRegressor


def test_a_fine_measurement_is_no_panels_time_though_its_name_and_values_allow_it():
    rng, state = np.random.default_rng(0), np.arange(3000) % 50
    X = pd.DataFrame({"state": state, "minutes": rng.integers(1200, size=3000) / 10})
    X["day"] = rng.permutation(60)[np.arange(3000) // 50]
    model = AdaptiveMTLRegressor(task_column="state").fit(X)
    assert model.column_kinds_ == {"minutes": "number", "day": "time"}


@pytest.mark.slow
def test_a_map_in_two_of_five_columns_is_found():
    rng = np.random.default_rng(3)
    places = rng.random((600, 2))
    covariance = 4 * Matern(0.12, nu=1.5)(places)
    field = np.linalg.cholesky(covariance + 1e-6 * np.eye(600)) @ rng.normal(size=600)
    X, y = np.c_[places, rng.normal(size=(600, 3))], field + 0.3 * rng.normal(size=600)
    model = AdaptiveMTLRegressor().fit(X, np.where(np.arange(600) < 250, y, np.nan))
    noisy = covariance[:250, :250] + 0.09 * np.eye(250)
    kriged = covariance[250:, :250] @ np.linalg.solve(noisy, y[:250])
    assert model.candidates_[0]["features"] == "surface"
    assert np.std(model.predict(X[250:]) - field[250:]) < 1.1 * np.std(kriged - field[250:])


@pytest.mark.parametrize("count", [1, 2])
def test_a_surface_needs_two_columns_that_keep_their_own_scales(count):
    rng = np.random.default_rng(0)
    places = rng.normal(size=(400, 2))
    errors = np.sin(3 * places[:, 0]) * np.sin(3 * places[:, 1])
    variance, output = np.ones(400) / 8, np.zeros(400, int)
    residuals = screens.Residuals(errors, 0 * errors, variance, variance, places, output)
    rows, sources = additive.from_features(places, np.zeros(400, int), 1)
    labels = additive.Labels(rows, errors, np.ones(400), np.zeros(400))
    fitted = additive.init(labels, sources, additive.Gaussian()).covariance
    assert screens.surface_inputs(residuals, fitted) == ()
    sources = dataclasses.replace(sources, features=sources.features | {"values": np.arange(count)})
    found = screens.surface_inputs(residuals, dataclasses.replace(fitted, sources=sources))
    assert found == ((0, 1) if count == 2 else ())


@pytest.mark.slow
@pytest.mark.parametrize("levels", [32, 33, 60, 200])
def test_a_category_keeps_its_effects_past_the_exact_solver(levels):
    rng = np.random.default_rng(levels)
    code, x = rng.integers(levels, size=900), rng.normal(size=(900, 2))
    X = pd.DataFrame(x, columns=["a", "b"]).assign(
        site=np.arange(900) % 8, code=[f"c{own}" for own in code]
    )
    y = pd.Series(x[:, 0] + rng.normal(size=levels)[code] + 0.3 * rng.normal(size=900))
    errors, widths = [], []
    for most in (512, 499):
        config = additive.Config(
            max_exact_labels=most, shared_inducing_rows=256, iterative_inducing_rows=(128, 128)
        )
        model = AdaptiveMTLRegressor(task_column="site", config=config).fit(
            X, y.where(y.index < 500)
        )
        errors.append((model.predict(X) - y)[500:].std())
        widths.append(np.diff(model.predict_interval(X[500:])).mean())
    assert errors[1] < 1.05 * errors[0]
    assert abs(np.log(widths[1] / widths[0])) < 0.12


@pytest.mark.slow
def test_hyperparameters_come_from_all_labels():
    """One block cannot tell which two of twenty columns matter, and all labels can."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(900, 20))
    y = np.sin(2 * X[:, 3]) * X[:, 7] + 0.3 * rng.normal(size=900)
    model = AdaptiveMTLRegressor("normal", config=additive.Config(max_learning_labels=128))
    model.fit(X, np.where(np.arange(900) < 480, y, np.nan))
    assert np.std(model.predict(X[480:]) - y[480:]) < 0.45
    assert model.model_.processes[0][1].covariance.dtype == np.float32


@pytest.mark.slow
def test_one_more_class_leaves_the_others_as_they_were():
    rng, y = np.random.default_rng(2), np.arange(1320) % 33
    centres = np.r_[2 * rng.normal(size=(32, 4)), [[9, 9, 0, 0]]]
    X, labels = (
        centres[y] + 0.6 * rng.normal(size=(1320, 4)),
        np.where(np.arange(1320) < 330, y, np.nan),
    )
    is_scored, losses = np.isnan(labels) & (y < 32), []
    for kept in (y < 32, y < 33):
        chances = AdaptiveMTLClassifier().fit(X[kept], labels[kept]).predict_proba(X[is_scored])
        losses.append(-np.log(chances[np.arange(len(chances)), y[is_scored]]).mean())
    assert losses[1] < 1.07 * losses[0]
