"""The paper's Figures 2 and 3."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import pyplot as plt

from experiments.ssmtl.protocol import PROPOSED, TWELVE, Results, Variant
from ssmtl_jax import plots

_COLOURS = {"independent": "#1b9e77", "pooled": "#d95f02", "soft_dp": "#2166ac"}


def _style(variant: Variant) -> dict[str, Any]:
    return {
        "color": _COLOURS[variant.prior],
        "linestyle": "-" if variant.semi_supervised else "--",
        "marker": "o" if variant.basis == "rbf" else "s",
        "markerfacecolor": None if variant.semi_supervised else "white",
    }


def _curves(
    ax: Any, results: Results, variants: Sequence[Variant], extra: dict[str, np.ndarray]
) -> None:
    scores = {str(variant): results.curve(variant) for variant in variants} | extra
    styles = {str(variant): _style(variant) for variant in variants}
    styles |= {name: {"color": "black", "marker": "D"} for name in extra}
    if len({variant.basis for variant in variants}) > 1:
        styles[str(PROPOSED)]["color"] = "#762a83"
    plots.plot_learning_curves(list(results.sharing), scores, styles=styles, ax=ax)
    ax.legend(loc="lower right", fontsize="x-small")


def _hinton(ax: Any, results: Results, panel: str) -> None:
    labels = max(results.sharing)
    plots.plot_hinton(results.sharing[labels].mean(axis=0), ax=ax)
    ax.set(title=f"({panel}) Mean sharing at {labels} labels", xlabel="Task", ylabel="Task")


def figure_two(results: Results, variants: Sequence[Variant]) -> Any:
    figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.8), layout="constrained")
    _curves(left, results, variants, {})
    left.set_title("(a) Six simulated tasks")
    _hinton(right, results, "b")
    return figure


def figure_three(results: Results, extra: dict[str, np.ndarray]) -> Any:
    figure, axes = plt.subplots(1, 3, figsize=(16, 5.4), layout="constrained")
    axes[1].sharey(axes[0])
    _curves(axes[0], results, [*TWELVE[:6], PROPOSED], extra)
    _curves(axes[1], results, TWELVE[6:], extra)
    axes[0].set_title("(a) Linear classifiers, and the paper's proposal")
    axes[1].set_title("(b) RBF classifiers")
    _hinton(axes[2], results, "c")
    return figure
