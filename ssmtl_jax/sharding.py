"""Spreads the tasks of one fit over devices and hosts. `fit` itself needs no change."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from ssmtl_jax._arrays import Matrix, is_sparse, pad_to
from ssmtl_jax.likelihood import Blocks, Likelihood
from ssmtl_jax.scaling import Scaler, fit_scaler, scaler_from_moments


def shard(likelihood: Likelihood, devices: Sequence[Any] | None = None) -> Likelihood:
    """Deal the tasks' rows out to `devices` (default: all). The weights stay on every device.

    Under `jax.distributed`, each process calls this with the likelihood of its own tasks, whose
    rows never leave it. The result has the tasks of process 0, then those of process 1, and so
    on. All processes must use the same scaler and basis, and all a walk or none.
    """
    devices = jax.devices() if devices is None else list(devices)
    sharding = jax.NamedSharding(jax.sharding.Mesh(np.array(devices), "tasks"), jax.P("tasks"))
    groups = jax.device_get(list(likelihood.groups))
    layout = groups[0].features.shape[2:]
    own = [likelihood.num_tasks, len(groups), np.prod(layout), groups[0].walk is None]
    task_counts, group_counts, *must_agree = _from_all_hosts(np.array(own, np.int32)).T
    if np.ptp(must_agree, axis=1).any():
        raise ValueError("All processes must use the same basis, and all a walk or none.")
    first_task = task_counts[: jax.process_index()].sum()
    nothing = jax.tree.map(np.zeros_like, jax.tree.map(lambda leaf: leaf[:1], groups[0]))
    nothing = dataclasses.replace(nothing, features=groups[0].features[:1])

    sharded = []
    for blocks in groups + [nothing] * (group_counts.max() - len(groups)):
        shape = np.array([*blocks.features.shape[:2], blocks.labels.shape[2]], np.int32)
        count, rows, labels = _from_all_hosts(shape).max(axis=0)
        count += -count % len(sharding.addressable_devices)
        # Padding has no labels, and repeats real rows so that it is finite wherever they are.
        widths = [(0, count - shape[0]), (0, rows - shape[1]), *[(0, 0)] * len(layout)]
        padded = Blocks(
            pad_to(blocks.task + first_task, count).astype(np.int32),
            np.pad(blocks.features, widths, "edge"),
            pad_to(blocks.labels, count, 2, labels),
            None if blocks.walk is None else pad_to(blocks.walk, count, labels, rows),
        )
        sharded.append(jax.make_array_from_process_local_data(sharding, padded))
    return dataclasses.replace(likelihood, groups=tuple(sharded), num_tasks=int(task_counts.sum()))


def fit_global_scaler(x: Matrix) -> Scaler:
    """`fit_scaler` for the dense rows `x` (rows, features) of all processes together."""
    if is_sparse(x):
        raise ValueError("fit_global_scaler needs a dense table.")
    x = np.asarray(x, np.float64)
    mean = fit_scaler(x).mean
    own = np.stack([np.full(len(mean), len(x)), mean, np.mean((x - mean) ** 2, axis=0)])
    # Sent as bytes, since JAX would round float64 to float32 on the way.
    counts, means, variances = _from_all_hosts(own.view(np.uint8)).view(np.float64).swapaxes(0, 1)
    mean = np.average(means, axis=0, weights=counts)
    deviation = np.sqrt(np.average(variances + (means - mean) ** 2, axis=0, weights=counts))
    return scaler_from_moments(mean, deviation)


def _from_all_hosts(values: np.ndarray) -> np.ndarray:
    """(processes, ...), each process's `values`."""
    from jax.experimental.multihost_utils import process_allgather

    return np.array(process_allgather(values))
