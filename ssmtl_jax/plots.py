"""Plots. Each draws on the `ax` that it is given, or on a new figure, and returns the axes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Shaped

from ssmtl_jax._core.shapes import Array, Positions
from ssmtl_jax._display.axes import BLUE, RED, Axes, axes_or_new, name_ticks, plain
from ssmtl_jax.columns import Index, Time
from ssmtl_jax.data.columns import as_column, check_aligned, missing_entries
from ssmtl_jax.data.ids import locate_ids
from ssmtl_jax.data.targets import recode
from ssmtl_jax.data.tasks import Tasks, make_tasks

_MAX_HINTON_TASKS = 40
_MAX_PANELS = 12
_NO_SIDE = 2
_NO_SIGN = 0.2  # A correlation nearer zero than this is drawn without one.


def plot_learning_curves(
    label_counts: Sequence[int],
    scores: Mapping[str, Array],
    *,
    styles: Mapping[str, Mapping[str, Any]] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Mean score against labels per task, with error bars of one standard deviation.

    Args:
        label_counts: (counts,).
        scores: For each curve's name, (counts, trials), with NaN where there is none.
        styles: For a curve's name, keyword arguments of `Axes.errorbar`.
    """
    ax = axes_or_new(ax)
    counts = np.asarray(label_counts, float)
    gap = np.diff(np.sort(counts)).min() if len(counts) > 1 else 1
    # Curves are shifted a little sideways, so that their error bars do not hide one another.
    shifts = (np.arange(len(scores)) - (len(scores) - 1) / 2) * 0.35 * gap / len(scores)
    curves = []
    for shift, (name, values) in zip(shifts, scores.items(), strict=True):
        style = {"marker": "o", "markersize": 4, "capsize": 2, "elinewidth": 0.7}
        style.update((styles or {}).get(name, {}), label=plain(name))
        has_score = ~np.isnan(values).all(axis=1)
        values = np.asarray(values)[has_score]
        mean, deviation = np.nanmean(values, axis=1), np.nanstd(values, axis=1)
        curves.append(ax.errorbar(counts[has_score] + shift, mean, deviation, **style))  # type: ignore
    ax.set(xlabel="Labels per task", ylabel="AUC", xticks=counts)
    ax.grid(alpha=0.3)
    ax.legend(curves, [plain(name) for name in scores], fontsize="small")
    return ax


def plot_hinton(
    matrix: Shaped[Array, "n n"], names: Sequence[Any] | None = None, *, ax: Axes | None = None
) -> Axes:
    """A square of area |entry| for each entry of `matrix`, red where it is negative."""
    from matplotlib.collections import PolyCollection

    ax, matrix = axes_or_new(ax), _square(matrix, names)
    rows, columns = np.indices(matrix.shape).reshape(2, -1)
    half_sides = 0.46 * np.sqrt(np.abs(matrix.ravel()) / (np.abs(matrix).max() or 1))
    corners = half_sides[:, None, None] * np.array([[-1, -1], [-1, 1], [1, 1], [1, -1]])
    squares = np.stack([columns, rows], axis=1)[:, None] + corners
    colours = np.where(matrix.ravel() < 0, RED, BLUE).tolist()
    ax.add_collection(PolyCollection(list(squares), facecolors=colours, linewidths=0))
    ax.set(xlim=(-0.6, len(matrix) - 0.4), ylim=(len(matrix) - 0.4, -0.6), aspect="equal")
    _name_both_axes(ax, range(1, len(matrix) + 1) if names is None else names)
    return ax


def plot_sharing(model: Any, *, cluster: bool | None = None, ax: Axes | None = None) -> Axes:
    """A fitted estimator's `sharing_`, with its task names.

    Up to 40 tasks get a Hinton diagram, and more a heat map.

    Args:
        cluster: Whether to put similar tasks next to each other. Default: in the heat map only.
    """
    matrix, names = np.asarray(model.sharing_, float), np.asarray(model.tasks_)
    is_large = len(names) > _MAX_HINTON_TASKS
    if (is_large if cluster is None else cluster) and len(names) > 2:
        from scipy.cluster.hierarchy import leaves_list, linkage

        order = leaves_list(linkage(1 - matrix[np.triu_indices(len(names), 1)].clip(max=1), "ward"))
        matrix, names = matrix[np.ix_(order, order)], names[order]
    if is_large:
        ax = axes_or_new(ax)
        colours, low = ("RdBu", -1) if matrix.min() < 0 else ("Blues", min(matrix.min(), 0.9))
        image = ax.imshow(matrix, cmap=colours, vmin=low, vmax=1, interpolation="nearest")
        ax.figure.colorbar(image, ax=ax, shrink=0.8)
        _name_both_axes(ax, names.tolist())
    else:
        ax = plot_hinton(matrix, names.tolist(), ax=ax)
        ax.set_xlabel(_with_colour_key("Area: strength", matrix))
    ax.set_title("Sharing between tasks")
    return ax


