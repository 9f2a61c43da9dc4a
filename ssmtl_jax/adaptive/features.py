"""The families of features that the adaptive model weighs, all found without labels."""

import dataclasses
from collections.abc import Collection

import numpy as np

from ssmtl_jax._core.arrays import host_rng, is_sparse
from ssmtl_jax._core.shapes import (
    Array,
    Matrix,
)
from ssmtl_jax.adaptive.gaussian import Rows
from ssmtl_jax.adaptive.normalizing import (
    TableNormalizer,
    TextNormalizer,
    fit_normalizer,
)
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.features.components import principal_axes
from ssmtl_jax.features.kernel import NUM_FEATURES, KernelFeatures, fit_kernel_features
from ssmtl_jax.features.manifold import MAX_NODES, ManifoldBasis, fit_manifold
from ssmtl_jax.features.scaling import is_text_like, unit_rows

MAX_COMPONENTS = 127

_MAX_SAMPLE = 30_000
_MAX_SAMPLE_ENTRIES = 2**24
_GRAPH_COMPONENTS = 32


@dataclasses.dataclass(frozen=True)
class FeatureMaps:
    """Maps a table to each family's features, which have a mean squared norm of about one.

    - "linear": the normalized columns.
    - "components": their leading principal components, in place of "linear" if that is too big.
    - "principal": the same, weighted towards the directions in which the rows vary most.
    - "rbf": principal components of an RBF kernel.
    - "kernel": the whole RBF kernel, in place of "rbf" and "mixed" for wide tables with few labels.
    - "manifold": smooth eigenvectors of a nearest-neighbour graph.
    - "mixed": the leading linear, RBF and manifold features side by side.
    """

    normalize: TableNormalizer | TextNormalizer
    centre: np.ndarray  # (components,)
    axes: np.ndarray  # (columns, components)
    variances: np.ndarray  # (components,)
    kernel: KernelFeatures
    kernel_variances: np.ndarray
    manifold: ManifoldBasis
    manifold_log_odds: float  # what the unlabeled rows say for that family

    @property
    def is_wide(self) -> bool:
        return len(self.variances) > NUM_FEATURES

    def __call__(self, x: Matrix, families: Collection[str]) -> dict[str, Matrix]:
        """The features (rows, weights) of each of `families`, for the table `x`."""
        linear = self.normalize(x)
        components = linear @ self.axes - self.centre
        found = {"linear": linear, "kernel": linear}
        found["components"] = _leading(components, self.variances)
        if "principal" in families:
            excess = np.sqrt(np.maximum(self.variances - self.variances[NUM_FEATURES], 1e-12))
            weighted = components * np.sqrt(excess), self.variances * excess
            found["principal"] = _leading(*weighted, NUM_FEATURES)
        if not {"rbf", "mixed"}.isdisjoint(families):
            kernel = self.kernel(components)
            found["rbf"] = _leading(kernel, self.kernel_variances)
        if not {"manifold", "mixed"}.isdisjoint(families):
            # At one length, no row is less certain beforehand for lying in a tight cluster.
            coordinates = _graph_coordinates(components, is_sparse(linear))
            found["manifold"] = unit_rows(self.manifold(coordinates))
        if "mixed" in families:
            third = NUM_FEATURES // 3
            parts = [
                np.sqrt(2 / 3) * _leading(components, self.variances, third),
                np.sqrt(1 / 6) * _leading(kernel, self.kernel_variances, third),
                np.sqrt(1 / 6) * found["manifold"][:, :third],
            ]
            found["mixed"] = np.hstack(parts)
        return {family: found[family] for family in families}

    def rows(self, x: Matrix, task: np.ndarray, families: Collection[str]) -> dict[str, Rows]:
        # Rows of mean squared norm one are about 2 apart, so this is half the typical distance.
        widths = {"kernel": 1.0}
        return {name: Rows(own, task, widths.get(name)) for name, own in self(x, families).items()}


def fit_feature_maps(key: Array, tasks: Tasks) -> FeatureMaps:
    """Find all families from a sample of the rows of all tasks."""
    x = tasks.features
    row_entries = max(
        x.nnz // x.shape[0] if is_sparse(x) else np.count_nonzero(x[:1000]) // 1000, 1
    )
    size = int(np.clip(_MAX_SAMPLE_ENTRIES // row_entries, MAX_NODES, _MAX_SAMPLE))
    sample = x[host_rng(key).permutation(tasks.sample_rows(key, size))]
    normalize = fit_normalizer(sample)
    linear = normalize(sample)
    axes = principal_axes(key, linear, MAX_COMPONENTS)
    components = linear @ axes
    centre = components.mean(axis=0)
    components, variances = (components - centre)[:MAX_NODES], components.var(axis=0)
    kernel = fit_kernel_features(key, components)
    manifold = fit_manifold(key, _graph_coordinates(components, is_sparse(linear)))
    kernel_variances = np.mean(kernel(components) ** 2, axis=0)
    log_odds = 0.0 if is_text_like(sample) else _manifold_log_odds(manifold, len(variances))
    return FeatureMaps(
        normalize, centre, axes, variances, kernel, kernel_variances, manifold, log_odds
    )


def _manifold_log_odds(manifold: ManifoldBasis, dimensions: int) -> float:
    if dimensions > _GRAPH_COMPONENTS:
        # Many measurements with a slowly mixing graph are a manifold, and with a fast one, noise.
        return float(max(5 - 25 * manifold.eigenvalues[:10][-1], -3))
    return 5.0 * manifold.has_bottleneck


def _leading(features: np.ndarray, variances: np.ndarray, count: int | None = None) -> np.ndarray:
    return features[:, :count] / np.sqrt(max(variances[:count].sum(), 1e-6))


def _graph_coordinates(components: np.ndarray, is_text: bool) -> np.ndarray:
    """Neighbours are sought among the leading components, where there is least noise."""
    if is_text:
        return unit_rows(components[:, : 2 * _GRAPH_COMPONENTS])
    return components[:, :_GRAPH_COMPONENTS]
