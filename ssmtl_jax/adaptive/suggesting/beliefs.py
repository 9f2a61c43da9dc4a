"""What a model believes about the cells that could be labeled. On the host."""

import dataclasses
import functools
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from ssmtl_jax._core.arrays import bucket, thinned
from ssmtl_jax._core.shapes import Array, Column, Positions
from ssmtl_jax.adaptive.additive.pieces import gram
from ssmtl_jax.adaptive.ensemble import before_labels
from ssmtl_jax.adaptive.members.predictive import Mixture, expectation
from ssmtl_jax.adaptive.predicting.queries import Query
from ssmtl_jax.data.ledger import NONE

_MAX_LATENTS = 6


class Belief(NamedTuple):
    """About one latent value of each cell in a pool."""

    covariance: Float[Array, "cells cells"]
    precision: Column  # what a label would add
    slope: Column  # of the prediction in the latent value


class Beliefs(Protocol):
    def doubt(self, cells: Positions) -> Column:
        """What each one's label would tell about itself."""

    def about(self, pool: Positions) -> list[Belief]:
        """For the latent values that are most in doubt."""


@dataclasses.dataclass(frozen=True)
class BeforeLabels:
    """The prior, less what is known from where any labels of the one class so far lie."""

    query: Query

    def doubt(self, cells: Positions) -> Column:
        return np.zeros(len(cells))

    def about(self, pool: Positions) -> list[Belief]:
        query, training, labeled = self.query, self.query.model.training, self.query.model.labeled
        labeled = labeled.subset(thinned(np.arange(labeled.num_rows), 256))
        both = query.tasks.subset(pool).followed_by(labeled)
        padded = both.subset(np.resize(np.arange(both.num_rows), bucket(both.num_rows, 256)))
        rows = training.encoding.rows(training.encoding.encode(padded, NONE), padded.index)
        loadings = np.r_[training.loadings(None), query.new_loadings[labeled.num_tasks :]]
        loadings = loadings[rows.task].astype(training.encoding.dtype)
        rows = dataclasses.replace(rows, loadings=loadings)
        prior = np.array(gram(before_labels(training), rows), np.float64)
        free, held = slice(len(pool)), slice(len(pool), both.num_rows)
        noisy, cross = prior[held, held] + np.eye(both.num_rows - len(pool)), prior[held, free]
        covariance = prior[free, free] - cross.T @ np.linalg.solve(noisy, cross)
        return [Belief(covariance, np.ones(len(pool)), np.ones(len(pool)))]


class AfterLabels:
    """Those of the heaviest Gaussian process. Each cell is predicted once.

    Args:
        positions: Of each output's class whose probability matters, or zeros for a number's mean.
            Without them all classes matter, and a number does on its latent scale.
    """

    def __init__(self, query: Query, positions: Int[Array, " outputs"] | None = None) -> None:
        predictor, self.positions = query.predictor, positions
        self.predictor = dataclasses.replace(predictor, components=predictor.components[:1])
        self.query = Query(query.model, query.tasks, query.known, self.predictor)
        self.known: dict[int, Float[Array, "outputs 3 latents"]] = {}

    def doubt(self, cells: Positions) -> Column:
        return self._moments(cells)[:2].prod(axis=0).sum(axis=0)

    def about(self, pool: Positions) -> list[Belief]:
        variance, precision, slope = self._moments(pool)
        matters = precision if self.positions is None else slope**2
        latents = np.argsort(-np.sum(matters * variance, axis=1))[:_MAX_LATENTS]
        posterior, size = self.predictor.components[0].posterior, len(pool)
        joint = np.asarray(posterior.joint(self.query.points(pool)[0], latents))[:, :size, :size]
        return [*map(Belief, joint, precision[latents], slope[latents])]

    def _moments(self, cells: Positions) -> Float[Array, "3 latents cells"]:
        rows, outputs = np.divmod(cells, self.query.num_outputs)
        if new := sorted(set(rows.tolist()) - self.known.keys()):
            found = self.query.answer(self._summaries, np.array(new))
            self.known.update(zip(new, found, strict=True))
        pairs = zip(rows.tolist(), outputs, strict=True)
        return np.stack([self.known[row][output] for row, output in pairs], axis=-1)

    def _summaries(self, mixture: Mixture) -> Float[Array, "cells 3 latents"]:
        """The latent variances, the precisions that a label is expected to add, and the slopes."""
        (member,) = mixture.members
        targets, output = member.targets, member.output
        found = member.summarize(_doubt, targets.ranks[output])
        if self.positions is None:
            # A probability's slope in its logit is p(1 - p), which is the precision too.
            slope = found[:, 1] if targets.has_classes else np.ones_like(found[:, 1])
        else:
            is_chosen = np.arange(targets.ranks.shape[1]) == self.positions[output, None]
            rank = targets.ranks[output][is_chosen].reshape(len(output), int(targets.has_classes))
            slope = member.summarize(_slope, rank) * targets.units(member.task, output)[1]
        return np.concatenate([found, slope[:, None]], axis=1)


def _doubt(family: Any, mean: Array, variance: Array, task: Array, classes: Array) -> Array:
    if not len(classes):
        return jnp.stack([variance, family.information(mean, task)])
    # Fisher's information, at MacKay's stand-in for the uncertain latent values.
    latents = mean / jnp.sqrt(1 + jnp.pi / 8 * variance)
    return jnp.stack([variance, family.class_information(latents, task, classes)])


def _slope(family: Any, mean: Array, variance: Array, task: Array, rank: Array) -> Array:
    predict = functools.partial(expectation, family, variance=variance, task=task, classes=rank)
    return jax.jacrev(predict)(mean)[0]


class Variances:
    """A `Belief` as labels come in. In a Gaussian, their values do not change the variance.

    The covariance is then C - UᵀU, with a row of U for each label, and is never formed.
    """

    def __init__(self, belief: Belief) -> None:
        self.precision, self.start = belief.precision, belief.covariance.astype(np.float64)
        self.own, self.learnt = self.start.diagonal(), self.start[:0]

    @property
    def gains(self) -> Column:
        """One over the variance of each cell's label, on the latent scale."""
        return self.precision / (1 + self.precision * self.own.clip(0))

    def times(self, weights: Column) -> Column:
        return self.start @ weights - self.learnt @ weights @ self.learnt

    def observe(self, cell: int) -> Column:
        """It gives the new row of U."""
        new = np.sqrt(self.gains[cell]) * (self.start[cell] - self.learnt[:, cell] @ self.learnt)
        self.own, self.learnt = self.own - new**2, np.vstack([self.learnt, new])
        return new
