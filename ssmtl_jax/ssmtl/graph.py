"""The random walk within each task, equations (1) and (2), and its t-step neighbourhoods."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from ssmtl_jax import limits
from ssmtl_jax._core import devices
from ssmtl_jax._core.arrays import (
    bucket,
    einsum,
    float_dtype,
    is_sparse,
    is_traced,
    like,
    matmul,
    namespace,
    pad_to,
    pytree,
    static,
)
from ssmtl_jax._core.compiling import lean_jit
from ssmtl_jax._core.distances import (
    host_squared_distances,
    needs_host_distances,
    squared_distances,
)
from ssmtl_jax._core.shapes import (
    Array,
    Mask,
    Matrix,
    Scalar,
    Table,
)
from ssmtl_jax.data.settings import check_choice
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.ssmtl.sparse_graph import SparseWalk, neighbour_walk, weighted_walk

MAX_DENSE_ROWS = 2048
"""Larger tasks get the sparse walk."""

MAX_STEPS = 1024
"""The cap on the paper's t = n/2."""

_MAX_DENSE_ENTRIES = 2**27
_BATCH_ENTRIES = 2**20
_WORTH_A_SHAPE = 2**32  # multiplications, in one product of each task's matrix


@pytree
class DenseWalks:
    """The t-step walks of tasks of similar size, padded to one shape."""

    task: Int[Array, " tasks"]
    rows: Int[Array, "tasks rows"]  # with -1 for padding
    matrix: Float[Array, "tasks rows rows"]


@pytree
class Walk:
    """The t-step walk probabilities of all tasks. Its fields are not public."""

    dense: tuple[DenseWalks, ...]
    sparse: tuple[SparseWalk, ...]
    num_rows: int = static()

    def average(self, values: Shaped[Array, "rows ..."]) -> Shaped[Array, "rows ..."]:
        """Average `values` over each row's neighbourhood.

        Given the base classifier's probabilities this is equation (5).
        """
        chex.assert_axis_dimension(values, 0, self.num_rows)
        xp = namespace(self, values)
        columns = xp.asarray(values).reshape(self.num_rows, -1)
        rows, averages = [], []
        for group in self.dense:
            average = xp.asarray(_apply(group.matrix, columns[group.rows]))
            rows.append(group.rows.ravel())
            averages.append(average.reshape(-1, columns.shape[1]))
        rows += [walk.rows for walk in self.sparse]
        averages += devices.in_threads(lambda walk: walk.average(columns[walk.rows]), self.sparse)
        # Padding is numbered -1, so it sorts to the front.
        unsort = xp.argsort(xp.concatenate(rows))[-self.num_rows :]
        return like(xp.concatenate(averages)[unsort].reshape(values.shape), values)


def affinities(
    distances: Float[Array, "rows rows"], beta: Scalar = 1 / 3, mask: Mask | None = None
) -> Float[Array, "rows rows"]:
    """Equation (1): w_ij = exp(-d_ij² / 2σ_i²), where σ_i is `beta` times the nearest distance.

    The nearest row is the nearest distinct one, as a duplicate would give σ_i = 0.

    Args:
        distances: Squared.
        beta: A scalar.
        mask: False for padding, which gets no edge to or from another row.
    """
    real = jnp.ones(len(distances), bool) if mask is None else mask
    edges = (real[:, None] & real) | jnp.eye(len(distances), dtype=bool)
    distinct = edges & (distances > jnp.finfo(distances.dtype).tiny ** 0.5)
    nearest = jnp.min(jnp.where(distinct, distances, jnp.inf), axis=1, keepdims=True)
    nearest = jnp.where(jnp.isfinite(nearest), nearest, 1)
    return jnp.where(edges, jnp.exp(-distances / (2 * beta**2 * nearest)), 0)


def transition_matrix(weights: Float[Array, "*batch n n"]) -> Float[Array, "*batch n n"]:
    """Equation (2): scale each row of `weights` to sum to one."""
    probabilities = weights / weights.sum(axis=-1, keepdims=True)
    # Products of what remains cannot be denormal, which would be slow on a CPU.
    return jnp.where(probabilities > jnp.finfo(weights.dtype).tiny ** 0.5, probabilities, 0)


