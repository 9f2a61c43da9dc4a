"""The blocked JAX paths give what the host's do, and the self-check notices when they do not."""

import os
import pickle
import re
import subprocess
import sys

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import ssmtl_jax as sj
from ssmtl_jax import self_check
from ssmtl_jax._core import devices
from ssmtl_jax.adaptive import additive
from ssmtl_jax.adaptive.additive import pieces
from ssmtl_jax.columns.table import ColumnKinds
from ssmtl_jax.estimators import AdaptiveMTLClassifier, AdaptiveMTLRegressor
from ssmtl_jax.features.table import fit_table_features
from tests import problems

KEY = jax.random.key(0)


def sparse_walk():
    X, y, task, _ = problems.table(sizes=(1300, 700), width=5, labels=40)
    X[7] = X[3]
    tasks = sj.make_tasks(X, y, task)
    walk = sj.random_walk(tasks, X, method="sparse")
    (own, _), sources = walk.sparse, np.arange(0, 1300, 31)
    return [walk.average(X), own.neighbourhoods(sources) @ X[own.rows]]


def wide_rows():
    X, y, task, _ = problems.table(width=300)
    tasks = sj.make_tasks(X, y, task)
    return [sj.RBFBasis(X[:5], 600.0)(X), sj.random_walk(tasks, X, steps=3).average(X)]


def table_maps():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1100, 3)) @ rng.normal(size=(3, 40)) + rng.normal(size=(1100, 40))
    X[:, 0] += 1.7e9  # as a time in seconds is, which float32 could not resolve
    X[::9, 1] = np.nan
    features = fit_table_features(
        KEY, X[:300], ColumnKinds(40, {}), None, len(X), np.zeros(300, int)
    )
    (blocks,) = features(features.encode(X))
    assert {"steps", "manifold"} <= blocks.keys()
    return list(blocks.values())


@pytest.mark.parametrize(
    ("work", "programs"),
    [
        (sparse_walk, {"_search_block", "_horner"}),
        (wide_rows, {"_evaluate", "_weights_from_rows"}),
        (table_maps, {"_standardized_steps", "project", "_search_block"}),
    ],
)
def test_an_accelerator_gives_what_the_host_does(work, programs, host, compilations, request):
    wanted, on_host = work(), set(compilations)
    request.getfixturevalue("accelerator")
    for found, own in zip(work(), wanted, strict=True):
        assert_allclose(found, own, atol=3e-4)
    assert {f"jit({name})" for name in programs} <= set(compilations) - on_host


@pytest.fixture
def sent_to_accelerator(monkeypatch):
    """Names the programs that are compiled for the default device, which plays an accelerator."""
    monkeypatch.setattr(devices, "on_accelerator", lambda: jax.config.jax_default_device is None)
    seen = []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration") and devices.on_accelerator():
            seen.append(details["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


def test_small_fits_and_their_rounds_stay_on_the_host(compilations, sent_to_accelerator):
    rng = np.random.default_rng(0)
    X, task = rng.normal(size=(400, 3)), np.arange(400) % 4
    y = 1.0 * (X[:, 0] + rng.normal(size=400) > 0)
    model = AdaptiveMTLClassifier().fit(X, np.where(np.arange(400) < 40, y, np.nan), task)
    for number in range(8):
        picked = model.suggest(X, task, count=20)
        model.update(X[picked], y[picked], task[picked])
        model.predict_proba(X, task)
        if number == 0:
            compilations.clear()
    assert not compilations
    # Only random keys go there. No row can, without a program to take it.
    assert not [name for name in sent_to_accelerator if not re.search("threefry|convert", name)]


@pytest.mark.slow
def test_a_large_posterior_goes_to_the_accelerator(sent_to_accelerator, monkeypatch):
    rng = np.random.default_rng(0)
    X, task = rng.normal(size=(150, 3)), np.arange(150) % 3
    config = additive.Config(max_learning_labels=64, max_exact_labels=64)
    model = AdaptiveMTLRegressor(config=config).fit(X, X[:, 0] + rng.normal(size=150), task)
    wanted = model.predict(X, task)
    monkeypatch.setattr(pieces, "_MOST_ROWS_ON_HOST", 100)
    assert_allclose(pickle.loads(pickle.dumps(model)).predict(X, task), wanted, atol=2e-3)
    assert {"jit(_condition)", "jit(_marginals_of_rows)"} <= set(sent_to_accelerator)


def test_the_self_check_reports_the_device_and_the_times(capsys):
    (result,) = self_check.run(["SSMTLClassifier"])
    assert result.passed
    assert (result.difference is None) == (jax.default_backend() == "cpu")
    printed = capsys.readouterr().out
    assert jax.devices()[0].device_kind in printed
    assert f"{result.cold:.1f}" in printed
    with pytest.raises(ValueError, match="models"):
        self_check.run(["ssmtl"])


SECOND_DEVICE = """
import jax
from ssmtl_jax import self_check
from ssmtl_jax._core import devices
from ssmtl_jax.ssmtl import series

other = jax.devices("cpu")[1]
devices.on_accelerator = lambda: devices.local_devices() == [other]
with jax.default_device(other):
    results = self_check.run()
    assert all(r.passed and r.difference is not None for r in results)
    right = series.on_device
    series.on_device = lambda moves, chances, start: right(moves.T.tocsr(), chances, start)
    assert not self_check.run(["SSMTLClassifier, sparse walk"])[0].passed
"""


@pytest.mark.slow
def test_the_self_check_compares_two_devices_and_catches_a_fault():
    flags = f"{os.environ.get('XLA_FLAGS', '')} --xla_force_host_platform_device_count=2"
    command = [sys.executable, "-c", SECOND_DEVICE]
    subprocess.run(command, env=os.environ | {"XLA_FLAGS": flags}, check=True, timeout=900)