def plot_view_inclusion(model: Any, *, of_class: Any = None, ax: Axes | None = None) -> Axes:
    """A fitted NOTAM² estimator's probability that each view is used, beside its prior.

    Args:
        of_class: The class to show, against the rest. Default: the mean over the classes.
    """
    ax, names = axes_or_new(ax), model.views_
    used = model.view_inclusion_ if of_class is None else model._draws_of(of_class).view_inclusion
    ax.barh(range(len(names)), used, color=BLUE)
    prior = 1 - getattr(model, "spike_probability", 0.5)
    ax.axvline(prior, color="0.3", linestyle="--", linewidth=1)
    name_ticks(ax.yaxis, names)
    ax.set(
        xlim=(0, 1), ylim=(len(names) - 0.5, -0.5), title=_for_class("Use of the views", of_class)
    )
    ax.set_xlabel("Posterior probability (dashed: prior)")
    return ax


def plot_view_links(model: Any, *, of_class: Any = None, ax: Axes | None = None) -> Axes:
    """The probability that two views' features are tied one to one.

    One half means that the labels say nothing. A likelier link is blue, or red for opposite signs,
    if the views' correlation is clearly not zero. `of_class` is as in `plot_view_inclusion`.
    """
    from matplotlib.colors import to_rgb

    ax, links, correlations = (
        axes_or_new(ax),
        np.asarray(model.view_links_),
        model.view_correlations_,
    )
    if of_class is not None:
        draws = model._draws_of(of_class)
        links, correlations = draws.link_probabilities, draws.mean_view_correlations
    is_pair = ~np.eye(len(links), dtype=bool)
    signs = np.sign(correlations) * (is_pair & (links > 0.5) & (np.abs(correlations) > _NO_SIGN))
    hues = np.array([to_rgb(colour) for colour in (RED, "0.4", BLUE)])[signs.astype(int) + 1]
    ax.imshow(np.dstack([hues, links * is_pair]))
    for row, column in np.argwhere(is_pair & (len(links) <= 10)):
        colour = "white" if links[row, column] > 0.7 else "black"
        ax.text(column, row, f"{links[row, column]:.2f}", ha="center", va="center", color=colour)
    _name_both_axes(ax, model.views_)
    ax.set_xlabel("Probability (0.5: no finding)\nBlue: alike. Red: opposed. Grey: no clear sign")
    ax.set_title(_for_class("Links between views", of_class))
    return ax


def _for_class(title: str, of_class: Any) -> str:
    return title if of_class is None else plain(f"{title}: {of_class}")


