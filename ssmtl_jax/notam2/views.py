"""Brings the views to the priors' scale, on the host."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from scipy import sparse

from ssmtl_jax._core.arrays import is_sparse, to_dense
from ssmtl_jax._core.distances import squared_norms
from ssmtl_jax._core.shapes import (
    Array,
    Mask,
    Matrix,
    Table,
)
from ssmtl_jax.data.extremes import warn_of_extremes
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.data.views import read_views
from ssmtl_jax.features.scaling import column_scaler, is_text_like, unit_rows


@dataclasses.dataclass(frozen=True)
class ScaledViews:
    """The views side by side. They stand for `values` less `offset`, where they are present."""

    values: Table  # sparse if any view is text-like
    present: Bool[Array, "rows views"]
    offset: Float[Array, " features"]  # the centring that would have made `values` dense
    widths: tuple[int, ...]

    @property
    def view_offsets(self) -> Float[Array, "views features"]:
        """The centred table is values - present @ view_offsets."""
        return np.repeat(np.eye(len(self.widths)), self.widths, axis=1) * self.offset

    def __getitem__(self, rows: Any) -> "ScaledViews":
        return dataclasses.replace(self, values=self.values[rows], present=self.present[rows])

    def times(self, weights: Float[Array, "features k"]) -> Float[Array, "rows k"]:
        """The centred table times `weights`."""
        return self.values @ weights - self.present @ (self.view_offsets @ weights)


@dataclasses.dataclass(frozen=True)
class ViewScaler:
    """Centres each view over all tasks, and gives it a mean squared row norm of 1 / views.

    A dense view's columns are standardized, and a text-like view's rows get one length. Any
    measurements in a text-like view are standardized too, and together weigh as much as its words.
    A missing view becomes zero, which is its mean. So does a column that was constant in the fit.
    """

    names: tuple[Any, ...]
    columns: tuple[np.ndarray, ...]
    is_text: tuple[bool, ...]
    means: tuple[np.ndarray, ...]
    scales: tuple[np.ndarray, ...]
    measurements: tuple[np.ndarray, ...] = ()  # for each view, positions among its columns

    def __call__(self, tasks: Tasks) -> ScaledViews:
        tables, present, offsets = [], [], []
        for view, is_text in enumerate(self.is_text):
            mean, scale = self.means[view], self.scales[view]
            table, has_view = _take_view(tasks, self.names[view], self.columns[view])
            offset = mean / scale * is_text
            if is_text:
                measured = self.measurements[view] if self.measurements else np.zeros(0, int)
                table = _words_and_measurements(table, measured, mean[measured], has_view)
                tables.append(table.multiply(1 / scale).tocsr())
                offset[measured] = 0
            else:
                tables.append((to_dense(table) - mean) / scale * has_view[:, None])
            offsets.append(offset)
            present.append(has_view)
        if any(self.is_text):
            values = sparse.hstack([sparse.csr_array(table) for table in tables], "csr")
        else:
            values = np.hstack(tables)
        widths = tuple(map(len, self.columns))
        return ScaledViews(values, np.stack(present, axis=1), np.concatenate(offsets), widths)


def fit_view_scaler(tasks: Tasks, views: Any = None) -> ViewScaler:
    """Find each view's scale from all rows that have it, labeled or not. On the host.

    Args:
        tasks: From `make_tasks`, with `allow_nan=True` if views are missing.
        views: A list of column lists, or a dict of them by name. Columns are names, or
            positions in `tasks.features`. Default: one view of all columns.
    """
    found = read_views(views, tasks.feature_names, tasks.features.shape[1])
    fields = []
    for name, columns in found.items():
        table, has_view = _take_view(tasks, name, columns)
        if not has_view.any():
            raise ValueError(f"View {name!r} is NaN in every row. Leave it out of views.")
        table = table[has_view]
        shown = [tasks.feature_names[j] for j in columns] if tasks.feature_names else columns
        warn_of_extremes(table, shown)
        measured = np.zeros(0, int)
        if is_text := is_text_like(table):
            measured = _measurements(sparse.csc_array(table))
            mean, scale, spread = _text_moments(sparse.csr_array(table), measured)
        else:
            mean, scale = _standardizing(table)
            spread = np.isfinite(scale).sum()
        scale = scale * np.sqrt(len(found) * (spread if spread > 1e-12 else 1))
        fields.append((name, np.array(columns), is_text, mean, scale, measured))
    return ViewScaler(*map(tuple, zip(*fields, strict=True)))


def _standardizing(table: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and deviation. A constant one's is infinite, so that it drops out."""
    scaler = column_scaler(to_dense(table))
    return scaler.mean, np.where(np.asarray(scaler.varies), scaler.scale, np.inf)


def _text_moments(table: Matrix, measured: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The columns' means and scales, and the scaled rows' mean squared distance from the centre."""
    means, deviations = _standardizing(table[:, measured])
    scale = np.ones(table.shape[1])
    scale[measured] = deviations * np.sqrt(max(np.isfinite(deviations).sum(), 1))
    table = _words_and_measurements(table, measured, means, np.ones(table.shape[0], bool))
    centre = np.ravel(table.mean(axis=0))
    spread = squared_norms(table.multiply(1 / scale).tocsr()).mean() - np.sum((centre / scale) ** 2)
    centre[measured] = means
    return centre, scale, spread


def _measurements(table: Matrix) -> np.ndarray:
    """The columns of a text-like CSC table that are mostly filled, and not as the others are."""
    is_filled = np.diff(table.indptr) > table.shape[0] / 2
    words = table[:, np.flatnonzero(~is_filled)].data

    def is_unlike_words(values: np.ndarray) -> bool:
        ratio = np.median(np.abs(values)) / np.median(np.abs(words))
        is_fractional = (values % 1).any() and not (words % 1).any()
        return bool(not 0.1 < ratio < 10 or is_fractional or values.min() < 0 < words.min())

    filled = np.flatnonzero(is_filled)
    return filled[[not len(words) or is_unlike_words(table[:, [j]].data) for j in filled]]


def _words_and_measurements(
    table: Matrix, measured: np.ndarray, means: np.ndarray, has_view: np.ndarray
) -> Matrix:
    """Rows of length one in the other columns, and the `measured` ones less their `means`."""
    table, width = sparse.csr_array(table), table.shape[1]
    words = unit_rows(table.multiply(~np.isin(np.arange(width), measured)).tocsr())
    centred = (table[:, measured].toarray() - means) * has_view[:, None]
    return words + sparse.csr_array(centred) @ sparse.eye_array(width, format="csr")[measured]


def _take_view(tasks: Tasks, name: Any, columns: Any) -> tuple[Table, Mask]:
    """A view's table with zeros for NaN, and which rows have it."""
    table = tasks.features[:, columns].astype(np.float64)
    gaps = table != table
    missing = np.ravel(gaps.sum(axis=1))
    is_partial = (missing > 0) & (missing < len(columns))
    if is_partial.any():
        row = int(is_partial.argmax())
        column = columns[gaps[[row]].nonzero()[1].min()]
        shown = repr(tasks.feature_names[column]) if tasks.feature_names else column
        raise ValueError(
            f"View {name!r} is only partly NaN in row {row}, column {shown} (task "
            f"{tasks.ids.item(tasks.index[row])!r}). Fill in the entry, or set the whole view "
            "to NaN in that row to mark it as missing."
        )
    np.nan_to_num(table.data if is_sparse(table) else table, copy=False)
    return table, missing == 0
