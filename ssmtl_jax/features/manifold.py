"""Features that vary slowly along a nearest-neighbour graph, and their extension to new rows."""

import numpy as np
from jaxtyping import Float, Shaped

from ssmtl_jax._core.arrays import host_rng, like, namespace, pytree, static
from ssmtl_jax._core.neighbours import nearest_neighbours
from ssmtl_jax._core.shapes import (
    Array,
    Key,
    Matrix,
    Table,
)
from ssmtl_jax.data.tasks import Tasks, fingerprints
from ssmtl_jax.features.kernel import NUM_FEATURES

MAX_NODES = 4096
NEIGHBOURS = 10

_MAX_DENSE_NODES = 600


@pytree
class ManifoldBasis:
    """Call it on (rows, features) for (rows, at most 63): the mean over a row's nearest nodes.

    That call is traceable.

    Attributes:
        values: Those of the normalized Laplacian, each divided by its
            eigenvalue plus a little, so that an isotropic prior favours the smooth ones.
        eigenvalues: Rising. They are small if the rows lie on a manifold.
        neighbours: How many nodes a row is joined to.
    """

    nodes: Float[Array, "nodes features"]
    values: Float[Array, "nodes eigenvectors"]
    eigenvalues: Float[Array, " eigenvectors"]
    neighbours: int = static(default=NEIGHBOURS)

    @property
    def has_bottleneck(self) -> bool:
        """Whether the rows form thin clusters in few dimensions, as two moons do."""
        return _has_bottleneck(self.nodes, self.eigenvalues)

    def __call__(self, x: Table) -> Float[Array, "rows eigenvectors"]:
        xp = namespace(x, self)
        weights, nearest = _nearest(self.nodes, xp.asarray(x), self.neighbours)
        weights = weights / weights.sum(axis=1, keepdims=True)
        values = xp.asarray(self.values)
        return like(
            sum(weights[:, [k]] * values[nearest[:, k]] for k in range(weights.shape[1])), x
        )


def manifold_basis(key: Key, tasks: Tasks, x: Table) -> ManifoldBasis:
    """Laplacian eigenvectors of one graph on at most 4,096 rows of all tasks. On the host.

    Args:
        key: Seeds the subsample of rows.
        tasks: The rows' tasks.
        x: Dense and standardized.
    """
    return fit_manifold(key, np.asarray(x)[tasks.sample_rows(key, MAX_NODES)])


def fit_manifold(key: Key, sample: Table, neighbours: int = NEIGHBOURS) -> ManifoldBasis:
    from scipy import sparse
    from scipy.sparse.linalg import eigsh

    # Duplicates would fill one another's neighbour lists, and cut the graph into points.
    nodes = sample[np.sort(np.unique(fingerprints(sample).round(9), return_index=True)[1])]
    if len(nodes) < 2:
        return ManifoldBasis(nodes, np.zeros((1, 1)), np.ones(1))
    edges = _edges(nodes, nodes, neighbours)
    edges = edges + edges.T - 2 * sparse.diags_array(edges.diagonal())
    # A trace of an edge between all nodes joins the graph's parts. That makes the constant the
    # only eigenvector with eigenvalue zero, so that it can be dropped.
    trace = 2e-5 * edges.sum() / len(nodes) ** 2
    scaling = (edges.sum(axis=1) + trace * len(nodes)) ** -0.5
    normalized = sparse.diags_array(scaling) @ edges @ sparse.diags_array(scaling)
    if len(nodes) <= _MAX_DENSE_NODES:
        values, vectors = np.linalg.eigh(normalized.toarray() + trace * np.outer(scaling, scaling))
    else:
        joined = sparse.linalg.LinearOperator(
            normalized.shape,
            lambda v: normalized @ v + trace * scaling * (scaling @ v),
            dtype=float,
        )
        start = host_rng(key).normal(size=len(nodes))
        values, vectors = eigsh(joined, 1 + NUM_FEATURES, which="LA", tol=1e-4, v0=start)
    smoothest = np.argsort(-values)[1 : 1 + NUM_FEATURES]
    eigenvalues = np.maximum(1 - values[smoothest], 1e-6)
    features = scaling[:, None] * vectors[:, smoothest] / (eigenvalues + 0.08 * eigenvalues[-1])
    if _has_bottleneck(nodes, eigenvalues):
        features /= np.sqrt(eigenvalues)
    features -= features.mean(axis=0)
    features /= np.sqrt(np.sum(features**2) / len(nodes))
    return ManifoldBasis(nodes, features, eigenvalues, neighbours)


def _has_bottleneck(nodes: np.ndarray, eigenvalues: np.ndarray) -> bool:
    tenth = eigenvalues[:10][-1]
    return bool(nodes.shape[1] < 32 and 100 * eigenvalues[0] < 10 * tenth < eigenvalues[-1])


def _nearest(
    nodes: Float[Array, "nodes features"], x: Table, neighbours: int
) -> tuple[Array, Array]:
    """The weights and numbers of each row's nearest nodes. The furthest sets its bandwidth."""
    distances, nearest = nearest_neighbours(nodes, x, min(neighbours + 1, len(nodes)))
    xp = namespace(distances)
    return xp.exp(-4 * distances / xp.maximum(distances[:, -1:], 1e-18)), nearest


def _edges(
    nodes: Float[Array, "nodes features"], x: Table, neighbours: int
) -> Shaped[Matrix, "rows nodes"]:
    from scipy import sparse

    weights, nearest = _nearest(nodes, x, neighbours)
    starts = np.arange(len(x) + 1) * weights.shape[1]
    return sparse.csr_array((weights.ravel(), nearest.ravel(), starts), (len(x), len(nodes)))
