"""Intervals for several classes, each of which was fitted against the rest. On the host."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from scipy.special import log_ndtr, logsumexp, ndtri

from ssmtl_jax._core.shapes import Array, Positions
from ssmtl_jax.data.settings import read_tails
from ssmtl_jax.notam2.inputs.scaled import ScaledViews
from ssmtl_jax.notam2.posterior.draws import Draws, Signal

_MOST_DRAWS = 500
_SCALINGS = 12


def class_intervals(
    by_class: Sequence[Draws],
    x: ScaledViews,
    task: Positions,
    chances: Float[Array, "rows classes"],
    level: float,
) -> Float[Array, "rows classes 2"]:
    """From draws of all classes' probabilities, which add up to one and average to `chances`."""
    bounds, tails = np.empty((*chances.shape, 2)), read_tails(level)
    for blocks in zip(*(draws.signals(x, task) for draws in by_class), strict=True):
        rows = blocks[0][0]
        logs = np.stack([_log_chances(signal, seed) for seed, (_, signal) in enumerate(blocks)], 1)
        drawn = np.exp(_normalized(logs, np.log(chances[rows].clip(1e-300))))
        bounds[rows] = np.moveaxis(np.quantile(drawn, tails, axis=2), 0, 2)
    # A probability is a mean, which a few far draws can pull past a central interval's end.
    return np.stack([np.minimum(bounds[..., 0], chances), np.maximum(bounds[..., 1], chances)], 2)


def _log_chances(signal: Signal, seed: int) -> Float[Array, "rows draws"]:
    """Of one class against the rest. A signal that has a variance is drawn too."""
    kept = slice(None, None, -(-signal.mean.shape[1] // _MOST_DRAWS))
    mean, variance = signal.mean[:, kept], signal.variance[:, kept]
    levels = (np.random.default_rng(seed).permutation(mean.shape[1]) + 0.5) / mean.shape[1]
    return log_ndtr(mean + np.sqrt(variance) * ndtri(levels))


def _normalized(
    logs: Float[Array, "rows classes draws"], log_means: Float[Array, "rows classes"]
) -> Float[Array, "rows classes draws"]:
    """Scale the draws to add up to one, and the classes to have these means, in turn.

    The means carry any calibration, which the draws thus take over.
    """
    for _ in range(_SCALINGS):
        logs = logs - logsumexp(logs, axis=1, keepdims=True)
        logs += (log_means - logsumexp(logs, axis=2) + np.log(logs.shape[2]))[..., None]
    return logs - logsumexp(logs, axis=1, keepdims=True)
