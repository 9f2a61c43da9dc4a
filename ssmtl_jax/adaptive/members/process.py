"""The additive Gaussian process as a member. On the host."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Self

import jax
import numpy as np
from jaxtyping import Float, Int

from ssmtl_jax._core.moments import correlations
from ssmtl_jax._core.shapes import Array, Mask, Positions, TaskMatrix
from ssmtl_jax.adaptive import additive
from ssmtl_jax.adaptive.additive import pieces
from ssmtl_jax.adaptive.additive.learning import scores
from ssmtl_jax.adaptive.additive.prior.covariance import NUM_RELATIONS, OWN, Covariance
from ssmtl_jax.adaptive.additive.sites import ByLatent, Sites, first_sites
from ssmtl_jax.adaptive.inputs.problem import Problem
from ssmtl_jax.adaptive.inputs.training import TrainingSet
from ssmtl_jax.adaptive.members import learning, screens, starts
from ssmtl_jax.adaptive.members.base import Candidate, Fit, Request
from ssmtl_jax.adaptive.members.calibration import Calibration
from ssmtl_jax.adaptive.members.doubt import with_doubt
from ssmtl_jax.adaptive.members.folds import Folds
from ssmtl_jax.data.ledger import NONE
from ssmtl_jax.relations.labels import LabelRelatedness

_SWEEPS_FOR_A_FEW_LABELS = 2
_NOT_FINITE = (
    "The fit is not finite. Look for extreme targets or weights, and for a kernel of your own that "
    "is not positive semi-definite."
)


@dataclasses.dataclass(frozen=True)
class GaussianProcess:
    """A `Member`.

    Attributes:
        sites: In the order of the labels, or until it is completed in that of `taught_by`.
        taught_by: Until then, the numbers of the labels that it has seen, and
        state: where learning from them ended.
    """

    problem: Problem
    covariance: Covariance
    family: additive.Family
    sites: Sites
    like_labels: LabelRelatedness | None
    taught_by: Int[Array, " padded"] | None = None
    state: additive.State | None = None

    @classmethod
    def fits(cls, request: Request, ranked: Callable[[], list[Fit]]) -> Iterator[Fit]:
        """Each likelihood is fitted from the first start, and only the best from the others."""
        training = request.problems[0].training
        earlier = [own.covariance for own in request.earlier if isinstance(own, cls)]
        usual, *others = starts.nearest_to(earlier, starts.feature_starts(training))
        if request.only is not None:
            usual, *others = (
                starts.under_one_relation(training, start, request.only)
                for start in (usual, *others)
            )
        first = _fit(request, request.problems[0], usual)
        if first is None:
            raise np.linalg.LinAlgError(_NOT_FINITE)
        yield first
        yield from filter(None, (_fit(request, own, usual) for own in request.problems[1:]))
        best = ranked()[0].member
        assert isinstance(best, cls)
        if request.may_vary and best.family.is_gaussian:
            residuals = _residuals(ranked()[0], request.folds)
            given = best.problem.targets, best.family, residuals, training.is_forecast
            for targets in screens.further_targets(*given):
                yield from filter(None, [_fit(request, Problem.of(training, targets), usual)])
        problem = ranked()[0].member.problem
        yield from filter(None, (_fit(request, problem, start) for start in others))
        best, _, log_odds, _ = ranked()[0]
        assert isinstance(best, cls)
        start = starts.Start(best.covariance.sources.emphasis, log_odds)
        may_add = training.recipe.has_default_terms and request.only != OWN
        if may_add and (
            inputs := screens.surface_inputs(
                _residuals(ranked()[0], request.folds), best.covariance
            )
        ):
            yield from filter(
                None, [_fit(request, best.problem, start.with_surface(training, inputs))]
            )
        if request.only is None and (
            opposed := starts.by_labels(best.problem, start, request.folds.is_usable)
        ):
            yield from filter(None, [_fit(request, best.problem, opposed)])

    def completed(self) -> Self:
        if self.taught_by is None:
            return self
        numbers, training = self.taught_by, self.problem.training
        source = np.full(training.num_labels, NONE)
        source[numbers[numbers >= 0]] = np.flatnonzero(numbers >= 0)
        if self.problem.solver.is_exact and NONE not in source:
            return self._in_order(source)
        is_final = self.problem.solver.is_exact and self.family.is_gaussian
        return self._settled(source, 0 if is_final else training.config.settling_sweeps)

    def taught_by_all(self, is_usable: Mask) -> Self:
        """Completed, with hyperparameters from further blocks of the usable labels."""
        assert self.state is not None
        assert self.taught_by is not None
        given = self.taught_by, self.like_labels, is_usable
        state, numbers, sites = learning.learn_from_further_blocks(self.problem, self.state, *given)
        member = self._from_state(self.problem, state, numbers, self.like_labels)
        if sites is None:
            return member.completed()
        source, sweeps = np.arange(len(is_usable)), self.problem.training.config.settling_sweeps
        return dataclasses.replace(member, sites=sites)._settled(source, sweeps)

    @classmethod
    def _from_state(
        cls,
        problem: Problem,
        state: additive.State,
        numbers: Positions,
        like_labels: LabelRelatedness | None,
    ) -> Self:
        categories = problem.training.categories_with_unlabeled_levels
        doubting = with_doubt(state.covariance, state.family, state.labels, state.sites, categories)
        return cls(problem, *doubting, like_labels, numbers, state)

    def with_labels(self, training: TrainingSet, source: Positions) -> Self:
        member = dataclasses.replace(self, problem=Problem.of(training, self.problem.targets))
        if NONE not in source:
            return member._in_order(source)
        return member._settled(source, 0 if self.family.is_gaussian else _SWEEPS_FOR_A_FEW_LABELS)

    def posterior(self, calibration: Calibration, shown: Mask | bool = True) -> additive.Posterior:
        problem, covariance = self.problem, self.covariance
        order = problem.solver.order(problem.training.num_labels)
        is_shown = np.full(problem.training.num_labels, shown)[order]
        sites = self.sites.take(np.where(is_shown, order, -1))
        # The mean is linear in the sites' means, and stays if K and their variances grow alike.
        sharpness, spread = (float(np.exp(own)) for own in calibration[1:])
        sites = Sites(sites.precision / spread**2, sites.pull * (sharpness / spread**2))
        covariance = dataclasses.replace(covariance, unit=covariance.unit * spread)
        return problem.solver.condition(covariance, problem.labels(order, self.like_labels), sites)

    @property
    def loadings(self) -> Float[Array, "tasks factors"]:
        return self.problem.training.loadings(self.like_labels)

    def _settled(self, source: Positions, sweeps: int) -> Self:
        """On all labels. Each starts from its present site `source`, if it has one."""
        problem, count = self.problem, self.problem.training.num_labels
        order = problem.solver.order(count)
        labels = problem.labels(order, self.like_labels)
        sites, known = first_sites(self.family, labels), np.where(order < 0, NONE, source[order])
        if not self.family.is_gaussian:
            choose = functools.partial(np.where, known != NONE)
            sites = jax.tree.map(choose, self.sites.take(known), sites)
        loadings = problem.output_loadings(count)
        sources = dataclasses.replace(self.covariance.sources, output_loadings=loadings)
        given = dataclasses.replace(self.covariance, sources=sources), self.family, labels, sites
        covariance, family, sites = jax.device_get(problem.solver.settle(*given, sweeps))
        member = dataclasses.replace(self, covariance=covariance, family=family, sites=sites)
        return member._in_order(np.argsort(order)[-count:])

    def _in_order(self, places: Positions) -> Self:
        """With its sites taken from these `places` into the labels' order."""
        if not np.isfinite(self.sites.pull).all():
            raise np.linalg.LinAlgError(_NOT_FINITE)
        emphasis = self.covariance.sources.emphasis
        sources = dataclasses.replace(self.problem.training.sources, emphasis=emphasis)
        # As a stored one has its unit, to the last bit, on which the iterative solver's draws turn.
        covariance = dataclasses.replace(self.covariance, sources=sources, unit=self.family.unit)
        sites = self.sites.take(places)
        return dataclasses.replace(
            self, covariance=covariance, sites=sites, taught_by=None, state=None
        )

    def held_out(self, folds: Folds) -> tuple[ByLatent, ByLatent]:
        """Loadings from the labels would give a label away, so they are found without its fold."""
        numbers, like_labels = folds.numbers, self.like_labels
        labels = self.problem.labels(numbers, like_labels)
        if self.taught_by is None and not folds.has_all:
            ((_, shown),) = folds
            mean, variance = self.posterior(Calibration(), shown).marginals(labels.rows)
            return np.asarray(mean), np.asarray(variance)
        sites = self.sites.take(numbers) if self.taught_by is None else self.sites
        if not folds.is_forward and like_labels is None:
            return scores.left_out(self.covariance, labels, sites)
        found = np.ones((2, *sites.pull.shape), sites.pull.dtype)
        kernel = None
        for is_out, shown in folds:
            if like_labels is not None:
                labels = self.problem.labels(numbers, starts.relate_by_labels(self.problem, shown))
            asked, shown = (own[numbers] & (numbers >= 0) for own in (is_out, shown))
            if not folds.is_forward:
                moments = scores.left_out(self.covariance, labels, sites)
                found[..., asked] = np.array(moments)[..., asked]
            elif shown.any():
                if kernel is None or like_labels is not None:
                    kernel = np.asarray(pieces.gram(self.covariance, labels.rows))
                found[..., asked] = scores.given_some(kernel, sites, shown, asked)
        return found[0], found[1]


