"""All the features of a table, none of which needs a label.

`encode` turns the table that the kinds have read into one array `x`, on the host. From there on
the same code serves NumPy arrays and JAX's tracers.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from ssmtl_jax._core.arrays import (
    is_sparse,
    namespace,
    project,
    pytree,
    static,
    to_dense,
)
from ssmtl_jax._core.components import principal_axes
from ssmtl_jax._core.shapes import Array, Key, Mask, Matrix, Positions, Table
from ssmtl_jax.columns.base import BY_COLUMN, WEIGHED, Blocks, Encoder
from ssmtl_jax.columns.category import Group, Levels
from ssmtl_jax.columns.number import MAX_NARROW_COLUMNS
from ssmtl_jax.columns.table import ColumnKinds
from ssmtl_jax.columns.unused import Ignored
from ssmtl_jax.data.cells import BLANK_LEVEL
from ssmtl_jax.features.counts import fit_unary_code
from ssmtl_jax.features.geometry import with_geometry

EMBEDDING_WIDTH = 48

Encoded = Float[Array, "rows encoded"]


@pytree
class View:
    """Some columns with features of their own. A table without views is one view with no name.

    Attributes:
        step_axes: The principal axes of its block of steps.
        task_scores: Which scores describe the tasks, as a projection. None if none does.
    """

    name: Any = static()
    columns: Int[Array, " columns"]
    encoders: tuple[Encoder, ...]
    step_axes: Float[Array, "steps components"]
    task_scores: Float[Array, "scores k"] | None = None


@pytree
class TableFeatures:
    """Build one with `assemble`.

    `x` has the table's columns in their order: numbers as they are, and the positions of levels.
    Whatever else an encoder needs follows them.

    Attributes:
        groups: Of each column that is a further grouping.
        kept: The columns that `x` has. Only a wide table of word counts lacks any.
        has_levels: Which of those hold codes.
        places: For each view and then for the groups, where in `x` each encoder's numbers are.
        view_places: For each view, the numbers in `x` that are all blank if a row lacks it.
    """

    views: tuple[View, ...]
    groups: tuple[Levels, ...]
    kept: Int[Array, " kept"]
    has_levels: Bool[Array, " kept"]
    places: tuple[tuple[Int[Array, " _"], ...], ...]
    view_places: tuple[Int[Array, " _"], ...]
    width: int = static()
    has_views: bool = static()

    def _encoders(self) -> Iterator[tuple[Encoder, Array]]:
        groups = *(view.encoders for view in self.views), self.groups
        for encoders, places in zip(groups, self.places, strict=True):
            yield from zip(encoders, places, strict=True)

    def encode(self, table: Table) -> Encoded:
        """On the host."""
        x, cells = np.zeros((table.shape[0], self.width)), to_dense(table[:, self.kept])
        coded = np.where(cells[:, self.has_levels] == BLANK_LEVEL, np.nan, 0)
        x[:, : len(self.kept)], x[:, np.flatnonzero(self.has_levels)] = cells, coded
        for encoder, places in self._encoders():
            x[:, _as_slice(places)] = encoder.encode(table)
        return x

    def of_inputs(self) -> "TableFeatures":
        """Without the encoders that have no inputs, and so give no scores or steps. On the host.

        A code of counts is one, and costs more than all the rest.
        """
        views, places = [], []
        for view, own in zip(self.views, self.places, strict=False):
            kept = [number for number, one in enumerate(view.encoders) if len(one.relevance)]
            views.append(dataclasses.replace(view, encoders=tuple(view.encoders[n] for n in kept)))
            places.append(tuple(own[number] for number in kept))
        return dataclasses.replace(self, views=tuple(views), places=(*places, self.places[-1]))

    def __call__(self, x: Encoded) -> list[Blocks]:
        """Each view's blocks. Those of a missing view are zero."""
        by_view = [
            _joined(
                x,
                [
                    encoder(x[:, _as_slice(own)])
                    for encoder, own in zip(view.encoders, places, strict=True)
                ],
            )
            for view, places in zip(self.views, self.places, strict=False)
        ]
        if not self.has_views:
            if (chosen := self.views[0].task_scores) is not None:
                by_view[0]["task scores"] = project(by_view[0]["scores"], chosen)
            return by_view
        return [
            {
                name: block * (name == "codes" or is_present[:, None])
                for name, block in blocks.items()
            }
            for blocks, is_present in zip(by_view, ~self.missing(x).T, strict=True)
        ]

    def missing(self, x: Encoded) -> Bool[Array, "rows views"]:
        xp = namespace(x)
        return xp.stack([xp.isnan(x[:, places]).all(axis=1) for places in self.view_places], axis=1)

    def group_codes(self, x: Encoded) -> dict[int, Positions]:
        """By column."""
        pairs = zip(self.groups, self.places[-1], strict=True)
        return {group.column: group.codes(x[:, places]) for group, places in pairs}

    def embed(self, x: Encoded) -> Float[Array, "rows components"]:
        """A task's mean of these soft steps is its columns' distribution functions."""
        most = -(-EMBEDDING_WIDTH // len(self.views)) if self.has_views else None
        pairs = zip(self(x), self.views, strict=True)
        parts = [project(blocks["steps"], view.step_axes[:, :most]) for blocks, view in pairs]
        return namespace(parts).hstack(parts)

    def inputs(self) -> list[tuple[dict[str, np.ndarray], np.ndarray]]:
        """For each view: the input behind each feature and code, and each input's relevance.

        In a block that is not made column by column, all features are given the first input.
        """
        x, found = np.zeros((1, self.width)), []
        for view, places in zip(self.views, self.places, strict=False):
            starts = np.cumsum([0, *(len(encoder.relevance) for encoder in view.encoders)])
            owners = [
                {
                    name: (start + encoder.inputs(name, block.shape[1]))[None]
                    if name in (*WEIGHED, "codes")
                    else np.zeros(block.shape, int)
                    for name, block in encoder(x[:, own]).items()
                }
                for encoder, own, start in zip(view.encoders, places, starts, strict=False)
            ]
            relevance = np.concatenate([[], *(encoder.relevance for encoder in view.encoders)])
            joined = {name: block[0].astype(int) for name, block in _joined(x, owners).items()}
            found.append((joined, relevance if len(relevance) else np.ones(1)))
        return found

    def log_odds(self, block: str) -> list[float]:
        """For each view, what its unlabeled rows say for a target that follows that block."""
        return [
            max(
                (encoder.log_odds.get(block, -np.inf) for encoder in view.encoders), default=-np.inf
            )
            for view in self.views
        ]

    @property
    def has_words(self) -> bool:
        return any(encoder.has_words for encoder, _ in self._encoders())

    def covers(self, table: Table, sample: Shaped[Matrix, "sampled features"]) -> bool:
        """Whether these features, which were fitted to `sample`, suit the new rows `table` too."""
        slots = np.concatenate([[], *(encoder.slots for encoder, _ in self._encoders())])
        unused = self.kept[~np.isin(self.kept, slots)]
        before, after = (
            np.nan_to_num(to_dense(rows[:, unused]), nan=np.inf) for rows in (sample, table)
        )
        # A column that has no features may simply have been constant so far.
        was_constant = (before == before[:1]).all(axis=0)
        if len(before) and (was_constant & (after != before[0]).any(axis=0)).any():
            return False
        for view in self.views:
            rows = table[~_lacks(table, view.columns)] if self.has_views else table
            if rows.shape[0] and not all(encoder.covers(rows) for encoder in view.encoders):
                return False
        return True

    def knowing(self, table: Table) -> "TableFeatures":
        """The same features, with a position in `x` for each level in `table`."""
        views = tuple(
            dataclasses.replace(view, encoders=tuple(e.knowing(table) for e in view.encoders))
            for view in self.views
        )
        groups = tuple(group.knowing(table) for group in self.groups)
        return dataclasses.replace(self, views=views, groups=groups)


def _as_slice(places: Int[Array, " _"]) -> Any:
    """If they are known to be a run, since NumPy copies a run of columns many times faster."""
    if not isinstance(places, np.ndarray) or not len(places) or (np.diff(places) != 1).any():
        return places
    return slice(places[0], places[-1] + 1)


def _joined(x: Encoded, parts: list[Blocks]) -> Blocks:
    xp = namespace(x)
    # A column of zeros comes first, so that a table of constants has features too.
    empty = dict.fromkeys(BY_COLUMN, xp.zeros((x.shape[0], 1), x.dtype)) | {
        "codes": x[:, :0].astype(np.int32)
    }
    return side_by_side([empty, *parts])


def side_by_side(parts: list[Blocks]) -> Blocks:
    xp, names = namespace(parts), dict.fromkeys(name for part in parts for name in part)
    return {name: xp.hstack([part[name] for part in parts if name in part]) for name in names}


def assemble(views: Sequence[View], kinds: ColumnKinds, has_views: bool) -> TableFeatures:
    """Lay out `x` for these views."""
    groups = tuple(
        Levels(column, np.array([BLANK_LEVEL], np.int32)) for column in kinds.positions(Group)
    )
    encoders = [*(view.encoders for view in views), groups]
    slots = np.concatenate([[], *(encoder.slots for part in encoders for encoder in part)])
    kept, unused = np.arange(kinds.width), np.setdiff1d(kinds.numbers, slots)
    if len(unused) > MAX_NARROW_COLUMNS:
        kept = np.delete(kept, unused)
    nothing, width, places = _no_rows(len(kinds.owners)), len(kept), list[list]()
    view_places = [np.flatnonzero(np.isin(kept, view.columns)) for view in views]
    for number, part in enumerate(encoders):
        places.append([])
        for encoder in part:
            added = np.arange(width, width + encoder.encode(nothing).shape[1] - len(encoder.slots))
            places[-1].append(np.r_[np.searchsorted(kept, encoder.slots), added])
            width += len(added)
            if len(unused) > MAX_NARROW_COLUMNS and encoder.has_words:
                view_places[number] = np.r_[view_places[number], added]
    has_levels = np.array([kinds[column].has_levels for column in kept.tolist()], bool)
    layout = kept, has_levels, tuple(map(tuple, places)), tuple(view_places), width
    return TableFeatures(tuple(views), groups, *layout, has_views)


def _no_rows(width: int) -> Table:
    """One row of zeros, by which to learn how wide an encoder's result is."""
    from scipy import sparse

    return sparse.csr_array((1, width))


def fit_table_features(
    key: Key,
    sample: Table,
    kinds: ColumnKinds,
    views: dict[Any, Any] | None,
    num_rows: int,
    task: Positions,
) -> TableFeatures:
    """From a sample of the table's `num_rows` rows. A view is fitted to the rows that have it."""
    if views is None:
        return assemble(
            [_fit_view(key, None, sample, kinds, np.arange(kinds.width), num_rows, task)],
            kinds,
            False,
        )
    fitted = []
    for name, columns in views.items():
        used = np.array(sorted(j for j in columns if not isinstance(kinds[j], Ignored)), int)
        if (is_absent := _lacks(sample, used)).all():
            raise ValueError(f"View {name!r} is blank or ignored in every row. Leave it out.")
        fitted.append(
            _fit_view(
                key, name, sample[~is_absent], kinds, used, num_rows * len(views), task[~is_absent]
            )
        )
    return assemble(fitted, kinds, True)


def _fit_view(
    key: Key,
    name: Any,
    sample: Table,
    kinds: ColumnKinds,
    columns: np.ndarray,
    num_rows: int,
    task: Positions,
) -> View:
    by_kind = kinds.by_kind(columns)
    encoders = [e for kind, own in by_kind.items() for e in kind.fit(key, sample, own)]
    parts = [encoder(encoder.encode(sample)) for encoder in encoders]
    blocks = _joined(np.zeros((sample.shape[0], 1)), parts)
    steps, scores = blocks["steps"], blocks["scores"]
    numbers = np.intersect1d(columns, kinds.numbers)
    counts = fit_unary_code(key, sample, numbers, num_rows, any(e.has_words for e in encoders))
    encoders = [*with_geometry(key, sample, encoders), *([] if counts is None else [counts])]
    # Were tasks alike by a column that describes them, their levels would take up its effect.
    varies = ~_describes_tasks(steps, task)
    axes = principal_axes(key, steps * varies, EMBEDDING_WIDTH) * varies[:, None]
    chosen = _describes_tasks(scores, task) & (np.ptp(scores, axis=0) > 0)
    task_scores = None
    if chosen.any():
        task_scores = np.eye(len(chosen))[:, chosen] / np.sqrt(scores[:, chosen].var(axis=0).sum())
    return View(name, columns, tuple(encoders), axes, task_scores)


def _describes_tasks(features: Float[Array, "rows k"], task: Positions) -> Bool[Array, " k"]:
    """Which features are constant within each task, if the tasks have rows enough to show it."""
    _, first, position, _ = np.unique_all(task)
    return (features == features[first[position]]).all(axis=0) & (len(task) >= 2 * len(first))


def _lacks(table: Table, columns: np.ndarray) -> Mask:
    """Which rows are blank in all those columns."""
    table = table[:, columns]
    if not is_sparse(table):
        return (np.isnan(table) | (table == BLANK_LEVEL)).all(axis=1)
    so_far = np.r_[0, np.cumsum(np.isnan(table.data) | (table.data == BLANK_LEVEL))]
    return np.diff(so_far[table.indptr]) == table.shape[1]
