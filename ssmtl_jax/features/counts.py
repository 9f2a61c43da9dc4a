"""Counts and fingerprints in unary code, where a product of rows is Σ min(x, x')."""

import dataclasses
from collections.abc import Mapping

import jax
import numpy as np
from jaxtyping import Float, Int

from ssmtl_jax._core.arrays import host_rng, is_traced, static, thinned
from ssmtl_jax._core.shapes import Array, Key, Scalar, Table
from ssmtl_jax.columns.base import Blocks, Encoder

_FEWEST_COLUMNS = 64
_MOST_FILLED = 0.95
_MAX_LEVELS = 64
_COMPARED_ROWS = 1000
_MAX_DIGITS = 100_000
_WIDTHS = (256, 4096)
_TABLE_ENTRIES = 2**25


class UnaryCode(Encoder):
    """A digit is on if its column reaches its level.

    The most frequent come first. If there are more than `width`, the rarer ones share the last
    quarter of the places. Heights have random signs, so that products are still right on average.

    Attributes:
        sources: For each digit, its column's position among the `columns`.
        counts_log_odds: What the unlabeled rows say for a target that follows this kernel.
    """

    columns: Int[Array, " columns"]
    sources: Int[Array, " digits"]
    levels: Float[Array, " digits"]
    heights: Float[Array, " digits"]
    width: int = static()
    counts_log_odds: Scalar = 0.0

    @property
    def slots(self) -> Int[Array, " slots"]:
        return self.columns

    @property
    def relevance(self) -> Float[Array, " inputs"]:
        return np.zeros(0)

    @property
    def log_odds(self) -> Mapping[str, float]:
        return {"counts": float(self.counts_log_odds)}

    def __call__(self, values: Float[Array, "rows encoded"]) -> Blocks:
        if not is_traced(values):
            return {"counts": self.digits(values)}
        digits = (values[:, self.sources] >= self.levels) * self.heights
        return {"counts": jax.ops.segment_sum(digits.T, self._places, self.width).T}

    @property
    def _places(self) -> Int[Array, " digits"]:
        number, shared = np.arange(len(self.levels)), max(self.width // 4, 1)
        return np.where(
            number < self.width, number, self.width - 1 - (number - self.width) % shared
        )

    def digits(self, counts: Table) -> Float[Array, "rows width"]:
        """On the host, where a count of zero costs nothing."""
        from scipy import sparse

        entries = sparse.csr_array(counts)[:, self.sources]
        values = (entries.data >= self.levels[entries.indices]) * self.heights[entries.indices]
        shape = entries.shape[0], self.width
        return sparse.csr_array(
            (values, self._places[entries.indices], entries.indptr), shape
        ).toarray()


class WordCountCode(UnaryCode):
    """Beside words, whose counts are too many for `x`. It holds the code itself."""

    @property
    def slots(self) -> Int[Array, " slots"]:
        return np.zeros(0, int)

    def encode(self, table: Table) -> Float[Array, "rows encoded"]:
        return self.digits(table[:, self.columns])

    def __call__(self, values: Float[Array, "rows encoded"]) -> Blocks:
        return {"counts": values}


def fit_unary_code(
    key: Key, sample: Table, numbers: np.ndarray, num_rows: int, has_words: bool = False
) -> UnaryCode | None:
    """For those of the columns `numbers` that are zero or more and at times zero, if they are many.

    `num_rows` is the size of the whole table: a long one gets fewer places.
    """
    from scipy import sparse

    if len(numbers) < _FEWEST_COLUMNS:
        return None
    entries = sparse.coo_array(sample[:, numbers], dtype=np.float64)
    filled, negative = (
        np.bincount(entries.col, mask, len(numbers))
        for mask in (entries.data > 0, entries.data < 0)
    )
    is_count = (negative == 0) & (filled > 0) & (filled < _MOST_FILLED * sample.shape[0])
    if is_count.sum() < _FEWEST_COLUMNS:
        return None
    is_used = is_count[entries.col] & (entries.data > 0)
    column, level, reached = _levels(entries.col[is_used], entries.data[is_used])
    starts = np.searchsorted(column, column)
    gaps = np.where(starts == np.arange(len(column)), level, np.diff(level, prepend=0))
    # A column's unit is its least value, as 1 is for counts, unless that is far below its mean.
    means = np.bincount(column, gaps * reached)[column] / filled[column]
    squares = gaps / np.maximum(level[starts], means / 4)
    squares /= squares @ reached / sample.shape[0]
    kept = np.argsort(-reached, kind="stable")[:_MAX_DIGITS]
    heights = np.sqrt(squares[kept]) * host_rng(key).choice([-1, 1], len(kept))
    width = min(len(kept), int(np.clip(_TABLE_ENTRIES // num_rows, *_WIDTHS)))
    # A little less, so that a value still reaches its level once it has been rounded to float32.
    levels = level[kept] * (1 - 1e-6)
    columns, sources = np.unique_inverse(numbers[column[kept]])
    code = (WordCountCode if has_words else UnaryCode)(columns, sources, levels, heights, width)
    rows = sample[thinned(np.arange(sample.shape[0]), _COMPARED_ROWS)][:, columns]
    return dataclasses.replace(
        code, counts_log_odds=_log_odds(code.digits(rows).astype(np.float32))
    )


def _log_odds(rows: Float[Array, "rows width"]) -> float:
    """The kernel is local, so it suits rows whose nearest neighbours stand out from the rest.

    Molecules have such neighbours, and texts seldom, but for near copies, which are passed over.
    """
    products = rows @ rows.T
    overlaps = products / (products.diagonal() + products.diagonal()[:, None] - products + 1e-6)
    nearest = np.where(overlaps < 0.8, overlaps, 0).max(axis=1)
    return float(np.clip(30 * (np.median(nearest) - np.median(overlaps) - 0.2), -2.5, 2.5))


def _levels(column: np.ndarray, value: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each column's distinct values, sorted and thinned, and how many entries reach each."""
    order = np.lexsort((value, column))
    column, value = column[order], value[order]
    reached = np.searchsorted(column, column, "right") - np.arange(len(column))
    is_new = np.r_[True, (np.diff(column) != 0) | (np.diff(value) != 0)]
    column, value, reached = column[is_new], value[is_new], reached[is_new]
    rank = np.arange(len(column)) - np.searchsorted(column, column)
    is_kept = rank % np.ceil(np.bincount(column) / _MAX_LEVELS)[column] == 0
    return column[is_kept], value[is_kept], reached[is_kept]
