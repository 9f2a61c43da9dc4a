"""Which labels are held out, so that the members can be judged by them. On the host."""

import dataclasses
from collections.abc import Iterator

import numpy as np
from jaxtyping import Int

from ssmtl_jax._core.arrays import padded_numbers, thinned
from ssmtl_jax._core.shapes import Array, Mask, Positions
from ssmtl_jax.adaptive.inputs.problem import Problem

NEVER = -1
"""The fold of a label that is not held out."""

_FOLDS = 5
_FORWARD_FOLDS = 3
_MOST_HELD_OUT = 2048


@dataclasses.dataclass(frozen=True)
class Folds:
    """A member may leave out one label at a time, unless the folds go forward in time.

    Attributes:
        numbers: The labels that judge the members. -1 pads them.
        fold: Of each of all labels.
        is_usable: Which of all labels a member may see.
        is_forward: Whether the folds are a panel's last times, which earlier labels predict.
    """

    numbers: Int[Array, " padded"]
    fold: Positions
    is_usable: Mask
    is_forward: bool

    @property
    def is_asked(self) -> Mask:
        """Which of the `numbers` are held out."""
        return (self.numbers >= 0) & (self.fold[self.numbers] != NEVER)

    @property
    def has_all(self) -> bool:
        return bool(np.sum(self.numbers >= 0) == self.is_usable.sum())

    def for_all_labels(self, is_cheap: bool) -> "Folds":
        """Which hold out each usable label if that `is_cheap`, and otherwise the last fold."""
        if is_cheap:
            numbers = np.flatnonzero(self.is_usable)
        else:
            numbers = thinned(np.flatnonzero(self.fold == self.fold.max()), _MOST_HELD_OUT)
        return dataclasses.replace(self, numbers=padded_numbers(numbers))

    def __iter__(self) -> Iterator[tuple[Mask, Mask]]:
        """For each fold: which of all labels are in it, and which may be shown to predict it."""
        for fold in np.unique(self.fold[self.numbers[self.is_asked]]):
            is_hidden = self.fold >= fold if self.is_forward else self.fold == fold
            yield self.fold == fold, self.is_usable & ~is_hidden


def make_folds(problem: Problem, is_usable: Mask | bool = True) -> Folds:
    """For the first block of labels, from which the hyperparameters are learnt."""
    training, numbers = problem.training, problem.learning_labels()
    is_usable = np.full(training.num_labels, is_usable)
    numbers = padded_numbers(numbers[(numbers >= 0) & is_usable[numbers]])
    is_counted = is_usable & (training.weighed.weights_or_ones[training.cells[0]] > 0)
    fold = np.full(training.num_labels, NEVER)
    if training.is_forecast:
        fold[is_counted] = training.forward_folds(_FORWARD_FOLDS, is_counted)[is_counted]
    else:
        fold[is_counted] = _dealt(_strata(problem)[is_counted])
    return Folds(numbers, fold, is_usable, training.is_forecast)


def _strata(problem: Problem) -> Positions:
    """Each label's output, and within that its class."""
    labeled, (row, output) = problem.training.labeled, problem.training.cells
    if not problem.targets.has_classes:
        return output
    return output * labeled.most_classes + labeled.label_matrix[row, output]


def _dealt(stratum: Positions) -> Positions:
    """Each stratum is dealt over the folds. Its only label stays in: no member could predict it."""
    shuffled = np.random.default_rng(0).random(len(stratum))
    turn = np.argsort(np.lexsort((shuffled, stratum)))
    return np.where(np.bincount(stratum)[stratum] > 1, turn % _FOLDS, NEVER)
