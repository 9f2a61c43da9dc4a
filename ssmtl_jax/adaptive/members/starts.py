"""Where the Gaussian process's fits start. On the host.

A sum of kernels cannot say "either the columns or the manifold", and a gradient finds no opposed
tasks from a start where all agree. Each of those is therefore a member of its own.
"""

import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.compiling import BRIEF
from ssmtl_jax._core.shapes import Array, Mask
from ssmtl_jax.adaptive.additive import Matern, Term, pieces
from ssmtl_jax.adaptive.additive.inputs import COLUMNS, Rows
from ssmtl_jax.adaptive.additive.prior.covariance import (
    ALIKE,
    NUM_RELATIONS,
    OWN,
    SHARED,
    Covariance,
)
from ssmtl_jax.adaptive.inputs.problem import Problem
from ssmtl_jax.adaptive.inputs.training import TrainingSet
from ssmtl_jax.columns.base import BY_COLUMN
from ssmtl_jax.relations.labels import LabelRelatedness, fit_label_relatedness

_CURVED = ("smooth", "steps", "pairs", "triples")
_SLOPED = ("trend", "bend")
# It is on the numbers' own scales, since their scores would stretch a map's edges.
_SURFACE = Term(Matern(2.0, spread=2.0), features="values", own=0.0, alike=0.0, name="surface")
_SURFACE_RELEVANCE = 7.0  # as a logarithm
_OFF = 1e-3  # A term that keeps its place, with next to no variance, needs no new compilation.


class Start(NamedTuple):
    emphasis: Float[Array, "terms 3"]  # factors on the terms' typical scales
    log_odds: float = 0.0
    like_labels: LabelRelatedness | None = None
    surface: tuple[int, ...] = ()  # the inputs of one more term

    def terms(self, training: TrainingSet) -> list[Term]:
        return [*training.terms, *[_SURFACE] * bool(self.surface)]

    def with_surface(self, training: TrainingSet, inputs: tuple[int, ...]) -> "Start":
        """The surface comes first, as the other curved terms would take a part of it."""
        stressed, others = training.config.column_factors
        factors = [[others if term.name in _CURVED else 1] for term in training.terms]
        emphasis = np.r_[self.emphasis * factors, [[stressed] * NUM_RELATIONS]]
        return self._replace(emphasis=emphasis, surface=inputs)

    def applied_to(self, covariance: Covariance) -> Covariance:
        """Its learnt fields otherwise start at their typical values."""
        relevance = np.array(covariance.log_term_relevance)
        relevance[-1, list(self.surface)] = _SURFACE_RELEVANCE
        return covariance.with_learnt({"log_term_relevance": relevance})


def feature_starts(training: TrainingSet) -> list[Start]:
    """The likeliest, and then those that stress other features which this table suggests."""
    config, features, terms = training.config, training.prepared.features, training.terms
    blocks = [term.block for term in terms]
    usual = np.array([[unit_factor(training, term)] * NUM_RELATIONS for term in terms])

    def stressing(stressed: tuple[str, ...], larger: float, smaller: float) -> Array:
        factors = {None: 1.0, COLUMNS: 1.0} | dict.fromkeys(stressed, larger)
        return usual * [[factors.get(block, smaller)] for block in blocks]

    def without(is_off: list[bool]) -> Start:
        return Start(usual * np.where(is_off, _OFF, 1)[:, None])

    starts = [Start(usual)]
    if training.is_forecast:
        # Curves along time turn back past the last label. Slopes carry on, even after one step.
        is_curved = [term.block in BY_COLUMN and term.name in _CURVED for term in terms]
        starts.insert(0, without(is_curved))
        starts.append(without([term.block in BY_COLUMN or term.name in _SLOPED for term in terms]))
    if "principal" in blocks and not features.has_words:
        starts.append(Start(stressing(BY_COLUMN, *config.column_factors)))
    if "counts" in blocks and (log_odds := min(features.log_odds("counts"))) >= 0:
        starts.append(Start(stressing(("counts",), *config.minmax_factors), log_odds))
    if "manifold" in blocks and (log_odds := max(features.log_odds("manifold"))) >= 0:
        log_odds += config.manifold_log_odds
        starts.append(Start(stressing(("manifold",), *config.manifold_factors), log_odds))
    return starts


def nearest_to(fitted: list[Covariance], starts: list[Start]) -> list[Start]:
    """Those from which the `fitted` covariances came, or all if there are none."""

    def origin(covariance: Covariance) -> int:
        # Going by the labels leaves the tasks' own terms as they started, and a surface comes last.
        shape = len(covariance.terms), NUM_RELATIONS
        own = np.broadcast_to(covariance.sources.emphasis, shape)[: len(starts[0].emphasis), OWN]
        return int(np.argmin([np.abs(np.log(own / one.emphasis[:, OWN])).sum() for one in starts]))

    return [starts[number] for number in sorted({*map(origin, fitted)})] or starts


def unit_factor(training: TrainingSet, term: Term) -> float:
    """A kernel on columns in their own units may have any variance. This brings it to one."""
    if not term.columns:
        return 1.0
    rows = training.rows[np.linspace(0, training.labeled.num_rows - 1, 128).astype(int)]
    variance = float(_mean_variance(term, rows))
    return variance**-0.5 if variance > 0 else 1.0


@functools.partial(pieces.piece, options=BRIEF)
def _mean_variance(term: Term, rows: Rows) -> Array:
    return term.on_columns(rows, rows).diagonal().mean()


def under_one_relation(training: TrainingSet, start: Start, relation: int) -> Start:
    """`start`, with each term's whole variance under that relation."""
    scales, is_kept = _typical_scales(training), np.arange(NUM_RELATIONS) == relation
    factors = np.where(is_kept, np.linalg.norm(scales, axis=1, keepdims=True) / scales, _OFF)
    return start._replace(emphasis=start.emphasis * factors)


def by_labels(problem: Problem, start: Start, shown: Mask) -> Start | None:
    """`start`, with tasks that share rules as far as their labels agree. None if all agree."""
    training, config = problem.training, problem.training.config
    if np.count_nonzero(training.labeled.sizes) < 2 or training.encoding.has_outputs:
        return None
    like_labels = relate_by_labels(problem, shown)
    if like_labels.disagreement <= config.least_disagreement:
        return None
    scales, factors = _typical_scales(training), np.ones(start.emphasis.shape)
    moves = np.array(
        [term.block is not None and term.shared * term.alike > 0 for term in training.terms]
    )
    factors[moves, SHARED] = config.common_factor
    factors[moves, ALIKE] = scales[moves, SHARED] / scales[moves, ALIKE]
    return Start(start.emphasis * factors, start.log_odds, like_labels)


def relate_by_labels(problem: Problem, shown: Mask) -> LabelRelatedness:
    training = problem.training
    x, labeled = training.rows.features["scores"][shown], training.labeled.subset(shown)
    x, y = x[:, x.any(axis=0) | ~x.any()], problem.targets.as_latents(labeled)
    return fit_label_relatedness(x, y, labeled.index, labeled.num_tasks)


def _typical_scales(training: TrainingSet) -> Float[Array, "terms 3"]:
    """Kept away from zero."""
    return np.array([term.scales for term in training.terms]).clip(1e-6)
