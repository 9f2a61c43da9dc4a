"""Allows for labels that were chosen, by `suggest` or by hand, and are no sample of the table.

How they were chosen is found from the labels and the rows, so a fresh fit needs no record of it.
A cell's odds of having no label are taken to depend on two things: on what the model predicts of
it, and on one score of its columns. On the host.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float
from scipy import interpolate, special, stats

from ssmtl_jax._core.arrays import group_rows, row_blocks, thinned
from ssmtl_jax._core.shapes import Array, Column, Positions
from ssmtl_jax.adaptive import additive
from ssmtl_jax.adaptive.additive.learning.scores import without_own_sites
from ssmtl_jax.adaptive.additive.sites import ByLatent, over_labels
from ssmtl_jax.adaptive.ensemble import AdaptiveModel, locate
from ssmtl_jax.adaptive.predicting.queries import Query
from ssmtl_jax.adaptive.predictor import Predictor
from ssmtl_jax.data.ledger import NONE
from ssmtl_jax.data.tasks import Tasks

_FEWEST_ROWS, _MOST_ROWS = 30, 1920
_BY_CHANCE = 0.01
_KNOTS = 4
_STRATA = 4
_SHIFT_SPREAD = 2.0  # in the family's unit: wide enough to shrink next to nothing
_SHIFTS = np.linspace(-3, 3, 41) * _SHIFT_SPREAD


class Shifts(NamedTuple):
    """Draws of what is to be added to one `latent` value of the rows in each stratum."""

    latent: int
    stratum: Positions
    draws: Float[Array, "count strata"]


class Selection:
    """How the labels differ from the cells of the `others`, as the heaviest process sees them."""

    def __init__(self, model: AdaptiveModel, others: Tasks) -> None:
        self.model, predictor, training = model, model.predictor, model.training
        leader = dataclasses.replace(predictor.components[0], weight=1.0)
        self.predictor: Predictor = dataclasses.replace(predictor, components=(leader,))
        (row, output), count = training.cells, training.num_labels
        self._slopes, scores = _score_columns(model, self._steps(others), others.index)
        other_row, other_output = np.indices((others.num_rows, model.labeled.num_outputs)).reshape(
            2, -1
        )
        predicted = np.r_[_summary(self.held_out[0]), self._predicted(others).ravel()]
        output = np.r_[output, other_output]
        scores = scores[np.r_[row, model.labeled.num_rows + other_row]]
        self._pooled = {own: np.sort(predicted[cells]) for own, cells in group_rows(output)}
        self._scores = np.sort(scores)
        x = np.empty((len(output), 2 * _KNOTS))
        for own, cells in group_rows(output):
            x[cells] = self._features(predicted[cells], scores[cells], own)
        self._fit_odds(x, count)

    @functools.cached_property
    def labels(self) -> additive.Labels:
        process = self.model.processes[0][1]
        numbers = np.arange(self.model.training.num_labels)
        return process.problem.labels(numbers, process.like_labels)

    @functools.cached_property
    def held_out(self) -> tuple[ByLatent, ByLatent]:
        training, posterior = self.model.training, self.predictor.components[0].posterior
        assert isinstance(posterior, additive.Posterior)
        query = Query(
            self.model, training.labeled, np.arange(training.labeled.num_rows), self.predictor
        )
        mean, variance = query.answer(_moments)[tuple(training.cells)].transpose(1, 2, 0)
        order = self.model.problem.solver.order(training.num_labels)
        sites = jax.device_get(posterior.sites).take(np.argsort(order)[-training.num_labels :])
        if not self.model.problem.solver.is_exact:
            # Its variances are estimates, and one that is too large would blow the result up.
            variance = np.minimum(variance, self.labels.weight.clip(1) / (2 * sites.precision))
        return without_own_sites(mean, variance, sites, self.labels.weight)

    def shifts(self, tasks: Tasks, output: int, position: int, count: int, rng: Any) -> Shifts:
        """From the posterior of a shift in each stratum of the odds, given its held-out labels.

        The model's errors are checked only where there are labels, and may lean one way elsewhere.
        So each stratum's level is left to its own labels, however few they are.
        """
        targets, is_own = self.predictor.targets, self.model.training.cells[1] == output
        family, weights = targets.family, self.labels.weight * is_own
        latent = position if targets.has_classes and family.num_latents > 1 else 0
        grid, (mean, variance) = family.unit * _SHIFTS, self.held_out
        offset = self.labels.offset + targets.base[output] - self.model.problem.targets.base[output]
        labels = dataclasses.replace(self.labels, offset=offset.astype(self.labels.y.dtype))
        moves = np.outer(grid, np.arange(family.num_latents) == latent)[..., None]
        given = (own.astype(labels.y.dtype) for own in (mean, variance))
        log_probs = np.nan_to_num(
            _log_probs(family, labels, *given, moves.astype(labels.y.dtype)), nan=-1e3, neginf=-1e3
        )
        cuts = np.quantile(self._other_log_odds, np.arange(1, _STRATA) / _STRATA)
        is_in = np.searchsorted(cuts, self.log_odds) == np.arange(_STRATA)[:, None]
        draws = [_draw_shifts(own, count, rng) for own in (is_in * weights) @ log_probs.T]
        scores = np.concatenate(
            [
                self._steps(tasks.subset(rows)) @ self._slopes
                for rows in row_blocks(tasks.num_rows, 1024)
            ]
        )
        x = self._features(self._predicted(tasks)[:, output], scores, output)
        return Shifts(
            latent,
            np.searchsorted(cuts, self._odds.decision_function(x)),
            family.unit * np.transpose(draws),
        )

    def _fit_odds(self, x: Float[Array, "cells features"], count: int) -> None:
        """The labels come first. Each task's count as much as its rows do, as in a sample."""
        from sklearn.linear_model import LogisticRegression

        training, is_other = self.model.training, np.arange(len(x)) >= count
        weights = (training.prepared.means.counts / training.labeled.sizes.clip(1))[
            training.labeled.index[training.cells[0]]
        ]
        weights = np.r_[weights * weights.sum() / (weights @ weights), np.ones(len(x) - count)]
        # A tenth of the default penalty, whose argument scikit-learn renames in version 1.10.
        self._odds = LogisticRegression().fit(x, is_other, 10 * weights)
        log_odds, share = self._odds.decision_function(x), np.average(is_other, weights=weights)
        self.log_odds, self._other_log_odds = np.split(log_odds, [count])
        fitted = special.log_expit(np.where(is_other, log_odds, -log_odds))
        gain = weights @ (fitted - np.log(np.where(is_other, share, 1 - share)))
        self.is_clear = self._slopes.any() or 2 * gain > stats.chi2.isf(_BY_CHANCE, _KNOTS - 1)

    def _features(self, predicted: Column, scores: Column, output: int) -> Float[Array, "cells k"]:
        """Hat functions of the two ranks."""
        pairs = (predicted, self._pooled[output]), (scores, self._scores)
        ranks = np.array([np.searchsorted(pool, own) / len(pool) for own, pool in pairs])
        # In a label matrix, a label's row says more of it than is known of any other row's cell.
        ranks[0] *= self.model.labeled.outputs is None
        hats = (1 - np.abs((_KNOTS - 1) * ranks[..., None] - np.arange(_KNOTS))).clip(0)
        return np.hstack([*hats])

    def _predicted(self, tasks: Tasks) -> Float[Array, "rows outputs"]:
        moments = Query(self.model, tasks, NONE, self.predictor).answer(_moments)
        return _summary(np.moveaxis(moments[:, :, 0], -1, 0))

    def _steps(self, tasks: Tasks) -> Float[Array, "rows features"]:
        encoding = self.model.training.encoding
        x = encoding.encode(tasks, np.full(tasks.num_rows, NONE))
        return encoding.rows(x, tasks.index).features["steps"]


