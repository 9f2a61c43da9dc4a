"""Trees as a member. On the host.

Trees estimate a label's mean, or each class's probability. The shape of the labels about that mean
is lent by the best Gaussian process of one latent value, with its noise fitted to their errors.
"""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Self

import numpy as np

from ssmtl_jax._core.shapes import Mask, Positions
from ssmtl_jax.adaptive import additive
from ssmtl_jax.adaptive.additive.prior.covariance import OWN, SHARED
from ssmtl_jax.adaptive.additive.solvers.components import levels_of
from ssmtl_jax.adaptive.inputs.problem import Problem
from ssmtl_jax.adaptive.inputs.training import TrainingSet
from ssmtl_jax.adaptive.members.base import Candidate, Fit, Member, Request
from ssmtl_jax.adaptive.members.calibration import Calibration
from ssmtl_jax.adaptive.members.folds import Folds
from ssmtl_jax.adaptive.members.process import GaussianProcess
from ssmtl_jax.adaptive.members.trees.growers import (
    Boosting,
    ExtraTrees,
    Grower,
    Sample,
    SmallForest,
)
from ssmtl_jax.adaptive.members.trees.levels import LevelMeans
from ssmtl_jax.adaptive.members.trees.posterior import TreePosterior, tree_inputs
from ssmtl_jax.adaptive.members.trees.trial import Trial, label_means, linear_doubt

_FEWEST_LABELS = 512
_FEWEST_IN_A_CLASS = 10
_MOST_CLASSES = 12  # Boosting grows a tree for each in every round.
_CLEAR = 2.0  # in standard errors


@dataclasses.dataclass(frozen=True)
class Trees:
    """A `Member`.

    Attributes:
        is_pooled: Whether it is blind to the tasks.
        error: The mean square of its held-out errors, as a share of the labels' variance.
        rule: From all labels. Until it is completed, its trees may be missing.
    """

    problem: Problem
    family: additive.Family
    grower: Grower
    is_pooled: bool
    error: float
    rule: TreePosterior

    like_labels = None

    @classmethod
    def fits(cls, request: Request, ranked: Callable[[], list[Fit]]) -> Iterator[Fit]:
        """Both kinds. On one block of labels they would cost as much as all else, so there only if
        a small forest finds something that the Gaussian process has missed.
        """
        folds, is_pooled = request.folds, request.only == SHARED
        if request.only == OWN or not _suits_trees(request.problems[0].training, folds):
            return
        rival = next((fit for fit in ranked() if _has_one_mean(fit.member)), None)
        lender = rival.member if rival else next(filter(_has_one_mean, request.set_aside), None)
        if lender is None:
            return
        problem, family = lender.problem, lender.family
        sample, levels = _as_sample(problem, folds.is_usable, is_pooled)
        is_small = folds.is_usable.sum() <= problem.training.config.max_learning_labels
        if is_small and rival and not _adds_to(rival, SmallForest(), sample, folds):
            return
        for grower in Boosting(), ExtraTrees():
            tuned, outputs, forest = grower.tried(sample, folds)
            trial = Trial(problem, tuned, sample, folds, outputs[folds.numbers])
            error, doubt = trial.doubt(family, levels)
            own_family = trial.with_own_noise(family, doubt)
            rule = TreePosterior(forest, trial.link(own_family, doubt), doubt)  # type: ignore[arg-type]
            member = cls(problem, own_family, tuned, is_pooled, error, rule)
            likelihood = problem.targets.name
            candidate = Candidate(tuned.name, "all", np.nan, np.nan, False, likelihood=likelihood)
            held_out = trial.latents(rule.link, doubt)
            yield Fit(member, held_out, -np.log(2), dataclasses.replace(candidate, converged=True))

    def completed(self) -> Self:
        return self if self.rule.forest is not None else self._regrown(self.problem, True)

    def with_labels(self, training: TrainingSet, source: Positions) -> Self:
        return self._regrown(Problem.of(training, self.problem.targets), True)

    def posterior(self, calibration: Calibration, shown: Mask | bool = True) -> TreePosterior:
        rule = (self if shown is True else self._regrown(self.problem, shown)).rule
        sharpness, spread = (float(np.exp(own)) for own in calibration[1:])
        doubt = dataclasses.replace(rule.doubt, scale=spread * rule.doubt.scale)
        return dataclasses.replace(rule, doubt=doubt, sharpness=sharpness)

    def _regrown(self, problem: Problem, shown: Mask | bool) -> Self:
        shown = np.full(problem.training.num_labels, shown)
        sample, levels = _as_sample(problem, shown, self.is_pooled)
        doubt = linear_doubt(problem, sample, levels, self.error, self.rule.doubt.scale)
        rule = TreePosterior(self.grower.grow(sample.subset(shown)), self.rule.link, doubt)
        return dataclasses.replace(self, problem=problem, rule=rule)


