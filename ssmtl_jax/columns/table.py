"""Decides what each column of a table is, and reads the table accordingly. On the host."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Int

from ssmtl_jax._core.arrays import is_sparse, to_dense
from ssmtl_jax._core.shapes import Array, Column, Matrix, Positions, Table
from ssmtl_jax.columns.base import Cells, ColumnKind
from ssmtl_jax.columns.category import Category, Group
from ssmtl_jax.columns.duration import Duration
from ssmtl_jax.columns.index import Index
from ssmtl_jax.columns.number import Number, read_numbers
from ssmtl_jax.columns.ordered import Ordered
from ssmtl_jax.columns.quantity import Quantity
from ssmtl_jax.columns.text import Text
from ssmtl_jax.columns.time import Time
from ssmtl_jax.columns.unused import Exposure, Ignored, RowNumber, TermsOnly
from ssmtl_jax.columns.vector import Vector
from ssmtl_jax.data import tables
from ssmtl_jax.data.cells import BLANK_LEVEL
from ssmtl_jax.data.targets import declared_levels

NUMBER, IGNORED, EXPOSURE = Number(), Ignored(), Exposure()
BY_NAME = {
    "number": NUMBER,
    "time": Time(),
    "category": Category(),
    "text": Text(),
    "vector": Vector(),
    "ignored": IGNORED,
    "termsonly": TermsOnly(),
}
"""The kinds that a user can ask for by name."""

_READ_AS_NUMBERS = (Duration(), Time(), NUMBER, Quantity())
_TRIED_IN_TURN = (RowNumber(), Vector(), Index(), *_READ_AS_NUMBERS, Text(), IGNORED, Category())
_MOST_SEARCHED = 64  # columns of an array, for one that is time
_TRIED_IF_DECLARED = (Ordered(), Category())


@dataclasses.dataclass(frozen=True)
class ColumnKinds:
    """The columns that are not plain numbers, by their position in the table as it is given.

    It reads a table into floats with the same columns. If a kind reads a cell as several numbers,
    the first takes the column's place, and the others follow all the columns, in their order.
    """

    width: int
    special: dict[int, ColumnKind]
    apart: tuple[int, ...] = ()  # the columns of task ids and row ids

    def __getitem__(self, column: int) -> ColumnKind:
        return self.special.get(column, NUMBER)

    @property
    def numbers(self) -> Int[Array, " numbers"]:
        return np.delete(np.arange(self.width), list(self.special))

    def positions(self, cls: type[ColumnKind]) -> list[int]:
        return sorted(column for column, kind in self.special.items() if isinstance(kind, cls))

    @property
    def time_column(self) -> int | None:
        """The first that orders each task's rows, if the table is a panel."""
        return next((j for j in self.positions(Index) if self[j].orders_tasks), None)  # type: ignore[attr-defined]

    @functools.cached_property
    def owners(self) -> Int[Array, " features"]:
        """For each column that `read` gives, the one that it came from."""
        columns = sorted(self.special)
        extra = np.repeat(np.array(columns, int), [self[column].width - 1 for column in columns])
        return np.r_[: self.width, extra]

    def features_of(self, column: int) -> Int[Array, " features"]:
        """Where `read` puts that column."""
        return np.flatnonzero(self.owners == column)

    def by_kind(self, columns: Iterable[int]) -> dict[ColumnKind, Any]:
        """For each kind among the `columns`, `features_of` each of its own."""
        columns = np.sort(np.fromiter(columns, int))
        is_special = np.isin(columns, list(self.special))
        grouped = {} if is_special.all() else {NUMBER: columns[~is_special, None]}
        others: dict[ColumnKind, Any] = {}
        for column in columns[is_special].tolist():
            others.setdefault(self[column].encoded_as, []).append(self.features_of(column))
        if NUMBER in grouped and NUMBER in others:
            others[NUMBER] = np.sort(np.r_[grouped[NUMBER], others[NUMBER]], axis=0)
        return grouped | others

    def is_blank(self, table: Table, columns: np.ndarray) -> np.ndarray:
        """(rows, columns), for a table as `read` gives it."""
        cells = to_dense(table[:, columns])
        has_levels = np.isin(columns, [j for j, kind in self.special.items() if kind.has_levels])
        return np.isnan(cells) | (has_levels & (cells == BLANK_LEVEL))

    def among_features(self) -> "ColumnKinds":
        """The same for the table without the columns `apart`."""
        special = {self.feature_number(column): kind for column, kind in self.special.items()}
        return ColumnKinds(self.width - len(self.apart), special)

    def feature_number(self, column: int) -> int:
        return column - sum(other < column for other in self.apart)

    def read(self, table: Any, kept: np.ndarray, names: list[Any] | None) -> Table:
        """The columns `kept` of a frame or array, as `tables.read_table` has it."""
        if not len(kept):
            return np.zeros((table.shape[0], 0))
        if is_sparse(table):
            return tables.read_numbers(self._with_coded_groups(table), kept, names)
        if names is None and table.dtype.kind in "biufc" and not self.special:
            return tables.read_numbers(table, kept, names)
        return _side_by_side([self._read_column(table, j, names) for j in kept.tolist()])

    def _read_column(self, table: Any, column: int, names: list[Any] | None) -> Matrix:
        if isinstance(self[column], Ignored):
            return np.zeros((table.shape[0], 1))
        return _read(self[column], _cells(table, column, names))

    def _with_coded_groups(self, table: Matrix) -> Matrix:
        from scipy import sparse

        if len(groups := self.positions(Group)) < len(self.special):
            raise ValueError("A sparse X holds numbers only. One-hot code its categories.")
        if not self.special:
            return table
        table = table.astype(np.float64)
        codes = [self[column].read(_cells(table, column, None)) for column in groups]
        placing = sparse.eye_array(self.width, format="csr")[groups]
        is_number = np.isin(np.arange(self.width), self.numbers)
        return table.multiply(is_number) + sparse.csr_array(np.transpose(codes)) @ placing

    def converted(self, table: Table, earlier: "ColumnKinds") -> Table:
        """A `table` that the `earlier` kinds read, with blanks in the columns that have changed."""
        columns = [
            table[:, earlier.features_of(j)]
            if self[j] == earlier[j]
            else _read(self[j], Cells(np.full(table.shape[0], None), repr(j)))
            for j in range(self.width)
        ]
        return _side_by_side(columns)


