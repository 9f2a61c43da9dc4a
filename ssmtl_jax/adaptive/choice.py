"""Lets the labels choose their likelihood, by how well each predicts them when they are left out.

The labels' shape suggests at most one other warp. What the better fit leaves over may then suggest
gross errors or a noise that varies. Nothing is fitted without such a sign. On the host.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from ssmtl_jax._core.shapes import Column
from ssmtl_jax.adaptive.additive.families import Warped
from ssmtl_jax.adaptive.additive.learning import scores
from ssmtl_jax.adaptive.inputs.likelihoods import (
    Coding,
    in_own_units,
    with_gross_errors,
    with_varying_noise,
)
from ssmtl_jax.adaptive.inputs.targets import stacked_targets
from ssmtl_jax.adaptive.inputs.training import TrainingSet

_FEWEST_LABELS = 30
_GROSS = 4.5  # in deviations of the sound labels
_MOST_GROSS_SHARE = 0.1
_LEAST_GAIN = 3.0  # in log likelihood
_WORST_SURPRISE = 8.0  # how far below the median one label's log likelihood may count


class _Trial(NamedTuple):
    """A fit, and its predictions of left-out labels in the target's units."""

    coding: Coding
    training: TrainingSet
    fit: Any
    numbers: np.ndarray
    log_densities: Column
    losses: Column  # close to the continuous ranked probability score
    expected: Column
    own_residuals: Column  # beside their tasks' noise, which a gross error would have raised
    residuals: Column


def choose(training: TrainingSet, fit: Callable[[TrainingSet], Any]) -> tuple[TrainingSet, Any]:
    """`training` with its targets, and what `fit` gave for those, if it was called."""
    codings = training.codings()
    is_open = training.recipe.target == "real" and training.recipe.family is None
    if training.labeled.outputs is not None or (len(codings[0]) == 1 and not is_open):
        return training.with_targets(
            stacked_targets([c[0] for c in codings], training.labeled)
        ), None

    def attempt(coding: Coding) -> _Trial:
        ready = training.with_targets(stacked_targets([coding], training.labeled))
        return _judge(coding, ready, fit(ready))

    def others(*codings: Coding | None) -> Iterator[_Trial]:
        for coding in filter(None, codings):
            with contextlib.suppress(np.linalg.LinAlgError):  # It loses to any fit that is finite.
                yield attempt(coding)

    first, *rest = codings[0]
    best, is_better = attempt(first), _forecasts_better if training.is_forecast else _is_better_warp
    own_units = in_own_units(first, training.labeled) if is_open and training.is_forecast else None
    for other in others(*rest, own_units):
        best = other if is_better(other, best) else best
    if is_open and isinstance(best.coding.family, Warped) and len(best.numbers) >= _FEWEST_LABELS:
        robust = others(with_gross_errors(_started(best))) if _has_gross_errors(best) else []
        varying = others(with_varying_noise(best.coding)) if _has_varying_noise(best) else []
        wider = [trial for trial in robust if _is_better_robust(trial, best)]
        wider += [trial for trial in varying if _is_likelier(trial, best)]
        best = max(wider, key=functools.partial(_gain, old=best), default=best)
    return best.training, best.fit


def _judge(coding: Coding, training: TrainingSet, fit: Any) -> _Trial:
    numbers = training.learning_labels()
    given = training.labels(numbers, None), fit.state.sites, *fit.scores.marginals
    found = scores.left_out_numbers(fit.state.family, *given)
    numbers, found = numbers[numbers >= 0], np.asarray(found, float)[:, numbers >= 0]
    is_used = training.weighed.weights_or_ones[numbers] > 0
    numbers, (log_densities, losses, *rest) = numbers[is_used], found[:, is_used]
    scales = training.targets.scales[training.labeled.index[numbers], 0]
    return _Trial(
        coding, training, fit, numbers, log_densities - np.log(scales), losses * scales, *rest
    )


def _started(trial: _Trial) -> Coding:
    """With the noise that the sound labels show, from which gross errors stand out at once."""
    family: Any = trial.coding.family
    log_noise = trial.fit.state.family.log_noise + np.log(min(_robust_spread(trial.residuals), 1))
    return trial.coding._replace(family=dataclasses.replace(family, log_noise=max(log_noise, -2.0)))


def _robust_spread(residuals: Column) -> float:
    return float(np.quantile(np.abs(residuals), 0.8)) / 1.28 + 1e-6


