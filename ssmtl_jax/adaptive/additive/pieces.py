"""How a fit runs on the host: as a few small programs whose shapes do not depend on the labels.

Compiling a whole fit takes longer than running it, and is needed again for each number of labels.
So the covariance is computed in square tiles of one size, and the linear algebra between the
programs is SciPy's. Under a transformation, or for many rows on an accelerator, the same code is
one program.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from ssmtl_jax._core import devices
from ssmtl_jax._core.arrays import (
    flat_vector,
    full_precision,
    in_blocks,
    is_staged,
    is_traced,
    shaped_like,
)
from ssmtl_jax._core.blas import one_blas_thread
from ssmtl_jax._core.compiling import BRIEF, BUSY, LEAN, Options, cpu_options, lean_jit
from ssmtl_jax._core.progress import tracked_if_slow
from ssmtl_jax._core.shapes import Array, Column, Positions, PyTree, Scalar
from ssmtl_jax.adaptive.additive.config import Config
from ssmtl_jax.adaptive.additive.inputs import Cells, Points, Rows, as_cells, share_a_row
from ssmtl_jax.adaptive.additive.prior.covariance import Covariance, Selection
from ssmtl_jax.adaptive.additive.prior.outputs import Outputs

TILE = 192

_DEFAULT = Config()
_ROWS_AT_ONCE = 1024
_MOST_ROWS_ON_HOST = 4096  # where there is an accelerator


def in_pieces(*trees: PyTree) -> bool:
    return not is_staged(trees)


def whole_or_in_pieces(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that is made of pieces, and otherwise suits NumPy and JAX alike."""
    whole = jax.jit(full_precision(function))

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        if not in_pieces(arguments) or _suit_accelerator(arguments):
            return whole(*arguments)
        # What is not finite is found by the callers.
        with np.errstate(all="ignore"), devices.on_host(), one_blas_thread():
            return function(*jax.tree.map(_as_numpy, arguments))

    return call


def _suit_accelerator(arguments: PyTree) -> bool:
    if not devices.on_accelerator():
        return False
    parts = jax.tree.leaves(arguments, is_leaf=lambda part: isinstance(part, Rows))
    return any(len(part.task) > _MOST_ROWS_ON_HOST for part in parts if isinstance(part, Rows))


def _as_numpy(leaf: Any) -> Any:
    return np.asarray(leaf) if isinstance(leaf, jax.Array) else leaf


def piece(
    function: Callable[..., Any], options: Options = LEAN, **static: Any
) -> Callable[..., Any]:
    """A program of its own, which gives NumPy's arrays. Within a trace it is part of that."""
    program = lean_jit(full_precision(function), options, **static)

    @functools.wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        with devices.on_host():
            results = program(*arguments, **named)
            return results if is_traced(results) else jax.tree.map(np.asarray, results)

    return call


def repeat(step: Callable[[PyTree], PyTree], count: Any, start: PyTree) -> PyTree:
    if is_staged(start, count):
        return jax.lax.fori_loop(0, count, lambda _, value: step(value), start)
    return functools.reduce(
        lambda value, _: step(value), tracked_if_slow(range(count), "steps"), start
    )


def with_rows(array: Array, start: Scalar, rows: Array) -> Array:
    """`array`, with these `rows` from the position `start` on. In pieces it is overwritten."""
    if not in_pieces(array, start, rows):
        return jax.lax.dynamic_update_slice_in_dim(array, rows, start, 0)
    array[start : start + len(rows)] = rows
    return array


def gram(covariance: Covariance, a: Points, b: Points | None = None) -> Float[Array, "n m"]:
    """K between two sets of points, or within one."""
    other = a if b is None else b
    if not in_pieces(covariance, a, other):
        return _whole_gram(covariance, a, other)
    if isinstance(a, Cells) and isinstance(other, Cells):
        between_rows = gram(covariance, a.rows, None if b is None else other.rows)
        return covariance.between_cells(a, other, between_rows).astype(covariance.dtype)
    assert isinstance(a, Rows)
    assert isinstance(b, Rows | None)
    return _from_tiles(covariance, a, b)


