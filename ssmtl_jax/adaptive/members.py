"""Fits the additive model from each start that the data suggests, and weighs the fits.

A sum of kernels cannot say "either the columns or the manifold", and a gradient finds no opposed
tasks from a start where all agree. Each of those is therefore a member of its own. On the host.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float
from tqdm.auto import trange

from ssmtl_jax._core.arrays import padded_numbers, thinned
from ssmtl_jax._core.compiling import BRIEF
from ssmtl_jax._core.shapes import Array, Mask, Positions
from ssmtl_jax.adaptive import additive
from ssmtl_jax.adaptive.additive import pieces
from ssmtl_jax.adaptive.additive.inputs import COLUMNS, Rows
from ssmtl_jax.adaptive.additive.learning import scores, steps
from ssmtl_jax.adaptive.additive.prior.covariance import ALIKE, NUM_RELATIONS, OWN, SHARED
from ssmtl_jax.adaptive.additive.sites import Sites, first_sites
from ssmtl_jax.adaptive.ensemble import Candidate, Member, rule_variances
from ssmtl_jax.adaptive.inputs.training import TrainingSet
from ssmtl_jax.adaptive.level_doubt import with_level_doubt
from ssmtl_jax.columns.base import BY_COLUMN
from ssmtl_jax.data.ledger import NONE
from ssmtl_jax.relations.labels import LabelRelatedness, fit_label_relatedness

_CALIBRATING_LABELS = 512
_BALANCING_LABELS = 4096
_LABELS_FOR_OWN_RULES = 4
_CURVED = ("smooth", "steps", "pairs", "triples")
_MOST_ROUNDS = 3  # Numbers with little noise lie far from where a fit starts.
_NOT_FINITE = (
    "The fit is not finite. Look for extreme targets or weights, and for a kernel of your own that "
    "is not positive semi-definite."
)


class _Start(NamedTuple):
    emphasis: Float[Array, "terms 3"]  # factors on the terms' typical scales
    log_odds: float = 0.0
    like_labels: LabelRelatedness | None = None


class _Fit(NamedTuple):
    start: _Start
    state: additive.State
    scores: scores.Scores
    log_weight: float


def fit_members(
    training: TrainingSet,
    progress: bool,
    only: int | None = None,
    teaches: Mask | None = None,
    first: _Fit | None = None,
) -> tuple[tuple[Member, ...], tuple[Candidate, ...]]:
    """The members that have weight, and all that were compared, the heaviest first.

    `only` is the one relation to keep: `OWN` for no sharing, or `SHARED` for pooling.
    `teaches` marks the labels that may shape the hyperparameters. The posterior has all labels.
    `first` is what `first_fit` gave, if that is at hand.
    """
    numbers = training.learning_labels()
    if teaches is not None:
        numbers = padded_numbers(numbers[(numbers >= 0) & teaches[numbers]])
    starts = _feature_starts(training)
    if only is not None:
        starts = [_under_one_relation(training, start, only) for start in starts]
    fits = [first or _fit(training, numbers, starts[0], progress)]
    fits += [_fit(training, numbers, start, progress) for start in starts[1:]]
    if only is None and (like_labels := _like_labels(training, teaches)) is not None:
        best = max(fits, key=lambda fit: fit.log_weight).start
        fits.append(_fit(training, numbers, _by_labels(training, best, like_labels), progress))
    fits.sort(key=lambda fit: -fit.log_weight)
    weights = np.exp([fit.log_weight - fits[0].log_weight for fit in fits])
    weights *= weights > training.config.least_weight
    pairs = list(zip(fits, (weights / weights.sum()).tolist(), strict=True))
    members = tuple(_on_all_labels(training, numbers, *pair) for pair in pairs if pair[1])
    return members, tuple(_describe(training, *pair) for pair in pairs)


def first_fit(training: TrainingSet, progress: bool) -> _Fit:
    return _fit(training, training.learning_labels(), _feature_starts(training)[0], progress)


def _feature_starts(training: TrainingSet) -> list[_Start]:
    config, features = training.config, training.prepared.features
    blocks = [term.block for term in training.terms]
    usual = np.array([[_unit_factor(training, term)] * NUM_RELATIONS for term in training.terms])

    # A label or two cannot tell a task's own slopes from its level, which is the likelier cause.
    sizes, is_rule = training.labeled.sizes, [block is not None for block in blocks]
    usual[is_rule, OWN:] *= min(np.median(sizes[sizes > 0]) / _LABELS_FOR_OWN_RULES, 1)

    def stressing(stressed: tuple[str, ...], larger: float, smaller: float) -> Array:
        factors = {None: 1.0, COLUMNS: 1.0} | dict.fromkeys(stressed, larger)
        return usual * [[factors.get(block, smaller)] for block in blocks]

    starts = [_Start(usual)]
    if training.is_forecast:
        # Curves along time turn back past the last label, so one start has next to none.
        is_curved = [term.block in BY_COLUMN and term.name in _CURVED for term in training.terms]
        starts.append(_Start(usual * np.where(is_curved, 0.002, 1)[:, None]))
    if "principal" in blocks and not features.has_words:
        starts.append(_Start(stressing(BY_COLUMN, *config.column_factors)))
    if "counts" in blocks and (log_odds := min(features.log_odds("counts"))) >= 0:
        starts.append(_Start(stressing(("counts",), *config.minmax_factors), log_odds))
    if "manifold" in blocks and (log_odds := max(features.log_odds("manifold"))) >= 0:
        log_odds += config.manifold_log_odds
        starts.append(_Start(stressing(("manifold",), *config.manifold_factors), log_odds))
    return starts


def _unit_factor(training: TrainingSet, term: additive.Term) -> float:
    """A kernel on columns in their own units may have any variance. This brings it to one."""
    if not term.columns:
        return 1.0
    rows = training.rows[np.linspace(0, training.labeled.num_rows - 1, 128).astype(int)]
    variance = float(_mean_variance(term, rows))
    return variance**-0.5 if variance > 0 else 1.0


@functools.partial(pieces.piece, options=BRIEF)
def _mean_variance(term: additive.Term, rows: Rows) -> Array:
    return term.on_columns(rows, rows).diagonal().mean()


def _scales(training: TrainingSet) -> Float[Array, "terms 3"]:
    """The terms' typical ones, kept away from zero."""
    return np.array([term.scales for term in training.terms]).clip(1e-6)


