"""Picks a diverse batch of rows to label, from a Gaussian over their latent values. On the host."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from ssmtl_jax import limits
from ssmtl_jax._core.shapes import Array, Column
from ssmtl_jax.data.ledger import NONE, Ledger
from ssmtl_jax.data.ledger.keys import Pairing, value_keys
from ssmtl_jax.data.settings import check_count
from ssmtl_jax.data.tasks import Tasks

MAX_BATCH = 1000

_POOL = 480
_MIN_POOL_PER_TASK = 20
_FIRST_SCREENED = 3  # times the shortlist's length
_LEADERS = 5

Doubt = Callable[[np.ndarray], Column]


class Belief(NamedTuple):
    """About a pool's latent values."""

    covariance: Float[Array, "rows rows"]
    precision: Column  # what a label would add
    slope: Column  # of the prediction in the latent value


class _Outlook:
    """A `Belief` as labels come in. In a Gaussian, their values do not change the variance.

    The covariance is then C - UᵀU, with a row of U for each label, and is never formed.
    """

    def __init__(self, belief: Belief, is_typical: np.ndarray) -> None:
        self.precision, self.start = belief.precision, belief.covariance.astype(np.float64)
        self.weights, self.learnt = is_typical * belief.slope**2, self.start[:0]
        self.variances, self.squares = self.start.diagonal(), self.weights @ self.start**2
        self.total = float(self.weights @ self.variances)  # of the typical rows' predictions

    @property
    def gains(self) -> Column:
        return self.precision / (1 + self.precision * self.variances.clip(0))

    @property
    def worth(self) -> Column:
        """How far each row's label would cut the variance of the typical rows' predictions."""
        return self.gains * self.squares.clip(0)

    def observe(self, row: int) -> None:
        new = np.sqrt(self.gains[row]) * (self.start[row] - self.learnt[:, row] @ self.learnt)
        weighted = self.weights * new
        overlap = self.start @ weighted - self.learnt @ weighted @ self.learnt
        self.squares = self.squares - 2 * new * overlap + new**2 * (new @ weighted)
        self.variances, self.learnt = self.variances - new**2, np.vstack([self.learnt, new])


class Choice(NamedTuple):
    picked: Int[Array, " count"]
    gains: Float[Array, " count"]  # the share of the predictions' variance that each takes away


@dataclasses.dataclass(frozen=True)
class Request:
    """The `doubt` about any rows or cells shortlists them, and `beliefs` describes a shortlist."""

    doubt: Doubt
    beliefs: Callable[[np.ndarray], list[Belief]]
    count: int
    per_task: bool

    def __post_init__(self) -> None:
        check_count("count", self.count)
        advice = "Label these, update, and ask again."
        limits.check_count(self.count, MAX_BATCH, "rows in a batch", advice)

    def choose(self, options: np.ndarray, task: np.ndarray, seed: int) -> Choice:
        """The best of the numbers `options`, the best first."""
        options, budget = np.random.default_rng(seed).permutation(options), task * self.per_task
        picked, worths, total = [np.zeros(0, int)], list[float](), 0.0
        for pool, is_typical in _pools(options, task, self.doubt, self.count, self.per_task):
            outlooks = [_Outlook(belief, is_typical) for belief in self.beliefs(pool)]
            total += sum(outlook.total for outlook in outlooks)
            found = _pick(outlooks, budget[pool], self.count)
            picked.append(pool[list(found)])
            worths += found.values()
        return Choice(np.concatenate(picked), np.array(worths) / (total or 1))


