"""Which rows to label next."""

import dataclasses

import numpy as np

from ssmtl_jax._core import limits
from ssmtl_jax.adaptive.candidates import moderated
from ssmtl_jax.adaptive.gaussian import Logits
from ssmtl_jax.adaptive.model import (
    AdaptiveModel,
    class_positions,
    locate,
    logit_posteriors,
    predict,
)
from ssmtl_jax.data.identity import NONE, Pairing, value_keys
from ssmtl_jax.data.ledger import find_labeled
from ssmtl_jax.data.settings import check_count
from ssmtl_jax.data.tasks import Tasks

MAX_BATCH = 1000

_MAX_CANDIDATES = 6
_MAX_PROBLEMS = 6
_POOL = 1000
_MIN_POOL_PER_TASK = 20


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
    check_count("count", count)
    limits.check_count(count, MAX_BATCH, "rows in a batch", "Label these, update, and ask again.")
    _, mean, deviation = predict(model, tasks)
    doubt = _precision(mean, deviation**2) * deviation**2
    index, new = locate(model, tasks)
    given = dataclasses.replace(tasks, index=index, labels=class_positions(model, tasks))
    is_labeled, may_be_labeled = find_labeled(model.ledger, given)
    budget = index * per_task
    is_spare = np.bincount(budget, ~is_labeled & ~may_be_labeled)[budget] >= count
    is_open = ~is_labeled & ~(may_be_labeled & is_spare)
    rows = np.random.default_rng(model.labeled.num_rows).permutation(
        tasks.order[is_open[tasks.order]]
    )
    candidates = [c for c in model.candidates[:_MAX_CANDIDATES] if c.weight > 0]
    weights = np.array([c.weight for c in candidates]) / sum(c.weight for c in candidates)
    problems = np.argsort(-doubt.sum(axis=0))[:_MAX_PROBLEMS]
    posteriors = {
        problem: logit_posteriors(model, candidates, problem, new) for problem in problems
    }

    picked = [np.zeros(0, int)]
    for pool, is_typical in _pools(rows, index, doubt.sum(axis=1), count, per_task):
        beliefs = [
            _Belief(evaluate(tasks.features[pool], index[pool]), weights, model.offsets[problem])
            for problem, evaluate in posteriors.items()
        ]
        picked.append(pool[_pick(beliefs, is_typical, index[pool] * per_task, count)])
    return _first_of_equals(given, np.concatenate(picked), is_open)


class _Belief:
    """One Gaussian over a pool's logits, with the moments of the candidates' average."""

    def __init__(self, logits: list[Logits], weights: np.ndarray, offset: float) -> None:
        means = np.stack([one.mean for one in logits])
        spread = means - weights @ means
        self.covariance = (spread.T * weights) @ spread
        for weight, one in zip(weights, logits, strict=True):
            self.covariance += weight * one.covariance()
        self.precision = _precision(offset + weights @ means, self.covariance.diagonal())

    @property
    def gains(self) -> np.ndarray:
        return self.precision / (1 + self.precision * self.covariance.diagonal())

    def worth(self, is_typical: np.ndarray) -> np.ndarray:
        # A probability moves by p(1 - p) times the move in its logit.
        slopes = is_typical * self.precision**2
        return self.gains * np.einsum("i,ij,ij->j", slopes, self.covariance, self.covariance)

    def observe(self, row: int) -> None:
        """Condition on a label at `row`. In a Gaussian, its value does not change the variance."""
        self.covariance -= np.outer(self.gains[row] * self.covariance[row], self.covariance[row])


def _precision(mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """p(1 - p), which is what a label adds to the precision of its logit."""
    return (1 - np.tanh(moderated(mean, variance) / 2) ** 2) / 4


def _first_of_equals(tasks: Tasks, picked: np.ndarray, is_open: np.ndarray) -> np.ndarray:
    """Of equal rows take the first ones, which is where a label without an id is looked for."""
    (keys,) = value_keys(tasks)
    pairing = Pairing(np.full(len(picked), NONE), ~is_open)
    pairing.extend(keys[picked], keys)
    return pairing.partner


def _pools(
    rows: np.ndarray, index: np.ndarray, doubt: np.ndarray, count: int, per_task: bool
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Sets of rows to compare jointly: random ones, marked typical, and the most doubtful."""
    groups = [rows[index[rows] == task] for task in np.unique(index[rows])] if per_task else [rows]
    size = max(_POOL // max(len(groups), 1), _MIN_POOL_PER_TASK, count)
    parts = []
    for group in filter(len, groups):
        doubtful = size + np.argsort(-doubt[group[size:]], kind="stable")[:size]
        kept = np.r_[group[:size], group[doubtful]]
        parts.append((kept, np.arange(len(kept)) < size))
    step = max(_POOL // size, 1)
    batches = (
        zip(*parts[start : start + step], strict=True) for start in range(0, len(parts), step)
    )
    return [(np.concatenate(pool), np.concatenate(typical)) for pool, typical in batches]


def _pick(
    beliefs: list[_Belief], is_typical: np.ndarray, budget: np.ndarray, count: int
) -> list[int]:
    """Greedily take `count` rows for each distinct value of `budget` (rows,)."""
    is_open, picked = np.ones(len(budget), bool), []
    while is_open.any():
        worth = sum(belief.worth(is_typical) for belief in beliefs)
        row = int(np.where(is_open, worth, -np.inf).argmax())
        picked.append(row)
        is_open[row] = False
        if np.sum(budget[picked] == budget[row]) == count:
            is_open[budget == budget[row]] = False
        for belief in beliefs:
            belief.observe(row)
    return picked