def _gain(new: _Trial, old: _Trial) -> float:
    new_own, old_own = (
        np.maximum(own, np.median(own) - _WORST_SURPRISE)
        for own in (new.log_densities, old.log_densities)
    )
    return float(new.training.weighed.weights_or_ones[new.numbers] @ (new_own - old_own))


def _excess_loss(new: _Trial, old: _Trial) -> tuple[float, float]:
    """As a share of the old one's loss, and the standard error of that."""
    gaps = (new.losses - old.losses) / (old.losses.mean() or 1)
    return float(gaps.mean()), float(gaps.std() / np.sqrt(len(gaps)))


def _is_likelier(new: _Trial, old: _Trial) -> bool:
    return _gain(new, old) > _LEAST_GAIN and not new.fit.state.failed


def _is_better_warp(new: _Trial, old: _Trial) -> bool:
    """A density goes by the many small labels, so it must not cost the few large ones much."""
    if new.training.labeled.further_parts is not None:
        return _gain(new, old) > 0
    excess, error = _excess_loss(new, old)
    y = new.training.labeled.labels[new.numbers]
    if np.isin(y, (0, new.coding.bounds[1])).sum() > 1:
        return excess < error  # Where many labels are at an end, densities cannot be compared.
    return _is_likelier(new, old) and excess < 0.01 + error


def _forecasts_better(new: _Trial, old: _Trial) -> bool:
    """A logarithm may suit the past, and yet make a trend run away. So the last times judge."""
    training, numbers = new.training, new.training.learning_labels()
    is_late = (numbers >= 0) & (training.forward_folds(1)[numbers] == 0)
    if training.labeled.further_parts is not None or not is_late.any():
        return _is_better_warp(new, old)
    task, losses = training.labeled.index[numbers[is_late]], []
    for trial in (new, old):
        labels, state = trial.training.labels(numbers, None), trial.fit.state
        sites = jax.device_get(state.sites).take(np.where(is_late, -1, np.arange(len(numbers))))
        marginals = scores.solve(state.covariance, labels, sites)[:2]
        found = np.asarray(scores.left_out_numbers(state.family, labels, sites, *marginals))[1]
        losses.append(np.bincount(task, found[is_late] * trial.training.targets.scales[task, 0]))
    # Each task counts alike, whatever its size.
    first, second = np.array(losses)[:, np.bincount(task) > 0] + 1e-30
    # One stretch of times is a noisy judge, so the labels' density, which all times show, joins it.
    return bool(np.mean(np.log(first / second)) < _gain(new, old) / len(new.numbers))


def _are_gross(trial: _Trial) -> np.ndarray:
    return np.abs(trial.residuals) > _GROSS * _robust_spread(trial.residuals)


def _has_gross_errors(trial: _Trial) -> bool:
    """They stand apart. Where a tail thins out by degrees, its labels are real."""
    sizes = np.abs(trial.residuals) / _robust_spread(trial.residuals)
    between = np.sum((sizes > 3) & (sizes <= _GROSS))
    return bool(between / 2 < _are_gross(trial).sum() <= _MOST_GROSS_SHARE * len(sizes))


def _is_better_robust(new: _Trial, old: _Trial) -> bool:
    """The other labels must be predicted better for it, which they are not if it loses a peak."""
    is_sound = ~_are_gross(old)
    return (
        new.losses[is_sound].sum() < 0.97 * old.losses[is_sound].sum() and not new.fit.state.failed
    )


def _has_varying_noise(trial: _Trial) -> bool:
    """Whether the residuals' sizes follow the prediction or any feature, by more than chance."""
    features = trial.training.rows.features["scores"][trial.numbers]
    features = np.c_[features, trial.expected, np.abs(trial.expected - trial.expected.mean())]
    features = features[:, features.std(axis=0) > 1e-6]
    sizes = np.abs(trial.own_residuals).clip(max=3)
    if not features.size or not sizes.std():
        return False
    products = (sizes - sizes.mean()) @ (features / features.std(axis=0)) / sizes.std()
    strongest = np.abs(products).max() / np.sqrt(len(sizes))
    # A weak link among many labels is real, but not worth a fit.
    return bool(
        strongest > max(1 + np.sqrt(2 * np.log(features.shape[1])), 0.15 * len(sizes) ** 0.5)
    )
