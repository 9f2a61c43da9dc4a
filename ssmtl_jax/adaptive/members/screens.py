"""Whether a fit's residuals make another likelihood or start worth fitting. On the host.

A screen only spares time. The judge decides what that fit is worth.
"""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.shapes import Array, Column, Positions
from ssmtl_jax.adaptive.additive import Family, families
from ssmtl_jax.adaptive.additive.prior.covariance import Covariance
from ssmtl_jax.adaptive.inputs.likelihoods import joined_name
from ssmtl_jax.adaptive.inputs.targets import Targets

_FEWEST_LABELS = 30
_GROSS = 4.5  # in deviations of the sound labels
_MOST_GROSS_SHARE = 0.1
_FEWEST_VALUES = 16  # of a column that may be a surface's axis
_MOST_AXES = 48
_LABELS_A_CELL = 5


@dataclasses.dataclass(frozen=True)
class Residuals:
    """Of labels that were left out one at a time, on the scale where they are normal."""

    errors: Column
    expected: Column
    doubt: Column  # the variance of what was expected
    noise: Column  # the variance of the noise in each label's task
    scores: Float[Array, "labels features"]


def further_targets(
    targets: Targets, learnt: Family, residuals: Residuals, is_panel: bool
) -> Iterator[Targets]:
    """`targets` with gross errors, or with a noise that varies, if there are signs of those."""
    if len(residuals.errors) < _FEWEST_LABELS:
        return
    family: Any = targets.family
    # A gross error raises its own task's noise and scales, so it stands out only from the usual.
    sizes = np.abs(residuals.errors) / np.sqrt(np.median(residuals.doubt + residuals.noise))
    spread = np.quantile(sizes, 0.8) / 1.28 + 1e-6
    if _has_gross_errors(sizes / spread):
        # It starts with the noise of the sound labels, from which gross errors stand out at once.
        log_noise = max(learnt.learnt()["log_noise"] + np.log(min(spread, 1)), -2.0)
        robust = families.Robust(dataclasses.replace(family, log_noise=log_noise))
        yield dataclasses.replace(targets, family=robust, name=joined_name(targets.name, "robust"))
    # A panel's other scales allow for noise that grows with the level, in half the time.
    if not is_panel and _has_varying_noise(residuals):
        varying, name = families.VaryingNoise(family), joined_name(targets.name, "varying_noise")
        yield dataclasses.replace(targets, family=varying, name=name)


def surface_inputs(residuals: Residuals, fitted: Covariance) -> tuple[int, ...]:
    """Any few inputs in which there may be a fine surface, such as a map.

    From even relevances, a fit either misses such a surface or takes it for an interaction.
    """
    ordered, owners = np.sort(residuals.scores, axis=0), fitted.sources.features["scores"]
    has_many_values = np.count_nonzero(np.diff(ordered, axis=0), axis=0) >= _FEWEST_VALUES
    has_own_scale = np.isin(owners, fitted.sources.features.get("values", []))
    axes = np.flatnonzero(has_many_values & has_own_scale)
    if len(ordered) < _FEWEST_LABELS or not 2 <= len(axes) <= _MOST_AXES:
        return ()
    largest = np.argmax(fitted.variances.sum(axis=1) * fitted.is_rule)
    kernel, weights = fitted.terms[largest].kernel, fitted.column_weights[largest]
    inputs = np.intersect1d(np.flatnonzero(weights > 0.15), owners[axes])
    is_fine = kernel.interacts and getattr(kernel, "log_sharpness", 0) > 1
    if is_fine and len(inputs) > 1 and weights[inputs].sum() > 0.9:
        return tuple(inputs)
    return tuple(owners[_axes_of_like_errors(residuals, axes)])


def _axes_of_like_errors(residuals: Residuals, axes: Positions) -> list[int]:
    """Any two of those features in which near labels have like errors, by more than chance."""
    ordered, count = np.sort(residuals.scores, axis=0), len(residuals.errors)
    size = round((count / _LABELS_A_CELL) ** 0.5)
    cuts = ordered[np.arange(1, size) * count // size]
    bins = {axis: np.searchsorted(cuts[:, axis], residuals.scores[:, axis]) for axis in axes}
    errors = (residuals.errors / np.sqrt(residuals.doubt + residuals.noise)).clip(-3, 3)
    errors = errors - errors.mean()
    squares = errors**2
    own, own_squares = squares.sum(), squares @ squares

    def likeness(pair: tuple[int, int]) -> float:
        """The sum of the errors' products within the cells of a grid, in standard errors."""
        cell = bins[pair[0]] * size + bins[pair[1]]
        sums, spreads = np.bincount(cell, errors), np.bincount(cell, squares)
        return (sums @ sums - own) / np.sqrt(max(2 * (spreads @ spreads - own_squares), 1e-12))

    pairs = list(itertools.combinations(axes.tolist(), 2))
    best = max(pairs, key=likeness)
    return list(best) if likeness(best) > 2 + np.sqrt(2 * np.log(len(pairs))) else []


def _has_gross_errors(sizes: Column) -> bool:
    """They stand apart. Where a tail thins out by degrees, its labels are real."""
    between = np.sum((sizes > 3) & (sizes <= _GROSS))
    count = np.sum(sizes > _GROSS)
    stand_apart = between / 2 < count or sizes.max() > 2 * _GROSS
    return bool(stand_apart and count <= _MOST_GROSS_SHARE * len(sizes))


def _has_varying_noise(residuals: Residuals) -> bool:
    """Whether the residuals' sizes follow the prediction or any feature, by more than chance."""
    expected = residuals.expected
    features = np.c_[residuals.scores, expected, np.abs(expected - expected.mean())]
    features = features[:, features.std(axis=0) > 1e-6]
    sizes = (np.abs(residuals.errors) / np.sqrt(residuals.doubt + residuals.noise)).clip(max=3)
    if not features.size or not sizes.std():
        return False
    products = (sizes - sizes.mean()) @ (features / features.std(axis=0)) / sizes.std()
    strongest = np.abs(products).max() / np.sqrt(len(sizes))
    # A weak link among many labels is real, but not worth a fit.
    return bool(
        strongest > max(1 + np.sqrt(2 * np.log(features.shape[1])), 0.15 * len(sizes) ** 0.5)
    )
