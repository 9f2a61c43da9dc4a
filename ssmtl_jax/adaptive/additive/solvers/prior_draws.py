"""Joint draws from the prior, for any kernel, in time and memory linear in the rows.

The prior is a sum of independent parts: what tasks share, and for each grouping what its levels
have of their own. For each part the rows are sorted by level, and drawn a block at a time. A block
is drawn jointly, given the first rows of the level with which it starts. That is exact for a level
that fits in a block. In a larger one it drops only the covariance between blocks that those first
rows leave unexplained. Labeled rows come first, since a posterior depends on them most.
"""

from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from ssmtl_jax._core import triangles
from ssmtl_jax._core.arrays import host_rng, in_blocks, namespace, project
from ssmtl_jax._core.shapes import Array, Key, Mask, Positions, PyTree, Scalar
from ssmtl_jax.adaptive.additive import pieces
from ssmtl_jax.adaptive.additive.inputs import Rows
from ssmtl_jax.adaptive.additive.prior.covariance import (
    ALIKE,
    NUM_RELATIONS,
    OWN,
    SHARED,
    Covariance,
)

SHARED_BLOCK = 1024
OWN_BLOCK = 512
_BLOCKS_DRAWN_WHOLE = 3  # Up to this many, one matrix of all rows is the least work.
_MOST_JITTER = 0.01
_HASHED_AT_ONCE = 2048

Values = Float[Array, "rows count"]


def normals(key: Key, shape: tuple[int, ...], dtype: Any) -> Array:
    """Standard normal numbers. In pieces they are NumPy's, which compiles nothing for a shape."""
    if pieces.in_pieces(key):
        return host_rng(key).standard_normal(shape, dtype)
    return jax.random.normal(key, shape, dtype)


def draw_prior(
    key: Key, covariance: Covariance, rows: Rows, num_labeled: int, count: int
) -> Float[Array, "rows outputs count"]:
    """The first `num_labeled` of the `rows` are those with labels."""
    if (outputs := covariance.outputs) is None:
        return _draw_rules(key, covariance, rows, num_labeled, count)[:, None]
    rules_key, row_key = jax.random.split(key)
    num_rows, (num_outputs, rank) = len(rows.task), covariance.row_root.shape
    rules = _draw_rules(rules_key, covariance, rows, num_labeled, num_outputs * count)
    rules = project(triangles.factor(outputs.rules), rules.reshape(num_rows, -1, count))
    effects = normals(row_key, (num_rows, rank, count), covariance.dtype)
    return rules + project(covariance.row_root, effects[first_equal(rows.identity)])


def _draw_rules(
    key: Key, covariance: Covariance, rows: Rows, num_labeled: int, count: int
) -> Values:
    xp, num_rows = namespace(key, covariance, rows), len(rows.task)
    numbers = xp.arange(num_rows)
    original = first_equal(*_row_hashes(rows).T)
    if num_rows <= _BLOCKS_DRAWN_WHOLE * SHARED_BLOCK:
        # Only labeled rows stand in for one another, so that the draws are smooth in the others.
        original = xp.where(numbers < num_labeled, original, numbers)
        root = _root(pieces.gram(covariance, rows), original == numbers)
        return project(root, normals(key, (num_rows, count), covariance.dtype))[original]
    # A fixed shuffle, so that the first rows of a level are spread over it.
    turn = np.random.default_rng(0).permutation(num_rows) + num_rows * (
        np.arange(num_rows) >= num_labeled
    )
    parts = [((SHARED, ALIKE), xp.zeros_like(rows.task), SHARED_BLOCK)]
    parts += [((OWN,), rows.task, OWN_BLOCK)]  # type: ignore[list-item]
    parts += [((NUM_RELATIONS + n,), level, OWN_BLOCK) for n, level in enumerate(rows.groups)]  # type: ignore[misc]
    # All parts work in the same two arrays. Given one each, XLA would hold them all at once.
    total = xp.zeros((num_rows, count), covariance.dtype)
    in_order = xp.zeros((num_rows + max(SHARED_BLOCK, OWN_BLOCK), count), covariance.dtype)
    for number, (relations, level, size) in enumerate(parts):
        order = xp.lexsort((turn, original != numbers, level))
        part = jax.random.fold_in(key, number), covariance.only(covariance.under(*relations))
        in_order = _draw_in_order(*part, rows, order, level[order], size, in_order)
        total += in_order[xp.argsort(order)]
    return total[original]


