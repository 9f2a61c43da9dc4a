"""Centres and scales each view, so that the model's fixed priors suit it. On the host."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy import sparse

from ssmtl_jax._core.arrays import thinned, to_dense, without_nan
from ssmtl_jax._core.distances import squared_norms, unit_rows
from ssmtl_jax._core.shapes import Array, Mask, Matrix, Table
from ssmtl_jax.columns import Ignored
from ssmtl_jax.columns.table import ColumnKinds
from ssmtl_jax.data.cells import BLANK_LEVEL
from ssmtl_jax.data.extremes import warn_of_extremes
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.data.views import read_views
from ssmtl_jax.features.scaling import column_scaler, is_text_like
from ssmtl_jax.notam2.inputs.categories import Categories, fit_categories
from ssmtl_jax.notam2.inputs.imputation import Imputer, coordinates_of, fit_imputer
from ssmtl_jax.notam2.inputs.scaled import ScaledViews

_IMPUTER_ROWS = 6000
_IMPUTER_ROWS_PER_VIEW = 500


class _View(NamedTuple):
    table: Table
    offset: Float[Array, " features"]
    is_blank: Bool[Array, "rows _"]  # each cell, or in a text-like view the whole row


@dataclasses.dataclass(frozen=True)
class ViewScaler:
    """Centres each view over all tasks, and gives it a mean squared row norm of 1 / views.

    A dense view's columns are standardized, and a text-like view's rows get one length. A text-like
    view may also hold *measurements*: columns that are mostly filled and unlike counts of words.
    These are standardized, and together weigh as much as the words. A column that was constant in
    the fit becomes zero. Missing views and blank cells are inferred from the rest of their row.
    """

    names: tuple[Any, ...]
    columns: tuple[np.ndarray, ...]
    is_text: tuple[bool, ...]
    means: tuple[np.ndarray, ...]
    scales: tuple[np.ndarray, ...]
    measurements: tuple[np.ndarray, ...] = ()  # for each view, positions among its columns
    categories: tuple[Categories | None, ...] = ()
    imputer: Imputer | None = None

    @property
    def widths(self) -> tuple[int, ...]:
        """Each view's number of coefficients."""
        return tuple(map(len, self.means))

    def __call__(self, tasks: Tasks) -> ScaledViews:
        views = self._views(tasks.features)
        if any(self.is_text):
            values = sparse.hstack([sparse.csr_array(view.table) for view in views], "csr")
        else:
            values = np.hstack([view.table for view in views])
        present = np.stack([~view.is_blank.all(axis=1) for view in views], axis=1)
        offset, gaps = np.concatenate([view.offset for view in views]), None
        if self.imputer is not None and any(view.is_blank.any() for view in views):
            gaps = self.imputer(_coordinates(self.imputer, views))
        return ScaledViews(values, present, offset, self.widths, gaps)

    def _views(self, features: Table) -> list[_View]:
        return [self._view(features, view) for view in range(len(self.names))]

    def _view(self, features: Table, view: int) -> _View:
        mean, scale = self.means[view], self.scales[view]
        categories = self.categories[view] if self.categories else None
        table, has_view = _take_view(features, self.columns[view], categories)
        if not self.is_text[view]:
            table = np.where(has_view[:, None], to_dense(table), np.nan)
            return _View(np.nan_to_num((table - mean) / scale), 0 * mean, np.isnan(table))
        measured = self.measurements[view] if self.measurements else np.zeros(0, int)
        table = _words_and_measurements(table, measured, mean[measured], has_view)
        offset = mean / scale
        offset[measured] = 0
        return _View(table.multiply(1 / scale).tocsr(), offset, ~has_view[:, None])


def fit_view_scaler(tasks: Tasks, views: Any = None) -> ViewScaler:
    """Learn each view's scale, and how views predict each other, from all rows. On the host.

    Args:
        tasks: From `make_tasks`, with `allow_nan=True` if views or cells are missing.
        views: A list of column lists, or a dict of them by name. Columns are names, or
            positions in `tasks.features`. Default: one view of all columns.
    """
    width = tasks.features.shape[1]
    return fit_to_kinds(
        tasks, read_views(views, tasks.feature_names, width), ColumnKinds(width, {})
    )