def matrix_power(
    transitions: Float[Array, "*batch n n"], steps: Int[Array, "*#batch"], num_bits: int = 11
) -> Float[Array, "*batch n n"]:
    """B = Aᵗ by binary powering, for a t that may be traced.

    `steps` must be below 2**num_bits. Rows are rescaled after each product, or float32
    rounding in their sums would be raised to the power t.
    """
    steps = jnp.asarray(steps)[..., None, None]
    identity = jnp.eye(transitions.shape[-1], dtype=transitions.dtype)

    def multiply(result: Array, turn: Array) -> tuple[Array, None]:
        """From the highest bit down: square, and then take one more step if the bit is set."""
        bit, is_square = turn // 2, turn % 2 == 1
        is_set = is_square | ((steps >> bit) & 1 == 1)
        has_begun = steps >> (bit + 1) > 0

        def factor() -> Array:
            return jnp.where(is_square, result, jnp.where(is_set, transitions, identity))

        # Until its first step the result is the identity, which needs no product.
        return jax.lax.cond(
            (is_set & has_begun).any(),
            lambda: transition_matrix(matmul(result, factor())),
            lambda: jnp.where(is_set & ~is_square & ~has_begun, transitions, result),
        ), None

    start = jnp.broadcast_to(identity, transitions.shape)
    return jax.lax.scan(multiply, start, jnp.arange(2 * num_bits), reverse=True)[0]


def random_walk(
    tasks: Tasks,
    x: Table,
    *,
    beta: Scalar = 1 / 3,
    steps: int | Sequence[int] | None = None,
    method: Literal["auto", "dense", "sparse"] = "auto",
    num_neighbours: int = 16,
) -> Walk:
    """Build the paper's walk within each task. It never crosses from one task to another.

    The dense walk is traceable, and the sparse one runs on the host.

    Args:
        tasks: The rows' tasks.
        x: Standardized.
        beta: A row's bandwidth as a share of the distance to its nearest distinct row.
        steps: t, one for all tasks or one each. Default: half a task's rows, at most 1,024.
        method: "dense" is exact, and differentiable in `x` and `beta`. "sparse" keeps each
            row's nearest neighbours only and runs on the host. "auto" goes by a task's size.
        num_neighbours: How many the sparse walk keeps.

    Example:
        >>> import numpy as np, ssmtl_jax as sj
        >>> x = np.array([[-1.0], [1.0], [-2.0], [2.0]])
        >>> tasks = sj.make_tasks(x, [0, 1, None, None], ["a", "a", "b", "b"])
        >>> random_walk(tasks, x, beta=9.0).average(np.array([0, 2, 5, 5.0])).round().tolist()
        [1.0, 1.0, 5.0, 5.0]
    """
    chex.assert_equal(np.shape(x)[0], tasks.num_rows)
    check_choice("method", method, ("auto", "dense", "sparse"))
    traced = is_traced(x, beta)
    if traced and method == "sparse":
        raise ValueError("The sparse walk runs on the host. Build it outside jit, grad and vmap.")
    if not is_traced(beta) and not beta > 0:
        raise ValueError(f"beta must be positive, not {beta}.")
    dtype = float_dtype(x)
    x = x if is_sparse(x) else namespace(x).asarray(x)
    num_steps = _steps_per_task(tasks, steps)
    if method == "auto" and not traced:
        is_dense = _fits_densely(tasks.sizes)
    else:
        is_dense = np.full(tasks.num_tasks, method != "sparse")

    def weights(batch: np.ndarray, rows: np.ndarray) -> Array:
        if needs_host_distances(x, traced):
            size = rows.shape[1]
            tables = [x[tasks.task_rows[task]] for task in batch]
            distances = np.stack([pad_to(host_squared_distances(t, t), size, size) for t in tables])
            return _weights_from_distances(distances.astype(dtype), beta, rows >= 0)
        return _weights_from_rows(x[rows].astype(dtype), beta, rows >= 0)

    dense = _dense_walks(tasks, is_dense, num_steps, weights)
    sparse = tuple(
        neighbour_walk(task, tasks.task_rows[task], x, beta, num_steps[task], num_neighbours)
        for task in np.flatnonzero(~is_dense).tolist()
    )
    return Walk(dense, sparse, tasks.num_rows)