def _draw_in_order(
    key: Key,
    covariance: Covariance,
    rows: Rows,
    order: Positions,
    level: Positions,
    size: int,
    in_order: Float[Array, "padded count"],
) -> Float[Array, "padded count"]:
    """Fill `in_order` with the draws of the rows in that `order`, whose `level` is sorted."""
    xp, num_rows = namespace(key, order, in_order), len(order)

    def draw_block(carry: tuple[Scalar, Array]) -> PyTree:
        start, in_order = carry
        given = xp.searchsorted(level, level[start]) + xp.arange(size)
        block = start + xp.arange(size)
        if xp is np:  # No program depends on the shape, so only the rows in use are taken.
            given = given[given < start]
        is_used, known = xp.concatenate([given < start, block < num_rows]), len(given)
        both = rows[order[xp.minimum(xp.concatenate([given, block]), num_rows - 1)]]
        root = _root(pieces.gram(covariance, both), is_used)
        whitened = triangles.solve(root[:known, :known], in_order[given])
        mean = project(root[known:, :known], whitened)
        noise = normals(jax.random.fold_in(key, start), mean.shape, mean.dtype)
        values = mean + project(root[known:, known:], noise)
        return start + size, pieces.with_rows(in_order, start, values)

    return pieces.repeat(draw_block, -(-num_rows // size), (0, in_order))[1]


def _root(kernel: Float[Array, "rows rows"], is_used: Mask) -> Float[Array, "rows rows"]:
    """Cholesky's factor, with the unused rows set apart, and with the least jitter that works."""
    xp = namespace(kernel)
    kernel = xp.where(is_used[:, None] & is_used, kernel, 0)

    def factor(kernel: Array, share: Scalar) -> Array:
        jitter = xp.where(is_used, share * xp.diagonal(kernel) + 1e-12, 1)
        return triangles.factor(kernel + xp.diag(jitter))

    def fails(share: Scalar, root: Array) -> Scalar:
        return (share < _MOST_JITTER) & ~xp.isfinite(root[-1, -1])

    share = xp.asarray(1e-9 if kernel.dtype == np.float64 else 2e-5, kernel.dtype)
    if xp is np:
        while fails(share, root := factor(kernel, share)):
            share = 4 * share
        return root
    # A loop has no gradient, so it only finds the share.
    fixed = jax.lax.stop_gradient(kernel)
    share = jax.lax.while_loop(lambda s: fails(s, factor(fixed, s)), lambda s: 4 * s, share)
    return factor(kernel, share)


def _row_hashes(rows: Rows) -> Array:
    """(rows, 2) words that are equal for the rows that the kernels cannot tell apart."""
    xp = namespace(rows)

    def of_block(numbers: Positions) -> Array:
        block = rows[numbers]
        words = [xp.ravel(x + 0.0).view(np.uint32) for x in block.features.values()]
        words += [block.codes, block.task, *block.groups]
        if block.missing is not None:
            words.append(xp.where(block.missing.any(axis=1), block.identity, 2**31 - 1))
        rng, total = np.random.default_rng(0), xp.zeros((2, len(numbers)), np.uint32)
        for part in words:
            part = part.astype(np.uint32).reshape(len(numbers), -1)
            odd = rng.integers(2**31, size=(2, 2, 1, part.shape[1]), dtype=np.uint32) * 2 + 1
            mixed = part * odd[0]
            total += xp.sum((mixed ^ (mixed >> 15)) * odd[1], axis=2, dtype=np.uint32)
        return total.T

    return in_blocks(of_block, xp.arange(len(rows.task)), _HASHED_AT_ONCE)


def first_equal(*keys: Array) -> Positions:
    """For each row, the first that has the same `keys`."""
    xp = namespace(keys)
    order = xp.lexsort(keys)
    is_first = xp.stack([key[order] != xp.roll(key[order], 1) for key in keys]).any(axis=0)
    run = xp.cumsum(is_first)
    return order[xp.searchsorted(run, run)][xp.argsort(order)]
