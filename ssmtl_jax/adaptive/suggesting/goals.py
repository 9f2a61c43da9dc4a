"""What labels are for. A goal shortlists cells, and says what each is worth. On the host."""

import dataclasses
import functools
from typing import Protocol

import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.shapes import Array, Column, Mask, Positions
from ssmtl_jax.adaptive.suggesting.beliefs import Belief, Beliefs, Variances

_FIRST_SCREENED = 3  # times the shortlist's length
_LEADERS = 5


class Outlook(Protocol):
    """What a pool's labels are worth, for one latent value. The latent values' figures add up."""

    @property
    def worth(self) -> Column: ...

    @property
    def total(self) -> float:
        """What there is to gain, at the start."""

    def observe(self, cell: int) -> None: ...


class Goal(Protocol):
    def shortlists(self, groups: list[Positions], size: int) -> list[tuple[Positions, Mask]]:
        """From each group of shuffled cells, up to twice `size`, and which of those are typical."""

    def outlooks(self, pool: Positions, is_typical: Mask) -> list[Outlook]: ...

    def gains(self, picked: Positions, worths: Column, total: float) -> Column:
        """In its own terms, as they are reported."""


@dataclasses.dataclass(frozen=True)
class Predictions:
    """A label is worth the variance that it takes from all cells' predictions."""

    beliefs: Beliefs

    def shortlists(self, groups: list[Positions], size: int) -> list[tuple[Positions, Mask]]:
        doubtful = self._most_doubtful([group[size:] for group in groups], size)
        pools = [np.r_[group[:size], own] for group, own in zip(groups, doubtful, strict=True)]
        return [(pool, np.arange(len(pool)) < size) for pool in pools]

    def outlooks(self, pool: Positions, is_typical: Mask) -> list[Outlook]:
        return [_OfPredictions(belief, is_typical) for belief in self.beliefs.about(pool)]

    def gains(self, picked: Positions, worths: Column, total: float) -> Column:
        return worths / (total or 1)

    def _most_doubtful(self, groups: list[Positions], size: int) -> list[Positions]:
        """No more cells are predicted than the lists need.

        The search ends once the last on a list is half as doubtful as its leaders. Where doubtful
        cells are rare, as those of a rare class are, it goes through them all.
        """
        found, most = [np.zeros(0) for _ in groups], _FIRST_SCREENED * size

        def is_open(number: int) -> bool:
            ranked = -np.sort(-found[number])
            if len(ranked) == len(groups[number]):
                return False
            return not len(ranked) or 2 * ranked[size - 1] < ranked[_LEADERS - 1]

        while numbers := [*filter(is_open, range(len(groups)))]:
            asked = [groups[number][len(found[number]) : most] for number in numbers]
            doubts = self.beliefs.doubt(np.concatenate(asked))
            answers = np.split(doubts, np.cumsum([*map(len, asked)]))
            for number, answer in zip(numbers, answers, strict=False):
                found[number] = np.r_[found[number], answer]
            most *= 2
        pairs = zip(groups, found, strict=True)
        return [group[np.argsort(-doubts, kind="stable")[:size]] for group, doubts in pairs]


class _OfPredictions:
    def __init__(self, belief: Belief, is_typical: Mask) -> None:
        self.variances, self.weights = Variances(belief), is_typical * belief.slope**2
        self.squares = self.weights @ self.variances.start**2  # each cell's covariances, summed
        self.total = float(self.weights @ self.variances.own)

    @property
    def worth(self) -> Column:
        return self.variances.gains * self.squares.clip(0)

    def observe(self, cell: int) -> None:
        new = self.variances.observe(cell)
        weighted = self.weights * new
        self.squares = (
            self.squares - 2 * new * self.variances.times(weighted) - new**2 * (new @ weighted)
        )


@dataclasses.dataclass(frozen=True)
class Highest:
    """A cell is worth what is expected of it, plus that expectation's standard deviation.

    Each pick lowers the deviations of the cells that it resembles, so a batch is diverse.

    Attributes:
        expected: Of all cells.
        sign: -1 for the lowest.
    """

    beliefs: Beliefs
    expected: Column
    sign: int = 1

    def shortlists(self, groups: list[Positions], size: int) -> list[tuple[Positions, Mask]]:
        pools = [
            own[np.argsort(-self.sign * self.expected[own], kind="stable")[:size]] for own in groups
        ]
        return [(pool, np.zeros(len(pool), bool)) for pool in pools]

    def outlooks(self, pool: Positions, is_typical: Mask) -> list[Outlook]:
        return [_OfHighest(self.beliefs.about(pool), self.sign * self.expected[pool])]

    def gains(self, picked: Positions, worths: Column, total: float) -> Column:
        return self.expected[picked]


class _OfHighest:
    total = 0.0

    def __init__(self, beliefs: list[Belief], expected: Column) -> None:
        self.expected, self.parts = expected, [(Variances(own), own.slope) for own in beliefs]

    @property
    def worth(self) -> Column:
        variance = sum(slope**2 * variances.own.clip(0) for variances, slope in self.parts)
        return self.expected + np.sqrt(variance)

    def observe(self, cell: int) -> None:
        for variances, _ in self.parts:
            variances.observe(cell)


@dataclasses.dataclass(frozen=True)
class Means:
    """A label is worth the variance that it takes from the groups' means, its own noise included.

    Attributes:
        group: Of all cells.
        is_open: Which of them have no label.
    """

    beliefs: Beliefs
    group: Positions
    is_open: Mask

    @functools.cached_property
    def sizes(self) -> Float[Array, "2 groups"]:
        """All their cells, and those without a label."""
        return np.array([np.bincount(self.group), np.bincount(self.group, self.is_open)], float)

    def shortlists(self, groups: list[Positions], size: int) -> list[tuple[Positions, Mask]]:
        """The groups take turns, from the one with the fewest labels."""
        pools = []
        for cells in groups:
            order = np.argsort(self.group[cells], kind="stable")
            group = self.group[cells[order]]
            turn = np.arange(len(group)) - np.searchsorted(group, group)
            labels = (self.sizes[0] - self.sizes[1])[group]
            pools.append(cells[order[np.lexsort((order, labels, turn))[: 2 * size]]])
        return [(pool, np.ones(len(pool), bool)) for pool in pools]

    def outlooks(self, pool: Positions, is_typical: Mask) -> list[Outlook]:
        present, place = np.unique_inverse(self.group[pool])
        return [_OfMeans(own, place, *self.sizes[:, present]) for own in self.beliefs.about(pool)]

    def gains(self, picked: Positions, worths: Column, total: float) -> Column:
        return worths / (total or 1)


class _OfMeans:
    def __init__(self, belief: Belief, place: Positions, sizes: Column, unlabeled: Column) -> None:
        self.variances, is_in = Variances(belief), np.arange(len(sizes))[:, None] == place
        # A group's cells in the pool stand for all of its own that have no label.
        weights = is_in * belief.slope * (unlabeled / sizes / is_in.sum(axis=1))[:, None]
        noise = is_in * belief.slope / belief.precision.clip(1e-6) / sizes[:, None]
        self.covariances = weights @ self.variances.start + noise  # of the means with the labels
        self.total = float(np.sum(weights * self.covariances))

    @property
    def worth(self) -> Column:
        return self.variances.gains * np.sum(self.covariances**2, axis=0)

    def observe(self, cell: int) -> None:
        change = np.sqrt(self.variances.gains[cell]) * self.covariances[:, cell]
        self.covariances = self.covariances - np.outer(change, self.variances.observe(cell))
