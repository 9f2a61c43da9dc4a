"""How much the groups differ: a mixed model's variance components."""

from typing import Any

import numpy as np
from scipy.special import ndtri

from ssmtl_jax._core.calls import public_call
from ssmtl_jax._core.progress import tracked
from ssmtl_jax._core.shapes import Column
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
from ssmtl_jax.explain.calculations.mixed.profiles import profile_interval
from ssmtl_jax.explain.calculations.mixed.refit import Refit
from ssmtl_jax.explain.calculations.mixed.responses import SCALES, read_response
from ssmtl_jax.explain.grids import grouping_names, has_curve, read_regressor
from ssmtl_jax.explain.subject import read_subject

_MOST_SLOPES, _MOST_COLUMNS = 4, 512
_MOST_LEVELS = 6  # of a category whose effects may vary by group
_CLEAR = 2**0.5  # in standard errors: from here on, Akaike's criterion would keep a slope


@public_call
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
    plain, score = Refit(fitted, background, response), ndtri(read_tails(level)[1])
    tested = _most_varying(model, plain) if len(model.column_kinds_) <= _MOST_COLUMNS else []
    # On a link's scale, slopes that only fit noise would inflate every other component. So they
    # are in the fit that gives their own deviations, and in no other.
    clear = [regressor for evidence, regressor in tested if evidence > _CLEAR]
    refit = whole = Refit(fitted, background, response, varying=clear) if clear else plain
    if len(clear) < len(tested):
        whole = Refit(fitted, background, response, varying=[own for _, own in tested])
    components = _components(model, whole) | _components(model, refit)
    found = [_spread(*own, score) for own in tracked(components.values(), "variances")]
    shares, squares = zip(*found, _noise(refit, score), strict=True)
    latent = refit.solution.equations.matrix.times(refit.solution.mean)
    factor = np.mean(refit.predictions(refit.seen.tasks, latent, 0 * latent, on_link)[1])
    estimate, low, high = np.abs(factor) * np.sqrt(np.transpose(squares))
    table = {"component": np.fromiter([*components, "residual"], object), "estimate": estimate}
    table |= {"low": np.minimum(low, estimate), "high": np.maximum(high, estimate)}
    table["share"] = np.array(shares) / np.sum(shares)
    in_what = f"the {response.link}" if on_link and response.link else unit
    return Table(table, "How much the groups differ", f"Standard deviation of {in_what}")


def _components(model: Any, refit: Refit) -> dict[Any, tuple[Refit, int]]:
    """By name, grouping by grouping: the place of each among the refit's random effects."""
    groupings, columns, found = grouping_names(model), list(model.column_kinds_), {}
    for place, effect in sorted(enumerate(refit.design.effects), key=lambda own: own[1].grouping):
        name = groupings[effect.grouping]
        if effect.regressor is not None:
            name = f"{columns[effect.regressor.feature]} by {name}"
        if len(effect.levels) > 1:
            found[name] = refit, place
    return found


def _spread(refit: Refit, place: int, score: float) -> tuple[float, Column]:
    """The variance that a random effect gives the rows; and its own, with the interval's ends."""
    effect, component, solution = refit.design.effects[place], CURVE + 1 + place, refit.solution
    own = np.r_[np.exp(solution.logs[component]), profile_interval(refit, component, score)]
    in_rows = own[0] * np.mean(np.sum(effect.values(refit.seen.tasks) ** 2, axis=1))
    return in_rows, own / (1 if effect.regressor is None else effect.regressor.spread**2)


def _noise(refit: Refit, score: float) -> tuple[float, Column]:
    """The same for a typical label's residual."""
    solution = refit.solution
    if refit.family.is_gaussian:
        factors = np.r_[np.exp(solution.logs[NOISE]), profile_interval(refit, NOISE, score)]
    else:
        factors = np.exp(score * np.sqrt(2 / refit.weights.sum()) * np.array([0, -1, 1]))
    own = np.median(refit.weights / solution.equations.precision) * factors
    return own[0], own


def _most_varying(model: Any, refit: Refit) -> list[tuple[float, Regressor]]:
    """Each with the score test of a slope in each group, from a fit that has none."""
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
            excess = np.sum(sums**2) / (np.sum(products**2) or 1) - 1
            scores.append(excess * np.sqrt(sums.size / 2))
        if scores:
            found.append((max(scores), regressor))
    leading = sorted(found, key=lambda pair: -pair[0])[:_MOST_SLOPES]
    return sorted(leading, key=lambda pair: pair[1].feature)
