"""MAT files that hold a cell array of features and one of labels, with a cell for each task."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from scipy import io, sparse

from ssmtl_jax._core.shapes import (
    Matrix,
)
from ssmtl_jax.datasets.dataset import Dataset

_USUAL_NAMES = (("feature", "label"), ("X", "Y"))


def load_mat(
    path: str | os.PathLike[str],
    features: str | None = None,
    labels: str | None = None,
    *,
    regression: bool = False,
) -> Dataset:
    """Read a file laid out like the landmine data or MALSAR's. Tasks are numbered from 1.

    Args:
        path: A MAT file of version 7 or earlier.
        features: The variable whose cells are (rows, features), dense or sparse. Default:
            `feature` or `X`.
        labels: The variable whose cells are vectors of two values, such as 0/1 or -1/+1, of
            which the larger becomes 1 and the smaller 0. Default: `label` or `Y`.
        regression: Keep the labels as real numbers.
    """
    variables = _read(Path(path))
    usual = next((pair for pair in _USUAL_NAMES if set(pair) <= set(variables)), _USUAL_NAMES[0])
    features, labels = features or usual[0], labels or usual[1]
    tables, columns = _cells(variables, features, path), _cells(variables, labels, path)
    if len(tables) != len(columns):
        raise ValueError(
            f"{path}: {features} has {len(tables)} cells but {labels} has {len(columns)}. "
            "Each needs one cell for each task."
        )
    columns = [c.toarray() if sparse.issparse(c) else c for c in columns]
    for number, (table, column) in enumerate(zip(tables, columns, strict=True), start=1):
        problem = _mismatch(table, column, tables[0].shape[1])
        if problem:
            raise ValueError(f"{path}, {features}{{{number}}} and {labels}{{{number}}}: {problem}")

    y = np.concatenate([column.ravel() for column in columns]).astype(np.float64)
    if not regression:
        values = np.unique(y)
        if len(values) != 2:
            raise ValueError(
                f"{path}: {labels} must hold two values, such as 0/1 or -1/+1, but holds "
                f"{len(values)}: {values[:6].tolist()}. Code all tasks alike and drop unlabeled "
                "rows; for real-valued targets, pass regression=True."
            )
        y = (y == values[1]).astype(int)
    if any(sparse.issparse(table) for table in tables):
        X = sparse.vstack([sparse.csr_array(table) for table in tables], "csr", np.float64)
    else:
        X = np.vstack(tables).astype(np.float64)
    return Dataset(X, y, np.repeat(np.arange(1, len(tables) + 1), [t.shape[0] for t in tables]))


def _read(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        try:
            contents = io.loadmat(file, spmatrix=False)
        except NotImplementedError as error:
            raise ValueError(
                f"{path} is a v7.3 (HDF5) MAT file, which SciPy cannot read. In MATLAB, load it "
                "and write it again with save(filename, '-v7')."
            ) from error
        except Exception as error:  # A damaged file raises whatever its next byte leads to.
            raise ValueError(
                f"{path} is truncated, damaged or not a MAT file ({error}). Copy it again, or "
                "write it from MATLAB or Octave with save(filename, '-v7')."
            ) from error
    return {name: value for name, value in contents.items() if not name.startswith("__")}


def _cells(variables: dict[str, Any], name: str, path: object) -> list[Matrix]:
    if name not in variables:
        raise ValueError(
            f"{path} has no variable {name!r}; it has {sorted(variables)}. Name the variables "
            "that hold the features and the labels, or copy the file again if it was cut short."
        )
    cells = variables[name]
    if cells.dtype != object or cells.size != max(cells.shape) or not cells.size:
        raise ValueError(
            f"{path}: {name} must be a row or column of cells, one for each task, but has type "
            f"{cells.dtype} and shape {cells.shape}. In MATLAB: {name} = {{task1, task2, ...}}."
        )
    for number, cell in enumerate(cells.flat, start=1):
        if cell.dtype.kind not in "biuf" or cell.ndim != 2 or 0 in cell.shape:
            raise ValueError(
                f"{path}: {name}{{{number}}} is empty or not a real matrix. Remove that task."
            )
    return list(cells.flat)


def _mismatch(table: Matrix, column: np.ndarray, width: int) -> str | None:
    if min(column.shape) != 1:
        return f"the labels have shape {column.shape}, but must be a vector."
    if table.shape[0] != column.size:
        flipped = table.shape[1] == column.size
        remedy = "Transpose the features." if flipped else "Give one label for each row."
        return f"there are {table.shape[0]} rows but {column.size} labels. {remedy}"
    if table.shape[1] != width:
        return f"there are {table.shape[1]} features, but {width} in task 1. Use the same ones."
    if not np.isfinite(column).all():
        return f"label {np.isfinite(column).argmin() + 1} is not finite. Drop unlabeled rows."
    return None
