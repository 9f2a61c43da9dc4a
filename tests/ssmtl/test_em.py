import functools

import jax
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.linear_model import LogisticRegression

import ssmtl_jax as sj
from tests import oracle, problems

UPDATES = {
    "cholesky": sj.Newton(),
    "cg": sj.Newton("cg"),
    "hessian_free": sj.Newton("hessian_free"),
    "table_one": sj.TaskByTask(),
    "adam": sj.Optax(optax.adam(0.05)),
}


@functools.cache
def oracle_mode():
    problem = problems.for_oracle()
    return oracle.maximize(
        lambda theta: oracle.log_likelihood(theta, problem) + oracle.log_soft_dp(theta), (3, 3)
    )


@pytest.mark.parametrize("name", UPDATES)
def test_every_update_reaches_the_oracles_mode(float64, name):
    likelihood = problems.likelihood()
    result = sj.fit(likelihood, sj.SoftDP(), update=UPDATES[name])
    assert result.converged
    assert_allclose(result.params, oracle_mode(), atol=1e-5)
    slope = jax.grad(sj.log_posterior, argnums=2)(likelihood, sj.SoftDP(), result.params)
    assert np.abs(slope).max() < 1e-6
    if name != "adam":
        assert np.diff(result.history).min() > -1e-12


def test_float32_agrees_with_the_oracle():
    result = sj.fit(problems.likelihood(), sj.SoftDP())
    assert result.params.dtype == np.float32
    assert result.converged
    assert_allclose(result.params, oracle_mode(), atol=1e-3)


@given(st.integers(0, 999), st.floats(0.01, 10), st.floats(0.2, 20), st.floats(0.05, 5))
def test_objective_never_falls(seed, alpha, v, eta):
    X, _, task, truth = problems.table(seed)
    tasks = sj.make_tasks(X, np.arange(len(X)) % 2, task)
    labeled = ~np.isnan(problems.table(seed)[1])
    walk = sj.random_walk(tasks, X)
    likelihood = sj.pnbc(tasks, sj.linear_basis(X), walk, labels=truth, labeled=labeled)
    result = sj.fit(likelihood, sj.SoftDP(alpha, v, eta))
    assert result.converged
    assert np.diff(result.history).min() > -3e-6 * np.abs(result.history).max()


def test_independent_tasks_are_logistic_regressions():
    X, y, task, _ = problems.table(labels=9)
    result = sj.fit(problems.likelihood(walk=False, labels=9), sj.Independent(2.0))
    for t in range(3):
        own = (task == t) & ~np.isnan(y)
        peer = LogisticRegression(C=4, fit_intercept=False, tol=1e-10)
        peer.fit(np.c_[np.ones(9), X[own]], y[own])
        assert_allclose(result.params[t], peer.coef_[0], atol=1e-3)


def test_pooling_fits_one_theta_with_each_tasks_own_walk():
    problem = problems.for_oracle()
    wanted = oracle.maximize(
        lambda theta: oracle.log_likelihood([theta] * 3, problem) + stats.norm.logpdf(theta).sum(),
        (3,),
    )
    assert_allclose(sj.fit(problems.likelihood(), sj.Pooled()).params, [wanted] * 3, atol=1e-3)


def test_init_and_step_retrace_the_fit():
    likelihood, prior = problems.likelihood(), sj.SoftDP()
    state, history = sj.init(likelihood, prior), []
    for _ in range(4):
        history.append(state.objective)
        state = sj.step(likelihood, prior, state)
    assert_allclose(history, sj.fit(likelihood, prior).history[:4], rtol=1e-6)


def test_status_says_capped_or_failed():
    likelihood = problems.likelihood()
    capped = sj.fit(likelihood, sj.SoftDP(), max_steps=2)
    assert (capped.status, capped.num_steps) == (sj.Status.CAPPED, 2)
    failed = sj.fit(likelihood, sj.SoftDP(v=float("nan")))
    assert (failed.status, failed.num_steps) == (sj.Status.FAILED, 1)
    assert np.isfinite(failed.params).all()


def test_new_labels_and_hyperparameters_do_not_recompile(compilations):
    sj.fit(problems.likelihood(), sj.SoftDP())
    compilations.clear()
    sj.fit(problems.likelihood(seed=3, labels=7, sizes=(20, 17, 12)), sj.SoftDP(1.0, 2.0, 0.5))
    assert not compilations


def test_momentum_reaches_the_same_mode_in_fewer_steps(float64):
    likelihood, prior = problems.likelihood(), sj.SoftDP(v=5.0)
    fast, plain = (sj.fit(likelihood, prior, update=sj.Newton(momentum=m)) for m in (True, False))
    assert_allclose(fast.params, plain.params, atol=1e-6)
    assert fast.num_steps < plain.num_steps


def test_the_linear_hessian_is_that_of_any_other_base_classifier(float64):
    X, y, task, _ = problems.table()
    tasks, start = sj.make_tasks(X, y, task), np.random.default_rng(0).normal(size=(3, 3))
    build = functools.partial(sj.pnbc, tasks, sj.linear_basis(X), sj.random_walk(tasks, X))
    for params in (start, 0 * start):
        linear, own = (
            sj.step(likelihood, sj.SoftDP(), sj.init(likelihood, sj.SoftDP(), params)).params
            for likelihood in (build(), build(logit_fn=lambda w, x: x @ w))
        )
        assert_allclose(linear, own, rtol=1e-9)
