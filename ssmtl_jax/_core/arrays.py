"""Array plumbing shared by all layers: pytrees, size buckets and blocked maps."""

import dataclasses
import math
import operator
from collections.abc import Callable, Iterable
from functools import cache, partial, wraps
from typing import Any, ParamSpec, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np

from ssmtl_jax._core.shapes import (
    Array,
    Key,
    Matrix,
    PyTree,
)

P = ParamSpec("P")
T = TypeVar("T")

# TPUs multiply in bfloat16 and GPUs in TF32 unless each product asks for more.
matmul = partial(jnp.matmul, precision=jax.lax.Precision.HIGHEST)
einsum = partial(jnp.einsum, precision=jax.lax.Precision.HIGHEST)


def full_precision(function: Callable[P, T]) -> Callable[P, T]:
    """Trace `function` with exact products, those in users' code and in other libraries too."""

    @wraps(function)
    def traced(*arguments: P.args, **options: P.kwargs) -> T:
        with jax.default_matmul_precision("highest"):
            return function(*arguments, **options)

    return traced


def static(**kwargs: Any) -> Any:
    """Declare a field that sets a shape or holds code. It is no leaf, so cannot be traced.

    The arguments are those of `dataclasses.field`.
    """
    return dataclasses.field(metadata={"static": True}, **kwargs)


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def pytree(cls: type[T]) -> type[T]:
    """Make a frozen dataclass that passes through `jit`, `vmap` and `grad`."""
    # Not `register_dataclass`: its trees compare equal whatever their class, so now and then
    # `jit` runs the code of one class, such as `Independent`, for another, such as `Pooled`.
    fields = dataclasses.fields(dataclasses.dataclass(frozen=True)(cls))  # type: ignore[arg-type]
    fixed = [field.name for field in fields if field.metadata.get("static")]
    traced = [field.name for field in fields if field.name not in fixed]
    keys = [jax.tree_util.GetAttrKey(name) for name in traced]

    def flatten(node: T) -> tuple[list, tuple]:
        children = [(key, getattr(node, key.name)) for key in keys]
        return children, tuple(getattr(node, name) for name in fixed)

    def unflatten(statics: tuple, children: Iterable) -> T:
        return cls(**dict(zip(fixed + traced, (*statics, *children), strict=True)))

    jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)
    return cls


def is_traced(*trees: PyTree) -> bool:
    if _is_eager():
        return False
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def is_staged(*trees: PyTree) -> bool:
    """Whether JAX's results on these would be traced. Within `jit`, even a new array is."""
    return not _is_eager() and is_traced(trees, jax.device_put(0))


def _is_eager() -> bool:
    """Whether no transformation is under way, which is far quicker to ask than to seek tracers."""
    current, eager = _trace_states()
    return current() == eager


@cache
def _trace_states() -> tuple[Callable[[], Any], Any]:
    from jax.extend.core import get_opaque_trace_state  # Its import registers further settings.

    with jax.core.eval_context():
        return get_opaque_trace_state, get_opaque_trace_state()


def is_sparse(x: Matrix) -> bool:
    # Duck-typed so that importing the package does not import scipy.sparse.
    return hasattr(x, "tocsr")


def namespace(*trees: PyTree) -> Any:
    """NumPy for concrete values, where each new shape would cost `jax.numpy` a compilation."""
    return jnp if is_traced(*trees) else np


def project(x: Array, axes: Array) -> Array:
    """x · axes: by NumPy for its own arrays, and exactly on any device for JAX's."""
    return matmul(x, axes) if isinstance(x, jax.Array) or isinstance(axes, jax.Array) else x @ axes


def flat_vector(tree: PyTree) -> Array:
    """All leaves in one vector: by NumPy for concrete values, unlike `ravel_pytree`."""
    xp, leaves = namespace(tree), jax.tree.leaves(tree)
    return xp.concatenate([xp.ravel(leaf) for leaf in leaves or [np.zeros(0, np.float32)]])


def shaped_like(vector: Array, tree: PyTree) -> PyTree:
    """Undo `flat_vector`."""
    leaves, structure = jax.tree.flatten(tree)
    parts = namespace(vector).split(
        vector, np.cumsum([np.size(leaf) for leaf in leaves], dtype=int)
    )
    pairs = zip(parts, leaves, strict=False)
    return jax.tree.unflatten(structure, [part.reshape(np.shape(leaf)) for part, leaf in pairs])


def like(result: Array, *inputs: Array) -> Array:
    """`result` as a JAX array if any of `inputs` is one, and otherwise as it is."""
    return jnp.asarray(result) if any(isinstance(x, jax.Array) for x in inputs) else result


def float_dtype(x: Matrix) -> np.dtype:
    """float64 if `x` is float64 and the user has enabled it in JAX, otherwise float32."""
    wanted = np.float64 if x.dtype == np.float64 else np.float32
    return np.dtype(jax.dtypes.canonicalize_dtype(wanted))