def selected_gram(
    covariance: Covariance, a: Rows, b: Rows, selected: Selection
) -> Float[Array, "n m"]:
    """Those terms' part of K, between any number of rows `a` and some rows `b`."""
    if in_pieces(covariance, a, b):
        return _from_tiles(covariance.only(selected), a, b)
    return in_blocks(lambda block: covariance(block, b, selected), a, _ROWS_AT_ONCE)


def diagonal(covariance: Covariance, points: Points) -> Column:
    if not in_pieces(covariance, points):
        return covariance.diagonal(points)
    # Whole tiles cost less than another program's compilation.
    rows = as_cells(points).rows
    tiles = _over_tiles(_gram, BUSY, covariance, rows, None, only_diagonal=True)
    own = np.concatenate([tile.diagonal() for tile in tiles])[: len(rows.task)]
    if isinstance(points, Cells):
        return covariance.cell_variances(points, own).astype(own.dtype)
    return own


def _from_tiles(covariance: Covariance, a: Rows, b: Rows | None) -> Float[Array, "n m"]:
    matrix = np.empty((len(a.task), len((b or a).task)), covariance.dtype)

    def write(rows: slice, columns: slice, tile: Array) -> None:
        part = matrix[rows, columns]
        part[:] = tile = tile[: part.shape[0], : part.shape[1]]
        if b is None:
            matrix[columns, rows] = tile.T

    _over_tiles(_gram, BUSY, covariance, a, b, finish=write)
    return matrix


def pull_back(
    covariance: Covariance, points: Points, slope: Float[Array, "n n"]
) -> Float[Array, " hyperparameters"]:
    """From a symmetric gradient in K, that in the covariance's learnt fields, as one vector."""
    if not in_pieces(covariance, points):
        return _whole_pull_back(covariance, points, points, slope)
    if isinstance(points, Cells):
        return _pull_back_through_outputs(covariance, points, slope)

    def tile_of_slope(rows: slice, columns: slice) -> list[Array]:
        part, tile = slope[rows, columns], np.zeros((TILE, TILE), slope.dtype)
        tile[: part.shape[0], : part.shape[1]] = part if rows == columns else 2 * part
        return [tile]

    return np.sum(_over_tiles(_pull_back, LEAN, covariance, points, None, tile_of_slope), axis=0)


def _pull_back_through_outputs(
    covariance: Covariance, cells: Cells, slope: Float[Array, "n n"]
) -> Float[Array, " hyperparameters"]:
    """The cells' K is the rows' K times B, plus S within a row. See `outputs`."""
    from scipy import sparse

    assert covariance.outputs is not None

    def summed(values: Float[Array, "n n"], index: Positions, count: int) -> Array:
        summing = sparse.eye_array(count, dtype=slope.dtype, format="csr")[index].T
        return (summing @ (summing @ values).T).astype(slope.dtype)

    rules, num_rows = covariance.outputs.rules, len(cells.rows.task)
    in_rows = summed(slope * rules[cells.output][:, cells.output], cells.row, num_rows)
    factors = gram(covariance, cells.rows)[cells.row][:, cells.row], share_a_row(cells, cells)
    in_b, in_s = (summed(slope * factor, cells.output, len(rules)) for factor in factors)
    without = dataclasses.replace(covariance, outputs=None)
    of_rows = shaped_like(pull_back(without, cells.rows, in_rows), without.learnt())
    row_scale = covariance.unit * covariance.config.row_scale
    of_outputs = _outputs_slope(covariance.outputs, row_scale, in_b, in_s * cells.has_row_effects)
    return flat_vector(of_rows | {"outputs": of_outputs.learnt()})


