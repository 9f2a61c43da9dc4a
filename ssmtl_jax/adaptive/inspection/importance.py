"""How far predictions move when a column takes its values from other rows."""

import dataclasses
import functools
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from ssmtl_jax._core.arrays import is_sparse, row_blocks, thinned, without_nan
from ssmtl_jax._core.shapes import Array, Positions, Table
from ssmtl_jax.adaptive.ensemble import AdaptiveModel
from ssmtl_jax.adaptive.inspection.mixing import mixed
from ssmtl_jax.adaptive.predicting.predictions import expectations
from ssmtl_jax.adaptive.predicting.queries import Query
from ssmtl_jax.columns import Ignored
from ssmtl_jax.columns.table import ColumnKinds
from ssmtl_jax.data.ledger import NONE
from ssmtl_jax.data.tasks import Tasks

_MOST_NUMBERS = 128
_PAIRS, _FEWEST_PAIRS = 512, 64
_PREDICTED_ROWS = 2**13
_SURROGATE_ROWS = 1024


class Changes(NamedTuple):
    """Of the predictions, as one part of the features takes the donors' values.

    Attributes:
        tried: The pairs that were predicted, of those whose values in that part differ.
        gaps: Each one's prediction before the change, less that after it.
        weight: The share of all pairs that each stands for.
    """

    tried: Int[Array, " tried"]
    gaps: Float[Array, "tried outputs k"]
    weight: float