def fit_to_kinds(tasks: Tasks, views: dict[Any, list[int]], kinds: ColumnKinds) -> ViewScaler:
    """As `fit_view_scaler`, where `kinds` says which features are categories or texts."""
    fields, imputer_rows = [], []
    for name, columns in views.items():
        used = [j for j in columns if not isinstance(kinds[j], Ignored)]
        numbers = np.array([j for j in used if not kinds[j].has_levels], int)
        numbers = np.r_[
            numbers, kinds.width + np.flatnonzero(np.isin(kinds.owners[kinds.width :], numbers))
        ]
        has_view = _has_any(tasks.features[:, used], np.isin(used, numbers))
        if not has_view.any():
            raise ValueError(f"View {name!r} is blank or ignored in every row. Leave it out.")
        categories = fit_categories(tasks.features, kinds, columns, has_view)
        owners = kinds.owners[numbers]
        column_names = [tasks.feature_names[j] for j in owners] if tasks.feature_names else owners
        table = _take_view(tasks.features[has_view], numbers, categories)[0]
        if not table.shape[1]:
            raise ValueError(f"View {name!r} has no word that occurs twice. Leave it out.")
        warn_of_extremes(table[:, : len(numbers)], np.array(column_names).tolist())
        num_levels = categories.num_levels if categories else 0
        fields.append((name, numbers, *_fit_view(table, num_levels, len(views)), categories))
        max_rows = max(_IMPUTER_ROWS // len(views), _IMPUTER_ROWS_PER_VIEW)
        imputer_rows.append(thinned(np.flatnonzero(has_view[tasks.order]), max_rows))
    by_field: Any = zip(*fields, strict=True)
    scaler = ViewScaler(*by_field)
    scaled = scaler._views(tasks.features[tasks.order[np.unique(np.concatenate(imputer_rows))]])
    return dataclasses.replace(scaler, imputer=fit_imputer(*map(list, zip(*scaled, strict=True))))


def _fit_view(table: Table, num_levels: int, num_views: int) -> tuple[bool, Array, Array, Array]:
    """Whether the view is text-like, its columns' means and scales, and its measurements."""
    measured, variances = np.zeros(0, int), np.ones(table.shape[1])
    if is_text := is_text_like(without_nan(table)):
        measured = _measurements(sparse.csc_array(without_nan(table)))
        mean, scale, spread = _text_moments(sparse.csr_array(table), measured)
    else:
        mean, scale = _means_and_deviations(table)
        # A category's indicators are not standardized: its rare levels would swamp the view.
        is_level = np.arange(len(scale))[::-1] < num_levels
        is_level &= np.isfinite(scale)
        variances[is_level], scale[is_level] = scale[is_level] ** 2, 1
        spread = variances[np.isfinite(scale)].sum()
    return is_text, mean, scale * np.sqrt(num_views * (spread if spread > 1e-12 else 1)), measured


def _coordinates(imputer: Imputer, views: list[_View]) -> Float[Array, "rows coordinates"]:
    starts = np.cumsum([0, *(len(view.offset) for view in views)])
    axes = (
        imputer.basis[imputer.owners == v][:, starts[v] : starts[v + 1]] for v in range(len(views))
    )
    return np.hstack([coordinates_of(*view, a) for view, a in zip(views, axes, strict=True)])


def _means_and_deviations(table: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """Of each column, ignoring NaN. A constant column's deviation is infinite, so it drops out."""
    table = to_dense(table)
    shares = np.mean(~np.isnan(table), axis=0)
    if (shares < 1).any():
        means = np.ma.masked_invalid(table).mean(axis=0).filled(0)
        table = np.where(np.isnan(table), means, table)
    scaler = column_scaler(table)
    deviations = scaler.scale / np.sqrt(np.where(shares > 0, shares, 1))
    return scaler.mean, np.where(np.asarray(scaler.varies), deviations, np.inf)


def _text_moments(table: Matrix, measured: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The columns' means and scales, and the scaled rows' mean squared distance from the centre."""
    means, deviations = _means_and_deviations(table[:, measured])
    scale = np.ones(table.shape[1])
    scale[measured] = deviations * np.sqrt(max(np.isfinite(deviations).sum(), 1))
    table = _words_and_measurements(table, measured, means, np.ones(table.shape[0], bool))
    centre = np.ravel(table.mean(axis=0))
    spread = squared_norms(table.multiply(1 / scale).tocsr()).mean() - np.sum((centre / scale) ** 2)
    centre[measured] = means
    return centre, scale, spread


def _measurements(table: Matrix) -> np.ndarray:
    """The columns of a text-like CSC table that are mostly filled and unlike its words."""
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
    """Centre the `measured` columns on their `means`, and scale each row's words to length one.

    Blank cells, and rows without the view, become zero.
    """
    table, width = sparse.csr_array(table), table.shape[1]
    words = without_nan(table).multiply(~np.isin(np.arange(width), measured))
    words = unit_rows(words.multiply(has_view[:, None]).tocsr())
    centred = np.nan_to_num(table[:, measured].toarray() - means) * has_view[:, None]
    return words + sparse.csr_array(centred) @ sparse.eye_array(width, format="csr")[measured]


def _take_view(
    features: Matrix, numbers: np.ndarray, categories: Categories | None
) -> tuple[Table, Mask]:
    """A view's table with NaN for blank numbers, and which rows have it."""
    table = features[:, numbers].astype(np.float64)
    codes = np.zeros(0, int) if categories is None else categories.codes
    has_view = _has_any(features[:, np.r_[numbers, codes]], np.r_[numbers >= 0, codes < 0])
    return table if categories is None else categories.beside(table, features), has_view


def _has_any(table: Table, is_number: Bool[Array, " features"]) -> Mask:
    """Which rows have a number that is not NaN, or a code that is not that of a blank."""
    numbers, codes = table[:, np.flatnonzero(is_number)], table[:, np.flatnonzero(~is_number)]
    blanks = np.ravel((numbers != numbers).sum(axis=1))
    return (blanks < numbers.shape[1]) | (to_dense(codes) != BLANK_LEVEL).any(axis=1)
