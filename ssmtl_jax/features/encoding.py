"""Encodes a table column by column, whatever their units, skews, blanks and levels. On the host."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from ssmtl_jax._core.arrays import is_sparse, namespace, to_dense
from ssmtl_jax._core.devices import rowwise
from ssmtl_jax._core.shapes import Array, Column, Key, Table
from ssmtl_jax.data.extremes import extreme_values
from ssmtl_jax.data.kinds import WORD_COLUMNS, ColumnKinds
from ssmtl_jax.features.components import principal_axes
from ssmtl_jax.features.scaling import MAX_NARROW_COLUMNS, unit_rows

_KNOTS = 64
_MAX_ONE_HOT = 32
_MAX_STEPS = 15
_STEP_BUDGET = 600
_MAX_WORDS = 100_000
_WORD_COMPONENTS = 127
_RARELY_FILLED = 0.15


def soft_steps(scores: Float[Array, "*batch"], thresholds: Array) -> Float[Array, "*batch steps"]:
    """From -1 to 1 as a score passes each of the evenly spaced `thresholds`. Traceable."""
    return namespace(scores).tanh((scores[..., None] - thresholds) * (len(thresholds) / 2))


@rowwise
def _standardized_steps(
    scores: Float[Array, "rows numbers"],
    number: Int[Array, " steps"],
    thresholds: Float[Array, " steps"],
    steepness: Float[Array, " steps"],
    means: Float[Array, " steps"],
    scales: Float[Array, " steps"],
) -> Float[Array, "rows steps"]:
    return (namespace(scores).tanh((scores[:, number] - thresholds) * steepness) - means) / scales


class Blocks(NamedTuple):
    """The features of one source column, or of several side by side."""

    scores: Float[Array, "rows scores"]
    steps: Float[Array, "rows steps"]


@dataclasses.dataclass(frozen=True)
class NumberEncoder:
    """A score that is half the value's z-score and half its normal score, and steps along it.

    The score is linear between the knots and logarithmic beyond them. A blank gets the middle
    score, and a flag of its own if the fit had blanks. `relevance` is the column's beforehand.
    """

    column: int
    knots: Float[Array, " knots"]
    scores: Float[Array, " knots"]
    thresholds: Float[Array, " steps"]
    step_means: Float[Array, " steps"]
    step_scale: float
    blank_share: float
    relevance: float


class _AllNumbers:
    """Applies `NumberEncoder`s together, as a loop over them would cost more than a few rows do."""

    def __init__(self, encoders: tuple[NumberEncoder, ...]) -> None:
        def each(value: Callable[[NumberEncoder], Any]) -> np.ndarray:
            return np.concatenate([np.zeros(0), *(np.ravel(value(own)) for own in encoders)])

        self.encoders, numbers = encoders, np.arange(len(encoders))
        self.low, self.high = each(lambda own: own.knots[0]), each(lambda own: own.knots[-1])
        self.span = np.where(self.high > self.low, self.high - self.low, np.inf)
        self.blank_share = each(lambda own: own.blank_share)
        self.flagged = np.flatnonzero(self.blank_share)
        counts = each(lambda own: len(own.thresholds)).astype(int)
        self.stepped, self.steepness = np.repeat(numbers, counts), np.repeat(counts / 2, counts)
        self.thresholds = each(lambda own: own.thresholds)
        self.step_means = each(lambda own: own.step_means)
        self.step_scale = each(lambda own: own.step_scale)[self.stepped]
        owners = np.r_[numbers, self.flagged], np.r_[self.stepped, self.flagged]
        self.widths = np.transpose([np.bincount(own, minlength=len(numbers)) for own in owners])
        self.orders = [np.argsort(own, kind="stable") for own in owners]

    def __call__(self, values: Float[Array, "rows numbers"]) -> Blocks:
        scores = np.arcsinh(4 * (values - values.clip(self.low, self.high)) / self.span).clip(-3, 3)
        for j, encoder in enumerate(self.encoders):
            scores[:, j] += np.interp(values[:, j], encoder.knots, encoder.scores)
        scores[is_blank := np.isnan(values)] = 0
        shapes = self.thresholds, self.steepness, self.step_means, self.step_scale
        steps = _standardized_steps(scores, self.stepped, *shapes)
        flags = 1.5 * (is_blank - self.blank_share)[:, self.flagged]
        pairs = zip((scores, steps), self.orders, strict=True)
        return Blocks(*(np.hstack([block, flags])[:, order] for block, order in pairs))


def _fit_number(
    column: int, values: Column, num_steps: int, relevance: float
) -> NumberEncoder | None:
    from scipy.special import ndtri

    present = np.sort(values[~np.isnan(values)])
    blank_share = 1 - len(present) / len(values)
    if not len(present) or (present[0] == present[-1] and not blank_share):
        return None
    # A code such as -9999 would squeeze all other values together.
    usual = present[~np.isin(present, extreme_values(present))]
    knots = np.unique(np.quantile(usual, np.linspace(0, 1, _KNOTS), method="nearest"))
    ranks = (np.searchsorted(usual, knots) + np.searchsorted(usual, knots, "right")) / 2
    scores = ndtri(ranks / len(usual)) + 4 * np.arcsinh(
        (knots - usual.mean()) / (4 * usual.std() or 1)
    )
    found = np.interp(usual, knots, scores)
    # One deviation would blow up a flag that is seldom set, so the range has a say too.
    scores = (scores - found.mean()) / (max(found.std(), np.ptp(scores) / 6) or 1)
    count = min(num_steps, len(knots) - 1)
    thresholds = np.linspace(max(scores[0], -2.5), min(scores[-1], 2.5), count + 2)[1:-1]
    steps = soft_steps(np.interp(usual, knots, scores), thresholds)
    scale = np.sqrt(max(steps.var(axis=0).sum(), 0.1 * count)) or 1.0
    means = steps.mean(axis=0)
    return NumberEncoder(column, knots, scores, thresholds, means, scale, blank_share, relevance)


@dataclasses.dataclass(frozen=True)
class LevelEncoder:
    """Centred one-hot features. A level that the fit did not have is their mean."""

    column: int
    levels: Float[Array, " levels"]
    shares: Float[Array, " levels"]

    def __call__(self, codes: Column) -> Blocks:
        is_level = codes[:, None] == self.levels
        spread = max(1 - np.sum(self.shares**2), 0.25)
        features = (is_level - self.shares) * is_level.any(axis=1, keepdims=True) / np.sqrt(spread)
        return Blocks(features, features)


@dataclasses.dataclass(frozen=True)
class WordEncoder:
    """The principal components of tf-idf rows. The counts are never made dense."""

    columns: Int[Array, " words"]
    rarity: Float[Array, " words"]
    axes: Float[Array, "words components"]
    centre: Float[Array, " components"]

    def components(self, table: Table) -> Float[Array, "rows components"]:
        return _tf_idf(table, self.columns, self.rarity) @ self.axes - self.centre

    def __call__(self, table: Table) -> Blocks:
        features = self.components(table)
        return Blocks(features, features)


def _tf_idf(table: Table, columns: np.ndarray, rarity: np.ndarray) -> Table:
    from scipy import sparse

    counts = sparse.csr_array(table[:, columns], dtype=np.float64)
    values = np.nan_to_num(counts.data)
    counts.data = np.sign(values) * np.log1p(np.abs(values)) * rarity[counts.indices]
    return unit_rows(counts)


def _fit_words(
    key: Key, table: Table, columns: np.ndarray, filled: np.ndarray
) -> WordEncoder | None:
    columns = columns[filled[columns] > 1]
    columns = np.sort(columns[np.argsort(-filled[columns], kind="stable")[:_MAX_WORDS]])
    if not len(columns):
        return None
    rarity = 1 + np.log((1 + table.shape[0]) / (1 + filled[columns]))
    rows = _tf_idf(table, columns, rarity)
    axes = principal_axes(key, rows, _WORD_COMPONENTS)
    components = rows @ axes
    scale = np.sqrt(max(components.var(axis=0).sum(), 1e-6))
    return WordEncoder(
        columns, rarity, (axes / scale).astype(np.float32), components.mean(0) / scale
    )


@dataclasses.dataclass(frozen=True)
class TableEncoder:
    """An encoder for each column that varies. Categories of many levels stay `coded`."""

    numbers: tuple[NumberEncoder, ...]
    levels: tuple[LevelEncoder, ...]
    words: tuple[WordEncoder, ...]
    coded: Int[Array, " categories"]

    @functools.cached_property
    def _all_numbers(self) -> _AllNumbers:
        return _AllNumbers(self.numbers)

    @property
    def most_words(self) -> WordEncoder:
        return max(self.words, key=lambda words: len(words.columns))

    def __call__(self, table: Table, dtype: Any) -> tuple[dict[str, Array], Int[Array, "rows _"]]:
        """The blocks of features, by name, and the codes."""
        singles = self.numbers + self.levels
        dense = to_dense(table[:, [encoder.column for encoder in singles]]).astype(np.float64)
        numbers, codes = dense[:, : len(self.numbers)], dense[:, len(self.numbers) :]
        parts = [self._all_numbers(numbers)]
        parts += [encoder(column) for encoder, column in zip(self.levels, codes.T, strict=True)]
        parts += [encoder(table) for encoder in self.words]
        # A column of zeros comes first, so that no block is empty.
        blocks = zip(*[Blocks(*np.zeros((2, table.shape[0], 1))), *parts], strict=True)
        features = dict(
            zip(Blocks._fields, (np.hstack(b, dtype=dtype) for b in blocks), strict=True)
        )
        return features, to_dense(table[:, self.coded]).astype(np.int32)

    def sources(self) -> tuple[dict[str, np.ndarray], np.ndarray, Float[Array, " sources"]]:
        """Each feature's encoder and each code, numbered in that order, and their relevances."""
        widths = self._all_numbers.widths.tolist()
        widths += [[len(encoder.levels)] * len(Blocks._fields) for encoder in self.levels]
        widths += [[len(encoder.centre)] * len(Blocks._fields) for encoder in self.words]
        owners = {
            name: np.repeat([0, *range(len(widths))], [1, *(own[b] for own in widths)])
            for b, name in enumerate(Blocks._fields)
        }
        relevance = np.ones(max(len(widths) + len(self.coded), 1))
        relevance[: len(self.numbers)] = [number.relevance for number in self.numbers]
        return owners, len(widths) + np.arange(len(self.coded)), relevance


