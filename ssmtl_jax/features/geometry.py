"""Features from how the rows lie, labeled or not: principal directions and a manifold.

All on the host.
"""

import dataclasses
import operator

import numpy as np
from jaxtyping import Float, Int

from ssmtl_jax._core.arrays import host_rng, to_dense
from ssmtl_jax._core.devices import rowwise
from ssmtl_jax._core.shapes import Array, Key, Table
from ssmtl_jax.features.components import principal_axes
from ssmtl_jax.features.encoding import NumberEncoder, TableEncoder, WordEncoder
from ssmtl_jax.features.kernel import NUM_FEATURES
from ssmtl_jax.features.manifold import MAX_NODES, NEIGHBOURS, ManifoldBasis, fit_manifold
from ssmtl_jax.features.scaling import is_text_like, unit_rows

Components = Float[Array, "rows components"]

_MAX_COMPONENTS = 127
_GRAPH_COMPONENTS = 32
_TAIL = 0.002
_CONTINUOUS_KNOTS = 20

_project = rowwise(operator.matmul)


@dataclasses.dataclass(frozen=True)
class MeasurementAxes:
    """The principal components of numeric columns that are brought to one range.

    Unlike one variance, one range does not blow up a column that is nearly constant.
    """

    columns: Int[Array, " measurements"]
    ends: Float[Array, "2 measurements"]
    centre: Float[Array, " measurements"]
    axes: Float[Array, "measurements components"]

    def scaled(self, table: Table) -> Float[Array, "rows measurements"]:
        values = to_dense(table[:, self.columns]).clip(*self.ends)
        return np.nan_to_num((values - self.centre) / np.ptp(self.ends, axis=0))

    def components(self, table: Table) -> Components:
        return _project(self.scaled(table), self.axes)


@dataclasses.dataclass(frozen=True)
class Geometry:
    """Call it on a table for its blocks, each with a mean squared norm of about one.

    Attributes:
        manifold_log_odds: What the unlabeled rows say for classes that follow the manifold.
    """

    space: MeasurementAxes | WordEncoder
    variances: Float[Array, " components"]
    manifold: ManifoldBasis
    manifold_log_odds: float

    @property
    def widths(self) -> dict[str, int]:
        principal = {"principal": NUM_FEATURES} if len(self.variances) > NUM_FEATURES else {}
        return {"manifold": self.manifold.values.shape[1]} | principal

    def __call__(self, table: Table) -> dict[str, Array]:
        components = self.space.components(table)
        coordinates = graph_coordinates(components, isinstance(self.space, WordEncoder))
        # At one length, no row is less certain beforehand for lying in a tight cluster.
        blocks = {"manifold": unit_rows(self.manifold(coordinates))}
        if "principal" in self.widths:
            blocks["principal"] = principal_features(components, self.variances)
        return blocks


def fit_geometry(key: Key, sample: Table, encoder: TableEncoder) -> Geometry | None:
    """For words, for many measurements, or for a few that form thin clusters."""
    numbers, num_others = encoder.numbers, len(encoder.levels) + len(encoder.coded)
    is_wide = len(numbers) > max(_GRAPH_COMPONENTS, 4 * num_others)
    are_continuous = all(len(number.knots) >= _CONTINUOUS_KNOTS for number in numbers)
    space: MeasurementAxes | WordEncoder
    if encoder.words:
        space = encoder.most_words
    elif is_wide or (are_continuous and len(numbers) > 1 and not num_others):
        space = _fit_measurements(key, sample, numbers)
    else:
        return None
    components, is_text = space.components(sample), bool(encoder.words)
    nodes = host_rng(key).permutation(components)[:MAX_NODES]
    # Texts come in bursts of near copies, which would fill a short list of neighbours.
    neighbours = 2 * NEIGHBOURS if is_text else NEIGHBOURS
    manifold = fit_manifold(key, graph_coordinates(nodes, is_text), neighbours)
    if is_text or is_text_like(sample):
        log_odds = 0.0  # Among rows that are mostly zero, slow mixing says little.
    elif components.shape[1] > _GRAPH_COMPONENTS:
        # Many measurements with a slowly mixing graph are a manifold, and with a fast one, noise.
        log_odds = float(max(5 - 25 * manifold.eigenvalues[:10][-1], -3))
    elif manifold.has_bottleneck:
        log_odds = 5.0
    else:
        return None
    return Geometry(space, components.var(axis=0), manifold, log_odds)


def _fit_measurements(
    key: Key, sample: Table, numbers: tuple[NumberEncoder, ...]
) -> MeasurementAxes:
    columns = np.array([number.column for number in numbers])
    # The knots leave out codes such as -9999.
    usual = np.array([number.knots[[0, -1]] for number in numbers]).T
    values = to_dense(sample[:, columns]).astype(np.float64).clip(*usual)
    ends = np.nanquantile(values, [_TAIL, 1 - _TAIL], axis=0)
    ends = np.where(ends[0] < ends[1], ends, usual)
    ends[1] += ends[0] == ends[1]
    centre = np.nanmean(values.clip(*ends), axis=0)
    found = MeasurementAxes(columns, ends, centre, np.zeros((len(columns), 0)))
    return dataclasses.replace(
        found, axes=principal_axes(key, found.scaled(sample), _MAX_COMPONENTS)
    )


def leading(features: Array, variances: Array, count: int | None = None) -> Array:
    """The first `count` features, with a mean squared norm of one."""
    return features[:, :count] / np.sqrt(max(variances[:count].sum(), 1e-6))


def principal_features(components: Components, variances: Array) -> Float[Array, "rows _"]:
    """The leading components, weighted by how far their variance stands out from the noise's."""
    excess = np.sqrt(np.maximum(variances - variances[NUM_FEATURES], 1e-12))
    return leading(components * np.sqrt(excess), variances * excess, NUM_FEATURES)


def graph_coordinates(components: Components, is_text: bool) -> Float[Array, "rows _"]:
    """Neighbours are sought among the leading components, where there is least noise."""
    if is_text:
        return unit_rows(components[:, : 2 * _GRAPH_COMPONENTS])
    return components[:, :_GRAPH_COMPONENTS]
