"""The walk of one large task on its nearest neighbours, which never stores rows x rows.

The paper's walk is lazy: most steps stay put. Write A = (1 - λ)I + λP, with λ the largest
chance of leaving a row. Then Aᵗ = Σ_k Binomial(k; t, λ) Pᵏ, which takes about λt products, not t.
"""

import dataclasses
import itertools
import math

import numpy as np
from jaxtyping import Float, Int, Shaped

from ssmtl_jax._core import devices
from ssmtl_jax._core.neighbours import nearest_neighbours
from ssmtl_jax._core.shapes import (
    Array,
    Matrix,
)
from ssmtl_jax.data.tasks import fingerprints
from ssmtl_jax.ssmtl import series

LOST_MASS = 1e-3
"""The share of a labeled row's neighbourhood that may be cut from the likelihood."""

_NEGLIGIBLE = 1e-7
_SOURCES_AT_ONCE = 32
# A sparse product costs about 30 times as much for each entry as a dense one.
_DENSE_SHARE = 1 / 30


@dataclasses.dataclass(frozen=True)
class SparseWalk:
    """Equal rows are one node, so that many duplicates cannot crowd out the neighbours."""

    task: int
    rows: Int[Array, " rows"]  # their numbers in the whole table
    node: Int[Array, " rows"]
    moves: Matrix  # P, (nodes, nodes)
    move_counts: Float[Array, " moves"]  # the chance of each number of moves

    def average(self, values: Shaped[Array, "rows k"]) -> Shaped[Array, "rows k"]:
        """Aᵗ values."""
        means = np.zeros((self.moves.shape[0], values.shape[1]))
        np.add.at(means, self.node, values)
        means /= np.bincount(self.node)[:, None]
        is_on_device = devices.suits_accelerator(len(means))
        total = (series.on_device if is_on_device else series.by_powers)(
            self.moves, self.move_counts, means
        )
        return total[self.node].astype(values.dtype)

    def neighbourhoods(self, sources: Int[Array, " sources"]) -> Shaped[Matrix, "sources rows"]:
        """Rows of Aᵗ in CSR form. Both axes are positions in `rows`.

        Of equal rows, the first takes the weight of all.
        """
        from scipy import sparse

        first_row = np.unique(self.node, return_index=True)[1].astype(np.int32)
        parts = [sparse.csr_array((0, len(first_row)), dtype=np.float32)]
        arrivals = self.moves.T.tocsr().astype(np.float32)
        is_on_device = devices.suits_accelerator(len(first_row))

        def follow(nodes: Int[Array, " _"]) -> Matrix:
            return _heaviest(self._spread(nodes, arrivals, is_on_device))

        count = math.ceil(len(sources) / _SOURCES_AT_ONCE)
        batches = np.array_split(self.node[sources], count) if count else []
        parts += devices.in_threads(follow, batches)
        found = sparse.vstack(parts, format="csr")
        entries = (found.data, first_row[found.indices], found.indptr)
        return sparse.csr_array(entries, (len(sources), len(self.rows)))

    def _spread(
        self, nodes: Int[Array, " sources"], arrivals: Matrix, is_on_device: bool
    ) -> Shaped[Matrix, "sources nodes"]:
        """Some rows of Aᵗ. They stay sparse for as long as that is faster. `arrivals` is Pᵀ."""
        from scipy import sparse

        moves, chances = self.moves.astype(np.float32), list(self.move_counts.astype(np.float32))
        ones, shape = np.ones(len(nodes), np.float32), (len(nodes), moves.shape[0])
        front = sparse.csr_array((ones, nodes, np.arange(len(nodes) + 1)), shape)
        total = chances.pop(0) * front
        while chances and front.nnz <= _DENSE_SHARE * shape[0] * shape[1]:
            front = front @ moves
            front.data[front.data < _NEGLIGIBLE] = 0
            front.eliminate_zeros()
            if (chance := chances.pop(0)) > _NEGLIGIBLE:
                total = total + chance * front
        if not chances:
            return total
        sum_series = series.on_device if is_on_device else series.by_chebyshev
        rest = sum_series(arrivals, np.array([0, *chances]), front.T.toarray(order="C"))
        return sparse.csr_array(total.toarray() + np.maximum(rest.T, 0))


def _heaviest(reached: Matrix) -> Matrix:
    """Cut each row's lightest entries, up to `LOST_MASS` together, and rescale it. In place."""
    for begin, end in itertools.pairwise(reached.indptr):
        weights = reached.data[begin:end]
        ranked = np.sort(weights)
        mass = np.cumsum(ranked, dtype=float)
        weights[weights < ranked[np.searchsorted(mass, LOST_MASS * mass[-1])]] = 0
        weights /= weights.sum(dtype=float)
    reached.eliminate_zeros()
    return reached


def neighbour_walk(
    task: int, rows: np.ndarray, x: Matrix, beta: float, steps: int, num_neighbours: int
) -> SparseWalk:
    """Equation (1) on each row's `num_neighbours` nearest distinct rows, and on itself."""
    from scipy import sparse
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    _, first, node, copies = np.unique(
        fingerprints(x[rows]), return_index=True, return_inverse=True, return_counts=True
    )
    points = x[rows[first]]
    count = min(num_neighbours + 1, len(first))
    distances, nearest = nearest_neighbours(points, points, count)
    distances[nearest == np.arange(len(first))[:, None]] = 0
    closest = np.where(distances > 0, distances, np.inf).min(axis=1, keepdims=True)
    weights = np.exp(-distances / (2 * float(beta) ** 2 * closest)) * copies[nearest]
    starts = np.arange(len(first) + 1, dtype=sparse.get_index_dtype(maxval=nearest.size)) * count
    graph = sparse.csr_array((weights.ravel(), nearest.ravel(), starts), (len(first),) * 2)
    # Neighbours get nearby numbers, so that products find them in the cache.
    order = reverse_cuthill_mckee(graph)
    walk = weighted_walk(task, rows, graph[order][:, order], steps)
    return dataclasses.replace(walk, node=np.argsort(order)[node])


def weighted_walk(
    task: int, rows: np.ndarray, weights: Shaped[Matrix, "n n"], steps: int
) -> SparseWalk:
    """Equation (2) on sparse `weights`. A row with no edge stays put."""
    from scipy import sparse, stats

    totals = np.ravel(weights.sum(axis=1))
    leaving = sparse.csr_array(weights.multiply(1 / np.where(totals > 0, totals, 1)[:, None]))
    leaving = leaving - sparse.diags_array(leaving.diagonal())
    leaving.data[leaving.data * steps < _NEGLIGIBLE] = 0
    leaving.eliminate_zeros()
    rates = leaving.sum(axis=1)
    fastest = float(np.clip(rates.max(), _NEGLIGIBLE, 1))
    moves = leaving / fastest + sparse.diags_array(np.maximum(1 - rates / fastest, 0))
    most = int(stats.binom.isf(_NEGLIGIBLE, steps, fastest))
    counts = stats.binom.pmf(np.arange(most + 1), steps, fastest)
    return SparseWalk(task, rows, np.arange(len(rows)), moves.tocsr(), counts / counts.sum())
