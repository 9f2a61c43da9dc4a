"""Posterior draws, with their summaries and their predictions for new rows."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import log_ndtr, logsumexp, ndtr, ndtri

from ssmtl_jax._core.arrays import group_rows, row_blocks
from ssmtl_jax._core.finite import require_finite
from ssmtl_jax._core.shapes import Array, Column, Positions, PyTree, TaskMatrix
from ssmtl_jax.data.settings import read_tails
from ssmtl_jax.notam2.inputs.scaled import ScaledViews
from ssmtl_jax.notam2.modelling.link_prior import link_prior
from ssmtl_jax.notam2.modelling.parameters import Parameters, Settings

_BISECTIONS = 24
_EVEN_DRAWS = 5


class Signal(NamedTuple):
    """The Gaussian, in each draw, of a row's u without its noise.

    `level` is the part of `mean` that comes from the task's intercept.
    """

    mean: Float[Array, "rows draws"]
    variance: Float[Array, "rows draws"]
    level: Array

    @property
    def scores(self) -> Float[Array, "rows draws"]:
        """Probit scores: Φ(score) is the probability of class 1 in that draw."""
        return self.mean / np.sqrt(1 + self.variance)


@dataclasses.dataclass(frozen=True)
class Draws:
    """What `sample` returns. Each array starts with the axes (chains, draws).

    Attributes:
        weights: Each task's intercept, then its coefficients on the scaled views, in the units
            of y or of the probit.
        noise_scale: s, a typical task's noise deviation, in the units of y. One for classes.
        fitted: (..., at most 500), predictions for labeled rows, by which to judge convergence.
        task_loadings: The inner product of two tasks' loadings is their correlation.
        view_on: Whether each view is used.
        view_links: The sign of each link, or zero.
        last_atom_share: The share of view pairs on the last atom, where the sticks are cut.
        divergences: How many HMC steps diverged since the draw before.
        parameters: The model's other parameters, for standardized targets.
        label_units: The mean and scale that standardized the targets. This and `parameters` are
            None if the fit did not keep them, like the next four.
        hyperparameters: "alpha" and "sigma2", and in the learned mode "beta" and "agreement" (ρ).
        atom_choices: The atom of each pair of views.
        log_likelihood: Of each label, in the units of y. The labels are sorted by task.
        settings: The model's.
    """

    weights: Float[Array, "chains draws tasks weights"]
    noise_scale: Float[Array, "chains draws"]
    fitted: Float[Array, "chains draws rows"]
    task_loadings: Float[Array, "chains draws tasks factors"]
    view_on: Bool[Array, "chains draws views"]
    view_links: Int[Array, "chains draws views views"]
    view_correlations: Float[Array, "chains draws views views"]
    last_atom_share: Float[Array, "chains draws"]
    divergences: Int[Array, "chains draws"]
    is_binary: bool
    parameters: Parameters | None = None
    label_units: tuple[float, float] | None = None
    hyperparameters: dict[str, Float[Array, "chains draws"]] | None = None
    atom_choices: Int[Array, "chains draws views views"] | None = None
    log_likelihood: Float[Array, "chains draws labels"] | None = None
    settings: Settings | None = None

    @property
    def num_tasks(self) -> int:
        return self.task_loadings.shape[2]

    @property
    def task_noise_scale(self) -> Float[Array, "chains draws tasks"]:
        """Each task's own noise, in the units of y."""
        factors = None if self.parameters is None else self.parameters.noise_factors
        return self.noise_scale[..., None] * (
            np.ones(self.num_tasks) if factors is None else factors
        )

    @property
    def infers_views(self) -> bool:
        """Whether gaps in a row are inferred. In the literal mode they get column means."""
        return self.parameters is not None and self.parameters.shares_coefficients

    @property
    def checked_weights(self) -> Array:
        """The weights whose convergence `diagnose` checks."""
        return self.weights

    @property
    def task_correlations(self) -> TaskMatrix:
        """The posterior mean correlations. Trust their signs: their sizes are shrunk."""
        loadings = np.moveaxis(self.task_loadings, 2, 0).reshape(self.num_tasks, -1)
        correlations = (loadings @ loadings.T).astype(float) / self.noise_scale.size
        np.fill_diagonal(correlations, 1)
        return correlations

    @property
    def view_inclusion(self) -> Float[Array, " views"]:
        """The probability that each view is used."""
        return self.view_on.mean(axis=(0, 1))

    @property
    def link_probabilities(self) -> Float[Array, "views views"]:
        """The probability that the j-th features of two views are tied, from even prior odds.

        The model's own prior favours a link between two used views. So the draws in which both are
        used are reweighted, and one half means that the labels say nothing. A link means something
        only if those features correspond.
        """
        settings, on = self.settings or Settings(), end_to_end(self.view_on)
        count, is_linked = on.shape[1], end_to_end(self.view_links) != 0
        if count < 2 or not settings.links:
            return np.zeros((count, count))
        prior = link_prior(settings, count)[(on.sum(axis=1) - 2).clip(0)][:, None, None]
        weights = on[:, :, None] * on[:, None] / np.where(is_linked, prior, 1 - prior)
        # A few draws of each kind are added, for views that are hardly ever used together.
        linked = np.sum(weights * is_linked, axis=0) + _EVEN_DRAWS
        return linked / (weights.sum(axis=0) + 2 * _EVEN_DRAWS) * (1 - np.eye(count))

    @property
    def mean_view_correlations(self) -> Float[Array, "views views"]:
        """The posterior mean. A draw in which either view is off counts as zero."""
        return np.where(np.eye(self.view_on.shape[2]), 1, self.view_correlations.mean(axis=(0, 1)))

    @property
    def shared_atoms(self) -> Float[Array, "views views views views"]:
        """At [a, b, c, d], the probability that the pairs (a, b) and (c, d) have the same atom."""
        if self.atom_choices is None:
            raise AttributeError("These draws did not keep their atoms. Fit again.")
        choices = end_to_end(self.atom_choices)
        chosen = (choices.reshape(len(choices), -1) == atom for atom in np.unique(choices))
        counts = sum(own.T @ own.astype(float) for own in chosen)
        return np.reshape(counts, 2 * choices.shape[1:]) / len(choices)

    def mean(self, x: ScaledViews, task: Positions) -> Column:
        """The predictive mean of y for task positions `task`, or the chance of class 1."""
        if self.is_binary:
            return np.exp(-np.logaddexp(0, -self.log_odds(x, task)))
        return self.summarize(x, task, lambda signal, _: signal.mean.mean(axis=1))

    def log_odds(self, x: ScaledViews, task: Positions) -> Column:
        """The log odds of the mean of Φ(signal) over the draws."""
        return self.summarize(x, task, lambda signal, _: mean_log_odds(signal.scores))

    def interval(
        self, x: ScaledViews, task: Positions, level: float = 0.9
    ) -> Float[Array, "rows 2"]:
        """A central interval for y, noise included, or for the chance of class 1."""
        tails, noise = read_tails(level), end_to_end(self.task_noise_scale).T

        def bounds(signal: Signal, task: np.ndarray) -> np.ndarray:
            if self.is_binary and not signal.variance.any():
                return np.quantile(signal.mean, tails, axis=1).T
            scales = np.sqrt(signal.variance + (1e-12 if self.is_binary else noise[task] ** 2))
            return np.stack([_mixture_quantile(signal.mean, scales, tail) for tail in tails], 1)

        ends = self.summarize(x, task, bounds)
        return ndtr(ends) if self.is_binary else ends

    def to_arviz(
        self,
        tasks: Sequence[Any] | None = None,
        views: Sequence[Any] | None = None,
        labels: Sequence[Any] | None = None,
    ) -> Any:
        """The draws for ArviZ, with `tasks`, `views` and `labels` as the coordinates' names."""
        import arviz

        dims = {
            "weights": ["task", "weight"],
            "task_correlations": ["task", "other_task"],
            "view_on": ["view"],
            "view_links": ["view", "other_view"],
            "view_correlations": ["view", "other_view"],
            "noise_scale": [],
            "task_noise_scale": ["task"],
        }
        correlations = self.task_loadings @ self.task_loadings.swapaxes(-1, -2)
        correlations[..., np.eye(self.num_tasks, dtype=bool)] = 1
        values = {name: getattr(self, name) for name in dims}
        values |= {"task_correlations": correlations, "view_on": self.view_on * 1}
        groups: dict[str, Any] = {"posterior": {name: values[name] for name in dims}}
        groups["sample_stats"] = {"diverging": self.divergences > 0}
        groups["posterior"] |= self.hyperparameters or {}
        if self.log_likelihood is not None:
            groups["log_likelihood"], dims["y"] = {"y": self.log_likelihood}, ["label"]
        names = {
            "label": labels,
            "task": tasks,
            "other_task": tasks,
            "view": views,
            "other_view": views,
        }
        options: dict[str, Any] = {
            "coords": {k: list(v) for k, v in names.items() if v is not None},
            "dims": dims,
        }
        if arviz.__version__.startswith("0."):
            return arviz.from_dict(**groups, **options)
        return arviz.from_dict(groups, **options)

    def summarize(
        self, x: ScaledViews, task: Positions, summary: Callable[[Signal, np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Apply `summary(signal, task)` to blocks of the rows, and join the results in order."""
        blocks = self.signals(x, task := np.asarray(task))
        summaries = ((rows, summary(signal, task[rows])) for rows, signal in blocks)
        positions, results = map(np.concatenate, zip(*summaries, strict=True))
        return require_finite(results[np.argsort(positions)], "predictions")

    def signals(self, x: ScaledViews, task: Positions) -> Iterator[tuple[Array, Signal]]:
        """Blocks of the rows, by their numbers, each with its signal."""
        return self._signals(x.inferred(self.infers_views), task)

    def in_units(self, weights: Float[Array, "*batch weights"]) -> Float[Array, "*batch weights"]:
        """Convert weights for standardized targets to the units of y."""
        offset, scale = self.label_units  # type: ignore[misc]
        weights = scale * weights
        weights[..., 0] += offset
        return weights

    def _signals(self, x: ScaledViews, task: Positions) -> Iterator[tuple[Array, Signal]]:
        for position, rows in group_rows(task):
            weights = end_to_end(self.weights[:, :, position]).T.astype(float)
            for block in row_blocks(len(rows), 8 * weights.shape[1]):
                x_block = x[rows[block]]
                mean = weights[0] + x_block.times(weights[1:])
                yield rows[block], Signal(mean, x_block.variance(weights[1:]), weights[:1])


def end_to_end(draws: PyTree) -> PyTree:
    """Merge the axes (chains, draws) into one, so that the chains lie end to end."""
    return jax.tree.map(lambda a: a.reshape(a.shape[0] * a.shape[1], *a.shape[2:]), draws)


def mean_log_odds(scores: Float[Array, "rows draws"], log_weights: Array = 0) -> Column:
    """The log odds of class 1, whose probability is the weighted mean of Φ(scores) over draws."""
    log_positive, log_negative = (
        logsumexp(log_weights + log_ndtr(s), axis=1) for s in (scores, -scores)
    )
    return log_positive - log_negative


def _mixture_quantile(
    means: Float[Array, "rows draws"], scales: Float[Array, "rows draws"], tail: float
) -> Column:
    """A quantile of the normal mixture with these `means` and `scales`."""
    component_quantiles = means + scales * ndtri(tail)
    low, high = component_quantiles.min(axis=1), component_quantiles.max(axis=1)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        is_low = ndtr((middle[:, None] - means) / scales).mean(axis=1) < tail
        low, high = np.where(is_low, middle, low), np.where(is_low, high, middle)
    return (low + high) / 2
