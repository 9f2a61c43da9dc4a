"""Posterior draws, and what a person reads from them."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import log_ndtr, logsumexp, ndtr, ndtri

from ssmtl_jax._core.arrays import group_rows, row_blocks
from ssmtl_jax._core.shapes import (
    Array,
    Column,
    Positions,
    TaskMatrix,
)
from ssmtl_jax.data.settings import read_tails
from ssmtl_jax.notam2.views import ScaledViews

_BISECTIONS = 24


@dataclasses.dataclass(frozen=True)
class Draws:
    """What `sample` returns. Each array starts with the axes (chains, draws).

    Attributes:
        weights: An intercept, then the coefficients of the scaled
            views, in the units of y or of the probit.
        noise_scale: s, in the units of y. One for classes.
        fitted: (..., at most 500), predictions for labeled rows, by which to judge convergence.
        task_loadings: Whose products are the tasks' correlations.
        view_on: Boolean.
        view_links: The sign of each link, or zero.
        last_atom_share: The share of view pairs on the last atom, where the sticks are cut.
        divergences: How many NUTS steps diverged since the draw before.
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

    @property
    def task_correlations(self) -> TaskMatrix:
        """The posterior mean. Trust its signs: its sizes are shrunk."""
        loadings = np.moveaxis(self.task_loadings, 2, 0).reshape(self.weights.shape[2], -1)
        correlations = (loadings @ loadings.T).astype(float) / self.noise_scale.size
        np.fill_diagonal(correlations, 1)
        return correlations

    @property
    def view_inclusion(self) -> Float[Array, " views"]:
        """The probability that each view is used."""
        return self.view_on.mean(axis=(0, 1))

    @property
    def link_probabilities(self) -> Float[Array, "views views"]:
        """The probability that the j-th features of two views are tied.

        It means something only if those features correspond. For unrelated views it stays
        near its prior of one half, so only a value near one is a finding.
        """
        return (self.view_links != 0).mean(axis=(0, 1))

    def mean(self, x: ScaledViews, task: Positions) -> Column:
        """The predictive mean of y for task positions `task`, or the chance of class 1."""
        if self.is_binary:
            return np.exp(-np.logaddexp(0, -self.log_odds(x, task)))
        return self._summarize(x, task, lambda signal: signal.mean(axis=1))

    def log_odds(self, x: ScaledViews, task: Positions) -> Column:
        """The log odds of the mean of Φ(signal) over the draws."""
        return self._summarize(
            x, task, lambda s: logsumexp(log_ndtr(s), axis=1) - logsumexp(log_ndtr(-s), axis=1)
        )

    def interval(
        self, x: ScaledViews, task: Positions, level: float = 0.9
    ) -> Float[Array, "rows 2"]:
        """A central interval for y, noise included, or for the chance of class 1."""
        tails, noise = read_tails(level), self.noise_scale.ravel()

        def bounds(signal: np.ndarray) -> np.ndarray:
            if self.is_binary:
                return ndtr(np.quantile(signal, tails, axis=1).T)
            return np.stack([_mixture_quantile(signal, noise, tail) for tail in tails], axis=1)

        return self._summarize(x, task, bounds)

    def to_arviz(
        self, tasks: Sequence[Any] | None = None, views: Sequence[Any] | None = None
    ) -> Any:
        """The draws for ArviZ, with `tasks` and `views` as the coordinates' names."""
        import arviz

        dims = {
            "weights": ["task", "weight"],
            "task_correlations": ["task", "other_task"],
            "view_on": ["view"],
            "view_links": ["view", "other_view"],
            "view_correlations": ["view", "other_view"],
            "noise_scale": [],
        }
        correlations = self.task_loadings @ self.task_loadings.swapaxes(-1, -2)
        correlations[..., np.eye(self.weights.shape[2], dtype=bool)] = 1
        values = vars(self) | {"task_correlations": correlations, "view_on": self.view_on * 1}
        groups: dict[str, Any] = {"posterior": {name: values[name] for name in dims}}
        groups["sample_stats"] = {"diverging": self.divergences > 0}
        names = {"task": tasks, "other_task": tasks, "view": views, "other_view": views}
        options: dict[str, Any] = {
            "coords": {k: list(v) for k, v in names.items() if v is not None},
            "dims": dims,
        }
        if arviz.__version__.startswith("0."):
            return arviz.from_dict(**groups, **options)
        return arviz.from_dict(groups, **options)

    def _summarize(
        self, x: ScaledViews, task: np.ndarray, summary: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Apply `summary` to the signal (rows, draws), a block of one task's rows at a time."""
        parts = []
        for own, rows in group_rows(task):
            weights = self.weights[:, :, own].reshape(self.noise_scale.size, -1).T.astype(float)
            for block in row_blocks(len(rows), 4 * weights.shape[1]):
                parts.append(summary(weights[0] + x[rows[block]].times(weights[1:])))
        return np.concatenate(parts)[np.argsort(np.argsort(task, kind="stable"))]


def _mixture_quantile(
    means: Float[Array, "rows draws"], scales: Float[Array, " draws"], tail: float
) -> Column:
    """A quantile of the normal mixture with these `means` and `scales`."""
    own_quantiles = means + scales * ndtri(tail)
    low, high = own_quantiles.min(axis=1), own_quantiles.max(axis=1)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        is_low = ndtr((middle[:, None] - means) / scales).mean(axis=1) < tail
        low, high = np.where(is_low, middle, low), np.where(is_low, high, middle)
    return (low + high) / 2
