"""The leading principal components of an RBF kernel, which need no labels and no tuning."""

import dataclasses

import numpy as np
from jaxtyping import Float, Shaped

from ssmtl_jax._core.arrays import host_rng
from ssmtl_jax._core.distances import host_squared_distances
from ssmtl_jax._core.shapes import (
    Array,
    Key,
    Matrix,
    Table,
)

NUM_FEATURES = 63
"""With the constant, this fills 64 columns."""

_MAX_LANDMARKS = 384


@dataclasses.dataclass(frozen=True)
class KernelFeatures:
    """Call it on (rows, features) for (rows, at most 63), in order of falling variance."""

    landmarks: Shaped[Matrix, "landmarks features"]
    width: float
    mean: Float[Array, " landmarks"]
    projection: Float[Array, "landmarks components"]

    def __call__(self, x: Table) -> Float[Array, "rows components"]:
        distances = host_squared_distances(x, self.landmarks).astype(np.float32)
        return (np.exp(distances / np.float32(-self.width)) - self.mean) @ self.projection


def fit_kernel_features(key: Key, sample: Table) -> KernelFeatures:
    """Nyström's approximation, with half the median squared distance as the kernel's width."""
    landmarks = sample[host_rng(key).permutation(sample.shape[0])[:_MAX_LANDMARKS]]
    distances = host_squared_distances(landmarks, landmarks)
    width = float(np.median(distances[distances > 0])) / 2 if distances.any() else 1.0
    kernel = np.exp(-distances / width)
    mean = kernel.mean(axis=0)
    values, vectors = np.linalg.eigh(kernel - mean - mean[:, None] + mean.mean())
    values, vectors = values[::-1][:NUM_FEATURES], vectors[:, ::-1][:, :NUM_FEATURES]
    is_real = values > max(1e-6 * values[0], 1e-9)
    projection = vectors * is_real / np.sqrt(np.where(is_real, values, 1))
    return KernelFeatures(landmarks, width, mean, projection[:, : max(is_real.sum(), 1)])
