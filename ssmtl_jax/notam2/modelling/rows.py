"""The labeled rows as JAX arrays, padded to one size, with a leading column of ones."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from ssmtl_jax._core.arrays import bucket, is_sparse, matmul, pad_to, pytree
from ssmtl_jax._core.shapes import Array, Column, Positions, Weights
from ssmtl_jax.notam2.inputs.factored import Factored


@pytree
class DenseRows:
    task: Int[Array, " labels"]
    values: Float[Array, "labels weights"]  # column 0 is one, or zero for padding

    def times(self, weights: Weights) -> Column:
        """Each row times its own task's `weights`."""
        return jnp.sum(self.values * weights[self.task], axis=1)

    def gather(self, duals: Column, num_tasks: int) -> Weights:
        """The transpose of `times`: for each task, the sum of its rows weighted by `duals`."""
        return jax.ops.segment_sum(self.values * duals[:, None], self.task, num_tasks)

    def factored(self, count: int) -> Factored:
        """The first `count` rows, on the host."""
        table = np.asarray(self.values, float)[:count, 1:]
        return Factored(table, np.zeros((count, 0)), sparse.csr_array((0, table.shape[1])))


@pytree
class SparseRows:
    """As `DenseRows`, for a sparse table less the low-rank correction present @ offsets.

    Each row keeps its nonzero `values` and their `columns`, padded to one length.
    """

    task: Int[Array, " labels"]
    values: Float[Array, "labels entries"]  # entry 0 is the constant
    columns: Int[Array, "labels entries"]
    present: Float[Array, "labels rank"]
    offsets: Float[Array, "rank weights"]

    def times(self, weights: Weights) -> Column:
        stored = jnp.sum(self.values * weights[self.task[:, None], self.columns], axis=1)
        return stored - jnp.sum(self.present * matmul(weights, self.offsets.T)[self.task], axis=1)

    def gather(self, duals: Column, num_tasks: int) -> Weights:
        by_view = jax.ops.segment_sum(self.present * duals[:, None], self.task, num_tasks)
        centring = -matmul(by_view, self.offsets)
        return centring.at[self.task[:, None], self.columns].add(self.values * duals[:, None])

    def factored(self, count: int) -> Factored:
        values, columns = np.asarray(self.values, float)[:count], np.asarray(self.columns)[:count]
        starts, shape = values.shape[1] * np.arange(count + 1), (count, self.offsets.shape[1])
        table = sparse.csr_array((values.ravel(), columns.ravel(), starts), shape)[:, 1:]
        right = sparse.csr_array(np.asarray(self.offsets, float)[:, 1:])
        return Factored(table, -np.asarray(self.present, float)[:count], right)


def padded_rows(
    x: Factored, task: Positions, size: int, keep_sparse: bool
) -> DenseRows | SparseRows:
    """The rows `x` with a leading one, padded with zeros to `size` rows. On the host."""
    ones, task = np.ones(len(task)), pad_to(task, size)
    if not (keep_sparse and is_sparse(x.table)):
        return DenseRows(task, pad_to(np.c_[ones, x.dense()], size))
    counts = np.diff(x.table.indptr)
    is_entry = np.arange(bucket(counts.max(initial=0))) < counts[:, None]
    values, columns = np.zeros(is_entry.shape), np.zeros(is_entry.shape, np.int32)
    values[is_entry], columns[is_entry] = x.table.data, 1 + x.table.indices
    return SparseRows(
        task,
        pad_to(np.c_[ones, values], size),
        pad_to(np.pad(columns, ((0, 0), (1, 0))), size),
        pad_to(-x.left, size),
        np.pad(x.right.toarray(), ((0, 0), (1, 0))),
    )
