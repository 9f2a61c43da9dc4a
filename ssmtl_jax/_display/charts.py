"""How each kind of `Table` is drawn. Its first column names the rows."""

import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np

from ssmtl_jax._display.axes import (
    BLUE,
    MAX_NAME_LENGTH,
    MAX_TICKS,
    RED,
    Axes,
    axes_or_new,
    name_ticks,
    plain,
)
from ssmtl_jax._display.names import shortened

Columns = Mapping[str, np.ndarray]

_NAMED_CURVES = 8
_BANDED_CURVES = 4
_MOST_NAMED_ROWS, _ROW_HEIGHT = 100, 0.13  # in inches


def intervals(table: Columns, title: str, unit: str, ax: Axes | None) -> Axes:
    """A dot and its interval for each row, from the top down."""
    keys = list(table.values())[: list(table).index("estimate")]
    names, estimates = keys[0], table["estimate"]
    if len(set(names.tolist())) < len(names):  # Such as a slope in each task.
        names = np.array([f"{first}, {second}" for first, second in zip(*keys[:2], strict=True)])
    ax, places = _with_rows(ax, names, title, unit), np.arange(len(names))
    size = 1.0 if len(names) <= 2 * MAX_TICKS else 0.4
    colours = np.where(estimates < 0, RED, BLUE).tolist()
    if "low" in table:
        ax.hlines(places, table["low"], table["high"], colours, linewidth=1.5 * size, alpha=0.6)
    ax.scatter(estimates, places, 20 * size**2, colours, zorder=3)
    ax.axvline(0, color="0.3", linewidth=0.8)
    return ax


def caterpillar(table: Columns, title: str, unit: str, ax: Axes | None) -> Axes:
    """Groups from the top down, beside their labels' values. Columns before `rows` name them."""
    order = np.argsort(-table["estimate"], kind="stable")
    keys = [own[order].astype(str) for own in list(table.values())[: list(table).index("rows")]]
    ax = _with_rows(ax, [*map(", ".join, zip(*keys, strict=True))], title, unit)
    places, size = np.arange(len(order)), 1.0 if len(order) <= 2 * MAX_TICKS else 0.5
    ax.hlines(
        places, table["low"][order], table["high"][order], BLUE, linewidth=1.5 * size, alpha=0.6
    )
    ax.scatter(table["estimate"][order], places, 20 * size**2, BLUE, zorder=3, label="Estimate")
    if table["labels"].any():
        observed = table["observed"][order]
        ax.scatter(observed, places, 20 * size**2, RED, marker="x", lw=size, label="Labels alone")
        ax.legend(fontsize="small", framealpha=0.5, loc="lower right")
    return ax


def parts(table: Columns, title: str, unit: str, ax: Axes | None) -> Axes:
    """A waterfall from the first row, which is the start, to the sum of all."""
    steps, ends = table["estimate"][1:], np.cumsum(table["estimate"])
    pairs = zip(table["part"], table["value"], strict=True)
    names = [part if value is None else f"{part} = {value}" for part, value in pairs]
    ax, places = _with_rows(ax, [*names, "prediction"], title, unit), np.arange(1, len(ends))
    ax.barh(places, steps, 0.7, ends[:-1], color=np.where(steps < 0, RED, BLUE).tolist(), alpha=0.7)
    low, high = (ends[:-1] + table[end][1:] for end in ("low", "high"))
    ax.hlines(places, low, high, "0.2", linewidth=1)
    ax.scatter(ends[[0, -1]], [0, len(ends)], 30, "black", zorder=3)
    ax.vlines(ends, np.arange(len(ends)), np.arange(len(ends)) + 1, "0.6", linewidth=0.6)
    ax.use_sticky_edges = False
    return ax


