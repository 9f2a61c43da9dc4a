"""The feature maps of format 1. Once such a model is updated, the additive model uses them too."""

import dataclasses
from collections.abc import Collection, Mapping

import numpy as np
from jaxtyping import Float, Int

from ssmtl_jax._core.arrays import is_sparse, static, to_dense
from ssmtl_jax._core.distances import unit_rows
from ssmtl_jax._core.shapes import Array, Matrix, Table
from ssmtl_jax.columns.base import Blocks, Encoder
from ssmtl_jax.columns.table import ColumnKinds
from ssmtl_jax.features.geometry import graph_coordinates, leading, principal_features
from ssmtl_jax.features.kernel import NUM_FEATURES, KernelFeatures
from ssmtl_jax.features.manifold import ManifoldBasis
from ssmtl_jax.features.scaling import Scaler
from ssmtl_jax.features.table import TableFeatures, View, assemble
from ssmtl_jax.storage.records import by_fields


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


@dataclasses.dataclass(frozen=True, eq=False)
class FeatureMaps:
    normalize: TableNormalizer | TextNormalizer
    centre: Float[Array, " components"]
    axes: Float[Array, "columns components"]
    variances: Float[Array, " components"]
    kernel: KernelFeatures
    kernel_variances: Float[Array, " _"]
    manifold: ManifoldBasis
    manifold_log_odds: float

    def families(self, x: Table, names: Collection[str]) -> dict[str, Matrix]:
        """The features of each family in `names`, with a mean squared norm of about one."""
        if np.isnan(x.data if is_sparse(x) else x).any():
            raise ValueError(
                "X has NaN, which a model from a file of format 1 cannot take. Fit again."
            )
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


class FirstEncoder(Encoder):
    """The additive model's blocks, which are computed on the host and held in `x`."""

    maps: FeatureMaps = static()

    @property
    def has_words(self) -> bool:  # type: ignore[override]
        return isinstance(self.maps.normalize, TextNormalizer)

    @property
    def slots(self) -> Int[Array, " slots"]:
        return np.zeros(0, int)

    @property
    def log_odds(self) -> Mapping[str, float]:
        return {"manifold": self.maps.manifold_log_odds}

    @property
    def widths(self) -> dict[str, int]:
        maps = self.maps
        widths = {"scores": len(maps.variances), "steps": len(maps.kernel_variances)}
        widths["manifold"] = maps.manifold.values.shape[1]
        return widths | ({"principal": NUM_FEATURES} if len(maps.variances) > NUM_FEATURES else {})

    def encode(self, table: Table) -> Float[Array, "rows encoded"]:
        names = [
            {"scores": "components", "steps": "rbf"}.get(block, block) for block in self.widths
        ]
        return np.hstack(list(self.maps.families(table, names).values()))

    def __call__(self, values: Float[Array, "rows encoded"]) -> Blocks:
        blocks = np.split(values, np.cumsum(list(self.widths.values()))[:-1], axis=1)
        return dict(zip(self.widths, blocks, strict=True))

    def covers(self, table: Table) -> bool:
        return False  # Today's features are better, as soon as there are rows enough to find them.


def as_features(maps: FeatureMaps, kinds: ColumnKinds) -> TableFeatures:
    # Tasks were placed by the steps themselves, which follow a column of zeros.
    step_axes = np.eye(1 + len(maps.kernel_variances))[:, 1:]
    return assemble(
        [View(None, np.arange(kinds.width), (FirstEncoder(maps),), step_axes)], kinds, False
    )


def read_maps(
    components: tuple[Array, Array, Array],
    kernel: tuple,
    kernel_variances: Array,
    manifold: tuple,
    ranges: tuple = (),
    words: tuple = (),
) -> FeatureMaps:
    scaling = TextNormalizer(*words) if words else TableNormalizer(*ranges)
    return FeatureMaps(scaling, *components, KernelFeatures(*kernel), kernel_variances, *manifold)


SCHEMAS = (
    by_fields("first_encoder", FirstEncoder),
    by_fields("first_maps", FeatureMaps),
    by_fields("first_ranges", TableNormalizer),
    by_fields("first_words", TextNormalizer),
    by_fields("first_kernel", KernelFeatures),
)
