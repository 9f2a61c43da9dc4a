"""Whether a fit's residuals make another likelihood or start worth fitting. On the host.

A screen only spares time. The judge decides what that fit is worth.
"""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.arrays import group_rows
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
    output: Positions


def further_targets(
    targets: Targets, learnt: Family, residuals: Residuals, is_panel: bool
) -> Iterator[Targets]:
    """`targets` with gross errors, or with a noise that varies, if there are signs of those."""
    if len(residuals.errors) < _FEWEST_LABELS:
        return
    family: Any = targets.family
    sizes, spreads = _sizes(residuals, len(targets.base))
    if _has_gross_errors(sizes):
        robust, name = _robust(family, learnt, spreads), joined_name(targets.name, "robust")
        yield dataclasses.replace(targets, family=robust, name=name)
    # A panel's other scales allow for noise that grows with the level, in half the time. And the
    # outputs of a matrix have one latent value each.
    if not (is_panel or isinstance(family, families.EachOutput)) and _has_varying_noise(residuals):
        varying, name = families.VaryingNoise(family), joined_name(targets.name, "varying_noise")
        yield dataclasses.replace(targets, family=varying, name=name)


def _sizes(residuals: Residuals, num_outputs: int) -> tuple[Column, Float[Array, " outputs"]]:
    """Each error, in deviations of its output's sound labels; and those, in the fit's own."""
    sizes, spreads = np.abs(residuals.errors), np.ones(num_outputs)
    for output, own in group_rows(residuals.output):
        # A gross error raises its task's noise and scales, so it stands out only from the usual.
        sizes[own] /= np.sqrt(np.median(residuals.doubt[own] + residuals.noise[own]))
        spreads[output] = np.quantile(sizes[own], 0.8) / 1.28 + 1e-6
    return sizes / spreads[residuals.output], spreads


def _robust(family: Any, learnt: Any, spreads: Float[Array, " outputs"]) -> Family:
    """It starts with the noise of the sound labels, from which gross errors stand out at once."""
    if isinstance(family, families.EachOutput):
        return families.EachOutput(_robust(family.inner, learnt.inner, spreads))
    narrowing = np.log(spreads.clip(max=1)).reshape(np.shape(learnt.log_noise))
    log_noise = np.maximum(learnt.log_noise + narrowing, -2.0)
    return families.Robust(dataclasses.replace(family, log_noise=log_noise))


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
