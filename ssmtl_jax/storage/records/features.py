"""The records of columns and their features."""

from ssmtl_jax.columns import Duration, Index, Number, Quantity, Text, Time
from ssmtl_jax.columns.base import StandardizedFeatures
from ssmtl_jax.columns.category import Category, Group, Levels, OneHot
from ssmtl_jax.columns.clock import Clock
from ssmtl_jax.columns.meaning import Embedded
from ssmtl_jax.columns.ordered import Ordered, Ranks
from ssmtl_jax.columns.scores import Scores
from ssmtl_jax.columns.table import ColumnKinds
from ssmtl_jax.columns.text import Words
from ssmtl_jax.columns.unused import Exposure, Ignored, RowNumber, TermsOnly
from ssmtl_jax.columns.vector import Components, Vector
from ssmtl_jax.features.counts import UnaryCode, WordCountCode
from ssmtl_jax.features.geometry import Geometry, MeasurementAxes
from ssmtl_jax.features.table import View
from ssmtl_jax.storage.records import by_attributes

_UNARY_CODE = "columns sources levels heights width counts_log_odds"

SCHEMAS = (
    by_attributes("column_kinds", ColumnKinds, "width special apart", version=2),
    by_attributes("number_kind", Number, ""),
    by_attributes("quantity_kind", Quantity, "locale unit blanks"),
    by_attributes("duration_kind", Duration, ""),
    by_attributes("time_kind", Time, "format zone orders_tasks"),
    by_attributes("index_kind", Index, "orders_tasks"),
    by_attributes("clock", Clock, "column start span step usual seasons"),
    by_attributes("category_kind", Category, "verbatim has_words"),
    by_attributes("group_kind", Group, "verbatim has_words"),
    by_attributes("ordered_kind", Ordered, "verbatim has_words order"),
    by_attributes("text_kind", Text, ""),
    by_attributes("vector_kind", Vector, "width"),
    by_attributes("embedded_kind", Embedded, "width model"),
    by_attributes("ignored_kind", Ignored, ""),
    by_attributes("row_number_kind", RowNumber, ""),
    by_attributes("exposure_kind", Exposure, ""),
    by_attributes("termsonly_kind", TermsOnly, ""),
    by_attributes("view", View, "name columns encoders step_axes task_scores"),
    by_attributes(
        "scores",
        Scores,
        "columns knots knot_scores typical_relevance stepped thresholds steepness step_means "
        "step_scales flagged blank_shares usual lined lines",
    ),
    by_attributes("levels", Levels, "column levels"),
    by_attributes("one_hot", OneHot, "column levels shares"),
    by_attributes("ranks", Ranks, "column levels shares scores steps"),
    by_attributes("components", Components, "columns centre axes"),
    by_attributes("words", Words, "columns rarity axes centre"),
    by_attributes(
        "standardized_features", StandardizedFeatures, "kind columns typical ends centre scale"
    ),
    by_attributes("geometry", Geometry, "inner measurements variances manifold manifold_log_odds"),
    by_attributes("measurement_axes", MeasurementAxes, "ends centre axes"),
    by_attributes("unary_code", UnaryCode, _UNARY_CODE),
    by_attributes("word_count_code", WordCountCode, _UNARY_CODE),
)
