"""Devices are fixed when JAX starts, so these tests run this file as a program."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import ssmtl_jax as sj
from tests import problems

SIZES = (14, 23, 9, 90, 12)


def likelihood(task_ids, fit_scaler):
    X, y, task, _ = problems.table(sizes=SIZES, labels=7)
    own = np.isin(task, task_ids)
    tasks = sj.make_tasks(X[own] + task[own, None], y[own], task[own])
    x = fit_scaler(tasks.features)(tasks.features)
    return sj.pnbc(tasks, sj.linear_basis(x), sj.random_walk(tasks, x))


def start(devices, *arguments):
    flags = f"{os.environ.get('XLA_FLAGS', '')} --xla_force_host_platform_device_count={devices}"
    return subprocess.Popen(
        [sys.executable, "-m", "tests.ssmtl.test_sharding", *map(str, arguments)],
        env=os.environ | {"XLA_FLAGS": flags, "JAX_PLATFORMS": "cpu"},
        cwd=Path(__file__).parents[2],
        stdout=subprocess.PIPE,
    )


def finish(*processes):
    try:
        outputs = [process.communicate(timeout=240)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0] * len(processes)
    return [json.loads(output.splitlines()[-1]) for output in outputs]


def check(found, devices):
    wanted = sj.fit(likelihood(range(5), sj.fit_scaler), sj.SoftDP())
    assert found["devices"] == devices
    assert_allclose(found["params"], wanted.params, atol=3e-4)
    assert_allclose(found["objective"], wanted.objective, rtol=1e-6)


@pytest.mark.slow
def test_four_devices_match_one():
    check(*finish(start(4, "fit")), devices=4)


@pytest.mark.slow
def test_two_processes_that_each_hold_their_own_rows_match_one():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    for found in finish(*(start(1, "fit", port, process) for process in range(2))):
        check(found, devices=2)


@pytest.mark.slow
def test_chains_on_two_devices_match_those_on_one():
    (found,) = finish(start(2, "chains"))
    assert_allclose(found["sharded"], found["single"], rtol=0.02)
    assert found["single"][0] != found["single"][1]


@pytest.mark.slow
def test_the_estimator_spreads_a_large_fit_unless_a_device_is_chosen():
    assert finish(start(2, "estimator")) == [[[0, 1], [1]]]


def devices_of_the_estimator():
    from ssmtl_jax.estimators import ssmtl

    ssmtl._SHARDED_ENTRIES = 0

    def used(device):
        with jax.default_device(device):
            model = ssmtl.SSMTLClassifier(basis="linear").fit(*problems.table(sizes=SIZES)[:3])
        return sorted(holder.id for holder in model.results_[0].params.devices())

    return [used(None), used(jax.devices()[1])]


def fit_sharded(port=None, process=None):
    own = range(5)
    if port:
        address = f"127.0.0.1:{port}"
        jax.distributed.initialize(address, 2, int(process), coordinator_bind_address=address)
        own = [(0, 1), (2, 3, 4)][int(process)]
    sharded = sj.shard(likelihood(own, sj.fit_global_scaler))
    result = sj.fit(sharded, sj.SoftDP())
    holders = {str(piece.index) for piece in sharded.groups[0].walk.global_shards}
    return {
        "params": result.params.tolist(),
        "objective": float(result.objective),
        "devices": len(holders),
    }


def sample_sharded():
    from ssmtl_jax import notam2
    from tests.notam2.oracle import tiny

    design = tiny(atoms="isotropic", mode="graph")[0]
    options = {"num_chains": 2, "num_warmup": 0, "num_samples": 8}
    return {
        name: notam2.sample(
            jax.random.key(0), design, devices=devices, **options
        ).noise_scale.tolist()
        for name, devices in (("sharded", None), ("single", jax.devices()[:1]))
    }


if __name__ == "__main__":
    jobs = {"fit": fit_sharded, "chains": sample_sharded, "estimator": devices_of_the_estimator}
    print(json.dumps(jobs[sys.argv[1]](*sys.argv[2:])))
