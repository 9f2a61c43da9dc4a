"""On a CPU a fit runs as small programs with SciPy between them. They must equal one program."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from ssmtl_jax import explain
from ssmtl_jax._core import triangles
from ssmtl_jax.adaptive import additive
from ssmtl_jax.adaptive.additive import pieces
from ssmtl_jax.adaptive.additive.learning import steps
from ssmtl_jax.adaptive.suggesting.beliefs import Belief
from ssmtl_jax.adaptive.suggesting.goals import _OfPredictions
from ssmtl_jax.estimators import AdaptiveMTLRegressor


@pytest.mark.parametrize("family", [additive.Gaussian(), additive.Softmax(3)], ids=type)
def test_steps_in_pieces_equal_those_of_one_program(family, float64, host):
    rng, count = np.random.default_rng(0), pieces.TILE + 37
    x = rng.normal(size=(count, 2))
    y = np.digitize(x[:, 0] + rng.normal(size=count), [-0.5, 0.5]).astype(float)
    rows, sources = additive.from_features(x, np.arange(count) % 3, 3)
    labels = additive.Labels(rows, y, rng.uniform(0.5, 2, count), np.zeros(count))
    whole = apart = additive.init(labels, sources, family)
    for _ in range(3):
        whole, apart = additive.step(labels, whole), steps.advance(labels, apart)
    assert isinstance(apart.sites.pull, np.ndarray)
    assert np.abs(whole.covariance.log_scales).max() > 0.5
    for found, wanted in zip(*map(jax.tree.leaves, (apart, whole)), strict=True):
        assert_allclose(found, wanted, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("place", [np.array, jnp.array])
def test_triangles_agree_with_dense_algebra(place, float64):
    rng = np.random.default_rng(0)
    roots, values = rng.normal(size=(3, 7, 9)), rng.normal(size=(7, 4))
    matrices = roots @ roots.mT
    lower = triangles.inverse_factors(place(matrices))
    assert_allclose(lower, np.linalg.inv(np.linalg.cholesky(matrices)), atol=1e-9)
    assert_allclose(triangles.summed_squares(lower), np.linalg.inv(matrices).sum(0), atol=1e-9)
    assert_allclose(triangles.products(lower, place(values)), np.array(lower) @ values, atol=1e-9)
    assert np.isnan(triangles.inverse_factors(place(-matrices))).any(axis=(1, 2)).all()


@pytest.mark.slow
def test_more_labels_compile_no_kernel_again(compilations, host):
    rng = np.random.default_rng(0)
    X, task = rng.normal(size=(700, 3)), np.arange(700) % 4
    y = X[:, 0] + rng.normal(size=700)
    for count in (300, 370, 500):
        compilations.clear()
        AdaptiveMTLRegressor().fit(X, np.where(np.arange(700) < count, y, np.nan), task).predict(
            X, task
        )
        assert count == 300 or not compilations


def test_other_sizes_of_label_matrix_or_of_groups_compile_nothing(compilations, host):
    rng = np.random.default_rng(0)
    X, task = rng.normal(size=(700, 3)), np.arange(700) % 4
    # Without noise, rounding would decide whether a surface is tried, which is one more kernel.
    noisy = X[:, :2] + rng.normal(size=(700, 2))
    for rows, labeled in ((400, 45), (700, 55), (550, 100)):
        compilations.clear()
        y = np.where(np.arange(rows)[:, None] < labeled, noisy[:rows], np.nan)
        model = AdaptiveMTLRegressor().fit(X[:rows], y, task[:rows])
        explain.group_means(model, X[:rows], y, task[:rows], output=0, count=20)
        # How many loadings the outputs have goes by their labels, and is at most eight.
        assert rows == 400 or len(compilations) <= 3 * (labeled == 100), compilations


@pytest.mark.slow
def test_a_label_matrix_in_pieces_equals_one_program(float64, host):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(70, 2)), rng.normal(size=(70, 3))
    model = AdaptiveMTLRegressor().fit(X, np.where(y > -1, y + X[:, :1], np.nan), np.arange(70) % 3)
    posterior = model.predictor().components[0].posterior
    covariance, cells = jax.device_get((posterior.covariance, posterior.labeled))
    slope = rng.normal(size=(len(cells.row),) * 2)

    def answers(covariance):
        pulled = pieces.pull_back(covariance, cells, slope + slope.T)
        return pulled, pieces.gram(covariance, cells, cells), pieces.diagonal(covariance, cells)

    for found, wanted in zip(answers(covariance), jax.jit(answers)(covariance), strict=True):
        assert_allclose(found, wanted, rtol=1e-6, atol=1e-8)


def test_a_batchs_outlook_equals_conditioning_the_dense_covariance():
    rng = np.random.default_rng(0)
    root, precision, slope = rng.normal(size=(9, 12)), *rng.uniform(0.5, 2, (2, 9))
    covariance, is_typical = root @ root.T, np.arange(9) < 6
    outlook = _OfPredictions(Belief(covariance, precision, slope), is_typical)

    def given(row):
        noisy = covariance[row, row] + 1 / precision[row]
        return covariance - np.outer(covariance[row], covariance[row]) / noisy

    for row in (4, 7, 0):
        cuts = [(is_typical * slope**2) @ (covariance - given(r)).diagonal() for r in range(9)]
        assert_allclose(outlook.worth, cuts, rtol=1e-8)
        outlook.observe(row)
        covariance = given(row)
