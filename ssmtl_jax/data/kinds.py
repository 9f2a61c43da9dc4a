"""Decides what each column of a table is, and reads the table accordingly."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Shaped

from ssmtl_jax._core.arrays import is_sparse, to_dense
from ssmtl_jax._core.shapes import Column, Matrix, Table
from ssmtl_jax._core.warnings import warn
from ssmtl_jax.data import cells, tables
from ssmtl_jax.data.columns import check_exact, check_spelling
from ssmtl_jax.data.settings import check_choice

KINDS = ("number", "category", "text", "ignored")
WORD_COLUMNS = 2**16
"""The words of one text column are hashed into this many."""

_FEW_LEVELS = 30
_DIGITS = r"[-+−]?\d[\d.,' ]*"
_SIGN = r"[$€£¥₹%]|USD|EUR|GBP|CHF|JPY|kr"
_UNIT = r"(?!st$|nd$|rd$|th$)[a-zA-Z°µ/]{1,5}"
_DRESSED_NUMBER = re.compile(rf"[-(<>~]? ?({_SIGN})? ?{_DIGITS} ?({_SIGN}|{_UNIT})?\)?")
_DRESSED_DATE = re.compile(
    r"(\d{1,4}[./-]\d\d?[./-]\d{2,4}"  # 31/01/2024
    r"|\d\d?[ -][A-Za-z]{3,9}[ -]\d{2,4}"  # 31 Jan 2024
    r"|[A-Za-z]{3,9}\.? \d\d?,? \d{4})( .*)?"  # Jan 31, 2024
)


@dataclasses.dataclass(frozen=True)
class ColumnKinds:
    """The columns that are not plain numbers, by their position in the table as it is given.

    It reads a table into floats with the same columns: numbers with NaN for blanks, a code for
    each level or text, and zero if ignored. Each text column's word counts follow, in order.
    """

    width: int
    special: dict[int, str]
    apart: tuple[int, ...] = ()  # the columns of task ids and row ids

    @property
    def numbers(self) -> np.ndarray:
        return np.setdiff1d(np.arange(self.width), list(self.special)).astype(int)

    @property
    def owners(self) -> np.ndarray:
        """For each column that `read` gives, the one that it came from."""
        return np.r_[: self.width, np.repeat(self.positions("text"), WORD_COLUMNS)]

    def positions(self, kind: str) -> np.ndarray:
        return np.array(sorted(j for j, own in self.special.items() if own == kind), int)

    def read(self, table: Any, kept: np.ndarray, names: list[Any] | None) -> Table:
        """The columns `kept` of a frame or array, as `tables.read_table` has it."""
        from scipy import sparse

        if is_sparse(table) and set(self.special.values()) - {"group"}:
            raise ValueError("A sparse X holds numbers only. One-hot code its categories.")
        if is_sparse(table) and self.special:
            is_number = np.isin(np.arange(self.width), self.numbers)
            table, groups = table.astype(np.float64), self.positions("group")
            codes = [cells.read_levels(tables.column_at(table, j)) for j in groups]
            placing = sparse.eye_array(self.width, format="csr")[groups]
            table = table.multiply(is_number) + sparse.csr_array(np.transpose(codes)) @ placing
        if is_sparse(table) or (names is None and table.dtype.kind in "biufc" and not self.special):
            return tables.read_numbers(table, kept, names)
        columns, words = [], []
        for j in kept.tolist():
            column, kind = tables.column_at(table, j), self.special.get(j, "number")
            if kind == "number":
                columns.append(cells.read_numbers(column, repr(names[j] if names else j)))
            else:
                columns.append(cells.read_levels(column) * (kind != "ignored"))
            if kind == "text":
                words.append(cells.read_words(column, WORD_COLUMNS))
        values = np.stack(columns, axis=1)
        return sparse.csr_array(sparse.hstack([values, *words])) if words else values

    def warn_of_other_case(
        self, table: Any, features: Table, known: Shaped[Matrix, "fitted features"]
    ) -> None:
        """Such a level would silently pass for a new one. Both tables are as `read` gives them."""
        for j in (j for j, kind in self.special.items() if kind in ("category", "group")):
            place = [j - sum(own < j for own in self.apart)]
            codes, fitted = to_dense(features[:, place])[:, 0], to_dense(known[:, place])[:, 0]
            if (is_known := np.isin(codes, fitted)).all():
                continue
            frame, names = tables.checked_table(table)
            texts = cells.distinct_cells(tables.column_at(frame, j)[~is_known])[0]
            for change in (str.lower, str.upper, str.title, str.capitalize):
                others = np.array([change(text) for text in texts], object)
                if (is_twin := np.isin(cells.read_levels(others), fitted)).any():
                    warn(
                        f"Column {names[j] if names else j!r} has the level "
                        f"{texts[is_twin.argmax()]!r}, where the fit had "
                        f"{others[is_twin.argmax()]!r}. It is taken as another level. If they are "
                        "the same, spell them alike."
                    )
                    break

    def among_features(self) -> "ColumnKinds":
        """The same for the table without the columns `apart`."""
        special = {j - sum(a < j for a in self.apart): kind for j, kind in self.special.items()}
        return ColumnKinds(self.width - len(self.apart), special)

    def select(self, positions: list[int]) -> tuple["ColumnKinds", np.ndarray]:
        """The kinds of those that are not ignored, and where `read` puts them and their words."""
        kept = sorted(j for j in positions if self.special.get(j) != "ignored")
        special = {place: self.special[j] for place, j in enumerate(kept) if j in self.special}
        texts = np.flatnonzero(np.isin(self.positions("text"), kept))
        words = self.width + WORD_COLUMNS * texts[:, None] + np.arange(WORD_COLUMNS)
        return ColumnKinds(len(kept), special), np.r_[kept, words.ravel()].astype(int)


def decide_kinds(
    table: Any, apart: list[Any], chosen: Mapping[Any, str], groupings: Sequence[Any] = ()
) -> ColumnKinds:
    """Look at each column but those `apart`, unless the user has `chosen` its kind.

    The columns `groupings` group the rows beside their tasks, and are of the kind "group".
    """
    import narwhals.stable.v2 as nw

    table, names = tables.checked_table(table)
    width = table.shape[1]
    kinds = {tables.find_column(c, names, width, "A column's kind"): k for c, k in chosen.items()}
    for kind in kinds.values():
        check_choice("A column's kind", kind, KINDS)
    skipped = {
        tables.find_column(column, names, width, "task_column or id_column") for column in apart
    }
    for column in groupings:
        j = tables.find_column(column, names, width, "task_column")
        if j in skipped or kinds.get(j) == "group":
            raise ValueError(f"Column {column!r} is named twice in task_column and id_column.")
        kinds[j], values = "group", tables.column_at(table, j)
        if values.dtype.kind == "f":
            check_exact(values, f"ids in column {column!r}")
        check_spelling(np.array(cells.distinct_cells(values)[0]), f"ids in column {column!r},")
    if names is not None or table.dtype.kind not in "biufc":
        for j in sorted(set(range(width)) - skipped - set(kinds)):
            is_declared = names is not None and table.schema[names[j]] in (nw.Categorical, nw.Enum)
            name = repr(names[j] if names else j)
            kinds[j] = "category" if is_declared else _decide(tables.column_at(table, j), name)
    return ColumnKinds(
        width,
        {j: k for j, k in kinds.items() if k != "number" and j not in skipped},
        tuple(sorted(skipped)),
    )


def read_exposure(table: Any, column: Any) -> Column:
    values = cells.read_numbers(tables.take_column(table, column, "exposure_column"), repr(column))
    if (is_bad := ~(np.isfinite(values) & (values > 0))).any():
        raise ValueError(
            f"The exposure in column {column!r} must be above zero, but is {values[is_bad][0]} in "
            f"row {is_bad.argmax()}. Drop the rows that had none."
        )
    return values


def _decide(column: Column, name: str) -> str:
    if column.dtype.kind in "biufcmM":
        return "number"
    texts, index = cells.distinct_cells(column)
    counts = {
        text: count
        for text, count in zip(texts, np.bincount(index), strict=True)
        if text.casefold() not in cells.BLANK_WORDS
    }
    if counts and _are_quantities(counts):
        # Reading it raises if any cell is written in a way that could mean two things.
        return "number"
    filled = sum(counts.values())
    if len(counts) > filled / 2 and np.mean([text.count(" ") for text in counts]) >= 2:
        return "text"
    if len(counts) > max(_FEW_LEVELS, 0.95 * filled):
        warn(
            f"Column {name} has another value in nearly every row, such as {next(iter(counts))!r}, "
            "so it is ignored. If it identifies the rows, name it as id_column. If it holds "
            "numbers or dates, convert it."
        )
        return "ignored"
    check_spelling(np.array(texts), f"levels of column {name},")
    return "category"


def _are_quantities(counts: dict[str, int]) -> bool:
    """Whether these cells, with how often each occurs, are meant as numbers or dates."""
    plain = {t for t in counts if cells.PLAIN_NUMBER.fullmatch(t) or cells.ISO_DATE.fullmatch(t)}
    dressed = {t for t in counts if _DRESSED_NUMBER.fullmatch(t) or _DRESSED_DATE.fullmatch(t)}
    if any(re.fullmatch(r"0\d+", text) for text in plain) and len(plain) == len(counts):
        return False  # Leading zeros mark codes, such as postal ones.
    if sum(counts[text] for text in plain | dressed) < sum(counts.values()) / 2:
        return False
    # A few levels that recur, such as "1", "2" and "3+", are a category. Stray cells are not.
    are_strays = all(counts[text] == 1 for text in counts.keys() - plain)
    is_marked = any(re.search(r"\d[.,/]\d|[$€£¥₹%]", text) for text in dressed - plain)
    return are_strays or is_marked or len(counts) > _FEW_LEVELS