def _suits_trees(training: TrainingSet, folds: Folds) -> bool:
    """A forecast lies beyond what they have seen, and a label of two parts has no one mean."""
    labeled, recipe = training.labeled, training.recipe
    is_plain = labeled.outputs is None and labeled.further_parts is None
    is_ours = recipe.family is None and recipe.has_default_terms
    is_used = folds.is_usable & (training.weighed.weights_or_ones > 0) if is_plain else None
    if is_used is None or folds.is_forward or not is_ours or is_used.sum() < _FEWEST_LABELS:
        return False
    if labeled.classes is None:
        return True
    counts = np.bincount(labeled.labels[is_used], minlength=len(labeled.classes))
    return len(counts) <= _MOST_CLASSES and counts.min() >= _FEWEST_IN_A_CLASS


def _has_one_mean(member: Member) -> bool:
    """Whether it is a Gaussian process whose latent values follow from a label's means."""
    family = member.family
    is_plain = family.num_latents == 1 or isinstance(family, additive.Softmax)
    return isinstance(member, GaussianProcess) and is_plain


def _as_sample(
    problem: Problem, shown: Mask, is_pooled: bool
) -> tuple[Sample, tuple[LevelMeans, ...]]:
    """All labels, of which those that are not `shown` have no weight. A count is a rate."""
    training, family = problem.training, problem.targets.family
    exposure, y = training.labeled.exposure_or_ones, problem.targets.encode(training.labeled)
    weights = training.weighed.weights_or_ones * exposure * shown
    if not problem.targets.has_classes:
        y = y / exposure[:, None]
        has_logarithm = y.min() >= 0 and np.sum(y[weights > 0] > 0) >= _FEWEST_LABELS / 10
        loss = "poisson" if has_logarithm else "squared_error"
    elif isinstance(family, additive.Softmax):
        y, loss = np.eye(family.num_latents)[y[:, 0]], "log_loss"
    else:
        loss = "log_loss" if isinstance(family, additive.Bernoulli) else "squared_error"
    task, *others = levels_of(training.rows)
    fitted = [LevelMeans.fit(level, y, weights) for level in (task * (not is_pooled), *others)]
    levels, means = zip(*fitted, strict=True)
    if is_pooled:
        levels = dataclasses.replace(levels[0], means=0 * levels[0].means), *levels[1:]
        means = 0 * means[0], *means[1:]
    return Sample(tree_inputs(training.rows, [*means]), y.astype(float), weights, loss), levels


def _adds_to(rival: Fit, grower: Grower, sample: Sample, folds: Folds) -> bool:
    """Whether the `rival`'s held-out errors go with how far the `grower`'s predictions differ."""
    outputs = grower.tried(sample, folds)[1]
    problem, asked = rival.member.problem, folds.numbers[folds.is_asked]
    moments = rival.held_out[0][:, folds.is_asked], rival.held_out[1][:, folds.is_asked]
    own = label_means(problem, rival.member.family, *moments, problem.training.labeled.index[asked])
    products = sample.weights[asked] * np.sum((sample.y[asked] - own) * (outputs[asked] - own), 1)
    return bool(products.sum() > _CLEAR * np.linalg.norm(products))
