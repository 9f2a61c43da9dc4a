"""The features of format 2, as today's encoders."""

from typing import Any

import jax
import numpy as np

from ssmtl_jax._core.shapes import Array
from ssmtl_jax.adaptive.inputs.preparation import Prepared, bare
from ssmtl_jax.columns import Ignored, Text
from ssmtl_jax.columns.base import Encoder
from ssmtl_jax.columns.category import Category, Group, Levels, OneHot
from ssmtl_jax.columns.scores import Scored, Scores
from ssmtl_jax.columns.table import ColumnKinds
from ssmtl_jax.columns.text import Words
from ssmtl_jax.data.cells import BLANK_LEVEL
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.features.counts import UnaryCode, WordCountCode
from ssmtl_jax.features.geometry import Geometry, MeasurementAxes
from ssmtl_jax.features.table import TableFeatures, View, assemble
from ssmtl_jax.relations.rows import TaskMeans

# Format 2 coded each level by its exact spelling.
OLD_KINDS = {
    "category": Category(verbatim=True),
    "group": Group(verbatim=True),
    "text": Text(),
    "ignored": Ignored(),
}


def old_prepared(
    kinds: ColumnKinds,
    features: TableFeatures,
    means: TaskMeans,
    groupings: tuple,
    labeled: Tasks,
    num_rows: int,
) -> Prepared:
    """Its sample is the labeled rows, which are all that was kept."""
    seed = np.asarray(jax.random.key_data(jax.random.key(0)))
    return Prepared(kinds, features, means, groupings, bare(labeled), num_rows, 0, seed)


def read_features(
    kinds: ColumnKinds, views: list[tuple] | None = None, **fields: Any
) -> TableFeatures:
    if views is None:
        everything = np.arange(len(kinds.owners))
        return assemble([_read_view(None, everything, kinds.width, **fields)], kinds, False)
    read = [_read_view(name, columns, width, **own) for name, columns, width, own in views]
    return assemble(read, kinds, True)


def _read_view(
    name: Any,
    columns: Array,
    width: int,
    numbers: list[tuple],
    levels: list[tuple],
    words: list[tuple],
    coded: Array,
    step_axes: Array,
    geometry: tuple = (),
    measurements: tuple = (),
    counts: tuple = (),
) -> View:
    """Format 2 numbered a view's columns among its own `columns`. The order of inputs is kept."""
    encoders: list[Encoder] = []
    if numbers:
        scores = Scores.of([Scored(columns[column], *rest) for column, *rest in numbers])
        encoders.append(scores)
        # A column's flag for blanks came right after its steps. Now all flags follow all steps.
        order, step_axes = np.argsort(scores.inputs("steps", 0), kind="stable"), step_axes.copy()
        step_axes[1 + order] = step_axes[1 : 1 + len(order)].copy()
    encoders += [
        OneHot(int(columns[j]), codes.astype(np.int32), shares) for j, codes, shares in levels
    ]
    texts = [Words(columns[own], *rest) for own, *rest in words]
    encoders += [
        *texts,
        *(Levels(int(columns[j]), np.array([BLANK_LEVEL], np.int32)) for j in coded),
    ]
    if geometry:
        inner = encoders[0] if measurements else max(texts, key=lambda text: len(text.columns))
        axes = MeasurementAxes(*measurements[1:]) if measurements else None
        encoders = [Geometry(inner, axes, *geometry) if one is inner else one for one in encoders]
    if counts:
        code = WordCountCode if texts else UnaryCode
        encoders.append(code(*np.unique_inverse(columns[counts[0]]), *counts[1:]))
    return View(name, columns[:width], tuple(encoders), step_axes)
