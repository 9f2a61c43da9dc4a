"""How much the groups differ: a mixed model's variance components."""

from typing import Any

import numpy as np
from scipy.special import ndtri

from ssmtl_jax._display.table import Table
from ssmtl_jax.adaptive.additive.solvers.components import levels_of
from ssmtl_jax.data.settings import check_choice, read_tails
from ssmtl_jax.explain.calculations.mixed.design import (
    CURVE,
    Background,
    Regressor,
    varies_within,
)
from ssmtl_jax.explain.calculations.mixed.equations import NOISE
from ssmtl_jax.explain.calculations.mixed.refit import Refit
from ssmtl_jax.explain.calculations.mixed.responses import SCALES, read_response
from ssmtl_jax.explain.grids import grouping_names, has_curve, read_regressor
from ssmtl_jax.explain.subject import read_subject

_MOST_SLOPES, _MOST_COLUMNS = 4, 512
_MOST_LEVELS = 6  # of a category whose effects may vary by group


def variances(
    model: Any,
    *,
    scale: str | None = None,
    output: Any = None,
    of_class: Any = None,
    level: float = 0.9,
) -> Table:
    """The standard deviations of each grouping's level, of its slopes, and of the noise.

    Slopes are those of the columns that vary within groups, or of the four that differ most
    between them. A table of over 512 columns gets none. A level is taken where those columns are
    zero, or at the mean of one that does not reach zero. The other arguments are those of
    `importances`.

    Args:
        scale: "response" or "link". By default classes, counts and trials are on the link's.

    Returns:
        For each `component`, an `estimate`, `low` and `high`, and its `share` of the variance that
        they all give the labeled rows. A slope's is for one unit of its column, and a category's
        for the difference between two levels.

    Example:
        >>> from ssmtl_jax.estimators import AdaptiveMTLRegressor
        >>> rng, batch = np.random.default_rng(0), np.arange(400) % 40
        >>> y = 3 * rng.normal(size=40)[batch] + rng.normal(size=400)
        >>> found = variances(AdaptiveMTLRegressor(task_column=0).fit(batch[:, None], y))
        >>> found["component"].tolist(), found["estimate"].round().tolist()
        ([0, 'residual'], [2.0, 1.0])
    """
    if scale is not None:
        check_choice("scale", scale, SCALES)
    fitted, quantity, unit = read_subject(model, output, of_class)
    response, background = read_response(fitted, quantity, scale or "response"), Background(fitted)
    on_link = scale == "link" or (scale is None and response.on_link == "latent")
    refit = Refit(fitted, background, response)
    if len(model.column_kinds_) <= _MOST_COLUMNS and (varying := _most_varying(model, refit)):
        refit = Refit(fitted, background, response, varying=varying)
    solution, tasks = refit.solution, refit.seen.tasks
    latent = solution.equations.matrix.times(solution.mean)
    factor = np.mean(refit.predictions(tasks, latent, 0 * latent, on_link)[1])
    score, groupings, columns = (
        ndtri(read_tails(level)[1]),
        grouping_names(model),
        list(model.column_kinds_),
    )

    found = []
    numbered = enumerate(refit.design.effects, CURVE + 1)
    for component, effect in sorted(numbered, key=lambda pair: pair[1].grouping):
        if len(effect.levels) < 2:
            continue
        name, per_unit = groupings[effect.grouping], 1.0
        if (regressor := effect.regressor) is not None:
            name, per_unit = f"{columns[regressor.feature]} by {name}", regressor.spread**-2
        own = np.r_[np.exp(solution.logs[component]), solution.profile_interval(component, score)]
        in_rows = own[0] * np.mean(np.sum(effect.values(tasks) ** 2, axis=1))
        found.append((name, in_rows, own * per_unit))
    noise = np.median(refit.weights / solution.equations.precision)
    if refit.family.is_gaussian:
        own = noise * np.r_[np.exp(solution.logs[NOISE]), solution.profile_interval(NOISE, score)]
    else:
        own = noise * np.exp(score * np.sqrt(2 / refit.weights.sum()) * np.array([0, -1, 1]))
    names, shares, squares = zip(*found, ("residual", own[0], own), strict=True)
    estimate, low, high = np.abs(factor) * np.sqrt(np.transpose(squares))
    table = {"component": np.fromiter(names, object), "estimate": estimate}
    table |= {"low": np.minimum(low, estimate), "high": np.maximum(high, estimate)}
    table["share"] = np.array(shares) / np.sum(shares)
    in_what = f"the {response.link}" if on_link and response.link else unit
    return Table(table, "How much the groups differ", f"Standard deviation of {in_what}")


def _most_varying(model: Any, refit: Refit) -> list[Regressor]:
    """By the score test of a slope in each group, from a fit that has none."""
    kinds, solution, seen = model.table_kinds_.among_features(), refit.solution, refit.seen
    levels, pulls = (
        levels_of(seen.rows)[: 1 + len(seen.rows.groups)],
        solution.precision * solution.residuals,
    )
    found = []
    for column in (
        j for j in range(kinds.width) if has_curve(kinds[j]) and kinds[j].name != "group"
    ):
        regressor = read_regressor(seen.tasks, column, kinds[column], turns_at_zero=True)
        if len(regressor.points) < 2 or (
            regressor.has_levels and len(regressor.points) > _MOST_LEVELS
        ):
            continue
        values, scores = regressor.varying(seen.tasks), []
        products = pulls[:, None] * (values - values.mean(axis=0))
        for level in (own for own in levels if varies_within(own, seen.tasks, regressor)):
            place = np.unique_inverse(level)[1]
            sums = np.array([np.bincount(place, own) for own in products.T])
            scores.append((np.sum(sums**2) / (np.sum(products**2) or 1) - 1) * sums.size**0.5)
        if scores:
            found.append((max(scores), regressor))
    leading = sorted(found, key=lambda pair: -pair[0])[:_MOST_SLOPES]
    return sorted((regressor for _, regressor in leading), key=lambda own: own.feature)