def fit_table_encoder(key: Key, sample: Table, kinds: ColumnKinds) -> TableEncoder:
    """From a sample of rows, as `kinds` read them."""
    filled = np.ravel((sample != 0).sum(axis=0))
    numbers = kinds.numbers
    starts = range(kinds.width, sample.shape[1], WORD_COLUMNS)
    groups = [np.arange(start, start + WORD_COLUMNS) for start in starts]
    # Hundreds of columns that are mostly zero are counts of words, or one-hot codes.
    fullness = filled / (_RARELY_FILLED * sample.shape[0])
    rare, relevance = numbers[fullness[numbers] < 1], np.ones(kinds.width)
    if len(rare) > MAX_NARROW_COLUMNS:
        groups, numbers = [*groups, rare], np.setdiff1d(numbers, rare)
    elif len(rare := rare[filled[rare] > 0]) > _MAX_ONE_HOT:
        # Dozens stay single columns, but must not drown a few measurements beside them.
        relevance[rare] = fullness[rare].mean()
    columns = sample.tocsc() if is_sparse(sample) else sample

    def values(column: int) -> Column:
        return to_dense(columns[:, [column]])[:, 0].astype(np.float64)

    num_steps = int(np.clip(_STEP_BUDGET // max(relevance[numbers].sum(), 1), 1, _MAX_STEPS))
    steps = np.maximum(num_steps * relevance, 1).astype(int)
    scored = [_fit_number(j, values(j), steps[j], float(relevance[j])) for j in numbers.tolist()]
    one_hot, coded = [], []
    for j in kinds.positions("category").tolist():
        levels, counts = np.unique(values(j), return_counts=True)
        if len(levels) > _MAX_ONE_HOT:
            coded.append(j)
        elif len(levels) > 1:
            one_hot.append(LevelEncoder(j, levels, counts / counts.sum()))
    words = [_fit_words(key, sample, group, filled) for group in groups]
    return TableEncoder(
        tuple(filter(None, scored)),
        tuple(one_hot),
        tuple(filter(None, words)),
        np.array(coded, int),
    )
