"""Rows and cells as the kernels see them. All traceable."""

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from ssmtl_jax._core.arrays import namespace, pytree, static
from ssmtl_jax._core.shapes import Array, Positions, Scalar
from ssmtl_jax._core.steps import soft_steps

COLUMNS = "columns"
"""The key in `Rows.features` of the columns in their own units."""

AVERAGE_TASK = -1
"""In place of a task's position: a task that has no terms of its own."""


@pytree
class Rows:
    """Rows as the kernels see them.

    Attributes:
        features: Centred blocks by name. One with `Sources` has a variance of about one for each
            column of the table, and any other of one in all. "columns" is as the user gave them.
        codes: The levels of the categories that have too many for one-hot features.
        task: Each row's task position.
        loadings: Those of its task. Their products say how alike two tasks are.
        groups: Its level in each further grouping.
        missing: One for each view that it lacks. That view's features are zero.
        identity: Equal for the same row, and for no others. Views and outputs need it.
        unplaced: The doubt about its task's loadings, as a squared length that they lack.
    """

    features: dict[str, Float[Array, "rows _"]]
    codes: Int[Array, "rows categories"]
    task: Positions
    loadings: Float[Array, "rows factors"]
    groups: tuple[Positions, ...] = ()
    missing: Float[Array, "rows views"] | None = None
    identity: Positions | None = None
    unplaced: Float[Array, " rows"] | None = None

    def __getitem__(self, rows: Array) -> "Rows":
        return jax.tree.map(lambda leaf: leaf[rows], self)


@pytree
class Cells:
    """Entries of a label matrix. Each row's features are held once, whatever its outputs."""

    rows: Rows
    row: Int[Array, " cells"]
    output: Int[Array, " cells"]
    has_row_effects: bool = static(default=True)  # what a row's outputs share beyond its features


Points = Rows | Cells


def as_cells(points: Points) -> Cells:
    """Rows are the cells of a matrix with one output."""
    if isinstance(points, Cells):
        return points
    xp = namespace(points)
    return Cells(points, xp.arange(points.task.shape[0]), xp.zeros_like(points.task))


def share_a_row(a: Cells, b: Cells) -> Bool[Array, "n m"]:
    assert a.rows.identity is not None
    assert b.rows.identity is not None
    return a.rows.identity[a.row, None] == b.rows.identity[b.row]


def place(points: Points) -> Positions:
    """What a family is told of each point: its task, or in a label matrix its output."""
    return points.output if isinstance(points, Cells) else points.task


def joined(first: Rows, second: Rows) -> Rows:
    return jax.tree.map(lambda *parts: namespace(parts).concatenate(parts), first, second)


@pytree
class Sources:
    """Where the features came from, and what is expected of them.

    Attributes:
        features: For the blocks that are weighed column by column, each feature's column.
        codes: Each code's column.
        relevance: Each column's typical relevance, beside the others'. Zero for padding.
        num_tasks: One more than there are, which stands for any new task.
        emphasis: Factors on the typical scales of the terms.
        num_groupings: Beside the tasks.
        views: One where a column is in a view.
        view_features: For the blocks that are weighed view by view, each feature's view.
        output_loadings: Where those of a label matrix's outputs start.
    """

    features: dict[str, Int[Array, " _"]]
    codes: Int[Array, " categories"]
    relevance: Float[Array, " columns"]
    num_tasks: int = static()
    emphasis: Float[Array, "terms relations"] | Scalar = 1.0
    num_groupings: int = static(default=0)
    views: Float[Array, "columns views"] | None = None
    view_features: dict[str, Int[Array, " _"]] | None = None
    output_loadings: Float[Array, "outputs rank"] | None = None


def from_features(
    x: Float[Array, "rows columns"], task: Positions, num_tasks: int
) -> tuple[Rows, Sources]:
    """Rows for features of your own, such as a network's. Traceable.

    The default terms expect them to be standardized. A `Term` with `columns` sees them as they are.
    """
    num_rows, width = x.shape
    steps = soft_steps(x, np.linspace(-2, 2, 9, dtype=x.dtype)).reshape(num_rows, -1) / 2
    rows = Rows({"scores": x, "steps": steps, COLUMNS: x}, task[:, None][:, :0], task, x[:, :0])
    columns = {"scores": np.arange(width), "steps": np.repeat(np.arange(width), 9)}
    return rows, Sources(columns, np.zeros(0, int), np.ones(width), num_tasks + 1)