@functools.partial(piece, options=BRIEF)
def _outputs_slope(outputs: Outputs, row_scale: Scalar, in_b: Array, in_s: Array) -> Outputs:
    def objective(outputs: Outputs) -> Scalar:
        root = outputs.row_root(row_scale)
        return (in_b * outputs.rules + in_s * (root @ root.T)).sum()

    return jax.grad(objective)(outputs)


def _gram(covariance: Covariance, a: Points, b: Points) -> Array:
    return covariance(a, b)


def _pull_back(covariance: Covariance, a: Points, b: Points, slope: Array) -> Array:
    transpose = jax.vjp(lambda values: covariance.with_learnt(values)(a, b), covariance.learnt())[1]
    return flat_vector(transpose(slope))


_whole_gram, _whole_pull_back = piece(_gram), piece(_pull_back)


def _over_tiles(
    function: Callable[..., Array],
    options: Options,
    covariance: Covariance,
    a: Rows,
    b: Rows | None,
    further: Callable[[slice, slice], list[Array]] = lambda rows, columns: [],
    finish: Callable[[slice, slice, Array], Any] = lambda rows, columns, result: result,
    only_diagonal: bool = False,
) -> list[Any]:
    """What `finish` makes of each tile's result. Without `b`, only the upper half is visited."""
    rules, structure = jax.tree.flatten(_for_tiles(covariance))
    structures = structure, jax.tree.structure(a), jax.tree.structure(b or a)
    left = _cut(a)
    if b is not None:
        pairs = list(itertools.product(left, _cut(b)))
    elif only_diagonal:
        pairs = list(zip(left, left, strict=True))
    else:
        pairs = list(itertools.combinations_with_replacement(left, 2))

    def start(number: int) -> tuple[slice, slice, Array]:
        (rows, first), (columns, second) = pairs[number]
        return rows, columns, program((rules, first, second), *further(rows, columns))

    def visit(numbers: Positions) -> list[Any]:
        """All are started at once, so that XLA never waits for Python."""
        started = [start(number) if number else first_tile for number in numbers]
        return [finish(rows, columns, np.asarray(result)) for rows, columns, result in started]

    with devices.on_host():
        program = _on_leaves(function, structures, tuple((cpu_options(options) or {}).items()))
        first_tile = start(0)  # It goes ahead, or each thread would compile the program.
        shares = np.array_split(np.arange(len(pairs)), min(devices.NUM_THREADS, len(pairs)))
        return list(itertools.chain(*devices.in_threads(visit, shares)))


@functools.lru_cache(64)
def _on_leaves(function: Callable[..., Array], structures: tuple, options: Options) -> Any:
    """Flattening its pytrees for each tile would take as long as the tile does."""

    def of_leaves(leaves: tuple[list[Array], ...], *further: Array) -> Array:
        return function(*map(jax.tree.unflatten, structures, leaves), *further)

    return jax.jit(full_precision(of_leaves), compiler_options=dict(options))


def _for_tiles(covariance: Covariance) -> Covariance:
    """With only what K between rows needs, in plain types, so that fits share the programs."""
    emphasis = np.broadcast_to(covariance.sources.emphasis, (len(covariance.terms), 3))
    sources = dataclasses.replace(covariance.sources, emphasis=emphasis, output_loadings=None)
    plain = dataclasses.replace(covariance, outputs=None, sources=sources, config=_DEFAULT)
    return jax.tree.map(np.asarray, plain)


def _cut(rows: Rows) -> list[tuple[slice, list[Array]]]:
    """Each tile's leaves. The last is filled up with copies of the last row."""
    leaves, count = list(map(np.asarray, jax.tree.leaves(rows))), len(rows.task)
    places = [slice(start, start + TILE) for start in range(0, count, TILE)]
    last = np.arange(places[-1].start, places[-1].stop).clip(max=count - 1)
    return [
        (place, [leaf[place if place.stop <= count else last] for leaf in leaves])
        for place in places
    ]
