"""Axes whose names are the user's, however many and long they are."""

from collections.abc import Sequence
from typing import Any

from ssmtl_jax._core.arrays import thinned
from ssmtl_jax._display.names import printable, shortened

try:
    from matplotlib import pyplot as plt
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
except ImportError as error:
    raise ImportError("Plots need matplotlib: pip install matplotlib") from error

BLUE, RED = "#2166ac", "#b2182b"
MAX_TICKS = 40
MAX_NAME_LENGTH = 24


def axes_or_new(ax: Axes | None, height: float = 5.4) -> Axes:
    return plt.subplots(figsize=(6.4, height), layout="constrained")[1] if ax is None else ax


def plain(name: Any) -> str:
    """Keep matplotlib from reading a user's dollar signs as mathematics."""
    return printable(name).replace("$", r"\$")


def name_ticks(
    axis: Axis, names: Sequence[Any], may_turn: bool = False, most: int = MAX_TICKS
) -> None:
    shown = thinned(range(len(names)), most)
    labels = [shortened(names[position], MAX_NAME_LENGTH) for position in shown]
    angle = 90 if may_turn and max(map(len, labels), default=0) * len(labels) > 44 else 0
    size = "small" if len(labels) <= 20 else "x-small"
    axis.set_ticks(shown, [plain(label) for label in labels], rotation=angle, fontsize=size)
