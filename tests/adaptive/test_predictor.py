"""A fitted estimator as a JAX function."""

import functools
import os
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_moons

from ssmtl_jax.adaptive import additive
from ssmtl_jax.estimators import AdaptiveMTLClassifier, AdaptiveMTLRegressor
from tests.marks import slow
from tests.released import test_format_2
from tests.released.format_2 import inputs

KEY = jax.random.key(0)


def assert_close(found, wanted, tolerance):
    jax.tree.map(functools.partial(assert_allclose, rtol=tolerance, atol=tolerance), found, wanted)


def stored(name):
    """One of each shape of model, with rows of a new task too."""
    model, given = test_format_2.read(f"{name}.ssmtl"), inputs(name, rows=180)
    asked = {key: given[key] for key in ("X", "task") if key in given}
    return model, asked, getattr(model, "predict_proba", model.predict)(**asked)


@pytest.mark.parametrize("name", ["moons", *slow("groupings", "inducing", "iterative")])
def test_it_exports_for_any_number_of_rows(name):
    model, asked, wanted = stored(name)
    (x, position), (rows,) = model.encode(**asked), jax.export.symbolic_shape("rows")
    shapes = (
        jax.ShapeDtypeStruct((rows, x.shape[1]), "float32"),
        jax.ShapeDtypeStruct((rows,), "int32"),
    )
    exported = jax.export.export(jax.jit(model.predictor()), platforms=["cpu", "cuda", "tpu"])(
        *shapes
    )
    assert_close(exported.call(x.astype(np.float32), position), wanted, 2e-3)
    products = [line for line in exported.mlir_module().splitlines() if ".dot_general" in line]
    assert all("HIGHEST" in line for line in products)


def shifted_tasks():
    rng, task = np.random.default_rng(0), np.arange(5000) % 5
    X = rng.normal(size=(5000, 2)) * [1, 300] + np.c_[task % 2 * 2, 0 * task + 5000]
    y = np.where(np.arange(5000) < 100, X[:, 0] * (task % 2) + X[:, 1] / 300, np.nan)
    return AdaptiveMTLRegressor().fit(X[task < 4], y[task < 4], task[task < 4]), X, task


@pytest.mark.slow
def test_x_is_the_columns_and_many_rows_or_one_give_the_same():
    model, X, task = shifted_tasks()
    (x, position), p = model.encode(X, task), model.predictor()
    assert p.relatedness.tasks_differ
    assert_array_equal(np.c_[x, position], np.c_[X, task])
    assert_allclose(p(x, position), model.predict(X, task), atol=2e-3)
    one_by_one = jax.vmap(lambda row, own: p(row[None], own)[0])(x[:4], position[:4])
    assert_allclose(one_by_one, model.predict(X[:4], task[:4]), atol=2e-3)
    with pytest.raises(ValueError, match=r"x must be \(rows, 2\)"):
        p(x[0], position[0])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["moons", "mixed", "wide"])
def test_the_gradient_in_the_columns_is_that_of_finite_differences(name, float64):
    rng = np.random.default_rng(0)
    X, y = make_moons(150, noise=0.04, random_state=0)
    if name == "wide":
        X = X @ rng.normal(size=(2, 70)) + 0.1 * rng.normal(size=(150, 70))
    X = pd.DataFrame(X * 40 + 1000).rename(columns=str)
    if name == "mixed":
        X = X.assign(
            tree=rng.choice(["oak", "ash"], 150), gappy=np.where(y, np.nan, rng.normal(size=150))
        )
    config = additive.Config(num_steps=10)
    model = AdaptiveMTLClassifier(config=config).fit(
        X, np.where(np.arange(150) < 30, y, np.nan), np.arange(150) % 2
    )
    assert ("manifold" in [term.name for term in model.terms_]) == (name != "mixed")
    (x, position), p = model.encode(X[:40], np.arange(40) % 3), model.predictor()
    is_number = [kind == "number" for kind in model.column_kinds_.values()]
    # At a fitted row, its neighbours tie with one another, and a draw has a kink.
    x = x + rng.normal(size=x.shape) * is_number
    step = rng.normal(size=x.shape) * is_number

    def results(x):
        return jax.numpy.stack(
            [p(x, position)[:, 1].sum(), p.sample(KEY, x, position, 2)[..., 1].sum()]
        )

    slopes = np.asarray(jax.jacrev(results)(x))
    wanted = (results(x + 1e-5 * step) - results(x - 1e-5 * step)) / 2e-5
    assert np.abs(wanted).min() > 1e-6  # A thousand times the difference's rounding error
    assert_allclose(np.sum(slopes * step, axis=(1, 2)), wanted, rtol=2e-3)


SHARDED = """
import jax, numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from tests.adaptive.test_predictor import shifted_tasks

model, X, task = shifted_tasks()
for kind in (AxisType.Auto, AxisType.Explicit):
    rows = NamedSharding(jax.make_mesh((2,), ("rows",), (kind,)), PartitionSpec("rows"))
    x, position = jax.device_put(model.encode(X, task), rows)
    for found in (model.predictor()(x, position), jax.jit(model.predictor())(x, position)):
        assert found.sharding.is_equivalent_to(rows, 1), found.sharding
        np.testing.assert_allclose(found, model.predict(X, task), atol=2e-3)
"""


@pytest.mark.slow
def test_rows_may_be_sharded_over_devices():
    flags = f"{os.environ.get('XLA_FLAGS', '')} --xla_force_host_platform_device_count=2"
    subprocess.run(
        [sys.executable, "-c", SHARDED],
        env=os.environ | {"XLA_FLAGS": flags},
        check=True,
        timeout=600,
    )