def find_selection(model: AdaptiveModel, given: Tasks | None) -> Selection | None:
    """None if the labels may be a sample of the fit's other rows, or else of those `given`.

    A forecast's rows differ from its labels by design, and its members were judged for that.
    """
    training = model.training
    tables = [training.prepared.sample, *([] if given is None else [locate(model, given)])]
    unlabeled = (table.subset(training.ledger.find_all(table)[0] == NONE) for table in tables)
    others = next((own for own in unlabeled if own.num_rows >= _FEWEST_ROWS), None)
    if others is None or training.is_forecast:
        return None
    others = others.subset(thinned(others.order, max(_MOST_ROWS // model.labeled.num_outputs, 192)))
    found = Selection(model, others)
    return found if found.is_clear else None


def _draw_shifts(log_likelihood: Float[Array, " shifts"], count: int, rng: Any) -> Column:
    """Under a wide normal prior, times Jeffreys's.

    Without that, ten labels without a positive would leave a rate of next to none the likeliest.
    """
    curve, grid = (
        interpolate.CubicSpline(_SHIFTS, log_likelihood),
        np.linspace(_SHIFTS[0], _SHIFTS[-1], 4001),
    )
    log_prior = np.log(np.abs(curve(grid, 2)) + 1e-6) / 2 - (grid / _SHIFT_SPREAD) ** 2 / 2
    chances = special.softmax(curve(grid) + log_prior)
    return np.interp((rng.permutation(count) + 0.5) / count, chances.cumsum() - chances / 2, grid)


def _score_columns(
    model: AdaptiveModel, others: Float[Array, "rows features"], task: Positions
) -> tuple[Float[Array, " features"], Float[Array, " both"]]:
    """A ridge regression that tells labeled rows from the others of their tasks.

    It gives its slopes, and each row's score without that row. All are zero unless it beats chance.
    """
    from sklearn.linear_model import RidgeCV

    x = np.r_[model.training.rows.features["steps"], others].astype(float)
    centred = np.c_[x, np.arange(len(x)) < model.labeled.num_rows]
    for _, rows in group_rows(np.r_[model.labeled.index, task]):
        centred[rows] -= centred[rows].mean(axis=0)
    options = {
        "fit_intercept": False,
        "scoring": "neg_mean_squared_error",
        "store_cv_results": True,
    }
    ridge = RidgeCV(np.logspace(1, 5, 9), **options).fit(centred[:, :-1], centred[:, -1])
    scores = ridge.cv_results_[:, np.flatnonzero(ridge.alphas == ridge.alpha_)[0]]
    products = scores * centred[:, -1]
    # Each pair of rows is in the sum twice, which doubles its variance.
    is_clear = products.sum() > stats.norm.isf(_BY_CHANCE) * np.sqrt(2 * products @ products)
    return is_clear * ridge.coef_, is_clear * (scores + (x - centred[:, :-1]) @ ridge.coef_)


def _moments(mixture: Any) -> Float[Array, "cells 2 latents"]:
    (member,) = mixture.members
    return np.array([member.mean, member.variance]).transpose(2, 0, 1)


def _summary(means: Float[Array, "latents ..."]) -> Float[Array, "..."]:
    """The first latent value, or of many classes how far the likeliest stands out."""
    return means[0] if len(means) <= 2 else means.max(axis=0) - special.logsumexp(means, axis=0)


@over_labels
def _log_probs(
    family: additive.Family,
    labels: additive.Labels,
    mean: ByLatent,
    variance: ByLatent,
    moves: Array,
) -> Float[Array, "moves labels"]:
    def moved(move: Array) -> Column:
        each_label = (mean + labels.offset + move).T, variance.T, labels.y, labels.place
        return jax.vmap(family.log_predictive)(*each_label)

    return jax.lax.map(moved, moves)
