"""Corrects a wide model's class probabilities by leaving out each label in turn. On the host.

The prior spreads a rule over all of a view's columns, so with thousands of them and few labels the
posterior ranks rows well and is sure of none. A class's log odds have two parts: what the task's
level alone gives, and what the row adds. Each gets a factor, shared by all classes.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from scipy import optimize
from scipy.special import log_ndtr, log_softmax

from ssmtl_jax._core.shapes import Array, Positions
from ssmtl_jax.notam2.inputs.scaled import ScaledViews
from ssmtl_jax.notam2.posterior.draws import Draws, Signal, mean_log_odds
from ssmtl_jax.notam2.posterior.label_space import LabelSpaceDraws

_SPREADS = np.array([0.5, 1.5])  # of the factors' logarithms, beforehand


def fit_sharpness(problems: Sequence[LabelSpaceDraws]) -> Float[Array, "2"]:
    """The factors under which the labels, each left out, are most probable."""
    signs = np.stack([np.asarray(own.design.labels)[: own.num_labels] for own in problems], 1)
    parts = np.stack([_left_out_parts(*both) for both in zip(problems, signs.T, strict=True)], 1)
    is_class = (np.c_[-signs, signs] if len(problems) == 1 else signs) > 0
    # One more label, spread over the rows and classes, keeps a perfect split from giving 0 and 1.
    targets = (len(signs) * is_class + 1 / is_class.shape[1]) / (len(signs) + 1)

    def loss(logarithms: np.ndarray) -> float:
        surprise = -np.sum(targets * log_probabilities(parts @ np.exp(logarithms)))
        return surprise + np.sum((logarithms / _SPREADS) ** 2) / 2

    return np.exp(optimize.minimize(loss, np.zeros(2), bounds=[(-5, 5)] * 2).x)


def log_odds_parts(draws: Draws, x: ScaledViews, task: Positions) -> Float[Array, "rows 2"]:
    """The level's part and the row's, which sum to `draws.log_odds`."""
    return draws.summarize(x, task, lambda signal, _: _parts(signal, 0))


def log_probabilities(log_odds: Float[Array, "rows problems"]) -> Float[Array, "rows classes"]:
    """From each class's log odds against the rest, or the second's against the first."""
    return log_softmax(np.c_[0 * log_odds, log_odds] if log_odds.shape[1] == 1 else log_odds, 1)


def _left_out_parts(draws: LabelSpaceDraws, signs: np.ndarray) -> Float[Array, "labels 2"]:
    signal = draws.left_out()
    # The draws have seen each label. Dividing by its chance under each of them takes that back.
    return _parts(signal, -log_ndtr(signs[:, None] * signal.scores))


def _parts(signal: Signal, log_weights: Array) -> Float[Array, "rows 2"]:
    level = mean_log_odds(signal._replace(mean=signal.level).scores, log_weights)
    return np.c_[level, mean_log_odds(signal.scores, log_weights) - level]