def _under_one_relation(training: TrainingSet, start: _Start, relation: int) -> _Start:
    """`start`, with each term's whole variance under that relation."""
    scales, is_kept = _scales(training), np.arange(NUM_RELATIONS) == relation
    factors = np.where(is_kept, np.linalg.norm(scales, axis=1, keepdims=True) / scales, 1e-3)
    return start._replace(emphasis=start.emphasis * factors)


def _like_labels(training: TrainingSet, teaches: Mask | None) -> LabelRelatedness | None:
    """How the tasks' labels relate them, if that is other than all agreeing."""
    labeled, kept = training.labeled, slice(None) if teaches is None else teaches
    if np.count_nonzero(labeled.sizes) < 2 or training.encoding.has_outputs:
        return None
    x, labeled = training.rows.features["scores"][kept], labeled.subset(kept)
    y = training.targets.as_latents(labeled)
    found = fit_label_relatedness(
        x[:, x.any(axis=0) | ~x.any()], y, labeled.index, labeled.num_tasks
    )
    return found if found.disagreement > training.config.least_disagreement else None


def _by_labels(training: TrainingSet, start: _Start, like_labels: LabelRelatedness) -> _Start:
    """`start`, with the rules that all tasks shared now going by the labels' loadings."""
    scales, factors = _scales(training), np.ones(start.emphasis.shape)
    moves = np.array(
        [term.block is not None and term.shared * term.alike > 0 for term in training.terms]
    )
    factors[moves, SHARED] = training.config.common_factor
    factors[moves, ALIKE] = scales[moves, SHARED] / scales[moves, ALIKE]
    return _Start(start.emphasis * factors, start.log_odds, like_labels)


