"""Which rows to label next."""

import numbers

import numpy as np

from ssmtl_jax import limits
from ssmtl_jax.adaptive.candidates import moderated
from ssmtl_jax.adaptive.model import AdaptiveModel, locate, logit_posteriors, predict
from ssmtl_jax.matching import row_keys
from ssmtl_jax.relatedness import TaskMeans
from ssmtl_jax.tasks import Tasks

_MAX_CANDIDATES = 6
_MAX_PROBLEMS = 8
_SHORTLIST = 2000


def suggest(model: AdaptiveModel, tasks: Tasks, count: int = 1, *, per_task: bool = False) -> np.ndarray:
    """The row numbers in `tasks` whose labels should teach the model most, the best first.

    A row's worth is p(1 - p) times the variance of its logit. Each pick lowers the variance of
    the rows that it resembles, in related tasks too, so a batch is diverse. Rows that have a
    label in `tasks`, or that the model has already had, are never picked.

    Args:
        model: From `fit` or `update`.
        tasks: The rows to choose from, of fitted or new tasks.
        count: How many to pick, or all that are left if they are fewer.
        per_task: Whether `count` is for each task, and not one budget for all.
    """
    if not isinstance(count, numbers.Integral) or count < 1:
        raise ValueError(f"count must be a whole number of at least 1, not {count!r}.")
    index, new = locate(model, tasks)
    rows, worth = _shortlist(model, tasks, index, count, per_task)
    if not len(rows):
        return rows
    room = np.minimum(np.bincount(index[rows]), count)
    total = int(room.sum()) if per_task else min(count, len(rows))
    limits.check_memory(8.0 * total * len(rows) * min(len(worth), _MAX_PROBLEMS), "So large a batch", "Ask for fewer rows at a time.")
    problems = np.argsort(-worth)[:_MAX_PROBLEMS]
    beliefs = [_Belief(model, tasks, rows, index, new, problem, total) for problem in problems]
    picked: list[int] = []
    for _ in range(total):
        gains = sum(belief.precision * belief.variance for belief in beliefs)
        gains = np.where(room[index[rows]] > 0, gains, -np.inf)
        gains[picked] = -np.inf
        picked.append(int(gains.argmax()))
        room[index[rows[picked[-1]]]] -= 1
        for belief in beliefs:
            belief.observe(picked[-1])
    return rows[picked]


class _Belief:
    """The joint Gaussian of the shortlist's logits in one problem, matched to the average."""

    def __init__(self, model: AdaptiveModel, tasks: Tasks, rows: np.ndarray, index: np.ndarray, new: TaskMeans | None, problem: int, total: int) -> None:
        candidates = [c for c in model.candidates[:_MAX_CANDIDATES] if c.weight > 0]
        self._logits = logit_posteriors(model, candidates, problem, new)(tasks.features[rows], index[rows])
        self._weights = np.array([c.weight for c in candidates]) / sum(c.weight for c in candidates)
        means = np.stack([one.mean for one in self._logits])
        self._disagreement = means - self._weights @ means
        own = np.stack([one.variance for one in self._logits])
        self.variance = self._weights @ (own + self._disagreement**2)
        self.precision = _precision(model.offsets[problem] + self._weights @ means, self.variance)
        self._learnt, self._picks = np.zeros((total, len(rows))), 0

    def observe(self, row: int) -> None:
        """Condition on a label at `row`. In a Gaussian, its value does not change the variance."""
        own = np.stack([one.covariance_with(row) for one in self._logits])
        covariance = self._weights @ (own + self._disagreement * self._disagreement[:, [row]])
        covariance -= self._learnt[: self._picks, row] @ self._learnt[: self._picks]
        gain = self.precision[row] / (1 + self.precision[row] * self.variance[row])
        self._learnt[self._picks] = np.sqrt(gain) * covariance
        self.variance = np.maximum(self.variance - self._learnt[self._picks] ** 2, 0)
        self._picks += 1


def _precision(mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """p(1 - p), which is what a label adds to the precision of its logit."""
    return (1 - np.tanh(moderated(mean, variance) / 2) ** 2) / 4


def _shortlist(
    model: AdaptiveModel, tasks: Tasks, index: np.ndarray, count: int, per_task: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The best open rows of each task, and how uncertain each problem (problems,) is."""
    had, keys = row_keys((model.labeled.features, model.labeled.index), (tasks.features, index))
    is_open = ~tasks.labeled & ~np.isin(keys, np.r_[had, keys[tasks.labeled]])
    _, mean, deviation = predict(model, tasks)
    worth = _precision(mean, deviation**2) * deviation**2
    ranked = tasks.order[np.argsort(-worth.sum(axis=1)[tasks.order], kind="stable")]
    ranked = ranked[is_open[ranked]]
    if not per_task:
        return ranked[: max(_SHORTLIST, 4 * count)], worth.sum(axis=0)
    ranked = ranked[np.argsort(index[ranked], kind="stable")]
    place = np.arange(len(ranked)) - np.searchsorted(index[ranked], index[ranked])
    return ranked[place < max(_SHORTLIST // tasks.num_tasks, 4 * count)], worth.sum(axis=0)
