"""The fit inside the user's own transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import ssmtl_jax as sj
from tests import problems

X, Y, TASK, TRUTH = problems.table()
TASKS = sj.make_tasks(X, Y, TASK)


def held_out_loss(values):
    x = X * values["stretch"]
    walk, features = sj.random_walk(TASKS, x, beta=values["beta"]), sj.linear_basis(x)
    likelihood, prior = sj.pnbc(TASKS, features, walk), sj.SoftDP(*values["prior"])
    params = sj.fit(likelihood, prior).params
    error = jnp.mean((sj.predict(params, features, TASK, walk) - TRUTH) ** 2)
    return error - sj.laplace(likelihood, prior, params).log_evidence / 100


def test_gradients_through_the_fit_match_finite_differences(float64):
    values = {"stretch": np.array([1.2, 0.7]), "beta": 0.8, "prior": (0.4, np.ones(3), 0.9)}
    flat, unflatten = jax.flatten_util.ravel_pytree(values)
    loss = jax.jit(jax.value_and_grad(lambda flat: held_out_loss(unflatten(flat))))
    steps = 1e-4 * np.eye(len(flat))
    differences = [(loss(flat + step)[0] - loss(flat - step)[0]) / 2e-4 for step in steps]
    assert np.abs(differences).min() > 1e-5
    assert_allclose(loss(flat)[1], differences, rtol=1e-4)


def test_gradients_of_a_large_fit_match_finite_differences(float64):
    likelihood = problems.likelihood(walk=False, sizes=(8,) * 30, width=40)
    size = jax.jit(
        jax.value_and_grad(lambda v: jnp.sum(sj.fit(likelihood, sj.Independent(v)).params ** 2))
    )
    assert_allclose(size(1.0)[1], (size(1.0001)[0] - size(0.9999)[0]) / 2e-4, rtol=1e-4)


def test_vmap_over_hyperparameters_masks_and_features_equals_a_loop():
    tasks = sj.make_tasks(X, TRUTH, TASK)
    walk = sj.random_walk(tasks, X)

    def weights(eta, mask, features):
        likelihood = sj.pnbc(tasks, features, walk, labeled=mask, max_labels=8)
        return sj.fit(likelihood, sj.SoftDP(eta=eta)).params

    etas, masks = np.array([0.3, 2.0]), np.arange(len(X)) % np.c_[[3, 4]] == 0
    features = np.stack([sj.linear_basis(X), sj.linear_basis(X**3)])
    looped = list(map(weights, etas, masks, features))
    assert_allclose(jax.jit(jax.vmap(weights))(etas, masks, features), looped, atol=1e-3)


def test_a_traced_mask_that_overflows_its_room_is_not_silent():
    tasks = sj.make_tasks(X, TRUTH, TASK)

    def value(mask):
        return sj.pnbc(tasks, X, labeled=mask, max_labels=8).log_likelihood(jnp.zeros((3, 2)))

    assert_allclose(jax.jit(value)(TASKS.labeled), 15 * np.log(0.5), rtol=1e-6)
    assert np.isnan(jax.jit(value)(np.ones(len(X), bool)))


def test_fits_inside_a_scan_with_warm_starts():
    likelihood = problems.likelihood()

    def refit(params, v):
        result = sj.fit(likelihood, sj.SoftDP(v=v), params)
        return result.params, result.num_steps

    last, steps = jax.lax.scan(refit, jnp.zeros((3, 3)), jnp.array([0.5, 1.0, 1.0]))
    assert steps[2] < steps[1]
    assert_allclose(last, sj.fit(likelihood, sj.SoftDP()).params, atol=1e-3)


def test_a_pytree_classifier_matches_the_flat_one():
    def affine(params, x):
        return params["bias"] + x @ params["slopes"]

    likelihood = sj.pnbc(TASKS, X, sj.random_walk(TASKS, X, beta=0.8), logit_fn=affine)
    found = sj.fit(
        likelihood, sj.SoftDP(), {"bias": np.zeros(3), "slopes": np.zeros((3, 2))}
    ).params
    wanted = sj.fit(problems.likelihood(), sj.SoftDP()).params
    assert_allclose(np.c_[found["bias"], found["slopes"]], wanted, atol=1e-3)


def test_a_prior_without_a_bound_needs_optax():
    @jax.tree_util.register_static
    class Gaussian:
        def log_density(self, weights):
            return -jnp.sum(weights**2) / 2

    likelihood = problems.likelihood()
    with pytest.raises(TypeError, match="update=Optax"):
        sj.fit(likelihood, Gaussian())
    found = sj.fit(likelihood, Gaussian(), update=sj.Optax(optax.lbfgs())).params
    assert_allclose(found, sj.fit(likelihood, sj.Independent()).params, atol=2e-3)


def test_task_factors_are_a_task_covariance():
    loadings, own = np.random.default_rng(0).normal(size=(3, 2)), np.array([0.02, 0.5, 1.0])
    priors = sj.TaskFactors(loadings, own), sj.TaskCovariance(loadings @ loadings.T + np.diag(own))
    factored, dense = (sj.fit(problems.likelihood(), prior) for prior in priors)
    assert_allclose(factored.objective, dense.objective, rtol=1e-5)
    assert_allclose(factored.params, dense.params, atol=1e-3)
