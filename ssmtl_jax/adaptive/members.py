"""Fits the additive model from each start that the data suggests, and weighs the fits.

A sum of kernels cannot say "either the columns or the manifold", and a gradient finds no opposed
tasks from a start where all agree. Each of those is therefore a member of its own. On the host.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from tqdm.auto import trange

from ssmtl_jax._core.arrays import pad_to
from ssmtl_jax._core.moments import correlations
from ssmtl_jax._core.shapes import Array, Mask, TaskMatrix
from ssmtl_jax.adaptive import additive
from ssmtl_jax.adaptive.additive import scores
from ssmtl_jax.adaptive.additive.kernels import KERNELS, RELATIONS, Covariance, typical_covariance
from ssmtl_jax.adaptive.additive.outputs import first_outputs
from ssmtl_jax.adaptive.additive.sites import Sites
from ssmtl_jax.adaptive.candidates import Candidate
from ssmtl_jax.adaptive.layouts import padded
from ssmtl_jax.adaptive.prepare import Prepared
from ssmtl_jax.adaptive.problem import Problem
from ssmtl_jax.data.multiclass import base_log_odds, one_versus_rest, positive_classes
from ssmtl_jax.relations.labels import LabelRelatedness, fit_label_relatedness
from ssmtl_jax.relations.rows import MAX_FACTORS, TaskMeans


@dataclasses.dataclass(frozen=True)
class Member:
    """One fit of the additive model. Tasks are alike by their labels, or else by their rows."""

    covariance: Covariance
    family: Any
    sites: Sites  # in the order of the labels held
    like_labels: LabelRelatedness | None
    weight: float

    def loadings(self, prepared: Prepared, new: TaskMeans | None = None) -> Float[Array, "t f"]:
        return _loadings(prepared, self.like_labels, new)

    def posterior(self, problem: Problem) -> Any:
        solver = problem.solver
        labels = problem.labels(solver.order, self.loadings(problem.prepared))
        return solver.condition(self.covariance, labels, self.sites.take(solver.order))

    def task_correlations(self, prepared: Prepared) -> TaskMatrix:
        variances = self.covariance.rule_variances(prepared.maps.blocks)
        common, own, alike = np.sum(list(variances.values()), axis=0)
        loadings = self.loadings(prepared)
        own = own * np.exp(2 * self.covariance.task_scales[: len(loadings)])
        return correlations(common + alike * loadings @ loadings.T + np.diag(own))


def before_labels(problem: Problem) -> Member:
    """The typical prior, for a model that has nothing to learn from yet."""
    prior = typical_covariance(problem.prepared.sources, 1.0, problem.config, problem.dtype)
    nothing = np.zeros((1, 0))
    return Member(jax.device_get(prior), additive.Gaussian(), Sites(nothing, nothing), None, 1.0)


def typical_variances(
    covariance: Covariance, loadings: Float[Array, "tasks factors"], prepared: Prepared
) -> dict[str, Float[Array, " relations"]]:
    """What each kernel adds to the variance of a typical task's rule, under each relation."""
    likeness = np.mean(np.sum(loadings**2, axis=1))
    variances = covariance.rule_variances(prepared.maps.blocks)
    return {name: np.asarray(own) * [1, 1, likeness] for name, own in variances.items()}


def _loadings(
    prepared: Prepared, like_labels: LabelRelatedness | None, new: TaskMeans | None = None
) -> Float[Array, "tasks factors"]:
    if like_labels is None:
        return prepared.loadings(new)
    count = len(prepared.means.counts) + (0 if new is None else len(new.counts))
    return pad_to(like_labels.extended(count), count, MAX_FACTORS)


class _Start(NamedTuple):
    emphasis: Float[Array, "kernels relations"]
    log_odds: float = 0.0
    like_labels: LabelRelatedness | None = None


class _Fit(NamedTuple):
    start: _Start
    state: additive.State
    scores: scores.Scores
    log_weight: float


