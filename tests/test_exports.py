"""Every public traceable function exports for CUDA and TPU, with exact products."""

import functools
import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro import handlers
from numpyro.infer.util import log_density

import ssmtl_jax as sj
from ssmtl_jax import notam2
from ssmtl_jax.adaptive import additive
from tests import problems
from tests.notam2 import oracle

X, Y, TASK, TRUTH = problems.table()
TASKS, KEY, PARAMS = sj.make_tasks(X, Y, TASK), jax.random.key(0), np.ones((3, 2), np.float32)
likelihood = functools.partial(sj.pnbc, TASKS)


def walked(x):
    return likelihood(x, sj.random_walk(TASKS, x), labeled=x[:, 0] > 0, labels=TRUTH)


def labels(x):
    rows, sources = additive.from_features(x, TASK, 3)
    ones = jnp.ones(len(x))
    return additive.Labels(rows, jnp.asarray(TRUTH, float), ones, 0 * ones), sources


def first_state(x):
    return additive.init(*labels(x), additive.Count())


def conditioned(x):
    state, rows = first_state(x), labels(x)[0].rows
    posterior = additive.condition(state.covariance, rows, state.sites)
    return posterior.marginals(rows), posterior.sample(KEY, rows, 2)


REAL = oracle.tiny(False, "coefficient").design
BINARY = oracle.tiny(True, "row", atoms="isotropic").design


def design(x, built=REAL):
    return jax.tree.map(lambda a: a * x[0, 0] if a.dtype.kind == "f" else a, built)


def density(x):
    built = design(x)
    sites = handlers.trace(handlers.seed(notam2.prior, KEY)).get_trace(built)
    return log_density(notam2.model, (built,), {}, {k: v["value"] for k, v in sites.items()})[0]


def sweep(x):
    built = design(x, BINARY)
    kernel, keys = notam2.kernel(built), jax.random.split(KEY)
    return kernel.sample(kernel.init(keys, 5, None, (built,), {}), (built,), {}).z


CALLS = {
    sj.auc: lambda x: sj.auc(x[:, 0], TRUTH),
    sj.task_auc: lambda x: sj.task_auc(x[:, 0], TRUTH, TASK, 3),
    sj.eta_from_kernel: lambda x: sj.eta_from_kernel(x[:2]),
    sj.linear_basis: sj.linear_basis,
    sj.rbf_basis: lambda x: sj.RBFBasis(X[:4], 5.0)(x),
    sj.sharing_matrix: sj.sharing_matrix,
    sj.random_walk: lambda x: sj.random_walk(TASKS, x).average(x),
    sj.walk_from_affinities: lambda x: sj.walk_from_affinities(
        TASKS, [x[0, 0] * jnp.ones((n, n)) for n in TASKS.sizes]
    ).average(x),
    sj.pnbc: walked,
    sj.init: lambda x: sj.init(walked(x), sj.SoftDP()),
    sj.step: lambda x: sj.step(walked(x), sj.Pooled(), sj.init(walked(x), sj.Pooled())),
    sj.fit: lambda x: [
        jax.grad(lambda x, u=update: sj.fit(walked(x), sj.SoftDP(), update=u).params.sum())(x)
        for update in (sj.Newton("cholesky"), sj.Newton("cg"), sj.TaskByTask())
    ],
    sj.log_posterior: lambda x: sj.log_posterior(walked(x), sj.SoftDP(), PARAMS),
    sj.laplace: lambda x: sj.laplace(walked(x), sj.SoftDP(), PARAMS),
    sj.predict: lambda x: sj.predict(PARAMS, x, TASK, sj.random_walk(TASKS, x)),
    sj.predict_logits: lambda x: sj.predict_logits(PARAMS, x, TASK),
    additive.from_features: labels,
    additive.init: first_state,
    additive.step: lambda x: additive.step(labels(x)[0], first_state(x)),
    additive.fit: lambda x: additive.fit(*labels(x), additive.Count()),
    additive.default_terms: lambda x: additive.default_terms()[2].kernel(x, x),
    additive.settle: lambda x: additive.settle(labels(x)[0], first_state(x)),
    additive.condition: conditioned,
    additive.log_evidence: lambda x: additive.log_evidence(labels(x)[0], first_state(x)),
    notam2.prior: lambda x: handlers.seed(notam2.prior, KEY)(design(x)),
    notam2.model: density,
    notam2.kernel: sweep,
}


def test_no_traceable_function_is_left_out():
    modules = sj, sj.adaptive, additive, notam2
    public = [getattr(module, name) for module in modules for name in module.__all__]
    functions = [value for value in public if callable(value) and not inspect.isclass(value)]
    assert {function for function in functions if "raceable" in function.__doc__} == set(CALLS)


@pytest.mark.parametrize("function", CALLS, ids=lambda f: f"{f.__module__}.{f.__name__}")
def test_it_exports_with_exact_products(function):
    call = jax.jit(lambda x: jax.tree.leaves(CALLS[function](x)))
    exported = jax.export.export(call, platforms=["cuda", "tpu"])(X.astype(np.float32))
    assert exported.out_avals
    products = [line for line in exported.mlir_module().splitlines() if ".dot_general" in line]
    assert all("HIGHEST" in line for line in products)
