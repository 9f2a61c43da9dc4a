"""Tasks, groups and large categories as trees see them: by their levels' mean labels."""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from ssmtl_jax._core.arrays import bucket, namespace, pad_to, pytree
from ssmtl_jax._core.shapes import Array, Column, Positions
from ssmtl_jax.adaptive.members.trees.forest import Outputs

_FOLDS = 10
_MANY_LABELS = 32
_PADDING = 2**31 - 1


@pytree
class LevelMeans:
    """Each is shrunk as a random intercept is, and is in units of the labels' deviation.

    The last of each array is for a level without labels.

    Attributes:
        levels: Sorted.
        variances: Of the means, as a share of that of the labels.
    """

    levels: Int[Array, " levels"]
    means: Float[Array, "levels k"]
    variances: Float[Array, " levels"]

    @classmethod
    def fit(cls, level: Positions, y: Outputs, weights: Column) -> tuple[Self, Outputs]:
        """And each label's mean. In a small level it is from the other folds, since trees would
        trust one that has that label in it. A large level keeps one value, by which they know it.
        """
        levels, place = np.unique_inverse(level)
        size, y = bucket(len(levels) + 1), y - np.average(y, 0, weights)
        y = y / (np.sqrt(np.average(y**2, 0, weights).mean()) or 1)
        fold = np.random.default_rng(0).permutation(len(level)) % _FOLDS
        counts, sums = np.zeros((_FOLDS, size)), np.zeros((_FOLDS, size, y.shape[1]))
        np.add.at(counts, (fold, place), weights)
        np.add.at(sums, (fold, place), weights[:, None] * y)
        whole = _Totals(counts.sum(axis=0), sums.sum(axis=0))
        between = whole.share_between_levels()
        others = _Totals(whole.counts - counts, whole.sums - sums)
        found = cls(pad_to(levels, size, value=_PADDING), *whole.shrunk(between))
        is_large = np.bincount(place, weights > 0)[place, None] >= _MANY_LABELS
        return found, np.where(is_large, found.means[place], others.shrunk(between)[0][fold, place])

    def __call__(self, level: Positions) -> tuple[Outputs, Column]:
        """Each row's means and their variance. Traceable."""
        xp = namespace(self, level)
        place = xp.searchsorted(self.levels, level).clip(max=len(self.levels) - 1)
        place = xp.where(xp.asarray(self.levels)[place] == level, place, -1)
        return xp.asarray(self.means)[place], xp.asarray(self.variances)[place]


class _Totals(NamedTuple):
    """Of labels that have a mean of zero and a variance of one."""

    counts: Float[Array, "*folds levels"]
    sums: Float[Array, "*folds levels k"]

    def share_between_levels(self) -> float:
        """By the analysis of variance. It is kept from its ends, which few levels cannot show."""
        counts, sums = (own[self.counts > 0] for own in self)
        explained, total = np.sum(sums**2 / counts[:, None]) / sums.shape[1], counts.sum()
        room = total - counts @ counts / total - (len(counts) - 1)
        return float(np.clip((explained - (len(counts) - 1)) / max(room, 1), 0.01, 0.99))

    def shrunk(self, between: float) -> tuple[Array, Array]:
        """The posterior means and variances."""
        sizes = self.counts + (1 - between) / between
        return self.sums / sizes[..., None], (1 - between) / sizes
