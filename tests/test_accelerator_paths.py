"""The blocked JAX paths give what the host's do, and the self-check notices when they do not."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import ssmtl_jax as sj
from ssmtl_jax import self_check
from ssmtl_jax._core import devices
from ssmtl_jax.columns.table import ColumnKinds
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
def test_an_accelerator_gives_what_the_host_does(work, programs, monkeypatch, compilations):
    monkeypatch.setattr(devices, "on_accelerator", lambda: False)
    wanted, on_host = work(), set(compilations)
    monkeypatch.setattr(devices, "on_accelerator", lambda: True)
    for found, own in zip(work(), wanted, strict=True):
        assert_allclose(found, own, atol=3e-4)
    assert {f"jit({name})" for name in programs} <= set(compilations) - on_host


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