@dataclasses.dataclass(frozen=True)
class Swaps:
    """Each row of `base` takes the values of its row in `donors`, in one column at a time.

    Of over 128 numeric columns, those that a linear stand-in for the model finds least useful are
    changed together, and share the result as it says.
    """

    model: AdaptiveModel
    kinds: ColumnKinds
    base: Tasks
    donors: Table

    @classmethod
    def among_labels(cls, model: AdaptiveModel, kinds: ColumnKinds) -> Self:
        donors = typical_rows(model, _PAIRS, seed=1).features
        return cls(model, kinds, typical_rows(model, _PAIRS), donors)

    @property
    def shares(self) -> Float[Array, " columns"]:
        """Each column's share of the mean squared change, with each output counted alike."""
        squares, width = self.mean_squares, self.kinds.width
        squares = (squares / np.maximum(squares.sum(axis=0), 1e-300)).sum(axis=1)
        return squares / squares.sum() if squares.any() else np.full(width, 1 / width)

    @property
    def mean_squares(self) -> Float[Array, "columns outputs"]:
        apart, rest = self._apart_and_rest
        squares = np.array([own.weight * np.sum(own.gaps**2, axis=(0, 2)) for own in self._changes])
        found, usefulness = np.zeros((self.kinds.width, squares.shape[1])), self._usefulness[rest]
        found[apart] = squares[:-1]
        found[rest] = np.outer(usefulness / (usefulness.sum() or 1), squares[-1])
        return found

    def of_column(self, column: int) -> Changes:
        apart = self._apart_and_rest[0].tolist()
        if column in apart:
            return self._changes[apart.index(column)]
        return self._predicted(np.array([column]))[0]

    def swapped(self, apart: Int[Array, " apart"], pair: Positions, place: Positions) -> Tasks:
        """Those pairs' rows, each changed in the column at its `place` in `apart`.

        The place after the last stands for all other columns, and -1 for none.
        """
        rows, takes = self.base.subset(pair), place[:, None] == np.arange(len(apart) + 1)
        features = mixed(rows.features, self.donors[pair], takes, parts(self.kinds, apart))
        return dataclasses.replace(rows, features=features)

    @functools.cached_property
    def _usefulness(self) -> Float[Array, " columns"]:
        return _linear_changes(self.model, self.kinds, self.base.features, self.donors)

    @functools.cached_property
    def _apart_and_rest(self) -> tuple[Int[Array, " apart"], Int[Array, " rest"]]:
        kinds = self.kinds
        numbers = kinds.numbers[np.argsort(-self._usefulness[kinds.numbers], kind="stable")]
        special = [j for j, kind in kinds.special.items() if not isinstance(kind, Ignored)]
        return np.r_[np.array(special, int), numbers[:_MOST_NUMBERS]], numbers[_MOST_NUMBERS:]

    @functools.cached_property
    def _changes(self) -> list[Changes]:
        return self._predicted(self._apart_and_rest[0], has_rest=True)

    def _predicted(self, apart: Int[Array, " apart"], has_rest: bool = False) -> list[Changes]:
        """A pair whose values are equal changes nothing, so is not predicted."""
        part, num_pairs = parts(self.kinds, apart), self.base.num_rows
        pair, feature = _differences(self.base.features, self.donors)
        differs = np.zeros((len(apart) + 1, num_pairs), bool)
        differs[part[feature], pair] = True
        differs = differs[: len(apart) + has_rest]
        each = max(_PREDICTED_ROWS // len(differs), _FEWEST_PAIRS)
        tried = [np.flatnonzero(own)[:each] for own in differs]
        pair, sizes = np.r_[:num_pairs, *tried], [num_pairs, *map(len, tried)]
        place, found = np.repeat(np.arange(-1, len(tried)), sizes), []
        for block in row_blocks(len(pair), min(len(part), 8192)):
            rows = self.swapped(apart, pair[block], place[block])
            found.append(expectations(Query(self.model, rows, NONE)))
        before, *after = np.split(np.concatenate(found), np.cumsum(sizes)[:-1])
        return [
            Changes(own, before[own] - values, share / max(len(own), 1))
            for own, values, share in zip(tried, after, differs.mean(axis=1), strict=True)
        ]


def typical_rows(model: AdaptiveModel, count: int, seed: int = 0) -> Tasks:
    """Labeled rows in a random order, which repeat only if there are too few."""
    labeled, rng = model.labeled, np.random.default_rng(seed)
    rounds = [rng.permutation(labeled.order) for _ in range(-(-count // labeled.num_rows))]
    return labeled.subset(np.concatenate(rounds)[:count])


def parts(kinds: ColumnKinds, apart: Int[Array, " apart"]) -> Int[Array, " features"]:
    """For each feature, its column's place in `apart`. All other columns come after those."""
    part = np.full(kinds.width, len(apart))
    part[apart] = np.arange(len(apart))
    return part[kinds.owners]


def _differences(first: Table, second: Table) -> tuple[Int[Array, " entries"], ...]:
    """The rows and the features in which they may be unlike."""
    if is_sparse(first) or is_sparse(second):
        from scipy import sparse

        return (sparse.csr_array(first) != sparse.csr_array(second)).nonzero()
    return np.nonzero((first != second) & ~(np.isnan(first) & np.isnan(second)))


def _linear_changes(
    model: AdaptiveModel, kinds: ColumnKinds, base: Table, donors: Table
) -> Float[Array, " columns"]:
    """`Swaps.mean_squares` for a ridge regression on the model's predictions, if that is needed."""
    found, numbers = np.zeros(kinds.width), kinds.numbers
    if len(numbers) <= _MOST_NUMBERS:
        return found
    from sklearn.linear_model import Ridge
    from sklearn.preprocessing import MaxAbsScaler, StandardScaler

    rows = model.labeled.subset(thinned(model.labeled.order, _SURROGATE_ROWS))
    values = expectations(Query(model, rows, NONE)).reshape(rows.num_rows, -1)
    x = without_nan(rows.features[:, numbers])
    scaler = (MaxAbsScaler() if is_sparse(x) else StandardScaler()).fit(x)
    ridge = Ridge(10.0).fit(scaler.transform(x), StandardScaler().fit_transform(values))
    gaps = without_nan(base[:, numbers] - donors[:, numbers])
    squares = np.ravel((gaps * gaps).mean(axis=0)) / scaler.scale_**2
    found[numbers] = np.sum(np.atleast_2d(ridge.coef_) ** 2, axis=0) * squares
    return found
