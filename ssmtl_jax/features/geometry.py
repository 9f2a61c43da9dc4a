"""Features from how the rows lie, labeled or not: principal directions and a manifold."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from ssmtl_jax._core.arrays import host_rng, namespace, project, pytree
from ssmtl_jax._core.components import principal_axes
from ssmtl_jax._core.devices import rowwise
from ssmtl_jax._core.distances import unit_rows
from ssmtl_jax._core.shapes import Array, Key, Scalar, Table
from ssmtl_jax.columns.base import Blocks, Encoder
from ssmtl_jax.columns.scores import Scores
from ssmtl_jax.features.kernel import NUM_FEATURES
from ssmtl_jax.features.manifold import MAX_NODES, NEIGHBOURS, ManifoldBasis, fit_manifold
from ssmtl_jax.features.scaling import is_text_like

Components = Float[Array, "rows components"]

_MAX_COMPONENTS = 127
_GRAPH_COMPONENTS = 32
_TAIL = 0.002
_CONTINUOUS_VALUES = 20

_project = rowwise(project)


@pytree
class MeasurementAxes:
    """The principal components of numeric columns that are brought to one range.

    Unlike one variance, one range does not blow up a column that is nearly constant.
    """

    ends: Float[Array, "2 measurements"]
    centre: Float[Array, " measurements"]
    axes: Float[Array, "measurements components"]

    def scaled(
        self, values: Float[Array, "rows measurements"]
    ) -> Float[Array, "rows measurements"]:
        xp, (low, high) = namespace(values), self.ends
        values = xp.where(xp.isnan(values), self.centre, values)
        return (values.clip(low, high) - self.centre) / (high - low)

    def __call__(self, values: Float[Array, "rows measurements"]) -> Components:
        return _project(self.scaled(values), self.axes)


class Geometry(Encoder):
    """Adds blocks to those of the `inner` encoder, each with a mean squared norm of about one.

    Attributes:
        measurements: What gives the components. Words and vectors have theirs already.
        manifold_log_odds: What the unlabeled rows say for classes that follow the manifold.
    """

    inner: Encoder
    measurements: MeasurementAxes | None
    variances: Float[Array, " components"]
    manifold: ManifoldBasis
    manifold_log_odds: Scalar

    @property
    def has_words(self) -> bool:  # type: ignore[override]
        return self.inner.has_words

    @property
    def slots(self) -> Int[Array, " slots"]:
        return self.inner.slots

    @property
    def relevance(self) -> Float[Array, " inputs"]:
        return self.inner.relevance

    @property
    def log_odds(self) -> Mapping[str, float]:
        return {"manifold": float(self.manifold_log_odds)}

    def inputs(self, block: str, width: int) -> Int[Array, " width"]:
        return self.inner.inputs(block, width)

    def encode(self, table: Table) -> Float[Array, "rows encoded"]:
        return self.inner.encode(table)

    def covers(self, table: Table) -> bool:
        return self.inner.covers(table)

    def __call__(self, values: Float[Array, "rows encoded"]) -> Blocks:
        blocks = self.inner(values)
        components = blocks["scores"] if self.measurements is None else self.measurements(values)
        # At one length, no row is less certain beforehand for lying in a tight cluster.
        blocks["manifold"] = unit_rows(self.manifold(graph_coordinates(components, self.has_words)))
        blocks["components"] = leading(components, self.variances)
        if len(self.variances) > NUM_FEATURES:
            blocks["principal"] = principal_features(components, self.variances)
        return blocks


def with_geometry(key: Key, sample: Table, encoders: list[Encoder]) -> list[Encoder]:
    """Give it to the widest words or vectors, to many measurements, or to thin clusters of few."""
    wide: list[Any] = [one for one in encoders if one.has_components]
    numbers = next((encoder for encoder in encoders if isinstance(encoder, Scores)), None)
    geometry = None
    if wide:
        geometry = _fit_geometry(key, sample, max(wide, key=lambda one: len(one.columns)), None)
    if geometry is None and numbers is not None:
        count, num_others = len(numbers.columns), len(encoders) - 1
        are_continuous = count > 1 and (numbers.num_values >= _CONTINUOUS_VALUES).all()
        if count > max(_GRAPH_COMPONENTS, 4 * num_others) or (are_continuous and not num_others):
            geometry = _fit_geometry(key, sample, numbers, _fit_measurements(key, sample, numbers))
    return [geometry if geometry and geometry.inner is encoder else encoder for encoder in encoders]


def _fit_geometry(
    key: Key, sample: Table, inner: Encoder, measurements: MeasurementAxes | None
) -> Geometry | None:
    values, is_text = inner.encode(sample), inner.has_words
    components = inner(values)["scores"] if measurements is None else measurements(values)
    nodes = host_rng(key).permutation(components)[:MAX_NODES]
    # Texts come in bursts of near copies, which would fill a short list of neighbours.
    neighbours = 2 * NEIGHBOURS if is_text else NEIGHBOURS
    manifold = fit_manifold(key, graph_coordinates(nodes, is_text), neighbours)
    if is_text or is_text_like(values):
        log_odds = 0.0  # Among rows that are mostly zero, slow mixing says little.
    elif components.shape[1] > _GRAPH_COMPONENTS:
        # Many measurements with a slowly mixing graph are a manifold, and with a fast one, noise.
        log_odds = float(max(5 - 25 * manifold.eigenvalues[:10][-1], -3))
    elif manifold.has_bottleneck:
        log_odds = 5.0
    else:
        return None
    return Geometry(inner, measurements, components.var(axis=0), manifold, log_odds)


def _fit_measurements(key: Key, sample: Table, numbers: Scores) -> MeasurementAxes:
    # The knots leave out codes such as -9999.
    usual = numbers.knots[:, [0, -1]].T
    values = numbers.encode(sample).clip(*usual)
    ends = np.nanquantile(values, [_TAIL, 1 - _TAIL], axis=0)
    ends = np.where(ends[0] < ends[1], ends, usual)
    ends[1] += ends[0] == ends[1]
    centre = np.nanmean(values.clip(*ends), axis=0)
    unrotated = MeasurementAxes(ends, centre, np.zeros((len(centre), 0)))
    axes = principal_axes(key, unrotated.scaled(values), _MAX_COMPONENTS)
    return dataclasses.replace(unrotated, axes=axes)


def leading(features: Array, variances: Array, count: int | None = None) -> Array:
    """The first `count` features, with a mean squared norm of one."""
    xp = namespace(variances)
    return features[:, :count] / xp.sqrt(xp.maximum(variances[:count].sum(), 1e-6))


def principal_features(components: Components, variances: Array) -> Float[Array, "rows _"]:
    """The leading components, weighted by how far their variance stands out from the noise's."""
    excess = namespace(variances).maximum(variances - variances[NUM_FEATURES], 1e-12) ** 0.5
    return leading(components * excess**0.5, variances * excess, NUM_FEATURES)


def graph_coordinates(components: Components, is_text: bool) -> Float[Array, "rows _"]:
    """Neighbours are sought among the leading components, where there is least noise."""
    if is_text:
        return unit_rows(components[:, : 2 * _GRAPH_COMPONENTS])
    return components[:, :_GRAPH_COMPONENTS]
