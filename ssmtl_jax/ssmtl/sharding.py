"""Spreads the tasks of one fit over devices and hosts. `fit` itself needs no change."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from ssmtl_jax._core.arrays import from_all_hosts, pad_to
from ssmtl_jax.ssmtl.likelihood import Blocks, Likelihood


def shard(likelihood: Likelihood, devices: Sequence[Any] | None = None) -> Likelihood:
    """Deal the tasks' rows out to `devices` (default: all). The weights stay on every device.

    Under `jax.distributed`, each process calls this with the likelihood of its own tasks, whose
    rows never leave it. The result has the tasks of process 0, then those of process 1, and so on.
    All processes must use the same scaler and basis, and all a walk or none. On the host.
    """
    devices = jax.devices() if devices is None else list(devices)
    sharding = jax.NamedSharding(jax.sharding.Mesh(np.array(devices), "tasks"), jax.P("tasks"))
    groups = jax.device_get(list(likelihood.groups))
    layout = groups[0].features.shape[2:]
    own = [likelihood.num_tasks, len(groups), np.prod(layout), groups[0].walk is None]
    task_counts, group_counts, *must_agree = from_all_hosts(np.array(own, np.int32)).T
    if np.ptp(must_agree, axis=1).any():
        raise ValueError("All processes must use the same basis, and all a walk or none.")
    first_task = task_counts[: jax.process_index()].sum()
    nothing = jax.tree.map(np.zeros_like, jax.tree.map(lambda leaf: leaf[:1], groups[0]))
    nothing = dataclasses.replace(nothing, features=groups[0].features[:1])

    sharded = []
    for blocks in groups + [nothing] * (group_counts.max() - len(groups)):
        shape = np.array([*blocks.features.shape[:2], blocks.labels.shape[2]], np.int32)
        count, rows, labels = from_all_hosts(shape).max(axis=0)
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