def _cells(table: Any, column: int, names: list[Any] | None) -> Cells:
    return Cells(tables.column_at(table, column), repr(names[column] if names else column))


def _read(kind: ColumnKind, cells: Cells) -> Matrix:
    values = kind.read(cells)
    values = values if is_sparse(values) else np.asarray(values, np.float64)
    if values.shape not in ((len(cells.values), kind.width), (len(cells.values) * kind.width,)):
        raise ValueError(
            f"{type(kind).__name__}.read gave the shape {values.shape} for the "
            f"{len(cells.values):,} cells of column {cells.name}, but its width is {kind.width}."
        )
    return values.reshape(len(cells.values), kind.width)


def _side_by_side(columns: list[Matrix]) -> Table:
    from scipy import sparse

    firsts = np.hstack([to_dense(column[:, :1]) for column in columns])
    others = [column[:, 1:] for column in columns if column.shape[1] > 1]
    if any(map(is_sparse, others)):
        return sparse.hstack([sparse.csr_array(part) for part in (firsts, *others)], "csr")
    return np.hstack([firsts, *others]) if others else firsts


def decide_kinds(
    table: Any,
    apart: list[Any],
    chosen: Mapping[int, ColumnKind],
    groupings: Sequence[Any] = (),
    tried_first: Sequence[ColumnKind] = (),
    task: Positions | None = None,
) -> ColumnKinds:
    """Look at each column but those `apart`, unless the user has `chosen` its kind.

    The columns `groupings` group the rows beside their tasks. Without `task`, no number is time.
    """
    table, names = tables.checked_table(table)
    width, kinds = table.shape[1], dict(chosen)
    skipped = {
        tables.find_column(column, names, width, "task_column or id_column") for column in apart
    }
    for column in groupings:
        j = tables.find_column(column, names, width, "task_column")
        if j in skipped or isinstance(kinds.get(j), Group):
            raise ValueError(f"Column {column!r} is named twice in task_column and id_column.")
        kinds[j] = Group()
    for j in kinds.keys() - skipped:
        if not isinstance(kinds[j], Ignored):
            kinds[j] = _settled_choice(kinds[j], _described_cells(table, j, names, task))
    is_plain = names is None and table.dtype.kind in "biufc"
    if not is_plain or (tried_first and not is_sparse(table)):
        for j in sorted(set(range(width)) - skipped - set(kinds)):
            kinds[j] = recognize(table, j, names, tried_first, task)
    elif task is not None and not is_sparse(table) and width <= _MOST_SEARCHED:
        for j in sorted(set(range(width)) - skipped - set(kinds)):
            if Index().recognizes(cells := _described_cells(table, j, names, task)):
                kinds[j] = Index().settled(cells)
    special = {j: kind for j, kind in kinds.items() if kind != NUMBER and j not in skipped}
    return ColumnKinds(width, special, tuple(sorted(skipped)))