def _fit(training: TrainingSet, numbers: np.ndarray, start: _Start, progress: bool) -> _Fit:
    config, count = training.config, int(np.sum(numbers >= 0))
    labels = training.labels(numbers, start.like_labels)
    sources = dataclasses.replace(
        training.sources,
        emphasis=start.emphasis,
        caution=training.caution,
        output_loadings=training.output_loadings(count),
    )
    state = steps.begin(labels, sources, training.targets.family, config, training.terms)
    for _ in range(1 if training.targets.has_classes else _MOST_ROUNDS):
        state = steps.restarted(state)
        for _ in trange(config.num_steps, desc="learning", disable=not progress):
            state = steps.advance(labels, jax.block_until_ready(state) if progress else state)
        if not steps.is_still_climbing(state, count):
            break
    family, found = scores.score(labels, state, training.targets.has_classes)
    state = jax.device_get(dataclasses.replace(state, family=family))
    # The evidence leans on the priors, and leaving one out is noisy, so the two are averaged.
    merit = (found.evidence + found.log_prior + found.left_out) / 2
    if start.like_labels is not None:
        merit -= _price_of_loadings(start.like_labels) * count / training.num_labels
    if not np.isfinite(merit):
        raise np.linalg.LinAlgError(_NOT_FINITE)
    # No member is the truth, so untempered weights would pile on one of them too soon.
    tempering = min(1, np.sqrt(config.effective_labels / count))
    if training.is_forecast:
        tempering *= config.forecast_tempering
    return _Fit(start, state, found, float(tempering * merit + start.log_odds))


def _price_of_loadings(like_labels: LabelRelatedness) -> float:
    """What a member pays because its loadings were fitted to the labels that now score it.

    The usual price is the Occam factor, and plainly opposed tasks (a disagreement of 1) pay that.
    But loadings that fit pure noise also disagree a little, and raise the score by about one Occam
    factor. So the price rises to about two of them at the least disagreement that gets a member.
    """
    return (2.5 - 1.5 * like_labels.disagreement) * like_labels.log_cost


def _on_all_labels(training: TrainingSet, numbers: np.ndarray, fit: _Fit, weight: float) -> Member:
    state, source = fit.state, np.full(training.num_labels, NONE)
    source[numbers[numbers >= 0]] = np.flatnonzero(numbers >= 0)
    rest = fit.start.like_labels, weight, fit.scores.sharpness
    labels = training.labels(numbers, fit.start.like_labels)
    covariance = with_level_doubt(state.covariance, labels.rows, state.sites)
    if training.is_forecast:
        wider = covariance.log_scales + np.log(
            training.config.forecast_scale, dtype=covariance.dtype
        )
        covariance = dataclasses.replace(covariance, log_scales=wider)
    member = Member(covariance, state.family, state.sites, *rest)
    if training.solver.is_exact and NONE not in source:
        family = _balanced(member.family, labels, lambda: fit.scores.marginals)
        return dataclasses.replace(_finished(member, training, source), family=family)
    member = settled(member, training, source, training.config.settling_sweeps)
    return dataclasses.replace(member, family=_calibrated(member, training))


def _balanced(
    family: additive.Family,
    labels: additive.Labels,
    marginals: Callable[[], tuple[Array, Array]],
) -> additive.Family:
    """With means that add up to the labels, which those of a log link need not."""
    if family.num_parts > 1 or not _can_be_scaled(family):
        return family
    observed, predicted = map(float, scores.totals(family, labels, *marginals()))
    return family.scaled_by(observed / predicted) if observed > 0 and predicted > 0 else family


def _can_be_scaled(family: additive.Family) -> bool:
    pairs = zip(*map(jax.tree.leaves, (family, family.scaled_by(2.0))), strict=True)
    return not all(np.array_equal(*pair) for pair in pairs)