def fit_members(
    problem: Problem, progress: bool, only: str | None = None, teaches: Mask | None = None
) -> tuple[list[Member], list[Candidate]]:
    """The members that have weight, and all that were compared, the heaviest first.

    `only` names the one relation to keep: "none" for no sharing, or "all" for pooling.
    `teaches` marks the labels that may shape the hyperparameters. The posterior has all labels.
    """
    config, _ = problem.config, problem.solver  # which refuses a problem that is too large
    rows = problem.learning_labels()
    if teaches is not None:
        rows = padded(rows[(rows >= 0) & teaches[rows]])
    starts = _feature_starts(problem)
    if only is not None:
        starts = [_under_one_relation(start, only, config) for start in starts]
    fits = [_fit(problem, rows, start, progress) for start in starts]
    if only is None and (like_labels := _like_labels(problem, teaches)) is not None:
        best = max(fits, key=lambda fit: fit.log_weight).start
        fits.append(_fit(problem, rows, _by_labels(best, like_labels, config), progress))
    fits.sort(key=lambda fit: -fit.log_weight)
    weights = np.exp([fit.log_weight - fits[0].log_weight for fit in fits])
    weights *= weights > config.least_weight
    pairs = list(zip(fits, (weights / weights.sum()).tolist(), strict=True))
    members = [_on_all_labels(problem, rows, *pair) for pair in pairs if pair[1]]
    return members, [_describe(problem, rows, *pair) for pair in pairs]


def _feature_starts(problem: Problem) -> list[_Start]:
    config, maps = problem.config, problem.prepared.maps

    def stressing(blocks: tuple[str, ...], larger: float, smaller: float) -> Array:
        factors = {None: 1.0} | dict.fromkeys(blocks, larger)
        column = [[factors.get(KERNELS[name].block, smaller)] for name, _ in config.terms]
        return np.ones(config.typical_scales.shape) * column

    starts = [_Start(stressing((), 1, 1))]
    if "principal" in maps.blocks and not maps.has_words:
        starts.append(_Start(stressing(("scores", "steps"), *config.column_factors)))
    if (log_odds := maps.minmax_log_odds) >= 0:
        starts.append(_Start(stressing(("counts",), *config.minmax_factors), log_odds))
    if maps.manifold_log_odds >= 0:
        log_odds = maps.manifold_log_odds + config.manifold_log_odds
        starts.append(_Start(stressing(("manifold",), *config.manifold_factors), log_odds))
    return starts


def _under_one_relation(start: _Start, name: str, config: additive.Config) -> _Start:
    """`start`, with each kernel's whole variance under that relation."""
    typical, is_kept = config.typical_scales, np.array([own == name for own in RELATIONS])
    factors = np.where(is_kept, np.linalg.norm(typical, axis=1, keepdims=True) / typical, 1e-3)
    return start._replace(emphasis=start.emphasis * factors)


def _like_labels(problem: Problem, teaches: Mask | None) -> LabelRelatedness | None:
    """How the tasks' labels relate them, if that is other than all agreeing."""
    labeled = problem.held.rows
    if np.count_nonzero(labeled.sizes) < 2 or problem.is_matrix:
        return None
    labeled = labeled if teaches is None else labeled.subset(teaches)
    x = problem.prepared.maps(labeled.features, np.float32)[0]["scores"]
    targets = problem.coding.as_numbers(labeled)
    found = fit_label_relatedness(x, targets, labeled.index, labeled.num_tasks)
    return found if found.disagreement > problem.config.least_disagreement else None


def _by_labels(start: _Start, like_labels: LabelRelatedness, config: additive.Config) -> _Start:
    """`start`, with the rules that all tasks shared now going by the labels' loadings."""
    common, _, alike = config.typical_scales.T
    is_rule = np.c_[[name != "constant" for name, _ in config.terms]]
    swap = np.c_[np.full(len(common), config.common_factor), np.ones(len(common)), common / alike]
    return _Start(start.emphasis * np.where(is_rule, swap, 1), start.log_odds, like_labels)


