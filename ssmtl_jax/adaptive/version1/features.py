"""The feature maps of format 1. Once such a model is updated, the additive model uses them too."""

import dataclasses
from collections.abc import Collection
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from ssmtl_jax._core.arrays import is_sparse, to_dense
from ssmtl_jax._core.shapes import Array, Matrix, Table
from ssmtl_jax.features.geometry import graph_coordinates, leading, principal_features
from ssmtl_jax.features.kernel import NUM_FEATURES, KernelFeatures
from ssmtl_jax.features.manifold import ManifoldBasis
from ssmtl_jax.features.scaling import Scaler, unit_rows


@dataclasses.dataclass(frozen=True)
class TableNormalizer:
    """Gives the columns one range, and draws in what lies beyond."""

    to_range: Scaler
    length: float

    def __call__(self, x: Table) -> Table:
        return 3 * np.arcsinh(self.to_range(to_dense(x).astype(np.float64)) / 3) / self.length


@dataclasses.dataclass(frozen=True)
class TextNormalizer:
    """Log counts times inverse document frequency, in rows of length one."""

    columns: Int[Array, " words"]
    units: Float[Array, " words"]
    rarity: Float[Array, " words"]

    def __call__(self, x: Table) -> Matrix:
        from scipy import sparse

        x = sparse.csr_array(x)[:, self.columns].astype(np.float64)
        sizes = np.log1p(np.abs(x.data) / self.units[x.indices])
        x.data = np.sign(x.data) * sizes * self.rarity[x.indices]
        return unit_rows(x)


@dataclasses.dataclass(frozen=True)
class FeatureMaps:
    """Its methods other than `families` are those of `features.maps.TableMaps`."""

    normalize: TableNormalizer | TextNormalizer
    centre: Float[Array, " components"]
    axes: Float[Array, "columns components"]
    variances: Float[Array, " components"]
    kernel: KernelFeatures
    kernel_variances: Float[Array, " _"]
    manifold: ManifoldBasis
    manifold_log_odds: float

    minmax_log_odds = -np.inf

    def families(self, x: Table, names: Collection[str]) -> dict[str, Matrix]:
        """The features of each family in `names`, with a mean squared norm of about one."""
        linear = self.normalize(x)
        components = linear @ self.axes - self.centre
        found = {"linear": linear, "kernel": linear}
        found["components"] = leading(components, self.variances)
        if "principal" in names:
            found["principal"] = principal_features(components, self.variances)
        if not {"rbf", "mixed"}.isdisjoint(names):
            kernel = self.kernel(components)
            found["rbf"] = leading(kernel, self.kernel_variances)
        if not {"manifold", "mixed"}.isdisjoint(names):
            coordinates = graph_coordinates(components, is_sparse(linear))
            found["manifold"] = unit_rows(self.manifold(coordinates))
        if "mixed" in names:
            third = NUM_FEATURES // 3
            parts = [
                np.sqrt(2 / 3) * leading(components, self.variances, third),
                np.sqrt(1 / 6) * leading(kernel, self.kernel_variances, third),
                np.sqrt(1 / 6) * found["manifold"][:, :third],
            ]
            found["mixed"] = np.hstack(parts)
        return {name: found[name] for name in names}

    @property
    def has_words(self) -> bool:
        return isinstance(self.normalize, TextNormalizer)

    @property
    def blocks(self) -> list[str]:
        narrow = ["scores", "steps", "manifold"]
        return [*narrow, "principal"] if len(self.variances) > NUM_FEATURES else narrow

    def __call__(self, table: Table, dtype: Any) -> tuple[dict[str, Array], Int[Array, "rows 0"]]:
        names = {{"scores": "components", "steps": "rbf"}.get(b, b): b for b in self.blocks}
        found = {names[name]: x.astype(dtype) for name, x in self.families(table, names).items()}
        return found, np.zeros((table.shape[0], 0), np.int32)

    def sources(self) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
        widths = {"scores": len(self.variances), "steps": len(self.kernel_variances)}
        owners = {name: np.zeros(width, int) for name, width in widths.items()}
        return owners, np.zeros(0, int), np.ones(1)

    def embed(self, table: Table) -> Float[Array, "rows _"]:
        return self.families(table, ["rbf"])["rbf"]
