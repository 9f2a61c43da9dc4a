"""The seam for kinds of column.

A cell takes three steps. Its kind reads it into a table of floats, which a model stores. An encoder
turns those into the numbers `x` that JAX is given, and then `x` into features.
"""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, Self, dataclass_transform

import numpy as np
from jaxtyping import Float, Int

from ssmtl_jax._core.arrays import namespace, pytree, static, thinned, to_dense
from ssmtl_jax._core.shapes import Array, Column, Key, Matrix, Positions, Table
from ssmtl_jax.data.cells import BLANK_WORDS, distinct_cells
from ssmtl_jax.data.columns import missing_entries

Blocks = dict[str, Float[Array, "rows _"]]
"""Features by the name of their block, such as "scores". "codes" are compared by equality."""

BY_COLUMN = ("scores", "steps")
"""The blocks in which each column has its own features."""

WEIGHED = (*BY_COLUMN, "values")
"""Those whose features have their columns' learnt relevance."""

FEW_LEVELS = 30

GROWN = 0.1
"""New values are worth new features once they lie this share of a column's range beyond it."""


class UnreadableCell(ValueError):
    """Its `cause` holds for any column, and its `remedy` for one of X."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(f"{cause} {remedy}".strip())
        self.cause = cause


@dataclasses.dataclass(frozen=True)
class Cells:
    """One column of a table.

    Attributes:
        values: A NumPy array, in which a blank is NaN or None.
        name: The column's name or position, quoted for use in a message.
        is_categorical: Whether the table declares it a category.
        order: Its levels, if the table declares their order.
        task: Each row's task, as a position, while a fit decides the column's kind.
    """

    values: Column
    name: str
    is_categorical: bool = False
    order: tuple[Any, ...] = ()
    task: Positions | None = None

    @functools.cached_property
    def first(self) -> Any:
        """The first cell that is not blank, or None."""
        for values in (self.values[:100], self.values):
            if not (is_blank := missing_entries(values)).all():
                return values[is_blank.argmin()]
        return None

    @functools.cached_property
    def distinct(self) -> tuple[list[str], np.ndarray]:
        """The distinct cells as tidied text, and each row's position among them."""
        try:
            return distinct_cells(self.values)
        except TypeError as error:
            raise TypeError(
                f"Column {self.name} cannot be read. {error} Give it the kind 'ignored', or join "
                "each cell into a text."
            ) from None

    @functools.cached_property
    def counts(self) -> dict[str, int]:
        """How often each of those occurs, without words such as "n/a" that stand for a blank."""
        texts, index = self.distinct
        pairs = zip(texts, np.bincount(index), strict=True)
        return {text: count for text, count in pairs if text.casefold() not in BLANK_WORDS}

    def sample(self, most: int) -> dict[str, int]:
        """At most so many of `counts`, evenly spread."""
        return {text: self.counts[text] for text in thinned(list(self.counts), most)}

    def each_row(self, numbers: Mapping[str, float | None], what: str) -> Column:
        """From a number for each of `counts`. It raises for None, a cell that could not be read."""
        texts, index = self.distinct
        values = [numbers.get(text, np.nan) for text in texts]
        if None in values:
            row = int(
                np.isin(index, [n for n, value in enumerate(values) if value is None]).argmax()
            )
            raise UnreadableCell(
                f"Column {self.name} holds {what}, but {texts[index[row]]!r} in row {row} is "
                "written otherwise.",
                "Write it as the others are, or make it a blank. If the column is a category, name "
                "it in categorical_features.",
            )
        return np.array(values, np.float64)[index]


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
class Encoder:
    """Gives the features of some columns, as fitted to a sample of rows. A subclass is a pytree."""

    has_words = False
    has_components = False
    """Whether its scores are principal components, among which neighbours can be sought."""

    def __init_subclass__(cls) -> None:
        pytree(cls)

    @property
    def slots(self) -> Int[Array, " slots"]:
        """The columns whose places in `x` its first encoded numbers take. Any others are added."""
        raise NotImplementedError

    def encode(self, table: Table) -> Float[Array, "rows encoded"]:
        """Its numbers in `x`, from the table as the kinds have read it. On the host."""
        return to_dense(table[:, self.slots]).astype(np.float64)

    def __call__(self, values: Float[Array, "rows encoded"]) -> Blocks:
        """For NumPy arrays and tracers alike."""
        raise NotImplementedError

    @property
    def relevance(self) -> Float[Array, " inputs"]:
        """Beforehand, of each input whose relevance is learnt. Most encoders have one input."""
        return np.ones(1)

    def inputs(self, block: str, width: int) -> Int[Array, " width"]:
        """The input behind each feature in one of the blocks `WEIGHED`, or behind each code."""
        return np.zeros(width, int)

    @property
    def log_odds(self) -> Mapping[str, float]:
        """For some blocks, what the unlabeled rows say for a target that follows that one alone."""
        return {}

    def covers(self, table: Table) -> bool:
        """Whether its features tell these new rows apart about as well as they do the old ones."""
        return True

    def knowing(self, table: Table) -> Self:
        """With the same features, but able to name the levels of these rows in `x`."""
        return self


