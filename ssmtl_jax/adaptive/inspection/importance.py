"""How far predictions move when a column takes its values from other rows."""

import dataclasses

import numpy as np
from jaxtyping import Float, Int

from ssmtl_jax._core.arrays import is_sparse, row_blocks, thinned, without_nan
from ssmtl_jax._core.shapes import Array, Table
from ssmtl_jax.adaptive.ensemble import AdaptiveModel
from ssmtl_jax.adaptive.inspection.mixing import mixed
from ssmtl_jax.adaptive.predicting.predictions import expectations
from ssmtl_jax.adaptive.predicting.queries import Query
from ssmtl_jax.columns import Ignored
from ssmtl_jax.columns.table import ColumnKinds
from ssmtl_jax.data.ledger import NONE
from ssmtl_jax.data.tasks import Tasks

_MOST_NUMBERS = 128
_PREDICTED_ROWS = 2**15
_SURROGATE_ROWS = 1024


def shares(model: AdaptiveModel, kinds: ColumnKinds) -> Float[Array, " columns"]:
    """Each column's share of the mean squared change, with each output counted alike."""
    changes = squared_changes(model, kinds, *pairs(model, 512))
    changes = (changes / np.maximum(changes.sum(axis=0), 1e-300)).sum(axis=1)
    return changes / changes.sum() if changes.any() else np.full(kinds.width, 1 / kinds.width)


def typical_rows(model: AdaptiveModel, count: int, seed: int = 0) -> Tasks:
    """Labeled rows in a random order, which repeat only if there are too few."""
    labeled, rng = model.labeled, np.random.default_rng(seed)
    rounds = [rng.permutation(labeled.order) for _ in range(-(-count // labeled.num_rows))]
    return labeled.subset(np.concatenate(rounds)[:count])


def pairs(model: AdaptiveModel, count: int) -> tuple[Tasks, Table]:
    """Rows, and for each another to take values from."""
    return typical_rows(model, count), typical_rows(model, count, seed=1).features


def squared_changes(
    model: AdaptiveModel, kinds: ColumnKinds, base: Tasks, donors: Table
) -> Float[Array, "columns outputs"]:
    """The mean squared change in `base`'s predictions, as each column takes the donors' values.

    Of over 128 numeric columns, those that a linear stand-in for the model finds least useful are
    changed together, and share the result as it says.
    """
    usefulness = _linear_changes(model, kinds, base.features, donors)
    numbers = kinds.numbers[np.argsort(-usefulness[kinds.numbers], kind="stable")]
    apart = np.array([j for j, kind in kinds.special.items() if not isinstance(kind, Ignored)], int)
    apart, rest = np.r_[apart, numbers[:_MOST_NUMBERS]], numbers[_MOST_NUMBERS:]
    part = parts(kinds, apart)
    count = min(base.num_rows, max(_PREDICTED_ROWS // (len(apart) + 1), 64))
    # The last copy of each row stays as it is.
    changed, row = np.divmod(np.arange((len(apart) + 2) * count), count)
    found = []
    for block in row_blocks(len(row), min(len(part), 8192)):
        rows, takes = base.subset(row[block]), changed[block, None] == np.arange(len(apart) + 1)
        features = mixed(rows.features, donors[row[block]], takes, part)
        found.append(expectations(Query(model, dataclasses.replace(rows, features=features), NONE)))
    values = np.concatenate(found).reshape(-1, count, *found[0].shape[1:]).astype(np.float64)
    squares = np.sum((values[:-1] - values[-1]) ** 2, axis=-1).mean(axis=1)
    changes = np.zeros((kinds.width, squares.shape[1]))
    changes[apart] = squares[:-1]
    changes[rest] = np.outer(usefulness[rest] / (usefulness[rest].sum() or 1), squares[-1])
    return changes


def parts(kinds: ColumnKinds, apart: Int[Array, " apart"]) -> Int[Array, " features"]:
    """For each feature, its column's place in `apart`. All other columns come after those."""
    part = np.full(kinds.width, len(apart))
    part[apart] = np.arange(len(apart))
    return part[kinds.owners]


def _linear_changes(
    model: AdaptiveModel, kinds: ColumnKinds, base: Table, donors: Table
) -> Float[Array, " columns"]:
    """`squared_changes` for a ridge regression on the model's predictions, if that is needed."""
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
