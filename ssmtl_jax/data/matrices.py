"""Reads a label matrix: a column for each output, with blanks anywhere."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from ssmtl_jax import limits
from ssmtl_jax._core.arrays import is_sparse
from ssmtl_jax._core.shapes import Column
from ssmtl_jax.data import tables, targets
from ssmtl_jax.data.columns import as_column
from ssmtl_jax.data.tasks import Tasks


def is_matrix(y: Any) -> bool:
    """Whether `y` has several columns. A single one is a vector."""
    shape = np.asarray(y, object).shape if isinstance(y, list | tuple) else getattr(y, "shape", ())
    return len(shape) == 2 and shape[1] > 1


def output_columns(y: Any, num_rows: int, fitted: tuple | None = None) -> dict[Any, Column]:
    """Each output's column, by its name or else its position.

    With the outputs of a fit, these come in its order. A frame may then leave some out.
    """
    if is_sparse(y):
        raise ValueError(
            "y is sparse, so a zero may be a label or a blank. Make it dense, with NaN for blanks."
        )
    names = tables.column_names(y)
    if fitted is not None and names is None and not is_matrix(y):
        raise ValueError(f"y must have a column for each of the fit's {len(fitted)} outputs.")
    table = tables.as_table(y)
    limits.check_count(
        table.shape[1], limits.MAX_OUTPUTS, "outputs", "Stack them as tasks, or fit them in groups."
    )
    columns = [as_column(tables.column_at(table, j), "y", num_rows) for j in range(table.shape[1])]
    if fitted is None:
        return dict(zip(names or range(len(columns)), columns, strict=True))
    had_names = fitted != tuple(range(len(fitted)))
    is_by_name = names is not None and (had_names or set(names) <= set(fitted))
    if not is_by_name and len(columns) != len(fitted):
        raise ValueError(f"y has {len(columns)} outputs, but the fit had {len(fitted)}.")
    given = dict(zip(names if names and is_by_name else fitted, columns, strict=True))
    if strangers := [name for name in given if name not in fitted]:
        raise ValueError(f"y has the output {strangers[0]!r}, but the fit had {list(fitted)[:30]}.")
    return {name: given.get(name, np.full(num_rows, np.nan)) for name in fitted}


def side_by_side(columns: list[Column]) -> np.ndarray:
    """(rows, outputs). Outputs of unlike types give objects, where NumPy would make all text."""
    kinds = {column.dtype.kind for column in columns}
    return np.stack(
        columns, axis=1, dtype=None if len(kinds) == 1 or kinds <= set("iuf") else object
    )


@contextlib.contextmanager
def naming(output: Any) -> Iterator[None]:
    """Say in an error which output it is about."""
    try:
        yield
    except ValueError as error:
        raise type(error)(f"Output {output!r}: {error}") from None


def with_label_matrix(
    tasks: Tasks, y: Any, unlabeled: Any, regression: bool, fitted: Tasks | None = None
) -> Tasks:
    """`tasks` with the labels `y` or none, in the outputs and classes of any `fitted` ones."""
    if y is None and fitted is not None:
        y = np.full((tasks.num_rows, fitted.num_outputs), np.nan)
    columns = output_columns(y, tasks.num_rows, None if fitted is None else fitted.outputs)
    everywhere, found = np.ones(tasks.num_rows, bool), list[Any]()
    for name, column in columns.items():
        with naming(name):
            read = targets.read_targets if regression else targets.read_classes
            found.append(read(column, everywhere, unlabeled))
    tasks = dataclasses.replace(tasks, outputs=tuple(columns), classes=None)
    if regression:
        tasks = dataclasses.replace(tasks, labels=np.column_stack(found))
    else:
        own, labels = zip(*found, strict=True)
        if fitted is None:
            classes = _completed(dict(zip(columns, own, strict=True)))
        else:
            classes = _joined(dict(zip(columns, own, strict=True)), fitted.classes, unlabeled)
        recoded = list(map(targets.recode, labels, own, classes))
        tasks = dataclasses.replace(tasks, labels=np.column_stack(recoded), classes=classes)
    if fitted is None and not tasks.labeled.any():
        raise ValueError("No row has a label: y is missing or masked everywhere. Label a few rows.")
    return tasks


def _joined(given: dict[Any, np.ndarray], fitted: tuple, unlabeled: Any) -> tuple[np.ndarray, ...]:
    joined = []
    for (name, own), known in zip(given.items(), fitted, strict=True):
        with naming(name):
            joined.append(targets.joined_classes(known, own, unlabeled))
    return tuple(joined)


def _completed(classes: dict[Any, np.ndarray]) -> tuple[np.ndarray, ...]:
    """An output with fewer than two classes has those of the others, if they leave no doubt."""
    completed = []
    for name, own in classes.items():
        fitting = {
            tuple(others.tolist()): others
            for others in classes.values()
            if len(others) > 1 and set(own.tolist()) <= set(others.tolist())
        }
        if len(own) < 2 and len(fitting) != 1:
            has = f"one class only, {own.item(0)!r}" if len(own) else "no label"
            raise ValueError(
                f"Output {name!r} has {has}, and the other outputs do not say what its classes "
                "are. Label a row of each of two classes, or drop it."
            )
        completed.append(own if len(own) > 1 else fitting.popitem()[1])
    return tuple(completed)


def declared_orders(y: Any) -> dict[Any, list[Any]]:
    """The classes in order, for each ordered categorical: by output, or under None for a vector."""
    columns = {None: y}
    if (names := tables.column_names(y)) is not None and len(names) > 1:
        columns = {name: tables.as_table(y).get_column(name).to_native() for name in names}
    return {
        name: order
        for name, own in columns.items()
        if (order := targets.declared_levels(own, True))
    }


def output_ranks(
    ordered: Any, declared: dict[Any, list[Any]], tasks: Tasks
) -> tuple[tuple[int, ...], ...] | None:
    """`targets.class_ranks` for each output, if those with over two classes are all ordered."""
    assert tasks.outputs is not None
    found = {}
    for name, classes in zip(tasks.outputs, tasks.classes, strict=True):
        with naming(name):
            ranks = targets.class_ranks(ordered, declared.get(name), classes)
        found[name] = ranks or (None if len(classes) > 2 else (0, 1))
    unordered = [name for name, ranks in found.items() if ranks is None]
    if not unordered:
        return tuple(ranks for ranks in found.values() if ranks)
    if others := [name for name, ranks in found.items() if len(ranks or ()) > 2]:
        raise ValueError(
            f"Output {others[0]!r} has ordered classes, but {unordered[0]!r} has not. Fit the two "
            "kinds apart, or pass ordered=False."
        )
    return None
