"""Which rows to label next."""

import dataclasses
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.arrays import bucket, thinned
from ssmtl_jax._core.shapes import Array, Column, Positions
from ssmtl_jax.adaptive.additive.pieces import gram
from ssmtl_jax.adaptive.ensemble import (
    AdaptiveModel,
    before_labels,
    with_fitted_classes,
)
from ssmtl_jax.adaptive.members.predictive import Mixture
from ssmtl_jax.adaptive.predicting.queries import Query
from ssmtl_jax.adaptive.suggesting.batches import Belief, Request, choose_cells
from ssmtl_jax.data.ledger import NONE
from ssmtl_jax.data.settings import read_selection
from ssmtl_jax.data.tasks import Tasks

_MAX_LATENTS = 6


def suggest(
    model: AdaptiveModel,
    tasks: Tasks,
    count: int = 1,
    *,
    per_task: bool = False,
    exclude: Any = None,
    return_gain: bool = False,
) -> Any:
    """The row numbers in `tasks` whose labels should teach the model most, the best first.

    A row's worth is how much its label would cut the variance of all rows' predictions, so an
    outlier is worth little. Each pick lowers the worth of the rows that it resembles, in related
    tasks too, so a batch is diverse. Rows that have a label in `tasks`, or in the model, are never
    picked. The model knows its rows as `update` does. One that only equals a labeled row may be
    another, so is picked if too few others are left. Before there are labels to learn from, the
    prior chooses, so the rows spread over the tasks and the columns. On the host.

    Args:
        model: From `fit` or `update`.
        tasks: The rows to choose from, of fitted or new tasks.
        count: How many to pick, or all that are left if they are fewer.
        per_task: Whether `count` is for each task, and not one budget for all.
        exclude: Rows not to pick, as positions or a mask. For a label matrix, cells too.
        return_gain: Whether to also return, for each pick, the share of the predictions' variance
            that its label is expected to take away. Noise is no part of that variance.
    """
    is_excluded = read_selection(exclude, "exclude", tasks.num_rows, model.labeled.num_outputs)
    query = Query(model, with_fitted_classes(model, tasks))
    if model.candidates:
        after = _AfterLabels(query)
        request = Request(after.doubt, after.beliefs, count, per_task)
    else:
        request = Request(np.zeros_like, partial(_before_labels, query), count, per_task)
    picked, gains = choose_cells(model.training.ledger, query.tasks, request, is_excluded)
    if tasks.outputs is not None:
        picked = np.column_stack(np.divmod(picked, tasks.num_outputs))
    return (picked, gains) if return_gain else picked


def _before_labels(query: Query, pool: np.ndarray) -> list[Belief]:
    """The prior, less what is known from where any labels of the one class so far lie."""
    training, labeled = query.model.training, query.model.labeled
    labeled = labeled.subset(thinned(np.arange(labeled.num_rows), 256))
    both = query.tasks.subset(pool).followed_by(labeled)
    padded = both.subset(np.resize(np.arange(both.num_rows), bucket(both.num_rows, 256)))
    rows = training.encoding.rows(training.encoding.encode(padded, NONE), padded.index)
    loadings = np.r_[training.loadings(None), query.new_loadings[labeled.num_tasks :]]
    rows = dataclasses.replace(rows, loadings=loadings[rows.task].astype(training.encoding.dtype))
    prior = np.array(gram(before_labels(training), rows), np.float64)
    free, held = slice(len(pool)), slice(len(pool), both.num_rows)
    noisy, cross = prior[held, held] + np.eye(both.num_rows - len(pool)), prior[held, free]
    covariance = prior[free, free] - cross.T @ np.linalg.solve(noisy, cross)
    return [Belief(covariance, np.ones(len(pool)), np.ones(len(pool)))]


class _AfterLabels:
    """What the heaviest Gaussian process believes about a query's cells, each predicted once."""

    def __init__(self, query: Query) -> None:
        predictor = query.predictor
        self.predictor = dataclasses.replace(predictor, components=predictor.components[:1])
        self.query = Query(query.model, query.tasks, query.known, self.predictor)
        self.known: dict[int, Float[Array, "outputs 2 latents"]] = {}

    def _moments(self, cells: Positions) -> Float[Array, "2 latents cells"]:
        rows, outputs = np.divmod(cells, self.query.num_outputs)
        if new := sorted(set(rows.tolist()) - self.known.keys()):
            found = self.query.answer(_doubts, np.array(new))
            self.known.update(zip(new, found, strict=True))
        pairs = zip(rows.tolist(), outputs, strict=True)
        return np.stack([self.known[row][output] for row, output in pairs], axis=-1)

    def doubt(self, cells: Positions) -> Column:
        return self._moments(cells).prod(axis=0).sum(axis=0)

    def beliefs(self, pool: Positions) -> list[Belief]:
        variance, precision = self._moments(pool)
        latents = np.argsort(-np.sum(precision * variance, axis=1))[:_MAX_LATENTS]
        # A probability moves by p(1 - p) times the move in its logit. That is the precision too.
        slope = precision if self.predictor.targets.has_classes else np.ones_like(precision)
        posterior, size = self.predictor.components[0].posterior, len(pool)
        joint = np.asarray(posterior.joint(self.query.points(pool)[0], latents))[:, :size, :size]
        return [*map(Belief, joint, precision[latents], slope[latents])]


def _doubts(mixture: Mixture) -> Float[Array, "cells 2 latents"]:
    (member,) = mixture.members
    return member.summarize(_doubt, member.targets.ranks[member.output])


def _doubt(family: Any, mean: Array, variance: Array, task: Array, classes: Array) -> Array:
    """The latent variances, and the precisions that a label is expected to add."""
    if not len(classes):
        return jnp.stack([variance, family.information(mean, task)])
    # Fisher's information, at MacKay's stand-in for the uncertain latent values.
    latents = mean / jnp.sqrt(1 + jnp.pi / 8 * variance)
    return jnp.stack([variance, family.class_information(latents, task, classes)])