def _residuals(fit: Fit, folds: Folds) -> screens.Residuals:
    """Of the first latent value. A Gaussian family's sites are its labels as it has warped them."""
    member = fit.member
    assert isinstance(member, GaussianProcess)
    labels, training = (
        member.problem.labels(folds.numbers, member.like_labels),
        member.problem.training,
    )
    moments = fit.held_out
    if folds.is_forward:
        moments = scores.left_out(member.covariance, labels, member.sites)
    expected, doubt, precision, pull = (
        own[0] for own in (*moments, *jax.tree.leaves(member.sites))
    )
    row, output = training.cells[:, folds.numbers]
    noise, features = labels.weight / precision, training.rows.features["scores"][row]
    parts = pull / precision - expected, expected, doubt, noise, features, output
    return screens.Residuals(*(np.asarray(part)[labels.weight > 0] for part in parts))


def _fit(request: Request, problem: Problem, start: starts.Start) -> Fit | None:
    """None if it is not finite."""
    numbers = request.folds.numbers
    labels = problem.labels(numbers, start.like_labels)
    state = learning.learn(problem, labels, start, int(np.sum(numbers >= 0)))
    if not np.isfinite(evidence := scores.evidence(labels, state)):
        return None
    member = GaussianProcess._from_state(problem, state, numbers, start.like_labels)
    if not np.isfinite(held_out := member.held_out(request.folds)).all():
        return None
    return Fit(member, held_out, start.log_odds, _describe(member, evidence, not state.failed))


