"""Which rows to label next."""

import dataclasses

import numpy as np

from ssmtl_jax.adaptive.candidates import moderated
from ssmtl_jax.adaptive.choosing import Belief, choose_rows
from ssmtl_jax.adaptive.gaussian import Logits
from ssmtl_jax.adaptive.model import (
    AdaptiveModel,
    class_positions,
    locate,
    logit_posteriors,
    predict,
)
from ssmtl_jax.data.tasks import Tasks

_MAX_CANDIDATES = 6
_MAX_PROBLEMS = 6


def suggest(
    model: AdaptiveModel, tasks: Tasks, count: int = 1, *, per_task: bool = False
) -> np.ndarray:
    """The row numbers in `tasks` whose labels should teach the model most, the best first.

    A row's worth is how much its label would cut the variance of all rows' probabilities, so an
    outlier is worth little. Each pick lowers the worth of the rows that it resembles, in related
    tasks too, so a batch is diverse. Rows that have a label in `tasks`, or in the model, are never
    picked. The model knows its rows as `update` does. One that only equals a labeled row may be
    another, so is picked if too few others are left. On the host.

    Args:
        model: From `fit` or `update`.
        tasks: The rows to choose from, of fitted or new tasks.
        count: How many to pick, or all that are left if they are fewer.
        per_task: Whether `count` is for each task, and not one budget for all.
    """
    _, mean, deviation = predict(model, tasks)
    doubt = _precision(mean, deviation**2) * deviation**2
    index, new = locate(model, tasks)
    given = dataclasses.replace(tasks, index=index, labels=class_positions(model, tasks))
    candidates = [c for c in model.candidates[:_MAX_CANDIDATES] if c.weight > 0]
    weights = np.array([c.weight for c in candidates]) / sum(c.weight for c in candidates)
    problems = np.argsort(-doubt.sum(axis=0))[:_MAX_PROBLEMS]
    posteriors = {
        problem: logit_posteriors(model, candidates, problem, new) for problem in problems
    }

    def beliefs(pool: np.ndarray) -> list[Belief]:
        return [
            _average(evaluate(tasks.features[pool], index[pool]), weights, model.offsets[problem])
            for problem, evaluate in posteriors.items()
        ]

    return choose_rows(model.ledger, given, doubt.sum(axis=1), beliefs, count, per_task)


def _average(logits: list[Logits], weights: np.ndarray, offset: float) -> Belief:
    """One Gaussian over a pool's logits, with the moments of the candidates' average."""
    means = np.stack([one.mean for one in logits])
    spread = means - weights @ means
    covariance = (spread.T * weights) @ spread
    for weight, one in zip(weights, logits, strict=True):
        covariance += weight * one.covariance()
    # A probability moves by p(1 - p) times the move in its logit.
    precision = _precision(offset + weights @ means, covariance.diagonal())
    return Belief(covariance, precision, precision)


def _precision(mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """p(1 - p), which is what a label adds to the precision of its logit."""
    return (1 - np.tanh(moderated(mean, variance) / 2) ** 2) / 4
