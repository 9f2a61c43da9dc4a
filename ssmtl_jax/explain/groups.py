"""Each group's mean, share or total, from its labels and from draws of its other rows."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from sklearn.utils import check_random_state

from ssmtl_jax import limits
from ssmtl_jax._core.arrays import group_rows, host_rng
from ssmtl_jax._core.calls import public_call
from ssmtl_jax._core.progress import tracked
from ssmtl_jax._core.shapes import Column, Mask, Positions
from ssmtl_jax.adaptive.ensemble import with_fitted_classes
from ssmtl_jax.adaptive.inputs.likelihoods import LIKELIHOODS
from ssmtl_jax.adaptive.predicting.queries import Query
from ssmtl_jax.data.columns import check_aligned, read_weights
from ssmtl_jax.data.groups import read_groups
from ssmtl_jax.data.settings import check_choice, check_count, read_tails
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.explain.calculations.populations import MAX_GROUPS, draw_populations
from ssmtl_jax.explain.calculations.selection import find_selection
from ssmtl_jax.explain.group_estimates import GroupEstimates, ranks, summarized
from ssmtl_jax.explain.subject import Subject, read_subject

_MOST_DRAWS = 10_000


@public_call
def group_means(
    model: Any,
    X: Any,
    y: Any = None,
    task: Any = None,
    *,
    by: Any = None,
    statistic: Any = "mean",
    above: float | None = None,
    below: float | None = None,
    weights: Any = None,
    output: Any = None,
    of_class: Any = None,
    level: float = 0.9,
    count: int = 500,
    random_state: Any = 0,
) -> GroupEstimates:
    """The target's mean over each group's rows of `X`, or a class's share of them.

    Args:
        y: The labels that are known, as in `fit`. They count as they are, and only the other rows
            are drawn. For the model to learn from them too, fit or update it with them.
        by: By default the task. Or a column of `X`, a list of columns, a group for each row, or
            `[]` for the whole table.
        statistic: "mean", "total", or a function of a group's values, such as `np.median`. With
            `weights`, a function gets those too.
        above: For the share of rows above this value, or with "total" their number. `below` is
            alike, and both together give the share between them.
        weights: How many of the population each row stands for.
        output: As in `importances`, like `of_class` and `level`.
        count: The number of joint draws.

    Returns:
        For each group, its `rows` and `labels`; what its labels alone give, as `observed`; an
        `estimate`, `low` and `high`; and its `rank` from the top, with `rank_low` and `rank_high`.

    Example:
        >>> from ssmtl_jax.estimators import AdaptiveMTLRegressor
        >>> X, shop = np.random.default_rng(0).normal(size=(60, 2)), np.repeat(["a", "b"], 30)
        >>> y = np.where(np.arange(60) % 3, np.nan, X[:, 0] + 5 * (shop == "b"))
        >>> found = group_means(AdaptiveMTLRegressor().fit(X, y, shop), X, y, shop)
        >>> found["rank"].tolist(), found.difference("b", "a")["probability"].tolist()
        ([2, 1], [1.0])
    """
    subject = read_subject(model, output, of_class)
    if not callable(statistic):
        check_choice("statistic", statistic, ("mean", "total"))
    check_count("count", count, 20, _MOST_DRAWS)
    read_tails(level)
    counted, what = _what_counts(subject, above, below)
    tasks = model._read_as_fitted(X, model._numbers(y), task)
    tasks = with_fitted_classes(subject.model, tasks) if tasks.labeled.any() else tasks
    names, group = _task_groups(tasks) if by is None else read_groups(by, X, tasks.num_rows)
    sizes, number = np.bincount(group), subject.quantity.output
    limits.check_count(len(sizes), MAX_GROUPS, "groups", "Check that `by` is not a row id.")
    limits.check_memory(48.0 * len(sizes) * count, "Ranking these groups", "Lower the count.")
    check_aligned(X=X, weights=weights)
    weights = None if weights is None else read_weights(weights, tasks.num_rows, "weights")
    if (is_empty := np.bincount(group, weights) == 0).any():
        row = np.argmax(is_empty[group])
        raise ValueError(f"All weights in the group of row {row} are zero. Leave its rows out.")

    of_groups = _statistic(statistic, group, weights, np.ones(len(group), bool))
    key = jax.random.key(check_random_state(random_state).randint(2**31 - 1))
    query, shifts = Query(subject.model, tasks), None
    if not tasks.has_label[:, number].all() and (selection := find_selection(subject.model, tasks)):
        query = Query(subject.model, tasks, predictor=selection.predictor)
        shifts = selection.shifts(query.tasks, *subject.quantity, count, host_rng(key))
    populations = tracked(
        draw_populations(query, number, group, key, count, shifts), "drawing", count
    )
    draws = np.column_stack([of_groups(counted(values)) for values in populations])
    if not (is_finite := np.isfinite(draws).all(axis=1)).all():
        row = np.argmax(~is_finite[group])
        raise ValueError(f"The statistic is not finite in the group of row {row}.")

    labels = _as_values(subject, tasks)
    observed = _statistic(statistic, group, weights, ~np.isnan(labels))(counted(labels))
    columns = {
        "rows": sizes,
        "labels": np.bincount(group, tasks.has_label[:, number]).astype(int),
        "observed": observed,
        **summarized(draws, level),
        **ranks(draws, level),
    }
    names = {f"{name}_" if name in columns else str(name): own for name, own in names.items()}
    title = f"Estimates by {', '.join(names)}" if names else "An estimate for the whole table"
    unit = _unit(statistic, what, output)
    return GroupEstimates((names or {"group": ["all"]}) | columns, title, unit, draws, level)


def _task_groups(tasks: Tasks) -> tuple[dict[Any, Column], Positions]:
    present, group = np.unique_inverse(tasks.index)
    order = np.argsort(tasks.ids[present], kind="stable")  # New tasks come after the fitted ones.
    return {"task": tasks.ids[present[order]]}, np.argsort(order)[group]


def _what_counts(
    subject: Subject, above: float | None, below: float | None
) -> tuple[Callable[[Column], Column], str | None]:
    """What each row adds, from its label; and which rows are counted, in words, if some are."""
    labeled, (output, position) = subject.model.labeled, subject.quantity
    ends = {name: end for name, end in (("above", above), ("below", below)) if end is not None}
    if labeled.classes is not None:
        if ends:
            raise ValueError("above and below are for numbers. For a class, pass of_class.")
        name = labeled.output_classes[output].item(position)
        return lambda values: values == position, f"that are {name!r}"
    if not ends:
        return lambda values: values, None
    low, high = float(ends.get("above", -np.inf)), float(ends.get("below", np.inf))
    if not low < high:
        raise ValueError(f"No value is above {low:g} and below {high:g}.")
    words = " and ".join(f"{name} {float(end):g}" for name, end in ends.items())
    return lambda values: (low < values) & (values < high), words


def _as_values(subject: Subject, tasks: Tasks) -> Column:
    """Each label as one number, or NaN if there is none or it has no one value."""
    output = subject.quantity.output
    labels = np.where(tasks.has_label[:, output], tasks.label_matrix[:, output], np.nan)
    if tasks.further_parts is None:
        return labels
    likelihood = LIKELIHOODS[subject.model.training.recipe.target]
    low, high = likelihood.ends(np.c_[labels, tasks.further_parts]).T
    return np.where(low == high, low, np.nan)


def _statistic(
    statistic: Any, group: Positions, weights: Column | None, is_used: Mask
) -> Callable[[Column], Column]:
    """From all rows' values to each group's statistic, as its used rows give it, or NaN."""
    each = np.ones(len(group)) if weights is None else weights
    used = each * is_used
    if callable(statistic):
        members = [rows[used[rows] > 0] for _, rows in group_rows(group)]
        return functools.partial(_apply, statistic, members, weights)
    shares = np.bincount(group, used).astype(float)
    if statistic == "total":
        shares /= np.bincount(group, each)
    shares[shares == 0] = np.nan
    return lambda values: np.bincount(group, np.where(is_used, values, 0) * used) / shares


def _apply(
    function: Callable[..., Any], members: list[Positions], weights: Column | None, values: Column
) -> Column:
    given = [values.astype(float)] if weights is None else [values.astype(float), weights]
    return np.array(
        [
            float(function(*(own[rows] for own in given))) if len(rows) else np.nan
            for rows in members
        ]
    )


def _unit(statistic: Any, what: str | None, output: Any) -> str:
    if callable(statistic):
        name = getattr(statistic, "__name__", "")
        unit = name.capitalize() if name.isidentifier() else "Statistic"
    elif what is None:
        unit = statistic.capitalize()
    else:
        unit = f"{'Share' if statistic == 'mean' else 'Number'} of rows {what}"
    return unit if output is None else f"{unit} in {output}"