def _settled_choice(kind: ColumnKind, cells: Cells) -> ColumnKind:
    """To ask for a number leaves open how it is written."""
    if kind == NUMBER:
        forms = (form for form in _READ_AS_NUMBERS if form.recognizes(cells))
        kind = next(forms, None) or (NUMBER if all(map(str.isalnum, cells.counts)) else Quantity())
        if isinstance(kind, Time):
            return NUMBER  # It counts the days of dates, and has no clock.
    return kind.settled(cells)


def recognize(
    table: Any,
    column: int,
    names: list[Any] | None,
    tried_first: Sequence[ColumnKind],
    task: Positions | None = None,
) -> ColumnKind:
    cells = _described_cells(table, column, names, task)
    kinds = *tried_first, *(_TRIED_IF_DECLARED if cells.is_categorical else _TRIED_IN_TURN)
    return next(kind for kind in kinds if kind.recognizes(cells)).settled(cells)


def _described_cells(
    table: Any, column: int, names: list[Any] | None, task: Positions | None = None
) -> Cells:
    """With what the column's type declares."""
    import narwhals.stable.v2 as nw

    cells = dataclasses.replace(_cells(table, column, names), task=task)
    if names is None or (series := table.get_column(names[column])).dtype not in (
        nw.Categorical,
        nw.Enum,
    ):
        return cells
    order = declared_levels(series.to_native(), only_ordered=True)
    return dataclasses.replace(cells, is_categorical=True, order=tuple(order))


def as_kind(kind: Any) -> ColumnKind:
    if isinstance(kind, ColumnKind):
        return kind
    if not isinstance(kind, str) or kind not in BY_NAME:
        raise ValueError(
            f"A column's kind must be one of {list(BY_NAME)} or an instance of a ColumnKind, not "
            f"{kind!r}."
        )
    return BY_NAME[kind]


def read_times(table: Any, column: Any) -> Column:
    """Dates as days, or numbers as they are."""
    cells = Cells(tables.take_column(table, column, "time_column"), repr(column))
    return Time().settled(cells).read(cells)


def read_exposure(table: Any, column: Any) -> Column:
    values = read_numbers(Cells(tables.take_column(table, column, "exposure_column"), repr(column)))
    if (is_bad := ~(np.isfinite(values) & (values > 0))).any():
        raise ValueError(
            f"The exposure in column {column!r} must be above zero, but is {values[is_bad][0]} in "
            f"row {is_bad.argmax()}. Drop the rows that had none."
        )
    return values