def walk_from_affinities(
    tasks: Tasks, weights: Sequence[Matrix], *, steps: int | Sequence[int] | None = None
) -> Walk:
    """Walk on graphs of your own, such as citations or another kernel.

    Traceable with dense weights, and on the host with sparse ones.

    Args:
        tasks: The rows' tasks.
        weights: For each task, non-negative weights (its rows, its rows) in the order in which
            those rows were given. Dense weights may be traced. A row with no edge stays put.
        steps: As in `random_walk`.
    """
    shapes, expected = [w.shape for w in weights], [(n, n) for n in tasks.sizes.tolist()]
    if shapes != expected:
        raise ValueError(f"weights must have the shapes {expected}, one a task, not {shapes}.")
    ordered = []
    for task, (w, rows) in enumerate(zip(weights, tasks.task_rows, strict=True)):
        w = w.tocsr() if is_sparse(w) else namespace(w).asarray(w)
        if not is_traced(w) and not 0 <= w.min() <= w.max() < np.inf:
            raise ValueError(f"Weights of task {tasks.ids.item(task)!r} must be finite and >= 0.")
        position = np.searchsorted(np.sort(rows), rows)
        ordered.append(w[position][:, position])
    num_steps = _steps_per_task(tasks, steps)
    is_dense = np.array([not is_sparse(w) for w in ordered])

    def padded(batch: np.ndarray, rows: np.ndarray) -> Array:
        size = rows.shape[1]
        stack = jnp.stack([pad_to(ordered[task], size, size) for task in batch])
        stack = stack.astype(float_dtype(stack))
        return stack + jnp.eye(size, dtype=bool) * (stack.sum(axis=-1, keepdims=True) == 0)

    sparse = tuple(
        weighted_walk(task, tasks.task_rows[task], ordered[task], num_steps[task])
        for task in np.flatnonzero(~is_dense).tolist()
    )
    return Walk(_dense_walks(tasks, is_dense, num_steps, padded), sparse, tasks.num_rows)


def _steps_per_task(tasks: Tasks, steps: int | Sequence[int] | None) -> Int[Array, " tasks"]:
    if steps is None:
        return np.clip(tasks.sizes // 2, 1, MAX_STEPS)
    given = np.asarray(steps)
    if given.dtype.kind not in "iu" or given.min() < 0 or given.size not in (1, tasks.num_tasks):
        raise ValueError(f"steps must be a whole number >= 0, or one for each task, not {steps}.")
    return np.broadcast_to(given, tasks.num_tasks)


def _fits_densely(sizes: Int[Array, " tasks"]) -> Bool[Array, " tasks"]:
    """Which tasks get the exact walk: the small ones, as far as memory goes."""
    largest = MAX_DENSE_ROWS
    while sum(bucket(size) ** 2 for size in sizes[sizes <= largest]) > _MAX_DENSE_ENTRIES:
        largest //= 2
    return sizes <= largest


def _dense_walks(
    tasks: Tasks,
    chosen: np.ndarray,
    steps: np.ndarray,
    weights: Callable[[np.ndarray, np.ndarray], Array],
) -> tuple[DenseWalks, ...]:
    """Group the chosen tasks by size, and power `weights(tasks, rows)` a batch at a time."""
    padded_sizes = np.array([bucket(size, smallest=32) for size in tasks.sizes]) * chosen
    limits.check_memory(
        8 * np.sum(padded_sizes**2.0) + 24 * padded_sizes.max() ** 2.0,
        f"The dense walk on up to {np.max(tasks.sizes * chosen):,} rows a task",
        "Use the sparse walk, which method='auto' picks outside jit and grad.",
    )
    num_bits = max(int(steps.max()), MAX_STEPS).bit_length()
    groups = []
    while size := int(padded_sizes.max()):
        members = np.flatnonzero(2 * padded_sizes >= size)
        # Each shape is compiled, so smaller tasks get their own only if padding would cost more.
        if np.sum(size**3.0 - padded_sizes[members] ** 3.0) > _WORTH_A_SHAPE:
            members = np.flatnonzero(padded_sizes == size)
        padded_sizes[members] = 0
        rows = np.stack([pad_to(tasks.task_rows[task], size, value=-1) for task in members])
        batch_size = min(len(members), max(1, _BATCH_ENTRIES // size**2))
        # The last batch wraps around, so that all batches share one compilation.
        batches = np.arange(len(members) + -len(members) % batch_size) % len(members)
        parts = [
            _power(weights(members[batch], rows[batch]), steps[members[batch]], num_bits)
            for batch in batches.reshape(-1, batch_size)
        ]
        matrix = namespace(parts).concatenate(parts)[: len(members)]
        groups.append(DenseWalks(members, rows, jax.device_put(matrix)))
    return tuple(groups)


_weights_from_distances = jax.jit(jax.vmap(affinities, in_axes=(0, None, 0)))


@lean_jit
def _weights_from_rows(x: Array, beta: Array, mask: Array) -> Array:
    return _weights_from_distances(squared_distances(x, x), beta, mask)


@partial(lean_jit, static_argnames="num_bits")
def _power(weights: Array, steps: Array, num_bits: int) -> Array:
    return matrix_power(transition_matrix(weights), steps, num_bits)


@lean_jit
def _apply(matrix: Array, values: Array) -> Array:
    return einsum("tij,tjk->tik", matrix, values)
