"""Three ways to sum Σ_k chances[k] Pᵏ start, for a sparse walk P. Arrays are on the host."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int, Shaped
from numpy.polynomial.chebyshev import poly2cheb

from ssmtl_jax._core.arrays import bucket, pad_to
from ssmtl_jax._core.shapes import Array, Matrix, Scalar

Moves = Shaped[Matrix, "nodes nodes"]
Chances = Float[Array, " powers"]
Columns = Float[Array, "nodes columns"]

_LOST_MASS = 1e-5
_MAX_GROWTH = 30
_CHECK_EVERY = 4
_FEW_COLUMNS = 4  # Fewer are faster one by one.
_BLOCK_ENTRIES = 2**27


def by_powers(moves: Moves, chances: Chances, start: Columns) -> Columns:
    """Horner's rule. Nothing cancels, so the smallest entries are right too."""
    if 1 < start.shape[1] < _FEW_COLUMNS:
        return np.hstack([by_powers(moves, chances, column[:, None].copy()) for column in start.T])
    total = np.zeros_like(start)
    for chance in chances[::-1].tolist():
        total = moves @ total + chance * start
    return total


def by_chebyshev(moves: Moves, chances: Chances, start: Columns) -> Columns:
    """The same polynomial in Chebyshev's basis, where about 5√k of its k terms matter.

    `start` holds distributions, and each of the answer's is right to about 1e-5 of its mass. On a
    graph that circulates, the terms grow until they cancel, and then `by_powers` takes over.
    """
    weights = pad_to(poly2cheb(chances.astype(float)), len(chances) + 1)
    tails, twice = np.cumsum(weights[::-1])[::-1], 2 * moves
    previous, current = start, moves @ start
    total = float(weights[0]) * start
    for degree, weight in enumerate(weights[1:].tolist(), 1):
        if degree % _CHECK_EVERY == 0:
            size = tails[degree] * np.abs(current).sum(axis=0).max()
            if not size < _MAX_GROWTH:
                return by_powers(moves, chances, start)
            if size < _LOST_MASS:
                break
        total += weight * current
        previous, current = current, twice @ current - previous
    return total


def on_device(moves: Moves, chances: Chances, start: Columns) -> Columns:
    """`by_powers` in JAX, on padded blocks of columns."""
    edges, (nodes, columns) = moves.tocoo(), start.shape
    size, room = bucket(edges.nnz), bucket(nodes + 1)
    # Padding joins the last node, which is padding too, to itself.
    ends = (pad_to(end, size, value=room - 1) for end in edges.coords)
    graph = jax.device_put((*ends, pad_to(edges.data, size).astype(start.dtype)))
    padded = pad_to(chances, bucket(len(chances), 1024)).astype(start.dtype)
    width = min(bucket(columns, 2), max(_BLOCK_ENTRIES // size, 1))
    parts = [
        np.asarray(_horner(*graph, padded, len(chances), pad_to(block, room, width)))
        for block in np.hsplit(start, range(width, columns, width))
    ]
    return np.hstack(parts)[:nodes, :columns]


@jax.jit
def _horner(
    targets: Int[Array, " edges"],
    sources: Int[Array, " edges"],
    weights: Float[Array, " edges"],
    chances: Chances,
    count: Scalar,
    start: Columns,
) -> Columns:
    def add_power(done: Array, total: Array) -> Array:
        flows = weights[:, None] * total[sources]
        moved = jax.ops.segment_sum(flows, targets, len(start), indices_are_sorted=True)
        return moved + chances[count - 1 - done] * start

    return jax.lax.fori_loop(0, count, add_power, jnp.zeros_like(start))