class ColumnKind:
    """Subclass it with `read`, and perhaps `features`, `terms` and `recognizes`.

    Give an instance to an estimator's `column_kinds`.

    Example:
        >>> class Share(ColumnKind):
        ...     def read(self, cells):
        ...         pairs = (cell.split("/") for cell in cells.values)
        ...         return np.array([float(hits) / float(tries) for hits, tries in pairs])
        >>> Share().read(Cells(np.array(["1/4", "3/4"]), "'hits'")).tolist()
        [0.25, 0.75]
    """

    width = 1
    """How many numbers `read` gives for a cell."""
    has_levels = False
    """Whether those are codes, whose sizes mean nothing."""

    @property
    def name(self) -> str:
        """As `column_kinds_` shows it."""
        return type(self).__name__.lower()

    def recognizes(self, cells: Cells) -> bool:
        """Whether a column whose kind was not given is of this one."""
        return False

    def settled(self, cells: Cells) -> "ColumnKind":
        """With what the fit's cells decide once and for all, such as their format."""
        return self

    @property
    def encoded_as(self) -> "ColumnKind":
        """The kind whose `fit` takes this column, together with its own."""
        return self

    def read(self, cells: Cells) -> Float[Matrix, "rows ..."]:
        """Floats (rows,) or (rows, width), with NaN for a blank. On the host."""
        raise NotImplementedError(f"{type(self).__name__} needs a read(self, cells).")

    def features(self, values: Float[Array, "rows width"]) -> Float[Array, "rows features"]:
        """Write it with `jax.numpy`. Blanks are taken care of, and the result is standardized."""
        return values

    def terms(self, column: int) -> Sequence[Any]:
        """The `Term`s that join the model for such a column, which they name as `column`."""
        return ()

    def fit(self, key: Key, sample: Table, columns: list[np.ndarray]) -> Sequence[Encoder]:
        """Encoders for all columns of this kind, each of which is some positions in `sample`."""
        return [StandardizedFeatures.fit(self, sample, positions) for positions in columns]


class StandardizedFeatures(Encoder):
    """A kind's `features`, centred and with a variance of one in all. A blank gets zeros."""

    kind: ColumnKind = static()
    columns: Int[Array, " width"]
    typical: Float[Array, " width"]  # stands in for a blank, so that no gradient is NaN
    ends: Float[Array, "2 width"]
    centre: Float[Array, " features"]
    scale: Float[Array, ""]

    @classmethod
    def fit(cls, kind: ColumnKind, sample: Table, columns: np.ndarray) -> "StandardizedFeatures":
        values = to_dense(sample[:, columns]).astype(np.float64)
        values = values[~np.isnan(values).any(axis=1)]
        values = values if len(values) else np.zeros((1, len(columns)))
        features = np.asarray(kind.features(values), np.float64).reshape(len(values), -1)
        if not np.isfinite(features).all():
            raise ValueError(f"{type(kind).__name__}.features gave NaN or infinity.")
        ends, scale = np.quantile(values, [0, 1], axis=0), np.sqrt(features.var(axis=0).sum())
        return cls(kind, columns, values[0], ends, features.mean(axis=0), scale or 1.0)

    @property
    def slots(self) -> Int[Array, " slots"]:
        return self.columns[:1]

    def encode(self, table: Table) -> Float[Array, "rows encoded"]:
        return to_dense(table[:, self.columns]).astype(np.float64)

    def __call__(self, values: Float[Array, "rows encoded"]) -> Blocks:
        xp = namespace(values)
        is_blank = xp.isnan(values).any(axis=1, keepdims=True)
        features = xp.asarray(self.kind.features(xp.where(is_blank, self.typical, values)))
        features = (features.reshape(values.shape[0], len(self.centre)) - self.centre) / self.scale
        return dict.fromkeys(BY_COLUMN, xp.where(is_blank, 0, features))

    def covers(self, table: Table) -> bool:
        return not lies_beyond(self.encode(table), *self.ends)


def lies_beyond(values: Float[Array, "rows columns"], low: Array, high: Array) -> bool:
    margin = GROWN * (high - low)
    return bool(((values < low - margin) | (values > high + margin)).any())
