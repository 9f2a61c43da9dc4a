"""The pure functions against tinygp, and their derivatives against finite differences."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tinygp
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose

from ssmtl_jax.adaptive import additive
from tests.adaptive import own_classes as own

pytestmark = pytest.mark.usefixtures("float64")
RNG = np.random.default_rng(0)
X, NEW, TASK = RNG.normal(size=(20, 2)), RNG.normal(size=(5, 2)), np.arange(20) % 2
Y = np.sin(2 * X[:, 0]) + 0.5 * X[:, 1] + 0.3 * RNG.normal(size=20)
PERIODIC = additive.Term(own.Periodic(0.9), columns=[0])


def problem(x, y, weight=1.0, offset=0.0):
    rows, sources = additive.from_features(jnp.asarray(x), TASK[: len(x)], 2)
    return additive.Labels(
        rows, jnp.asarray(y, float), weight * jnp.ones(len(x)), offset * jnp.ones(len(x))
    ), sources


def assert_slopes_are_finite_differences(function, inputs, tolerance=1e-5):
    """Along a random direction in each leaf, both forwards and in reverse."""
    function, (leaves, structure) = jax.jit(function), jax.tree.flatten(inputs)
    flat, unravel = ravel_pytree(inputs)
    jacobian, rng, largest = (
        jax.jit(jax.jacrev(lambda v: function(unravel(v))))(flat),
        np.random.default_rng(1),
        0,
    )
    for number, leaf in enumerate(leaves):
        direction = [np.zeros(np.shape(other)) for other in leaves]
        direction[number] = rng.normal(size=np.shape(leaf))
        step = ravel_pytree(jax.tree.unflatten(structure, direction))[0]
        wanted = (
            function(unravel(flat + 1e-5 * step)) - function(unravel(flat - 1e-5 * step))
        ) / 2e-5
        assert_allclose(jacobian @ step, wanted, atol=tolerance, rtol=tolerance)
        largest = max(largest, np.abs(wanted).max())
    assert largest > 0.05


@pytest.mark.parametrize("log_noise", [-4.0, 4.0])
def test_a_gaussian_model_is_tinygps(log_noise):
    term = additive.Term(own.Periodic(0.9, 0.3), columns=[0], shared=1.3, own=0.0, alike=0.0)
    labels, sources = problem(X, Y)
    state = additive.init(labels, sources, additive.Gaussian(), terms=[term])
    state = state.with_hyperparameters({"family": {"log_noise": jnp.array(log_noise)}})
    kernel = 1.3**2 * tinygp.kernels.ExpSineSquared(scale=np.exp(0.9), gamma=np.exp(0.3))
    evidence, wanted = tinygp.GaussianProcess(
        kernel, X[:, 0], diag=np.exp(2 * log_noise)
    ).condition(Y, NEW[:, 0], diag=0.0)
    posterior = additive.condition(
        state.covariance, labels.rows, additive.settle(labels, state).sites
    )
    (mean, variance), new = (
        posterior.marginals(problem(NEW, Y[:5])[0].rows),
        problem(NEW, Y[:5])[0].rows,
    )
    assert_allclose(mean[0], wanted.mean, atol=1e-7)
    assert_allclose(variance[0], wanted.variance, atol=1e-7)
    assert_allclose(posterior.joint(new)[0], wanted.covariance, atol=1e-7)
    assert_allclose(additive.log_evidence(labels, state), evidence, rtol=1e-7)


FAMILIES = {
    "gaussian": (additive.Gaussian(), Y),
    "real": (additive.Real(np.zeros(3), skew=0.2), Y),
    "count": (additive.Count(), np.round(np.exp(Y))),
    "bernoulli": (additive.Bernoulli(), Y > 0),
    "softmax": (additive.Softmax(3), np.digitize(Y, [-0.4, 0.4])),
    "ordinal": (additive.Ordinal(np.zeros(1)), np.digitize(Y, [-0.4, 0.4])),
    "student": (own.StudentT(-1.0), Y + 6 * (np.arange(20) == 3)),
}


@pytest.mark.parametrize(
    ("name", "has_default_terms"),
    [("gaussian", False), *(pytest.param(n, True, marks=pytest.mark.slow) for n in FAMILIES)],
)
def test_every_result_has_the_slopes_of_finite_differences(name, has_default_terms):
    (family, y), terms = FAMILIES[name], additive.default_terms() if has_default_terms else []
    start = additive.init(*problem(X, y), family, terms=[*terms, PERIODIC])

    def results(given):
        labels, _ = problem(given["x"], given.get("y", y), given["weight"], given["offset"])
        state, new = (
            start.with_hyperparameters(given["theta"]),
            problem(given["new"], y[:5])[0].rows,
        )
        posterior = additive.condition(
            state.covariance, labels.rows, additive.settle(labels, state).sites
        )
        found = (
            posterior.marginals(new),
            posterior.joint(new),
            posterior.sample(jax.random.key(0), new, 1),
        )
        return ravel_pytree((found, additive.log_evidence(labels, state), state.log_prior()))[0]

    inputs = {"x": X, "new": NEW, "weight": 1.3, "offset": 0.1, "theta": start.hyperparameters}
    assert_slopes_are_finite_differences(results, inputs | ({"y": y} if y is Y else {}), 2e-4)


@pytest.mark.slow
def test_the_evidence_forgets_where_its_sites_started_and_has_second_derivatives():
    labels, sources = problem(X, Y > 0)
    fitted, fresh = (
        run(labels, sources, additive.Bernoulli()) for run in (additive.fit, additive.init)
    )

    def evidence(state, shift):
        moved = dataclasses.replace(
            fresh.covariance, log_scales=fresh.covariance.log_scales + shift
        )
        return additive.log_evidence(labels, dataclasses.replace(state, covariance=moved))

    assert_allclose(evidence(fitted, 1.0), evidence(fresh, 1.0), atol=1e-8)
    slope = jax.jit(jax.grad(lambda shift: evidence(fresh, shift)))
    assert_allclose(
        jax.jit(jax.jacfwd(slope))(1.0), (slope(1.0001) - slope(0.9999)) / 2e-4, rtol=1e-4
    )


@pytest.mark.slow
def test_a_whole_fit_has_them_too():
    def results(given):
        labels, sources = problem(given["x"], given["y"])
        terms = [
            *additive.default_terms(),
            additive.Term(own.Periodic(given["period"]), columns=[0]),
        ]
        state = additive.fit(
            labels, sources, additive.Gaussian(given["noise"]), additive.Config(num_steps=4), terms
        )
        return jnp.stack(
            additive.condition(state.covariance, labels.rows, state.sites).marginals(labels.rows)
        )

    assert_slopes_are_finite_differences(
        results, {"x": X, "y": Y, "period": 0.9, "noise": -0.5}, 1e-4
    )
