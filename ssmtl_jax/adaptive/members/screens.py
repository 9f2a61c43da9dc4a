"""Whether a fit's residuals make a further likelihood worth fitting. On the host.

A screen only spares time. The judge decides what that fit is worth.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.shapes import Array, Column
from ssmtl_jax.adaptive.additive import Family, families
from ssmtl_jax.adaptive.inputs.likelihoods import joined_name
from ssmtl_jax.adaptive.inputs.targets import Targets

_FEWEST_LABELS = 30
_GROSS = 4.5  # in deviations of the sound labels
_MOST_GROSS_SHARE = 0.1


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