def choose_cells(
    ledger: Ledger, tasks: Tasks, request: Request, is_excluded: Bool[Array, "rows outputs"]
) -> Choice:
    """Among the cells that have no label, numbered row by row.

    A row that only equals a labeled one may be another, so is picked if too few others are left.
    """
    labeled, width = ledger.rows, tasks.num_outputs
    source, may_be_other = ledger.find_all(tasks)
    is_held = np.r_[labeled.has_label, np.zeros((1, width), bool)][source]
    is_free = ~(tasks.has_label | is_excluded | is_held & ~may_be_other[:, None])
    budget = tasks.index * request.per_task
    has_enough = np.bincount(budget, (is_free & ~is_held).sum(axis=1))[budget] >= request.count
    is_open = is_free & ~(is_held & has_enough[:, None])
    cells = (width * tasks.order[:, None] + np.arange(width))[is_open[tasks.order]]
    choice = request.choose(cells, np.repeat(tasks.index, width), labeled.has_label.sum())
    if width > 1:
        return choice  # Equal rows differ in their known outputs, so one cannot stand for another.
    return Choice(_first_of_equals(tasks, choice.picked, is_open[:, 0]), choice.gains)


def _first_of_equals(tasks: Tasks, picked: np.ndarray, is_open: np.ndarray) -> np.ndarray:
    """Of equal rows take the first ones, which is where a label without an id is looked for."""
    (keys,) = value_keys(tasks)
    pairing = Pairing(np.full(len(picked), NONE), ~is_open)
    pairing.extend(keys[picked], keys)
    return pairing.partner


def _pools(
    rows: np.ndarray, index: np.ndarray, doubt: Doubt, count: int, per_task: bool
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Sets of rows to compare jointly: random ones, marked typical, and the most doubtful."""
    groups = [rows[index[rows] == task] for task in np.unique(index[rows])] if per_task else [rows]
    size = max(_POOL // max(len(groups), 1), _MIN_POOL_PER_TASK, count)
    groups, parts = [*filter(len, groups)], []
    shortlists = _most_doubtful([group[size:] for group in groups], doubt, size)
    for group, doubtful in zip(groups, shortlists, strict=True):
        kept = np.r_[group[:size], doubtful]
        parts.append((kept, np.arange(len(kept)) < size))
    step = max(_POOL // size, 1)
    batches = (
        zip(*parts[start : start + step], strict=True) for start in range(0, len(parts), step)
    )
    return [(np.concatenate(pool), np.concatenate(typical)) for pool, typical in batches]


def _most_doubtful(groups: list[np.ndarray], doubt: Doubt, size: int) -> list[np.ndarray]:
    """A shortlist from each group of shuffled rows, of which no more are predicted than it needs.

    The search ends once the last on a list is half as doubtful as its leaders. Where doubtful rows
    are rare, as those of a rare class are, it goes through them all.
    """
    found, most = [np.zeros(0) for _ in groups], _FIRST_SCREENED * size

    def is_open(number: int) -> bool:
        ranked = -np.sort(-found[number])
        if len(ranked) == len(groups[number]):
            return False
        return not len(ranked) or 2 * ranked[size - 1] < ranked[_LEADERS - 1]

    while numbers := [*filter(is_open, range(len(groups)))]:
        asked = [groups[number][len(found[number]) : most] for number in numbers]
        answers = np.split(doubt(np.concatenate(asked)), np.cumsum([*map(len, asked)]))
        for number, answer in zip(numbers, answers, strict=False):
            found[number] = np.r_[found[number], answer]
        most *= 2
    pairs = zip(groups, found, strict=True)
    return [group[np.argsort(-doubts, kind="stable")[:size]] for group, doubts in pairs]


def _pick(outlooks: list[_Outlook], budget: np.ndarray, count: int) -> dict[int, float]:
    """Greedily take `count` rows for each distinct value of `budget`, each with its worth."""
    is_open, picked = np.ones(len(budget), bool), {}
    while is_open.any():
        worth = np.sum([outlook.worth for outlook in outlooks], axis=0)
        row = int(np.where(is_open, worth, -np.inf).argmax())
        picked[row] = worth[row]
        is_open[row] = False
        if np.sum(budget[list(picked)] == budget[row]) == count:
            is_open[budget == budget[row]] = False
        for outlook in outlooks:
            outlook.observe(row)
    return picked