def plot_task(
    X: Array,
    y: Array,
    probability: Callable[[np.ndarray], Array] | None = None,
    *,
    labeled: Array | None = None,
    classes: Sequence[Any] | None = None,
    title: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """One task's two-dimensional rows, and a decision boundary.

    Args:
        X: (rows, 2).
        y: (rows,), of two classes. Rows with NaN or None are grey.
        probability: Maps points (n, 2) to the probability of the second class (n,).
        labeled: (rows,), which rows to ring. Default: those with a label, if some have none.
        classes: The two classes, sorted, for a task whose labels show only one. Without them a
            lone 0, 1, -1, False or True is drawn as usual, and any other class in black.
    """
    from matplotlib.colors import ListedColormap

    check_aligned(X=X, labeled=labeled)
    has_label = y is not None and not missing_entries(as_column(y, "y")).all()
    tasks = make_tasks(X, y if has_label else None)
    points, ax = tasks.features, axes_or_new(ax)
    if points.shape[1] != 2 or tasks.labels.max() > 1:
        raise ValueError(f"plot_task needs two features and two classes; X is {points.shape}.")
    if probability is not None:
        margin = 0.08 * np.ptp(points, axis=0) + 1e-6
        grid = np.meshgrid(*np.linspace(points.min(0) - margin, points.max(0) + margin, 120).T)
        values = np.reshape(probability(np.reshape(grid, (2, -1)).T), grid[0].shape)
        ax.contourf(*grid, values, [0, 0.5, 1], cmap=ListedColormap([RED, BLUE]), alpha=0.1)
        if values.min() < 0.5 < values.max():
            ax.contour(*grid, values, [0.5], colors="black", linewidths=1)
    labels = _sides(tasks, classes)
    styles = (-1, "0.6", "."), (0, RED, "o"), (1, BLUE, "*"), (_NO_SIDE, "black", "s")
    for label, colour, marker in styles[: 3 + (_NO_SIDE in labels)]:
        across, up = points[labels == label].T
        ax.scatter(across, up, s=14, c=colour, marker=marker, linewidths=0.3)
    ringed = tasks.labeled & ~tasks.labeled.all() if labeled is None else np.asarray(labeled)
    ax.scatter(points[ringed, 0], points[ringed, 1], s=70, facecolors="none", edgecolors="black")
    if title is not None:
        ax.set_title(plain(title))
    return ax


def _sides(tasks: Tasks, classes: Sequence[Any] | None) -> Positions:
    """Each row's class: 0 or 1, -1 without a label, and `_NO_SIDE` if it could be either."""
    if classes is not None and tasks.labeled.any():
        return recode(tasks.labels, tasks.classes, np.asarray(classes))
    if len(tasks.classes) != 1:
        return tasks.labels
    return np.where(tasks.labeled, {-1: 0, 0: 0, 1: 1}.get(tasks.classes.item(0), _NO_SIDE), -1)


def _square(matrix: Array, names: Sequence[Any] | None) -> np.ndarray:
    matrix = np.asarray(matrix, float)
    size = len(matrix) if names is None else len(names)
    if matrix.shape != (size, size):
        raise ValueError(f"Expected a matrix of shape ({size}, {size}), not {matrix.shape}.")
    return matrix


def _with_colour_key(label: str, signed: np.ndarray) -> str:
    return f"{label}. Blue: alike. Red: opposed" if (signed < 0).any() else label


def _name_both_axes(ax: Axes, names: Sequence[Any]) -> None:
    name_ticks(ax.xaxis, names, may_turn=True)
    name_ticks(ax.yaxis, names)


def plot_forecast(
    model: Any, X: Any, y: Any, task: Any = None, *, tasks: Any = None, level: float = 0.9
) -> list[Axes]:
    """A panel for each task, with its labels in `y`, its predictions for `X`, and their band.

    Args:
        model: An `AdaptiveMTLRegressor` that was fitted on a table with a time column.
        tasks: The ids of those to show. Default: the first twelve.
    """
    from matplotlib import pyplot as plt

    kinds, rows = (
        model.table_kinds_.among_features(),
        model._read_labels(X, model._numbers(y), task, None),
    )
    if not (columns := kinds.positions(Index)) or hasattr(model, "outputs_"):
        raise ValueError("This needs one output, and a column whose kind is 'time'.")
    column = columns[0] if kinds.time_column is None else kinds.time_column
    shown = np.unique(rows.index)[:_MAX_PANELS]
    if tasks is not None:
        shown = locate_ids(rows.ids, np.asarray(tasks))[1]
    if not np.isin(shown, rows.index).all():
        raise ValueError(f"tasks must list tasks that have rows in X, not {tasks!r}.")
    times, mean = rows.column(column), model.predict(X, task)
    along = (times * 86_400).astype("datetime64[s]") if isinstance(kinds[column], Time) else times
    low, high = model.predict_interval(X, task, level).T
    across = min(len(shown), 3)
    down = -(-len(shown) // across)
    figure = plt.figure(figsize=(4 * across, 0.4 + 2.2 * down), layout="constrained")
    for place, position in enumerate(shown, 1):
        own = np.flatnonzero(rows.index == position)
        own, ax = own[np.argsort(times[own])], figure.add_subplot(down, across, place)
        ax.fill_between(along[own], low[own], high[own], color=BLUE, alpha=0.2, linewidth=0)
        ax.plot(along[own], mean[own], color=BLUE, linewidth=1.2)
        ax.plot(along[own], rows.labels[own], ".", color="0.15", markersize=3)
        ax.set_title(plain(str(rows.ids[position])[:40]), fontsize="medium")
        ax.tick_params(axis="x", labelrotation=30 * (along is not times))
    figure.supxlabel(plain(str(list(model.column_kinds_)[column])), fontsize="medium")
    return figure.axes
