"""A table of findings that prints in a terminal, renders in a notebook, and draws itself."""

import html
from collections.abc import Mapping
from typing import Any

import numpy as np
from tabulate import tabulate

from ssmtl_jax._display.names import printable, shortened

_MOST_ROWS = 24
_MOST_CHARACTERS = 40
_IN_THE_UNIT = {"estimate", "low", "high", "shared", "own", "observed", "label", "expected"}
_IN_THE_UNIT |= {"lead", "lead_low", "lead_high"}


class Table(dict[str, np.ndarray]):
    """Columns by name. It is a dict, so `pandas.DataFrame(table)` takes it, as polars does.

    Attributes:
        title: What it shows.
        unit: What its estimates are of.
    """

    def __init__(
        self,
        columns: Mapping[str, Any],
        title: str,
        unit: str = "",
        chart: str = "intervals",
        along: str = "",
    ) -> None:
        super().__init__({name: _as_column(values) for name, values in columns.items()})
        self.title, self.unit, self._chart, self._along = title, unit, chart, along

    @property
    def num_rows(self) -> int:
        return len(next(iter(self.values())))

    def take(self, rows: Any) -> "Table":
        """The rows that positions, a slice or a mask select."""
        columns = {name: values[rows] for name, values in self.items()}
        return Table(columns, self.title, self.unit, self._chart, self._along)

    def plot(self, ax: Any = None) -> Any:
        """Draw on `ax` or on a new figure, and return the axes. It needs matplotlib."""
        from ssmtl_jax._display import charts

        if not self._chart:
            raise ValueError("This table is a list, and has no plot.")
        ax = getattr(charts, self._chart)(self, self.title, self.unit, ax)
        if self._along:
            ax.set_xlabel(charts.wrapped(self._along, 60))
        return ax

    def __repr__(self) -> str:
        return f"{printable(self._heading)}\n{self._formatted('simple')}"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))  # IPython would show any dict as a dict.

    def _repr_html_(self) -> str:
        return as_html(f"<b>{html.escape(self._heading)}</b>{self._formatted('html')}")

    @property
    def _heading(self) -> str:
        return f"{self.title}. {self.unit}" if self.unit else self.title

    def _formatted(self, style: str) -> str:
        """A long table shows its two ends. `tabulate` escapes HTML."""
        is_long, half = self.num_rows > _MOST_ROWS, _MOST_ROWS // 2
        shown = self.take(np.r_[:half, -half:0] if is_long else slice(None))
        cells = (_cells(own, shown._alike(name), name == "value") for name, own in shown.items())
        rows = [*zip(*cells, strict=True)]
        if not rows:
            return "(none)" if style == "simple" else "<p>(none)</p>"
        if is_long:
            rows.insert(half, (f"({self.num_rows - _MOST_ROWS:,} more)",))
        sides = ["right" if values.dtype.kind in "if" else "left" for values in self.values()]
        return str(tabulate(rows, list(self), style, disable_numparse=True, colalign=sides))

    def _alike(self, name: str) -> np.ndarray:
        """The values that share that column's unit, and so its decimals."""
        if name not in _IN_THE_UNIT or self[name].dtype.kind != "f":
            return self[name]
        found = [own for key, own in self.items() if key in _IN_THE_UNIT and own.dtype.kind == "f"]
        return np.concatenate(found)


def as_html(content: str) -> str:
    """These classes keep a notebook from reading dollar signs as mathematics."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{content}</div>'


def _as_column(values: Any) -> np.ndarray:
    """A list of mixed types keeps them, where NumPy would make all of them text."""
    if isinstance(values, np.ndarray) or {*map(type, values)} <= {int, float, np.float64}:
        return np.asarray(values)
    return np.fromiter(values, object)


def _cells(values: np.ndarray, alike: np.ndarray, names_blanks: bool) -> list[str]:
    if values.dtype.kind == "M":
        return np.datetime_as_string(values, "auto").tolist()
    if values.dtype.kind != "f":
        return ["" if value is None else shortened(value, _MOST_CHARACTERS) for value in values]
    finite = np.abs(alike[np.isfinite(alike)])
    largest = finite.max(initial=0) or 1
    decimals = max(0, 2 - int(np.floor(np.log10(largest / 3)))) if (finite % 1).any() else 0
    decimals = min(decimals, 3) if largest > 0.03 else decimals
    style = f"z{',' * int(largest >= 1e4)}.{decimals}f" if decimals < 8 else ".2e"
    return [
        "(blank)" * names_blanks if np.isnan(value) else format(value, style) for value in values
    ]