def _describe(member: GaussianProcess, evidence: float, converged: bool) -> Candidate:
    problem, training = member.problem, member.problem.training
    variances = rule_variances(member.covariance, member.loadings)
    variances /= np.c_[
        [starts.unit_factor(training, term) ** 2 for term in member.covariance.terms]
    ]
    by_relation = variances.sum(axis=0)
    relations = "all", "none", "rows" if member.like_labels is None else "labels"
    return Candidate(
        features=member.covariance.terms[variances.sum(axis=1).argmax()].title,
        sharing=relations[by_relation.argmax()],
        strength=float(1 - by_relation[OWN] / by_relation.sum()),
        scale=float(np.sqrt(by_relation.sum())),
        in_label_space=problem.solver.is_exact,
        log_evidence=evidence,
        converged=converged,
        likelihood=problem.targets.name,
    )


def rule_variances(
    covariance: Covariance, loadings: Float[Array, "tasks factors"] | None = None
) -> Float[Array, "terms 3"]:
    """What each term adds to the variance of a task's rule, under each relation.

    With the tasks' `loadings` it is for a typical one. A level is no rule, so adds nothing, unless
    the model has only levels.
    """
    likeness = 1 if loadings is None else np.mean(np.sum(loadings**2, axis=1))
    counts = covariance.is_rule | ~covariance.is_rule.any()
    return np.asarray(covariance.variances)[:, :NUM_RELATIONS] * counts[:, None] * [1, 1, likeness]


def task_correlations(covariance: Covariance, loadings: Float[Array, "tasks _"]) -> TaskMatrix:
    """The prior correlations of the tasks' rules, whatever their levels."""
    shared, own, alike = rule_variances(covariance).sum(axis=0)
    own = own * np.exp(2 * covariance.log_task_scales[: len(loadings)]) + 1e-30
    return correlations(shared + alike * loadings @ loadings.T + np.diag(own))
