"""A label matrix in the paper's model: each output of each task is a task. On the host."""

import collections
import dataclasses
from collections.abc import Iterator

import jax
import jax.numpy as jnp

from ssmtl_jax._core.shapes import Array
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.ssmtl.graph import Walk
from ssmtl_jax.ssmtl.likelihood import Likelihood, class_likelihoods


def output_likelihoods(
    tasks: Tasks, features: Array, walk: Walk | None, num_classes: int
) -> Iterator[Likelihood]:
    """As `class_likelihoods`, on one basis and one walk. Tasks are numbered output by output."""
    outputs = map(tasks.output, range(tasks.num_outputs))
    each = [class_likelihoods(own, features, walk, num_classes) for own in outputs]
    for likelihoods in zip(*each, strict=True):
        # Each group is compiled, so those of one shape are joined.
        by_shape = collections.defaultdict(list)
        for number, likelihood in enumerate(likelihoods):
            for blocks in likelihood.groups:
                shape = tuple(leaf.shape[1:] for leaf in jax.tree.leaves(blocks))
                task = blocks.task + number * tasks.num_tasks
                by_shape[shape].append(dataclasses.replace(blocks, task=task))
        groups = (jax.tree.map(lambda *a: jnp.concatenate(a), *own) for own in by_shape.values())
        yield Likelihood(tuple(groups), tasks.num_outputs * tasks.num_tasks)
