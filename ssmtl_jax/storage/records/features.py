"""The fields in which the adaptive model's feature maps are stored."""

from typing import Any

from ssmtl_jax._core.shapes import Array
from ssmtl_jax.adaptive.version1.features import FeatureMaps, TableNormalizer, TextNormalizer
from ssmtl_jax.features.counts import UnaryCode
from ssmtl_jax.features.encoding import LevelEncoder, NumberEncoder, TableEncoder, WordEncoder
from ssmtl_jax.features.geometry import Geometry, MeasurementAxes
from ssmtl_jax.features.kernel import KernelFeatures
from ssmtl_jax.features.maps import TableMaps
from ssmtl_jax.features.views import View, ViewMaps
from ssmtl_jax.storage.records import parts

_NUMBER = "column knots scores thresholds step_means step_scale blank_share relevance"


def write_maps(maps: TableMaps | ViewMaps) -> dict[str, Any]:
    if isinstance(maps, ViewMaps):
        return {
            "views": [(*parts(v, "name columns width"), write_maps(v.maps)) for v in maps.views]
        }
    encoder, geometry = maps.encoder, maps.geometry
    fields = {
        "numbers": [parts(number, _NUMBER) for number in encoder.numbers],
        "levels": [parts(levels, "column levels shares") for levels in encoder.levels],
        "words": [parts(words, "columns rarity axes centre") for words in encoder.words],
        "coded": encoder.coded,
        "step_axes": maps.step_axes,
    }
    if maps.counts is not None:
        fields["counts"] = parts(maps.counts, "columns levels heights width log_odds")
    if geometry is not None:
        fields["geometry"] = parts(geometry, "variances manifold manifold_log_odds")
        if isinstance(geometry.space, MeasurementAxes):
            fields["measurements"] = parts(geometry.space, "columns ends centre axes")
    return fields


def read_maps(views: list[tuple] | None = None, **fields: Any) -> TableMaps | ViewMaps:
    if views is None:
        return _read_table_maps(**fields)
    return ViewMaps(
        tuple(
            View(name, columns, width, _read_table_maps(**own))
            for name, columns, width, own in views
        )
    )


def _read_table_maps(
    numbers: list[tuple],
    levels: list[tuple],
    words: list[tuple],
    coded: Array,
    step_axes: Array,
    geometry: tuple = (),
    measurements: tuple = (),
    counts: tuple = (),
) -> TableMaps:
    encoder = TableEncoder(
        tuple(NumberEncoder(*own) for own in numbers),
        tuple(LevelEncoder(*own) for own in levels),
        tuple(WordEncoder(*own) for own in words),
        coded,
    )
    code = UnaryCode(*counts) if counts else None
    if not geometry:
        return TableMaps(encoder, None, step_axes, code)
    space = MeasurementAxes(*measurements) if measurements else encoder.most_words
    return TableMaps(encoder, Geometry(space, *geometry), step_axes, code)


def write_version1_maps(maps: FeatureMaps) -> dict[str, Any]:
    fields = {
        "components": parts(maps, "centre axes variances"),
        "kernel": parts(maps.kernel, "landmarks width mean projection"),
        "kernel_variances": maps.kernel_variances,
        "manifold": parts(maps, "manifold manifold_log_odds"),
    }
    if isinstance(maps.normalize, TextNormalizer):
        return fields | {"words": parts(maps.normalize, "columns units rarity")}
    return fields | {"ranges": parts(maps.normalize, "to_range length")}


def read_version1_maps(
    components: tuple[Array, Array, Array],
    kernel: tuple,
    kernel_variances: Array,
    manifold: tuple,
    ranges: tuple = (),
    words: tuple = (),
) -> FeatureMaps:
    scaling = TextNormalizer(*words) if words else TableNormalizer(*ranges)
    return FeatureMaps(scaling, *components, KernelFeatures(*kernel), kernel_variances, *manifold)
