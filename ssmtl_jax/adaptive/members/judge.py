"""Calibrates and weighs members of any kind, by their predictions of the same held-out labels."""

import dataclasses
import functools
import math

import numpy as np
from jaxtyping import Float
from scipy.special import logsumexp

from ssmtl_jax._core.arrays import coarse_bucket
from ssmtl_jax._core.shapes import Array, Column, Mask
from ssmtl_jax.adaptive.additive.sites import ByLatent
from ssmtl_jax.adaptive.members import stacking
from ssmtl_jax.adaptive.members.base import Candidate, Fit, Member, Weighted
from ssmtl_jax.adaptive.members.calibration import fit_calibration
from ssmtl_jax.adaptive.members.folds import Folds
from ssmtl_jax.adaptive.members.predictive import Predictive, calibrated_targets

_LEVELS = (np.arange(16) + 0.5) / 16
_LEAST_WEIGHT = 0.1  # beside the heaviest. A light member costs as much to predict with.

# A forecast reaches further than the held-out stretches do, and its hyperparameters have not seen
# its labels. Without this factor, 90% intervals hold 86% on the tuned panels, and with it 89%.
_FORECAST_SPREAD = 1.15


class _Examined:
    """A member's calibration, and with that its predictions of the labels that are held out."""

    def __init__(self, member: Member, held_out: tuple[ByLatent, ByLatent], folds: Folds) -> None:
        self.member, self.held_out, self.folds = member, held_out, folds
        problem, is_asked = member.problem, folds.is_asked
        self.row, self.output = problem.training.cells[:, folds.numbers[is_asked]]
        self.task = problem.training.labeled.index[self.row]
        labels = problem.labels(folds.numbers, None)
        labels = dataclasses.replace(labels, weight=labels.weight * is_asked)
        # A level that has moved by the last times is in the posterior, once that has seen them.
        given = member.family, labels, held_out, problem.targets.has_classes
        self.calibration, log_probs = fit_calibration(*given, may_shift=not folds.is_forward)
        self.weights = labels.weight[is_asked].astype(float)
        scales = problem.targets.units(self.task, self.output)[1][:, 0]
        self.log_probs = np.asarray(log_probs)[is_asked].clip(-1e30) - np.log(scales)

    @functools.cached_property
    def summaries(self) -> tuple[Column, Float[Array, "labels levels"]]:
        """Each label's mean and quantiles."""
        count = len(self.row)
        padded = np.resize(np.arange(count), coarse_bucket(count))
        asked = np.flatnonzero(self.folds.is_asked)[padded]
        moments = (own[:, asked] for own in self.calibration.moments(*self.held_out))
        mean, variance = (own.astype(self.held_out[0].dtype) for own in moments)
        targets = calibrated_targets(self.member, self.calibration._replace(shift=0.0))
        exposure = self.member.problem.training.labeled.exposure_or_ones[self.row]
        cells = (own[padded] for own in (np.log(exposure), self.task, self.output))
        predictive = Predictive(targets, mean, variance, *cells)
        return predictive.expectations()[:count, 0], predictive.quantiles(_LEVELS)[:count]


class Judge:
    """On the host.

    Attributes:
        scores_means: Whether the squared error of the mean counts too. It takes many labels to
            judge that by, as a few large errors decide it.
    """

    def __init__(self, folds: Folds, scores_means: bool = False) -> None:
        self.scores_means = scores_means
        self.folds, self.fits, self._examined = folds, list[Fit](), list[_Examined]()
        self._weights: stacking.Weights | None = None

    def enter(self, fit: Fit) -> None:
        self.fits.append(fit)
        self._weights = None
        self._examined.append(_Examined(fit.member, fit.held_out, self.folds))

    @property
    def log_odds(self) -> float:
        """Of all fits so far, together."""
        return float(logsumexp([fit.log_odds for fit in self.fits])) if self.fits else 0.0

    def ranked(self) -> list[Fit]:
        """The heaviest first."""
        return [self.fits[number] for number in np.argsort(-self.weights(), kind="stable")]

    def weights(self) -> stacking.Weights:
        if len(self.fits) == 1:
            return np.ones(1)
        if self._weights is None:
            log_odds = np.array([fit.log_odds for fit in self.fits])
            self._weights = stacking.stack(log_odds, self._score())
        return self._weights

    def are_heavy(self, least: float = _LEAST_WEIGHT) -> Mask:
        return self.weights() >= least * self.weights().max()

    def _score(self) -> stacking.Score:
        """The ranked one needs labels that are plain numbers, and a family that has quantiles."""
        first = self._examined[0]
        training = first.member.problem.training
        labeled, is_built_in = training.labeled, training.recipe.family is None
        has_numbers = labeled.classes is None and labeled.further_parts is None
        if not (has_numbers and is_built_in and len(first.row)):
            log_probs = np.array([own.log_probs for own in self._examined])
            return stacking.log_score(log_probs, first.weights)
        means, quantiles = map(
            np.array, zip(*(own.summaries for own in self._examined), strict=True)
        )
        y, group = labeled.label_matrix[first.row, first.output], first.task * labeled.num_outputs
        given = y, first.weights, group + first.output
        ranked = stacking.ranked_score(quantiles, *given)
        if not self.scores_means:
            return ranked
        squared = stacking.squared_score(means, *given)
        return lambda draws: ranked(draws) + squared(draws)

    def verdict(self, kept: type) -> tuple[tuple[Weighted, ...], tuple[Candidate, ...]]:
        """The members that have weight, and all that were compared, the heaviest first.

        The heaviest of the kind `kept` stays in, however light, and comes first among the members.
        """
        weights = self.weights()
        order = np.argsort(-weights, kind="stable").tolist()
        first = next(number for number in order if isinstance(self.fits[number].member, kept))
        is_heavy = self.are_heavy()
        chosen = [first, *(number for number in order if is_heavy[number] and number != first)]
        weights = (
            np.where(np.isin(np.arange(len(order)), chosen), weights, 0) / weights[chosen].sum()
        )
        members = tuple(self._completed(number, float(weights[number])) for number in chosen)
        return members, tuple(self._described(number, float(weights[number])) for number in order)

    def _completed(self, number: int, weight: float) -> Weighted:
        member, folds = self.fits[number].member.completed(), self.folds
        calibration = self._examined[number].calibration
        log_spread = calibration.log_spread + folds.is_forward * math.log(_FORECAST_SPREAD)
        return Weighted(member, weight, calibration._replace(log_spread=log_spread))

    def _described(self, number: int, weight: float) -> Candidate:
        left_out = float(self._examined[number].weights @ self._examined[number].log_probs)
        candidate = self.fits[number].candidate
        return dataclasses.replace(candidate, loo_log_likelihood=left_out, weight=weight)
