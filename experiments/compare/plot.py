"""The usual plot of a suite: each rival's score beside ours, and everyone's time."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import pyplot as plt
from matplotlib import ticker

from experiments.compare import pairs
from experiments.compare.suite import OURS, Suite

_MARKERS = "osD^v<>PXh"


def plot(suite: Suite, scores: pd.DataFrame) -> Any:
    metric, cases = suite.metric, dict(list(scores.groupby("case", sort=False)))
    others = [method for method in scores.method.unique() if method != OURS]
    size = 11, 1.8 + (0.25 + 0.06 * len(others)) * len(cases)
    drawing, (left, right) = plt.subplots(1, 2, figsize=size, sharey=True, layout="constrained")
    marks = {}
    for row, own in enumerate(cases.values()):
        draws = pairs.by_method(own, metric.name)
        seconds = pairs.by_method(own, "seconds").median()
        (marks[OURS],) = right.plot(seconds[OURS], row, "k*", markersize=11)
        for number, method in enumerate(others):
            if method not in draws:
                continue
            place = row + 0.8 * ((number + 0.5) / len(others) - 0.5)
            style = {"marker": _MARKERS[number % 10], "color": f"C{number}", "markersize": 5}
            ends = np.array(pairs.paired(metric, draws[method], draws[OURS]).interval)
            ends = np.exp(ends) if metric.has_units else ends
            left.plot(ends[1:], [place] * 2, color=style["color"], linewidth=1)
            left.plot(ends[0], place, **style)
            (marks[method],) = right.plot(seconds[method], place, linestyle="", **style)
    left.axvline(int(metric.has_units), color="black", linewidth=1)
    relation, side = "over" if metric.has_units else "less", "right" if metric.is_loss else "left"
    left.set(
        title=f"Its {metric.name} {relation} ours, with 95% intervals",
        xlabel=f"To the {side} of the line, ours is better",
        xscale="log" if metric.has_units else "linear",
        ylim=(len(cases) - 0.5, -0.5),
    )
    names = [f"{case} (held back)" if case in suite.reported else case for case in cases]
    left.set_yticks(range(len(cases)), names)
    right.set(title="Seconds to fit and predict", xscale="log")
    for ax in (left, right):
        if ax.get_xscale() == "log":
            ax.xaxis.set_major_locator(_log_ticks(*ax.get_xlim()))
            ax.xaxis.set_major_formatter("{x:g}")
            ax.xaxis.set_minor_formatter(ticker.NullFormatter())
        for row in range(0, len(cases), 2):
            ax.axhspan(row - 0.5, row + 0.5, color="0.94", zorder=0)
    drawing.legend(marks.values(), marks, loc="outside lower center", ncols=5)
    return drawing


def _log_ticks(low: float, high: float) -> ticker.Locator:
    """Few enough for their labels to fit, however wide the range."""
    if high < 8 * low:
        return ticker.MaxNLocator(6)
    return ticker.LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,))