def curves(table: Columns, title: str, unit: str, ax: Axes | None) -> Axes:
    """Estimates along a column's values. If another column comes first, a curve for each of it."""
    *before, along = [name for name in table if name not in ("rows", "estimate", "low", "high")]
    groups = table[before[0]] if before else np.zeros(len(table[along]))
    names = list(dict.fromkeys(groups.tolist()))
    x, ax = table[along][groups == groups[0]], axes_or_new(ax, 4.4)
    mean, low, high = (table[c].reshape(len(names), -1) for c in ("estimate", "low", "high"))
    is_line = x.dtype.kind in "ifM"
    if not is_line:
        name_ticks(ax.xaxis, x.tolist(), may_turn=True)
    # Of many curves, those that stray furthest from the rest are named.
    straying = np.abs(mean - mean.mean(axis=0)).max(axis=1)
    named = np.sort(np.argsort(-straying)[: _NAMED_CURVES if len(names) <= _NAMED_CURVES else 4])
    places, handles = x if is_line else np.arange(len(x)), []
    if len(named) < len(names):
        ax.plot(places, mean.T, color="0.5", linewidth=0.6, alpha=min(0.5, 12 / len(names)))
    for turn, own in enumerate(named):
        colour = f"C{turn}" if before else BLUE
        if is_line:
            handles += ax.plot(x, mean[own], ".-", color=colour)
            if len(names) <= _BANDED_CURVES:
                ax.fill_between(x, low[own], high[own], color=colour, alpha=0.15, linewidth=0)
        else:
            shifted = places + 0.5 * (turn - (len(named) - 1) / 2) / len(named)
            handles += ax.plot(shifted, mean[own], "o", color=colour, markersize=4)
            ax.vlines(shifted, low[own], high[own], colour, alpha=0.6)
    if before:
        labels = [plain(shortened(names[own], MAX_NAME_LENGTH)) for own in named]
        ax.legend(handles, labels, fontsize="small", framealpha=0.5)
    if x.dtype.kind == "M":
        ax.tick_params(axis="x", labelrotation=30)
    if along == "value":
        ax.axhline(0, color="0.3", linewidth=0.8, zorder=1)
    if is_line and not before and np.isnan(x[-1]):
        ax.legend([ax.axhline(mean[0, -1], color=RED, linestyle=":")], ["blank"], fontsize="small")
    ax.set_ylabel(wrapped(unit, 45))
    ax.set_title(wrapped(title, 55))
    ax.grid(alpha=0.3)
    return ax


def calibration(table: Columns, title: str, unit: str, ax: Axes | None) -> Axes:
    ax, stated = axes_or_new(ax, 4.4), table["stated"]
    ax.axline((stated[0], stated[0]), slope=1, color="0.5", linewidth=0.8)
    ax.vlines(stated, table["low"], table["high"], BLUE, alpha=0.6)
    ax.plot(stated, table["observed"], "o", color=BLUE)
    ax.set(xlabel="Stated probability", ylabel="Observed share", title=wrapped(title, 55))
    return ax


def _with_rows(ax: Axes | None, names: Any, title: str, unit: str) -> Axes:
    """A new figure is as tall as its names need. On given axes, it names as many as fit."""
    named = len(names) if len(names) <= _MOST_NAMED_ROWS else MAX_TICKS
    ax = axes_or_new(ax, 1.6 + max(min(0.26 * len(names), 5.4), _ROW_HEIGHT * named))
    inches = ax.get_position().height * ax.figure.bbox.height / ax.figure.dpi
    name_ticks(
        ax.yaxis, list(names), most=max(MAX_TICKS, min(named, int(1.5 * inches / _ROW_HEIGHT)))
    )
    ax.set(ylim=(len(names) - 0.4, -0.6), xlabel=wrapped(unit, 50))
    ax.set_title(wrapped(title, 45))
    ax.grid(axis="x", alpha=0.3)
    return ax


def wrapped(text: str, width: int) -> str:
    return "\n".join(map(plain, textwrap.wrap(text, width, max_lines=3)))