def _fit(problem: Problem, rows: np.ndarray, start: _Start, progress: bool) -> _Fit:
    config, family = problem.config, problem.coding.family
    labels = problem.labels(rows, _loadings(problem.prepared, start.like_labels))
    sources = dataclasses.replace(
        problem.prepared.sources,
        emphasis=start.emphasis,
        caution=problem.caution,
        output_loadings=problem.output_loadings(int(np.sum(rows >= 0))),
    )
    if progress:
        state = additive.init(labels, sources, family, config)
        for _ in trange(config.num_steps, desc="learning"):
            state = jax.block_until_ready(additive.step(labels, state))
    else:
        state = additive.fit(labels, sources, family, config)
    state, found = jax.device_get((state, scores.score(labels, state, problem.coding.num_classes)))
    # The evidence leans on the priors, and leaving one out is noisy.
    fit, count = (found.evidence + found.log_prior + found.left_out) / 2, np.sum(rows >= 0)
    if (like_labels := start.like_labels) is not None:
        # These labels shaped the loadings, which flatters both scores. Noise alone gives a mild
        # disagreement and earns about the Occam factor back, so that pays about twice.
        cost = (2.5 - 1.5 * like_labels.disagreement) * like_labels.log_cost
        fit -= cost * count / problem.num_labels
    if not np.isfinite(fit):
        raise np.linalg.LinAlgError("The fit is not finite. Look for extreme targets or weights.")
    # No member is the truth, so untempered weights would pile on one of them too soon.
    tempering = min(1, np.sqrt(config.effective_labels / count))
    return _Fit(start, state, found, float(tempering * fit + start.log_odds))


def _on_all_labels(problem: Problem, learnt: np.ndarray, fit: _Fit, weight: float) -> Member:
    solver, count, sharpness = problem.solver, problem.num_labels, fit.scores.sharpness
    covariance, family, sites = fit.state.covariance, fit.state.family, fit.state.sites
    rows = learnt if np.sum(learnt >= 0) == count and solver.is_exact else solver.order
    if rows is not learnt:
        if solver.learns_scales:
            sharpness = 1.0  # The calibration was for the scales that are about to be replaced.
            if (loadings := problem.output_loadings(count)) is not None:
                # A few rows overfit how outputs relate, so that starts again from all of them.
                outputs = first_outputs(jnp.asarray(loadings, problem.dtype))
                covariance = dataclasses.replace(covariance, outputs=outputs)
        labels = problem.labels(rows, _loadings(problem.prepared, fit.start.like_labels))
        covariance, family, sites = jax.device_get(solver.settle(covariance, family, labels))
    if not np.isfinite(sites.pull).all():
        raise np.linalg.LinAlgError("The fit is not finite. Look for extreme targets or weights.")
    # The posterior mean is linear in the pulls.
    calibrated = Sites(sites.precision, sites.pull * sharpness)
    in_order = calibrated.take(np.argsort(rows)[-count:])
    return Member(covariance, family, in_order, fit.start.like_labels, weight)


def _describe(problem: Problem, rows: np.ndarray, fit: _Fit, weight: float) -> Candidate:
    prepared, like_labels = problem.prepared, fit.start.like_labels
    variances = typical_variances(fit.state.covariance, _loadings(prepared, like_labels), prepared)
    terms = np.array(list(variances.values()))
    shares = terms.sum(axis=0)
    relations = "all", "none", "rows" if like_labels is None else "labels"
    candidate = Candidate(
        features=list(variances)[terms.sum(axis=1).argmax()],
        sharing=relations[shares.argmax()],
        strength=float(1 - shares[1] / shares.sum()),
        scale=float(np.sqrt(shares.sum())),
        in_label_space=problem.solver.is_exact,
        log_evidence=float(fit.scores.evidence),
        loo_log_likelihood=float(fit.scores.left_out),
        weight=weight,
        converged=not fit.state.failed,
    )
    if problem.is_matrix or not (count := problem.coding.num_classes):
        return candidate
    labels, shown = problem.held.rows.labels, problem.coding.ranks[positive_classes(count)]
    log_odds = np.full((2, len(shown), len(labels)), np.nan)
    log_odds[..., rows[rows >= 0]] = fit.scores.log_odds[:, rows >= 0][..., shown].mT
    offsets = base_log_odds(one_versus_rest(labels, count))[:, None]
    return dataclasses.replace(candidate, logits=log_odds[0] - offsets, loo_log_odds=log_odds[1])