def bucket(size: int, smallest: int = 8) -> int:
    """Round up to 8, 12, 16, 24, 32, 48, ..., so that similar sizes share a compilation."""
    size = max(int(size), smallest)
    power = 1 << (size - 1).bit_length()
    return power * 3 // 4 if size <= power * 3 // 4 else power


def coarse_bucket(size: int) -> int:
    """Round up to 256, 512, 1,024, ..., for programs that cost less to run than to compile."""
    return max(1 << (size - 1).bit_length(), 256)


def padded_numbers(numbers: np.ndarray) -> np.ndarray:
    """Label numbers, then -1 up to a size bucket. Those are fine, since a fit's cost is cubic."""
    count = len(numbers)
    grain = max(64, 2 ** count.bit_length() // 32)
    return pad_to(numbers, math.ceil(count / grain) * grain, value=-1)


def pad_to(x: Array, *shape: int, value: float = 0) -> Array:
    """Pad the leading axes of `x` at their ends, up to `shape`."""
    widths = [(0, size - have) for size, have in zip(shape, x.shape, strict=False)]
    widths += [(0, 0)] * (x.ndim - len(shape))
    return namespace(x).pad(x, widths, constant_values=value)


def map_rows(function: Callable[..., PyTree], *arrays: Array, block: int = 4096) -> PyTree:
    """Apply a jitted, row-wise `function` to arrays that share their first axis.

    Host arrays go through in padded blocks of one size and come back as host arrays, so that
    neither memory nor the number of compilations grows with the rows.
    """
    if any(isinstance(array, jax.Array) for array in arrays):
        return function(*arrays)
    num_rows = len(arrays[0])
    parts = [
        function(*(pad_to(array[start : start + block], block) for array in arrays))
        for start in range(0, max(num_rows, 1), block)
    ]
    return jax.tree.map(lambda *part: namespace(part).concatenate(part)[:num_rows], *parts)


def in_blocks(function: Callable[[PyTree], PyTree], rows: PyTree, size: int) -> PyTree:
    """Apply a row-wise `function` to about `size` rows at a time, to bound its memory. Traceable.

    Each block takes rows from all over the table, so that all devices that hold some are at work.
    """
    count = jax.tree.leaves(rows)[0].shape[0]
    if not isinstance(count, int) or count <= 2 * size:
        return function(rows)
    num_blocks = math.ceil(count / size)
    if not is_staged(rows):
        blocks = [slice(start, start + size) for start in range(0, count, size)]
        parts = [function(jax.tree.map(operator.itemgetter(block), rows)) for block in blocks]
        return jax.tree.map(lambda *part: np.concatenate(part), *parts)

    def cut(leaf: Array) -> Array:
        padding = [(0, num_blocks * size - count)] + [(0, 0)] * (leaf.ndim - 1)
        padded = jnp.pad(leaf, padding, mode="edge")
        return padded.reshape(size, num_blocks, *leaf.shape[1:]).swapaxes(0, 1)

    def join(leaf: Array) -> Array:
        return leaf.swapaxes(0, 1).reshape(num_blocks * size, *leaf.shape[2:])[:count]

    return jax.tree.map(join, jax.lax.map(function, jax.tree.map(cut, rows)))


def map_in_batches(function: Callable[[PyTree], PyTree], items: PyTree, size: int) -> PyTree:
    """`function` of each item, vectorized over `size` at a time. Traceable."""
    if isinstance(jax.tree.leaves(items)[0].shape[0], int):
        return jax.lax.map(function, items, batch_size=size)
    return jax.vmap(function)(items)  # Their number is symbolic, as `jax.export` allows.


def host_rng(key: Key) -> np.random.Generator:
    """A NumPy generator for the host-side choices, such as subsamples, that a JAX key seeds."""
    return np.random.default_rng(np.asarray(jax.random.key_data(key)).tolist())


def group_rows(task: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """Each task position that occurs in `task`, with its row numbers."""
    order = np.argsort(task, kind="stable")
    present, starts = np.unique(task[order], return_index=True)
    return list(zip(present, np.split(order, starts[1:]), strict=False))


def thinned(rows: Any, most: int) -> Any:
    """At most `most` of `rows`, evenly spaced."""
    return rows[:: math.ceil(len(rows) / most) or 1]


def without_nan(x: Matrix) -> Matrix:
    """A host table with zeros for NaN. It is copied only if it has any."""
    if not np.isnan(x.data if is_sparse(x) else x).any():
        return x
    x = x.copy()
    np.nan_to_num(x.data if is_sparse(x) else x, copy=False)
    return x


def to_dense(x: Matrix) -> Array:
    return x.toarray() if is_sparse(x) else x


def row_blocks(num_rows: int, row_entries: int) -> list[slice]:
    """Slices that cover the rows, each with about 2**23 entries at `row_entries` a row."""
    size = max(1, 2**23 // max(row_entries, 1))
    return [slice(start, start + size) for start in range(0, num_rows, size)]


def from_all_hosts(values: np.ndarray) -> np.ndarray:
    """(processes, ...), each process's `values`."""
    from jax.experimental.multihost_utils import process_allgather

    return np.array(process_allgather(values))
