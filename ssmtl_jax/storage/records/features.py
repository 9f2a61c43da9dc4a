"""The records of columns and their features."""

from typing import Any

from ssmtl_jax.columns.base import StandardizedFeatures
from ssmtl_jax.columns.category import Levels, OneHot
from ssmtl_jax.columns.scores import Scores
from ssmtl_jax.columns.table import BY_NAME, EXPOSURE, GROUP, ColumnKinds
from ssmtl_jax.columns.text import Words
from ssmtl_jax.features.counts import UnaryCode, WordCountCode
from ssmtl_jax.features.geometry import Geometry, MeasurementAxes
from ssmtl_jax.features.table import View
from ssmtl_jax.storage.records import Schema, by_attributes, pick

_KINDS = BY_NAME | {"group": GROUP, "exposure": EXPOSURE}
_UNARY_CODE = "columns sources levels heights width counts_log_odds"


def _write_kinds(kinds: ColumnKinds) -> dict[str, Any]:
    names = {kind: name for name, kind in _KINDS.items()}
    special = {column: names.get(kind, kind) for column, kind in kinds.special.items()}
    return pick(kinds, "width apart") | {"special": special}


def _read_kinds(width: int, special: dict[int, Any], apart: tuple[int, ...] = ()) -> ColumnKinds:
    return ColumnKinds(
        width, {column: _KINDS.get(kind, kind) for column, kind in special.items()}, apart
    )


SCHEMAS = (
    Schema("column_kinds", ColumnKinds, _write_kinds, _read_kinds),
    *(by_attributes(f"{name}_kind", type(kind), "") for name, kind in BY_NAME.items()),
    by_attributes("view", View, "name columns encoders step_axes"),
    by_attributes(
        "scores",
        Scores,
        "columns knots knot_scores typical_relevance stepped thresholds steepness step_means "
        "step_scales flagged blank_shares",
    ),
    by_attributes("levels", Levels, "column levels"),
    by_attributes("one_hot", OneHot, "column levels shares"),
    by_attributes("words", Words, "columns rarity axes centre"),
    by_attributes(
        "standardized_features", StandardizedFeatures, "kind columns typical ends centre scale"
    ),
    by_attributes("geometry", Geometry, "inner measurements variances manifold manifold_log_odds"),
    by_attributes("measurement_axes", MeasurementAxes, "ends centre axes"),
    by_attributes("unary_code", UnaryCode, _UNARY_CODE),
    by_attributes("word_count_code", WordCountCode, _UNARY_CODE),
)
