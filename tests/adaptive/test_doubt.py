"""The doubt about hyperparameters, unseen levels and new tasks, which every interval must carry."""

import dataclasses

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from numpyro.infer import MCMC, NUTS
from scipy import stats

from ssmtl_jax.adaptive import additive
from ssmtl_jax.adaptive.additive import pieces
from ssmtl_jax.adaptive.additive.sites import Sites
from ssmtl_jax.adaptive.members import doubt
from ssmtl_jax.estimators import AdaptiveMTLRegressor
from ssmtl_jax.relations.rows import TaskMeans, fit_row_relatedness

NO_CATEGORIES = np.zeros(0, int)


def exact_change(kernel, parts, y, factors):
    moved = kernel + np.tensordot(factors - 1, parts, 1)
    return np.subtract(*(stats.multivariate_normal.logpdf(y, cov=own) for own in (moved, kernel)))


def evidence_of(parts, y):
    """With noise of variance one."""
    sites = Sites(np.ones((1, len(y))), y[None])
    return doubt.find_evidence(np.sum(parts, axis=0), sites, parts, np.ones(len(y), bool))


@pytest.mark.parametrize("factor", [0.01, 0.5, 3, 200])
def test_the_evidence_is_exact_for_balanced_groups(factor):
    group, y = np.arange(24) % 4, np.random.default_rng(0).normal(size=24)
    parts, factors = 0.4 * (group[:, None] == group)[None], np.array([factor])
    wanted = exact_change(parts[0] + np.eye(24), parts, y, factors)
    assert_allclose(evidence_of(parts, y)(factors), wanted, rtol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_the_evidence_has_the_gradient_and_the_fisher_information_of_any_parts(seed):
    rng = np.random.default_rng(seed)
    roots, y = rng.normal(size=(3, 20, 4)), 3 * rng.normal(size=20)
    parts = roots @ roots.mT
    kernel, found = parts.sum(axis=0) + np.eye(20), evidence_of(parts, y)
    slopes = [exact_change(kernel, parts, y, 1 + 1e-6 * axis) / 1e-6 for axis in np.eye(3)]
    products = np.linalg.solve(kernel, parts)
    assert_allclose(found.slope, slopes, rtol=1e-3)
    assert_allclose(found.information, np.einsum("aij,bji->ab", products, products) / 2, rtol=1e-6)


def test_the_terms_parts_are_those_of_the_covariance():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": np.arange(60) % 4, "b": np.arange(60) % 7, "x": rng.normal(size=60)})
    model = AdaptiveMTLRegressor(task_column=["a", "b"]).fit(X.assign(x=X.x + X.a), X.x**2 + X.b)
    process = model.model_.processes[0][1]
    covariance, rows = process.covariance, process.problem.labels(np.arange(60), None).rows
    shape = covariance.log_scales.shape
    for place, part in zip(np.ndindex(shape), doubt._term_parts(covariance, rows), strict=True):
        selected = np.zeros(shape, bool)
        selected[place] = True
        wanted = pieces.gram(covariance.only(selected), rows)
        assert_allclose(0 * wanted if part is None else part, wanted, atol=1e-6, rtol=1e-4)


def small_problem(count, signal, seed):
    """Labels of four tasks, and rows to predict: 50 of those tasks, then 50 of a new one."""
    rng, task = np.random.default_rng(seed), np.r_[np.arange(count + 50) % 4, [4] * 50]
    x = rng.normal(size=(len(task), 3)).astype(np.float32)
    y = signal * (x[:, 0] + np.sin(2 * x[:, 1])) + 0.6 * rng.normal(size=5)[task]
    y = stats.zscore((y + 0.6 * rng.normal(size=len(task)))[:count]).astype(np.float32)
    rows, sources = jax.device_get(additive.from_features(x, task, 4))
    return additive.Labels(rows[:count], y, np.ones_like(y), 0 * y), sources, rows[count:]


@pytest.mark.slow
@pytest.mark.parametrize("problem", [(12, 1, 0), (12, 0.3, 1), (40, 1, 0), (40, 0.3, 1)], ids=str)
def test_predictions_are_as_wide_as_under_nuts_over_all_hyperparameters(problem):
    labels, sources, asked = small_problem(*problem)
    state = jax.device_get(additive.fit(labels, sources, additive.Gaussian()))

    def predicted(covariance, family, sites):
        mean, variance = additive.condition(covariance, labels.rows, sites).marginals(asked)
        return mean[0], variance[0] + jax.numpy.exp(2 * family.log_noise)

    def energy(values):
        moved = state.with_hyperparameters(values)
        return -additive.log_evidence(labels, moved) - moved.log_prior()

    def predicted_with(values):
        moved = state.with_hyperparameters(values)
        return predicted(moved.covariance, moved.family, moved.sites)

    sampler = NUTS(potential_fn=energy, max_tree_depth=5)
    chain = MCMC(sampler, num_warmup=150, num_samples=400, progress_bar=False)
    chain.run(jax.random.key(0), init_params=state.hyperparameters)
    means, variances = jax.lax.map(predicted_with, chain.get_samples())
    deviation = np.sqrt(variances.mean(axis=0) + means.var(axis=0))

    mode = state.covariance, state.family, state.sites
    mean, variance = predicted(*doubt.with_doubt(*mode[:2], labels, mode[2], NO_CATEGORIES))
    ours, without = (
        (np.sqrt(own) / deviation).reshape(2, -1).mean(axis=1)
        for own in (variance, predicted(*mode)[1])
    )
    print(f"Over NUTS's deviations, in seen and new tasks: {ours}, and at the mode {without}")
    assert_allclose(ours, 1, atol=0.2)
    assert abs(ours.mean() - 1) < 0.55 * abs(without.mean() - 1)
    assert np.sqrt(np.mean(((mean - means.mean(axis=0)) / deviation) ** 2)) < 0.2


@pytest.mark.parametrize("weight", [0.5, 3.0])
def test_the_noise_stays_near_its_estimate_whatever_the_weights(weight):
    labels, sources, _ = small_problem(120, 1.0, 0)
    labels = dataclasses.replace(labels, weight=weight * labels.weight)
    state = jax.device_get(additive.fit(labels, sources, additive.Gaussian()))
    found = doubt.with_doubt(state.covariance, state.family, labels, state.sites, NO_CATEGORIES)
    assert_allclose(found[1].log_noise, state.family.log_noise, atol=0.12)


def test_levels_without_labels_are_as_uncertain_as_the_others_differ():
    """Whether the table of the fit had them or not."""
    rng = np.random.default_rng(0)
    level, x, effects = np.arange(600) % 30, rng.normal(size=600), 2 * rng.normal(size=30)
    X = pd.DataFrame({"x": x, "kind": [f"kind {own}" for own in level]})
    y = x + effects[level] + 0.3 * rng.normal(size=600)
    model = AdaptiveMTLRegressor().fit(X[level < 18], np.where(level < 6, y, np.nan)[level < 18])
    low, high = model.predict_interval(X).T
    least = 2 * 1.645 * effects[:6].std()
    assert (high - low)[level < 6].mean() < 1.5
    for rows in ((level >= 6) & (level < 18), level >= 18):
        assert 0.9 * least < (high - low)[rows].mean() < 2 * least


@pytest.mark.parametrize("seed", range(3))
def test_a_third_level_is_as_uncertain_as_the_sample_variance_of_two_says(seed):
    rng, level = np.random.default_rng(seed), np.arange(300) % 3
    X = pd.DataFrame({"x": rng.normal(size=300), "kind": np.array(list("abc"))[level]})
    y = X.x + 2 * level + 0.3 * rng.normal(size=300)
    site = rng.integers(6, size=300)
    model = AdaptiveMTLRegressor().fit(X, y.where(level < 2), site)
    widths = np.diff(model.predict_interval(X, site))
    plug_in = 2 * 1.645 * np.sqrt(np.var([0, 2], ddof=1) * (1 + 1 / 2) + 0.3**2)
    assert 0.9 * plug_in < widths[level == 2].mean() < 1.5 * plug_in


def test_a_new_task_is_less_certain_the_fewer_rows_it_shows():
    rng, site = np.random.default_rng(0), np.arange(1800) % 60
    centre = 2 * rng.normal(size=60)[site]
    X = pd.DataFrame({"a": centre + 2 * rng.normal(size=1800), "b": rng.normal(size=1800)})
    y, is_old = 1.5 * centre + X.b + 0.3 * rng.normal(size=1800), site < 20
    labels = y.where(rng.random(1800) < 0.3)
    model = AdaptiveMTLRegressor().fit(X[is_old], labels[is_old], site[is_old])
    together = model.predict_interval(X[~is_old], site[~is_old])
    alone = model.predict_interval(X[~is_old], 100 + np.arange(1200))
    assert np.diff(alone).mean() > 1.3 * np.diff(together).mean()
    for low, high in (together.T, alone.T):
        assert 0.75 < y[~is_old].between(low, high).mean() < 0.99


def test_expected_loadings_are_the_mean_over_a_tasks_possible_positions():
    rng = np.random.default_rng(0)
    tasks = TaskMeans(rng.normal(size=(40, 2)), np.full(40, 50), 2 * 1960 * np.eye(2))
    found, means, counts = fit_row_relatedness(tasks), np.array([[1.0, -0.5]]), np.array([2])
    spread = np.sqrt(found.landmarks.var(axis=0) * found.noise_ratio / (2 + found.noise_ratio))
    positions = found.positions(means, counts) + spread * rng.normal(size=(40_000, 2))
    wanted = found.kernel(positions, found.landmarks).mean(axis=0) @ found.projection
    assert_allclose(found.expected_loadings(means, counts)[0], wanted, atol=0.01)
