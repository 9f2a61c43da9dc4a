"""A variance's interval, from its profile likelihood."""

import numpy as np

from ssmtl_jax.explain.calculations.mixed.refit import Refit

_REACH = 14  # to each side, in first steps
_LONGEST_STEP = 0.7  # in the log variance
_LEVEL = 0.05  # a step that gains or loses less of the whole fall than this


def profile_interval(refit: Refit, component: int, score: float) -> list[float]:
    """The variances at which the restricted log likelihood has fallen by `score`² / 2."""
    solution = refit.solution
    error = np.sqrt(solution.spread(solution.equations.prior.is_learnt)[component, component])
    step = min(score * error / 2, _LONGEST_STEP)
    sides = [_walk(refit, component, sign * step, score**2 / 2) for sign in (-1, 1)]
    top, ends = max(max(heights) for _, heights in sides), []
    for (logs, heights), furthest in zip(sides, (-np.inf, sides[1][0][-1]), strict=True):
        roots = np.sqrt(2 * (top - np.array(heights[-2:])))
        # The likelihood may stay level all the way to zero.
        ends.append(furthest if roots[-1] < score else np.interp(score, roots, logs[-2:]))
    return np.exp(ends).tolist()


def _walk(
    refit: Refit, component: int, step: float, fall: float
) -> tuple[list[float], list[float]]:
    """Log variances, and the profile's heights there, until it has fallen so far.

    The heights are summed from the slopes, since likelihoods under different sites do not compare.
    """
    point, is_walked = refit.solution, np.arange(len(refit.solution.logs)) == component
    is_other = point.equations.prior.is_learnt & ~is_walked
    logs, heights = [point.logs[component]], [0.0]
    reach = _REACH * abs(step)
    while abs(logs[-1] - logs[0]) < reach and max(heights) - heights[-1] < fall:
        before, point = point, refit.moved(point, point.logs + step * is_walked, is_other)
        slopes = before.likelihood_slope + point.likelihood_slope
        logs.append(point.logs[component])
        heights.append(heights[-1] + step * slopes[component] / 2)
        # A variance that is too small to matter stays so as it shrinks, so longer steps will do.
        if step < 0 and abs(heights[-1] - heights[-2]) < _LEVEL * fall:
            step *= 2
    return logs, heights
