"""Calibrates a wide model's class probabilities by leave-one-out prediction. On the host.

The prior spreads a rule over all of a view's columns. With thousands of them and few labels, the
posterior ranks rows well, but its probabilities stay too near the base rate. So a class's log odds
are split in two: what the task's level alone gives, and what the row adds. Each part is multiplied
by a factor, its *sharpness*, which all classes share.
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

_PRIOR_DEVIATIONS = np.array([0.5, 1.5])  # of the two factors' logarithms


def fit_sharpness(class_draws: Sequence[LabelSpaceDraws]) -> Float[Array, "2"]:
    """The two factors under which the labels, each left out in turn, are most probable.

    `class_draws` has a fit for each class against the rest, or just one for two classes.
    """
    signs = np.stack(
        [np.asarray(draws.design.labels)[: draws.num_labels] for draws in class_draws], 1
    )
    log_odds = np.stack(
        [_left_out_parts(*pair) for pair in zip(class_draws, signs.T, strict=True)], 1
    )
    is_class = (np.c_[-signs, signs] if len(class_draws) == 1 else signs) > 0
    # Smooth the targets by one label's worth, or separable classes would get probabilities of 1.
    targets = (len(signs) * is_class + 1 / is_class.shape[1]) / (len(signs) + 1)

    def loss(logarithms: np.ndarray) -> float:
        log_loss = -np.sum(targets * log_probabilities(log_odds @ np.exp(logarithms)))
        return log_loss + np.sum((logarithms / _PRIOR_DEVIATIONS) ** 2) / 2

    return np.exp(optimize.minimize(loss, np.zeros(2), bounds=[(-5, 5)] * 2).x)


def log_odds_parts(draws: Draws, x: ScaledViews, task: Positions) -> Float[Array, "rows 2"]:
    """`draws.log_odds` as two terms: what the task's level gives, and what the row adds."""
    return draws.summarize(x, task, lambda signal, _: _split_log_odds(signal, 0))


def log_probabilities(log_odds: Float[Array, "rows fits"]) -> Float[Array, "rows classes"]:
    """Normalize each class's log odds against the rest. One column stands for two classes."""
    return log_softmax(np.c_[0 * log_odds, log_odds] if log_odds.shape[1] == 1 else log_odds, 1)


def _left_out_parts(draws: LabelSpaceDraws, signs: np.ndarray) -> Float[Array, "labels 2"]:
    signal = draws.left_out()
    # The draws are conditioned on every label. Importance weights of 1 / p(label | draw) remove
    # the one that is left out.
    return _split_log_odds(signal, -log_ndtr(signs[:, None] * signal.scores))


def _split_log_odds(signal: Signal, log_weights: Array) -> Float[Array, "rows 2"]:
    level = mean_log_odds(signal._replace(mean=signal.level).scores, log_weights)
    return np.c_[level, mean_log_odds(signal.scores, log_weights) - level]
