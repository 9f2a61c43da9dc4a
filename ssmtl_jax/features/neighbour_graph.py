"""A graph of nearest neighbours under two metrics, and the links from any row into it."""

import functools

import numpy as np
from jaxtyping import Float, Int, Shaped

from ssmtl_jax._core.arrays import namespace, pytree, static
from ssmtl_jax._core.distances import unit_rows
from ssmtl_jax._core.neighbours import nearest_neighbours
from ssmtl_jax._core.shapes import Array, Matrix

Components = Float[Array, "rows components"]

_NEIGHBOURS = 12
_DECAY = 3.5
_WIDTH = 64
_SHRINKAGE = 0.6


@pytree
class NeighbourGraph:
    """Rows are joined if they are near under either metric.

    Attributes:
        metrics: Each maps components to the coordinates in which distances are taken.
        is_directional: Whether only a row's direction counts, as with word counts.
    """

    nodes: Float[Array, "nodes components"]
    metrics: tuple[Float[Array, "components _"], ...]
    is_directional: bool = static()

    def nearest(self, x: Components) -> list[tuple[Float[Array, "rows k"], Int[Array, "rows k"]]]:
        """For each metric, the weights and numbers of each row's nearest nodes. Traceable."""
        xp, found = namespace(x, self), []
        for metric in self.metrics:
            nodes, rows = (xp.matmul(part, metric) for part in (self.nodes, x))
            if self.is_directional:
                nodes, rows = unit_rows(nodes), unit_rows(rows)
            distances, nearest = nearest_neighbours(nodes, rows, min(_NEIGHBOURS + 1, len(nodes)))
            bandwidth = xp.maximum(distances[:, -1:], 1e-12)
            found.append((xp.exp(-_DECAY * distances / bandwidth), nearest))
        return found

    def interpolate(self, x: Components, values: Float[Array, "nodes k"]) -> Float[Array, "rows k"]:
        """The weighted mean of the `values` at each row's nearest nodes. Traceable."""
        xp = namespace(x, self, values)
        weights, nearest = map(xp.hstack, zip(*self.nearest(x), strict=True))
        weights, values = weights / weights.sum(axis=1, keepdims=True), xp.asarray(values)
        return sum(weights[:, [k]] * values[nearest[:, k]] for k in range(weights.shape[1]))

    def links(self, x: Components) -> Shaped[Matrix, "rows nodes"]:
        """`interpolate`, as a sparse matrix."""
        from sklearn.preprocessing import normalize

        return normalize(sum(self._by_metric(x)), norm="l1")

    @functools.cached_property
    def edges(self) -> Shaped[Matrix, "nodes nodes"]:
        """Symmetric weights. A pair that is not mutual counts less, as it may cross a border."""
        from scipy import sparse

        total = sum(
            (one + one.T) / 2 + 2 * one.minimum(one.T) for one in self._by_metric(self.nodes)
        )
        return sparse.csr_array(sparse.triu(total, 1) + sparse.tril(total, -1))

    def _by_metric(self, x: Components) -> list[Shaped[Matrix, "rows nodes"]]:
        from scipy import sparse

        shape = len(x), len(self.nodes)
        return [
            sparse.csr_array((w.ravel(), j.ravel(), np.arange(len(x) + 1) * j.shape[1]), shape)
            for w, j in self.nearest(x)
        ]


def fit_neighbour_graph(nodes: Components, is_directional: bool) -> NeighbourGraph:
    """One metric is that of the leading components, and the other discounts local noise.

    Neighbours mostly share a class, so the directions in which they differ matter least.
    """
    leading = np.eye(nodes.shape[1])[:, :_WIDTH]
    graph = NeighbourGraph(nodes, (leading,), is_directional)
    ((_, nearest),) = graph.nearest(nodes)
    differences = (nodes[:, None] - nodes[nearest[:, 1:6]]).reshape(-1, nodes.shape[1])
    noise = shrunk(differences.T @ differences / len(differences), _SHRINKAGE)
    variances, axes = np.linalg.eigh(noise)
    return NeighbourGraph(nodes, (leading, axes / np.sqrt(variances)), is_directional)


def shrunk(covariance: Float[Array, "k k"], share: float) -> Float[Array, "k k"]:
    """That `share` of the way to a sphere of the same size."""
    size = max(np.trace(covariance) / len(covariance), 1e-12)
    return (1 - share) * covariance + share * size * np.eye(len(covariance))
