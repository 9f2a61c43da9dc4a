"""Fits the experts to a model's labels, and joins them into one member. On the host."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Self

import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.arrays import thinned
from ssmtl_jax._core.devices import in_threads
from ssmtl_jax._core.shapes import Array, Mask, Positions
from ssmtl_jax.adaptive import additive
from ssmtl_jax.adaptive.additive.prior.covariance import OWN
from ssmtl_jax.adaptive.additive.sites import ByLatent
from ssmtl_jax.adaptive.inputs.problem import Problem
from ssmtl_jax.adaptive.inputs.training import TrainingSet
from ssmtl_jax.adaptive.members.base import Candidate, Fit, Request
from ssmtl_jax.adaptive.members.calibration import Calibration
from ssmtl_jax.adaptive.members.folds import NEVER, Folds
from ssmtl_jax.adaptive.members.shapes.experts import Experts
from ssmtl_jax.adaptive.members.shapes.posterior import ShapePosterior
from ssmtl_jax.adaptive.members.shapes.strengths import Strengths, most_probable, typical_strengths
from ssmtl_jax.features.geometry import Geometry
from ssmtl_jax.features.manifold import MAX_NODES
from ssmtl_jax.features.neighbour_graph import NeighbourGraph, fit_neighbour_graph

_MOST_LABELS = 4096
_LABELS_FOR_STRENGTHS = 1024
_FEWEST_NODES = 100
_WITHOUT_LABELS = -6.0  # the logit of a class that has none
_PRICE, _FEW_CLASSES_PRICE = 0.5, 4.0  # in prior log odds


@dataclasses.dataclass(frozen=True)
class ShapeMember:
    """A `Member` that has one rule for all tasks.

    Attributes:
        strengths: Each expert's factor in the sum of logits.
        rule: From all labels.
    """

    problem: Problem
    strengths: Strengths
    rule: ShapePosterior

    like_labels = None

    @property
    def family(self) -> additive.Family:
        count = self.problem.targets.class_counts[0]
        return additive.Softmax(count) if count > 2 else additive.Bernoulli()

    @classmethod
    def fits(cls, request: Request, ranked: Callable[[], list[Fit]]) -> Iterator[Fit]:
        """One, if the rows lie on a manifold and the labels are plain classes."""
        problem, folds = request.problems[0], request.folds
        geometry = _geometry(problem.training)
        if geometry is None or request.only == OWN or folds.is_forward:
            return
        if (graph := _graph(problem.training, geometry)) is None:
            return
        is_used = folds.is_usable & (problem.training.weighed.weights_or_ones > 0)
        experts = _experts(problem.training, graph, is_used)
        if len(experts.classes) < 2:
            return
        strengths, logits = _cross_validate(experts, folds, is_used)
        rule = _rule(problem, experts, strengths)
        member = cls(problem, strengths, rule)
        mean = _as_latents(problem, experts, logits[folds.numbers], 1).T
        held_out: tuple[ByLatent, ByLatent] = mean, np.full_like(mean, rule.deviation**2)
        # The more classes compete for each row, the more their shapes add to one smooth rule each.
        price = _PRICE + _FEW_CLASSES_PRICE / (problem.targets.class_counts[0] - 1)
        candidate = Candidate("shapes", "all", 1.0, np.nan, False, converged=True)
        yield Fit(member, held_out, float(geometry.manifold_log_odds) - price, candidate)

    def completed(self) -> Self:
        return self

    def with_labels(self, training: TrainingSet, source: Positions) -> Self:
        problem = Problem.of(training, self.problem.targets)
        experts = _experts(training, self.rule.graph, training.weighed.weights_or_ones > 0)
        return dataclasses.replace(
            self, problem=problem, rule=_rule(problem, experts, self.strengths)
        )

    def posterior(self, calibration: Calibration, shown: Mask | bool = True) -> ShapePosterior:
        rule = self.rule
        if shown is not True:
            is_used = shown & (self.problem.training.weighed.weights_or_ones > 0)
            rule = _rule(self.problem, self._of_all_labels.subset(is_used), self.strengths)
        sharpness, spread = (float(np.exp(own)) for own in calibration[1:])
        sharpened = sharpness * rule.at_nodes, sharpness * rule.slopes
        return ShapePosterior(rule.graph, *sharpened, spread * rule.deviation)

    @functools.cached_property
    def _of_all_labels(self) -> Experts:
        """Kept, since a report asks for one fold after another."""
        training = self.problem.training
        return _experts(training, self.rule.graph, np.ones(training.num_labels, bool))


def _geometry(training: TrainingSet) -> Geometry | None:
    recipe, labeled, features = training.recipe, training.labeled, training.prepared.features
    is_plain = recipe.target == "classes" and recipe.ranks is None and labeled.outputs is None
    if not (is_plain and recipe.has_default_terms):
        return None
    if features.has_views or labeled.num_rows > _MOST_LABELS:
        return None
    found = (one for one in features.views[0].encoders if isinstance(one, Geometry))
    return next((geometry for geometry in found if geometry.manifold_log_odds >= 0), None)


def _graph(training: TrainingSet, geometry: Geometry) -> NeighbourGraph | None:
    """None if the table has too few distinct rows."""
    sample, features = training.prepared.sample, training.prepared.features.of_inputs()
    sample = sample.subset(thinned(np.arange(sample.num_rows), MAX_NODES))
    components = features(features.encode(sample.features))[0]["components"]
    components = components[:, : len(geometry.variances)].astype(training.encoding.dtype)
    nodes = np.unique(components, axis=0)  # Duplicates would fill one another's neighbours.
    return fit_neighbour_graph(nodes, geometry.has_words) if len(nodes) >= _FEWEST_NODES else None


def _experts(training: TrainingSet, graph: NeighbourGraph, is_used: Mask) -> Experts:
    labeled, x = training.weighed, training.rows.features["components"]
    x = x[is_used, : graph.nodes.shape[1]].astype(float)
    return Experts.on(graph, x, labeled.labels[is_used], labeled.weights_or_ones[is_used])


def _cross_validate(
    experts: Experts, folds: Folds, is_used: Mask
) -> tuple[Strengths, Float[Array, "labels classes"]]:
    """The strengths, and each label's logits from experts and strengths that have not seen it."""
    typical, fold = typical_strengths(experts.at_nodes(experts.given_all)), folds.fold[is_used]
    scores = np.zeros((len(typical), len(fold), len(experts.classes)))
    masks = [fold == number for number in np.unique(fold[fold != NEVER])]
    found = in_threads(lambda is_out: experts.at_labels(experts.opinions(~is_out), is_out), masks)
    for is_out, own in zip(masks, found, strict=True):
        scores[:, is_out] = own

    def strengths_without(is_out: Mask) -> Strengths:
        usable = np.flatnonzero((fold != NEVER) & ~is_out)
        kept = np.sort(np.random.default_rng(0).permutation(usable)[:_LABELS_FOR_STRENGTHS])
        return most_probable(typical, scores.take(kept, 1), experts.y[kept], experts.weights[kept])

    logits = np.zeros((len(is_used), len(experts.classes)))
    for is_out in masks:
        summed = np.tensordot(strengths_without(is_out), scores[:, is_out], 1)
        logits[np.flatnonzero(is_used)[is_out]] = summed
    return strengths_without(np.zeros(len(fold), bool)), logits


def _rule(problem: Problem, experts: Experts, strengths: Strengths) -> ShapePosterior:
    at_nodes, slopes = (np.tensordot(strengths, part, 1) for part in experts.given_all)
    is_intercept = np.arange(len(slopes))[:, None] == len(slopes) - 1
    at_nodes = _as_latents(problem, experts, at_nodes, 0)
    return ShapePosterior(
        experts.graph, at_nodes, _as_latents(problem, experts, slopes, is_intercept)
    )


def _as_latents(
    problem: Problem, experts: Experts, logits: Float[Array, "n seen"], has_intercept: Array | int
) -> Float[Array, "n latents"]:
    """From terms of the logits of the classes that have labels, those of the family's values."""
    count = problem.targets.class_counts[0]
    placing = np.eye(count)[experts.classes]
    latents = logits @ placing + has_intercept * _WITHOUT_LABELS * ~placing.any(axis=0)
    latents = np.diff(latents) if count == 2 else latents
    # The base rate is added to every member's values.
    return (latents - has_intercept * problem.targets.base[0]).astype(
        problem.training.encoding.dtype
    )
