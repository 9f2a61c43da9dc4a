"""Free text, and columns that are counts of words already."""

import dataclasses

import numpy as np
from jaxtyping import Float, Int

from ssmtl_jax._core.arrays import namespace, to_dense
from ssmtl_jax._core.components import principal_axes
from ssmtl_jax._core.distances import unit_rows
from ssmtl_jax._core.shapes import Array, Key, Matrix, Table
from ssmtl_jax.columns.base import BY_COLUMN, Blocks, Cells, ColumnKind, Encoder
from ssmtl_jax.data.cells import level_codes

WORD_COLUMNS = 2**16
"""The words of one text column are hashed into this many."""

_MAX_WORDS = 100_000
_COMPONENTS = 127


@dataclasses.dataclass(frozen=True)
class Text(ColumnKind):
    """Read as a code for the whole text, and then the sparse counts of its words."""

    width = 1 + WORD_COLUMNS
    has_levels = True

    def recognizes(self, cells: Cells) -> bool:
        mostly_differs = len(cells.counts) > sum(cells.counts.values()) / 2
        return bool(mostly_differs and np.mean([text.count(" ") for text in cells.counts]) >= 2)

    def read(self, cells: Cells) -> Float[Matrix, "rows width"]:
        from scipy import sparse
        from sklearn.feature_extraction.text import HashingVectorizer

        texts, index = cells.distinct
        counter = HashingVectorizer(n_features=WORD_COLUMNS, norm=None, alternate_sign=False)
        return sparse.hstack([level_codes(texts)[:, None], counter.transform(texts)], "csr")[index]

    def fit(self, key: Key, sample: Table, columns: list[np.ndarray]) -> list[Encoder]:
        encoders = (fit_words(key, sample, positions[1:]) for positions in columns)
        return [encoder for encoder in encoders if encoder is not None]


class Words(Encoder):
    """The principal components of tf-idf rows. `x` holds those, so the counts stay sparse."""

    columns: Int[Array, " words"]
    rarity: Float[Array, " words"]
    axes: Float[Array, "words components"]
    centre: Float[Array, " components"]

    has_words = has_components = True

    @property
    def slots(self) -> Int[Array, " slots"]:
        return np.zeros(0, int)

    def encode(self, table: Table) -> Float[Array, "rows encoded"]:
        counts = table[:, self.columns]
        components = _tf_idf(counts, self.rarity) @ self.axes - self.centre
        is_blank = np.ravel((counts != counts).sum(axis=1)) == len(self.columns)
        return np.where(is_blank[:, None], np.nan, to_dense(components))

    def components(self, values: Float[Array, "rows encoded"]) -> Float[Array, "rows components"]:
        xp = namespace(values)
        return xp.where(xp.isnan(values), -self.centre, values)

    def __call__(self, values: Float[Array, "rows encoded"]) -> Blocks:
        return dict.fromkeys(BY_COLUMN, self.components(values))

    def covers(self, table: Table) -> bool:
        """Unless most of the rows have none of its words."""
        return bool(np.mean((table[:, self.columns] != 0).sum(axis=1) > 0) >= 0.5)


def _tf_idf(counts: Table, rarity: np.ndarray) -> Table:
    from scipy import sparse

    counts = sparse.csr_array(counts, dtype=np.float64, copy=True)
    values = np.nan_to_num(counts.data)
    counts.data = np.sign(values) * np.log1p(np.abs(values)) * rarity[counts.indices]
    return unit_rows(counts)


def fit_words(key: Key, sample: Table, columns: np.ndarray) -> Words | None:
    """For those of the `columns` of counts whose words recur, if any do."""
    filled = np.ravel((sample != 0).sum(axis=0))
    columns = columns[filled[columns] > 1]
    columns = np.sort(columns[np.argsort(-filled[columns], kind="stable")[:_MAX_WORDS]])
    if not len(columns):
        return None
    rarity = 1 + np.log((1 + sample.shape[0]) / (1 + filled[columns]))
    rows = _tf_idf(sample[:, columns], rarity)
    axes = principal_axes(key, rows, _COMPONENTS)
    components = rows @ axes
    scale = np.sqrt(max(components.var(axis=0).sum(), 1e-6))
    return Words(columns, rarity, (axes / scale).astype(np.float32), components.mean(0) / scale)