def settled(member: Member, training: TrainingSet, source: Positions, sweeps: int) -> Member:
    """`member` on all labels. Each starts from the member's unsharpened site `source`, if any."""
    order, covariance = training.solver.order(training.num_labels), member.covariance
    labels, known = (
        training.labels(order, member.like_labels),
        np.where(order < 0, NONE, source[order]),
    )
    sites = first_sites(member.family, labels)
    if not member.family.is_gaussian:
        sites = jax.tree.map(
            functools.partial(np.where, known != NONE), member.sites.take(known), sites
        )
    loadings = training.output_loadings(training.num_labels)
    sources = dataclasses.replace(covariance.sources, output_loadings=loadings)
    given = dataclasses.replace(covariance, sources=sources), member.family, labels, sites, sweeps
    moved, family, sites = jax.device_get(training.solver.settle(*given))
    # A calibration does not outlast the scales that it was for.
    sharpness = member.sharpness if np.array_equal(moved.log_scales, covariance.log_scales) else 1.0
    member = Member(moved, family, sites, member.like_labels, member.weight, sharpness)
    return _finished(member, training, np.argsort(order)[-training.num_labels :])


def _finished(member: Member, training: TrainingSet, places: Positions) -> Member:
    """With its sites sharpened, and taken from these `places` into the labels' order."""
    if not np.isfinite(member.sites.pull).all():
        raise np.linalg.LinAlgError(_NOT_FINITE)
    # The posterior mean is linear in the pulls.
    sites = Sites(member.sites.precision, member.sites.pull * member.sharpness).take(places)
    sources = dataclasses.replace(training.sources, emphasis=member.covariance.sources.emphasis)
    covariance = dataclasses.replace(member.covariance, sources=sources)
    return dataclasses.replace(member, covariance=covariance, sites=sites)


def _calibrated(member: Member, training: TrainingSet) -> additive.Family:
    """Its family, tuned again now that each label has the others to predict it."""
    count, rng = training.num_labels, np.random.default_rng(0)
    numbers, tested = thinned(np.arange(count), _CALIBRATING_LABELS), member
    if not training.solver.is_exact:
        # Approximate variances are too rough to take a site out of, so these are really held out.
        numbers = rng.permutation(count)[: min(_CALIBRATING_LABELS, count // 5 + 1)]
        kept = np.where(np.isin(np.arange(count), numbers), NONE, np.arange(count))
        tested = dataclasses.replace(member, sites=member.sites.take(kept))

    def marginals(of: Member, labels: additive.Labels) -> Callable[[], tuple[Array, Array]]:
        return functools.cache(lambda: of.voter(training).posterior.marginals(labels.rows))

    labels = training.labels(numbers, member.like_labels)
    sites = tested.sites.take(numbers)
    family = scores.calibrate(member.family, labels, sites, marginals(tested, labels))
    labels = training.labels(thinned(np.arange(count), _BALANCING_LABELS), member.like_labels)
    return _balanced(family, labels, marginals(member, labels))


def _describe(training: TrainingSet, fit: _Fit, weight: float) -> Candidate:
    covariance, like_labels = fit.state.covariance, fit.start.like_labels
    variances = rule_variances(covariance, training.loadings(like_labels))
    variances /= np.c_[[_unit_factor(training, term) ** 2 for term in training.terms]]
    by_relation = variances.sum(axis=0)
    return Candidate(
        features=covariance.terms[variances.sum(axis=1).argmax()].title,
        sharing=("all", "none", "rows" if like_labels is None else "labels")[by_relation.argmax()],
        strength=float(1 - by_relation[OWN] / by_relation.sum()),
        scale=float(np.sqrt(by_relation.sum())),
        in_label_space=training.solver.is_exact,
        log_evidence=float(fit.scores.evidence),
        loo_log_likelihood=float(fit.scores.left_out),
        weight=weight,
        converged=not fit.state.failed,
    )
