"""Joint draws from the prior, for any kernel, in time and memory linear in the rows.

The prior is a sum of independent parts: what tasks share, and for each grouping what its levels
have of their own. For each part the rows are sorted by level, and drawn a block at a time. A block
is drawn jointly, given the first rows of the level with which it starts. That is exact for a level
that fits in a block. In a larger one it drops only the covariance between blocks that those first
rows leave unexplained. Labeled rows come first, since a posterior depends on them most.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Float

from ssmtl_jax._core.arrays import einsum, in_blocks, matmul
from ssmtl_jax._core.linalg import cholesky
from ssmtl_jax._core.shapes import Array, Key, Mask, Positions, PyTree, Scalar
from ssmtl_jax.adaptive.additive.covariance import ALIKE, NUM_RELATIONS, OWN, SHARED, Covariance
from ssmtl_jax.adaptive.additive.inputs import Rows

SHARED_BLOCK = 1024
OWN_BLOCK = 512
_MOST_JITTER = 0.01
_HASHED_AT_ONCE = 2048

Values = Float[Array, "rows count"]
Scratch = Float[Array, "padded count"]


def draw_prior(
    key: Key, covariance: Covariance, rows: Rows, num_labeled: int, count: int
) -> Float[Array, "rows outputs count"]:
    """The first `num_labeled` of the `rows` are those with labels."""
    if (outputs := covariance.outputs) is None:
        return _draw_rules(key, covariance, rows, num_labeled, count)[:, None]
    rules_key, row_key = jax.random.split(key)
    num_rows, (num_outputs, rank) = len(rows.task), covariance.row_root.shape
    rules = _draw_rules(rules_key, covariance, rows, num_labeled, num_outputs * count)
    rules = einsum("op,rpc->roc", cholesky(outputs.rules), rules.reshape(num_rows, -1, count))
    effects = jax.random.normal(row_key, (num_rows, rank, count), covariance.dtype)
    return rules + einsum("ok,rkc->roc", covariance.row_root, effects[_first_equal(rows.identity)])


def _draw_rules(
    key: Key, covariance: Covariance, rows: Rows, num_labeled: int, count: int
) -> Values:
    num_rows = len(rows.task)
    numbers = jnp.arange(num_rows)
    hashes = in_blocks(lambda block: _row_hashes(rows[block]).T, numbers, _HASHED_AT_ONCE)
    original = _first_equal(*hashes.T)
    if num_rows <= SHARED_BLOCK:
        # Only labeled rows stand in for one another, so that the draws are smooth in the others.
        original = jnp.where(numbers < num_labeled, original, numbers)
        noise = jax.random.normal(key, (num_rows, count), covariance.dtype)
        return matmul(_root(covariance(rows, rows), original == numbers), noise)[original]
    # A fixed shuffle, so that the first rows of a level are spread over it.
    turn = np.random.default_rng(0).permutation(num_rows) + num_rows * (
        np.arange(num_rows) >= num_labeled
    )
    is_copy = original != numbers
    parts = [(covariance.under(SHARED, ALIKE), jnp.zeros_like(rows.task), SHARED_BLOCK)]
    parts += [(covariance.under(OWN), rows.task, OWN_BLOCK)]
    parts += [
        (covariance.under(NUM_RELATIONS + number), level, OWN_BLOCK)
        for number, level in enumerate(rows.groups)
    ]
    # All parts work in the same two arrays. Given one each, XLA would hold them all at once.
    total = jnp.zeros((num_rows, count), covariance.dtype)
    scratch = jnp.zeros((num_rows + max(SHARED_BLOCK, OWN_BLOCK), count), covariance.dtype)
    for part_key, (relations, level, size) in zip(
        jax.random.split(key, len(parts)), parts, strict=True
    ):
        order = jnp.lexsort((turn, is_copy, level))
        total, scratch = _add_part(
            part_key, covariance, relations, rows, order, level[order], size, (total, scratch)
        )
    return total[original]


def _add_part(
    key: Key,
    covariance: Covariance,
    relations: np.ndarray,
    rows: Rows,
    order: Positions,
    level: Positions,
    size: int,
    arrays: tuple[Values, Scratch],
) -> tuple[Values, Scratch]:
    """Add one part to the total, drawing the rows in that `order`, whose `level` is sorted."""
    num_rows, num_blocks = len(order), -(-len(order) // size)

    def draw_block(arrays: tuple[Values, Scratch], start: Scalar) -> tuple[PyTree, None]:
        total, in_order = arrays
        first = jnp.searchsorted(level, level[start])
        given, block = first + jnp.arange(size), start + jnp.arange(size)
        is_used = jnp.concatenate([given < start, block < num_rows])
        numbers = order[jnp.minimum(jnp.concatenate([given, block]), num_rows - 1)]
        both = rows[numbers]
        root = _root(covariance(both, both, relations), is_used)
        given_noise = solve_triangular(root[:size, :size], in_order[given], lower=True)
        mean = matmul(root[size:, :size], given_noise)
        noise = jax.random.normal(jax.random.fold_in(key, start), mean.shape, mean.dtype)
        values = mean + matmul(root[size:, size:], noise)
        total = total.at[numbers[size:]].add(jnp.where(is_used[size:, None], values, 0))
        return (total, jax.lax.dynamic_update_slice_in_dim(in_order, values, start, 0)), None

    return jax.lax.scan(draw_block, arrays, size * jnp.arange(num_blocks))[0]


def _root(kernel: Float[Array, "rows rows"], is_used: Mask) -> Float[Array, "rows rows"]:
    """Cholesky's factor, with the unused rows set apart, and with the least jitter that works."""
    kernel = jnp.where(is_used[:, None] & is_used, kernel, 0)

    def jittered(share: Scalar) -> Array:
        return kernel + jnp.diag(jnp.where(is_used, share * jnp.diagonal(kernel) + 1e-12, 1))

    def fails(share: Scalar) -> Scalar:
        factor = cholesky(jax.lax.stop_gradient(jittered(share)))
        return (share < _MOST_JITTER) & ~jnp.isfinite(factor[-1, -1])

    least = jnp.asarray(1e-9 if kernel.dtype == jnp.float64 else 2e-5, kernel.dtype)
    return cholesky(jittered(jax.lax.while_loop(fails, lambda share: 4 * share, least)))


def _row_hashes(rows: Rows) -> Array:
    """(2, rows) words that are equal for the rows that the kernels cannot tell apart."""
    words = [jax.lax.bitcast_convert_type(x + 0.0, jnp.uint32) for x in rows.features.values()]
    words += [rows.codes, rows.task, *rows.groups]
    if rows.missing is not None:
        words.append(jnp.where(rows.missing.any(axis=1), rows.identity, 2**31 - 1))  # type: ignore[arg-type]
    rng, total = np.random.default_rng(0), jnp.zeros((2, len(rows.task)), jnp.uint32)
    for part in words:
        part = part.astype(jnp.uint32).reshape(len(part), -1)
        odd = rng.integers(2**31, size=(2, 2, 1, part.shape[1]), dtype=np.uint32) * 2 + 1
        mixed = part * odd[0]
        total += jnp.sum((mixed ^ (mixed >> 15)) * odd[1], axis=2, dtype=jnp.uint32)
    return total


def _first_equal(*keys: Array) -> Positions:
    """For each row, the first that has the same `keys`."""
    order, numbers = jnp.lexsort(keys), jnp.arange(len(keys[0]))
    is_first = jnp.stack([key[order] != jnp.roll(key[order], 1) for key in keys]).any(axis=0)
    return numbers.at[order].set(order[jax.lax.cummax(jnp.where(is_first, numbers, 0))])
