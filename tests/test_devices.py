"""What differs between devices: batched LAPACK calls, rounded products and array types."""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from numpyro import handlers
from sklearn.base import clone, is_classifier

import ssmtl_jax as sj
from ssmtl_jax import estimators, notam2
from tests import problems

X, Y, TASK, _ = problems.table()
TASKS, KEY = sj.make_tasks(X, Y, TASK), jax.random.key(0)
CHAINS = {"num_chains": 2, "num_warmup": 20, "num_samples": 20}

NESTED = """
import jax, jax.numpy as jnp, ssmtl_jax as sj
from tests import problems

pair = [problems.likelihood(seed, walk=False, sizes=(40,) * 3, width=30) for seed in (0, 1)]
loss = lambda v: sum(jnp.sum(sj.fit(one, sj.SoftDP(v=v)).params ** 2) for one in pair)
slopes = jax.jit(jax.vmap(jax.grad(loss)))(jnp.linspace(0.5, 2, 64))
assert (slopes > 0).all()
"""


@pytest.mark.slow
def test_two_fits_under_jit_vmap_and_grad_finish():
    env = os.environ | {"PYTHONPATH": str(Path(sj.__file__).parents[1])}
    assert subprocess.run([sys.executable, "-c", NESTED], env=env, timeout=400).returncode == 0


def design(**options):
    tasks = sj.make_tasks(X, X[:, 0] + Y, TASK, regression=True)
    settings = notam2.Settings(truncation=2)
    return notam2.prepare(KEY, tasks, notam2.fit_view_scaler(tasks), settings, **options)


def through_fit(prior, **options):
    return lambda v: sj.fit(problems.likelihood(), prior(v), **options).params.sum()


def through_notam2(form):
    built = design(form=form)

    def log_factor(v):
        scaled = jax.tree.map(lambda a: a * v if a.dtype.kind == "f" else a, built)
        trace = handlers.trace(handlers.seed(notam2.model, 0)).get_trace(scaled)
        return trace["likelihood"]["fn"].log_factor

    return log_factor


@pytest.mark.parametrize(
    "build",
    [
        lambda: through_fit(lambda v: sj.SoftDP(v=v)),
        lambda: through_fit(lambda v: sj.TaskCovariance(v * np.eye(3)), update=sj.TaskByTask()),
        lambda: through_fit(
            lambda v: sj.TaskFactors(v * np.ones((3, 2)), np.ones(3)), update=sj.Newton("cg")
        ),
        lambda: (
            lambda v: sj.laplace(problems.likelihood(), sj.Pooled(v), X[:3, [0, 1, 1]]).log_evidence
        ),
        lambda: through_notam2("row"),
        lambda: through_notam2("coefficient"),
    ],
)
def test_no_function_hands_a_cpu_a_batch_of_factorizations(build):
    traced = jax.jit(jax.vmap(jax.value_and_grad(build()))).trace(np.ones(7, np.float32))
    code = traced.lower(lowering_platforms=("cpu",)).as_text()
    calls = [line for line in code.splitlines() if "@lapack" in line]
    assert calls
    assert not [line for line in calls if re.search(r"tensor<(\d+x){3,}f32>", line)]


class Drift(NamedTuple):
    step: float

    def log_density(self, weights):
        return -jnp.sum(weights * (self.coupling(weights) @ weights)) / 2

    def coupling(self, weights):
        differences = jnp.eye(len(weights)) - jnp.eye(len(weights), k=-1)
        return differences.T @ differences / self.step**2


def test_users_code_is_exact_where_products_are_rounded(bfloat16_products):
    def logit_fn(weights, x):
        return x @ weights

    x = sj.linear_basis(X)
    likelihood = sj.pnbc(TASKS, x, sj.random_walk(TASKS, X), logit_fn=logit_fn)
    result = sj.fit(likelihood, Drift(0.5), np.zeros((3, 3)))
    assert result.converged
    assert result.num_steps < 30
    wanted = np.sum(x * np.asarray(result.params)[TASK], axis=1)
    assert_allclose(sj.predict_logits(result.params, x, TASK, logit_fn=logit_fn), wanted, atol=1e-5)
    assert_allclose(sj.log_posterior(likelihood, Drift(0.5), result.params), result.objective, 1e-6)


@pytest.mark.parametrize(
    "estimator",
    [
        estimators.SSMTLClassifier(kernel_width="median"),
        *(
            pytest.param(estimator, marks=pytest.mark.slow)
            for estimator in (
                estimators.SSMTLClassifier(basis="linear", update="task_by_task"),
                estimators.AdaptiveMTLClassifier(),
                estimators.AdaptiveMTLRegressor(),
                estimators.NOTAM2Classifier(**CHAINS),
                estimators.NOTAM2Regressor(**CHAINS),
            )
        ),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_an_estimator_is_unchanged_where_products_are_rounded(estimator, accelerator, request):
    X, y, task, _ = problems.table(sizes=(300, 280), width=4, labels=12)
    X = np.c_[X, X @ np.random.default_rng(0).normal(size=(4, 36))]
    y = y if is_classifier(estimator) else y + X[:, 0]

    def answers():
        model = clone(estimator).fit(X, y, task)
        found = [model.predict_proba(X, task) if is_classifier(model) else model.predict(X, task)]
        if hasattr(model, "predict_interval"):
            found.append(model.predict_interval(X, task))
        return np.column_stack(found)

    exact = answers()
    request.getfixturevalue("bfloat16_products")
    assert_allclose(answers(), exact, atol=1e-6)


@pytest.mark.parametrize("kind", [np.asarray, jnp.asarray])
def test_results_are_jax_arrays_if_the_rows_are(kind):
    x, params = kind(X.astype(np.float32)), jnp.ones((3, 2))
    walks = [sj.random_walk(TASKS, x, method=method) for method in ("dense", "sparse")]
    bases = sj.rbf_basis(KEY, TASKS, x), sj.gram_basis(x[:2]), sj.manifold_basis(KEY, TASKS, x)
    results = [
        sj.linear_basis(x),
        sj.fit_scaler(x)(x),
        sj.task_kernel(KEY, TASKS, x),
        sj.predict_logits(params, x, TASK),
        sj.RBFBasis(np.ones((2, 300)), 300.0)(kind(np.zeros((4, 300)))),
        *(basis(x) for basis in bases),
        *(walk.average(x) for walk in walks),
        *(sj.predict(params, x, TASK, walk) for walk in (None, *walks)),
    ]
    assert [type(result) for result in results] == [type(x)] * len(results)
