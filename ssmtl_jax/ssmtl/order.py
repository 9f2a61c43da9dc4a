"""An order of the tasks that their names have no part in. On the host."""

import dataclasses

import numpy as np
from jaxtyping import Int

from ssmtl_jax._core.distances import squared_norms
from ssmtl_jax._core.shapes import Array, Table
from ssmtl_jax.data.tasks import Tasks


def turns_by_data(tasks: Tasks, x: Table) -> Int[Array, " tasks"]:
    """Each task's place: those with most labels come first, since later ones lean on them.

    Ties go by the number of rows, and then by sums over the standardized rows `x` and the labels.
    """
    norms = np.asarray(squared_norms(x), float)
    marks = norms + np.tanh(np.ravel(x.sum(axis=1)))  # Rows may all have one length.
    labels = (tasks.label_matrix + 1.0) @ np.sqrt(np.arange(tasks.num_outputs) + 2)
    columns = (
        labels * marks,
        labels,
        marks,
        norms,
        np.ones(tasks.num_rows),
        tasks.has_label.sum(axis=1),
    )
    # Rounded, so that the order of the rows cannot break a tie.
    keys = [np.bincount(tasks.index, own).astype(np.float32) for own in columns]
    return np.argsort(np.lexsort(keys)[::-1])


def in_turn(tasks: Tasks, turns: Int[Array, " tasks"]) -> Tasks:
    """The same rows, with their tasks numbered by their `turns`."""
    return dataclasses.replace(tasks, index=turns[tasks.index], ids=np.arange(tasks.num_tasks))
