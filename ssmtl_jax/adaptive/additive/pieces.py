"""How a fit runs on a CPU: as a few small programs whose shapes do not depend on the labels.

Compiling a whole fit takes longer than running it, and is needed again for each number of labels.
So on a CPU the covariance is computed in square tiles of one size, and the linear algebra between
the programs is SciPy's. Under a transformation, or on an accelerator, the same code is one program.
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
from ssmtl_jax._core.arrays import flat_vector, full_precision, is_traced
from ssmtl_jax._core.compiling import BUSY, LEAN, Options, cpu_options, lean_jit
from ssmtl_jax._core.shapes import Array, Column, PyTree
from ssmtl_jax.adaptive.additive.config import Config
from ssmtl_jax.adaptive.additive.covariance import Covariance
from ssmtl_jax.adaptive.additive.inputs import Points, Rows

TILE = 192

_DEFAULT = Config()


def in_pieces(*trees: PyTree) -> bool:
    # Within `jit`, even a new array is traced.
    return not (is_traced(trees, jax.device_put(0)) or devices.on_accelerator())


def whole_or_in_pieces(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that is made of pieces, and otherwise suits NumPy and JAX alike."""
    whole = jax.jit(full_precision(function))

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        if not in_pieces(arguments):
            return whole(*arguments)
        # What is not finite is found by the callers.
        with np.errstate(all="ignore"), devices.one_blas_thread():
            return function(*jax.tree.map(_on_host, arguments))

    return call


def _on_host(leaf: Any) -> Any:
    return np.asarray(leaf) if isinstance(leaf, jax.Array) else leaf


def piece(
    function: Callable[..., Any], options: Options = LEAN, **static: Any
) -> Callable[..., Any]:
    """A program of its own, which gives NumPy's arrays. Within a trace it is part of that."""
    program = lean_jit(full_precision(function), options, **static)

    @functools.wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        results = program(*arguments, **named)
        return jax.tree.map(np.asarray, results) if in_pieces(results) else results

    return call


def repeat(step: Callable[[PyTree], PyTree], count: Any, start: PyTree) -> PyTree:
    if not in_pieces(start, count):
        return jax.lax.fori_loop(0, count, lambda _, value: step(value), start)
    return functools.reduce(lambda value, _: step(value), range(count), start)


def gram(covariance: Covariance, a: Points, b: Points | None = None) -> Float[Array, "n m"]:
    """K between two sets of points, or within one."""
    other = a if b is None else b
    if not _has_tiles(covariance, a, other):
        return _whole_gram(covariance, a, other)
    assert isinstance(a, Rows)
    assert isinstance(b, Rows | None)
    matrix = np.empty((len(a.task), len((b or a).task)), covariance.dtype)
    for rows, columns, tile in _over_tiles(_gram, BUSY, covariance, a, b):
        part = matrix[rows, columns]
        part[:] = tile[: part.shape[0], : part.shape[1]]
        if b is None:
            matrix[columns, rows] = part.T
    return matrix


def cross_and_variances(
    covariance: Covariance, labeled: Points, asked: Points
) -> tuple[Float[Array, "labeled asked"], Column]:
    """K between the two, and its diagonal within the points that are `asked` about."""
    if not _has_tiles(covariance, labeled, asked):
        return _cross_and_variances(covariance, labeled, asked)
    assert isinstance(asked, Rows)
    # Whole tiles cost less than another program's compilation.
    tiles = _over_tiles(_gram, BUSY, covariance, asked, None, only_diagonal=True)
    own = np.concatenate([tile.diagonal() for *_, tile in tiles])
    return gram(covariance, labeled, asked), own[: len(asked.task)]


def pull_back(
    covariance: Covariance, points: Points, slope: Float[Array, "n n"]
) -> Float[Array, " hyperparameters"]:
    """From a symmetric gradient in K, that in the covariance's learnt fields, as one vector."""
    if not _has_tiles(covariance, points, points):
        return _whole_pull_back(covariance, points, points, slope)

    assert isinstance(points, Rows)

    def tile_of_slope(rows: slice, columns: slice) -> list[Array]:
        part, tile = slope[rows, columns], np.zeros((TILE, TILE), slope.dtype)
        tile[: part.shape[0], : part.shape[1]] = part if rows == columns else 2 * part
        return [tile]

    tiles = _over_tiles(_pull_back, LEAN, covariance, points, None, tile_of_slope)
    return np.sum([vector for *_, vector in tiles], axis=0)


def _gram(covariance: Covariance, a: Points, b: Points) -> Array:
    return covariance(a, b)


@piece
def _cross_and_variances(covariance: Covariance, labeled: Points, asked: Points) -> PyTree:
    return covariance(labeled, asked), covariance.diagonal(asked)


def _pull_back(covariance: Covariance, a: Points, b: Points, slope: Array) -> Array:
    transpose = jax.vjp(lambda values: covariance.with_learnt(values)(a, b), covariance.learnt())[1]
    return flat_vector(transpose(slope))


_whole_gram, _whole_pull_back = piece(_gram, BUSY), piece(_pull_back)


def _has_tiles(covariance: Covariance, a: Points, b: Points) -> bool:
    """A label matrix's cells share their rows, and one row is too little to fill a tile."""
    return isinstance(b, Rows) and in_pieces(covariance, a, b) and len(b.task) > 1


def _over_tiles(
    function: Callable[..., Array],
    options: Options,
    covariance: Covariance,
    a: Rows,
    b: Rows | None,
    further: Callable[[slice, slice], list[Array]] = lambda rows, columns: [],
    only_diagonal: bool = False,
) -> list[tuple[slice, slice, Array]]:
    """Without `b`, the matrix is symmetric, and only its upper half is visited."""
    rules, structure = jax.tree.flatten(_for_tiles(covariance))
    structures = structure, jax.tree.structure(a), jax.tree.structure(b or a)
    program = _on_leaves(function, structures, tuple((cpu_options(options) or {}).items()))
    left = _cut(a)
    pairs: Any = itertools.combinations_with_replacement(left, 2)
    if only_diagonal or b is not None:
        pairs = zip(left, left, strict=True) if b is None else itertools.product(left, _cut(b))

    def visit(pair: tuple[tuple[slice, list[Array]], ...]) -> tuple[slice, slice, Array]:
        (rows, first), (columns, second) = pair
        return rows, columns, np.asarray(program((rules, first, second), *further(rows, columns)))

    first_pair, *others = pairs
    # The first goes alone, or each thread would compile the program.
    return [visit(first_pair), *devices.in_threads(visit, others)]


@functools.lru_cache(64)
def _on_leaves(function: Callable[..., Array], structures: tuple, options: Options) -> Any:
    """Flattening its pytrees for each tile would take as long as the tile does."""

    def of_leaves(leaves: tuple[list[Array], ...], *further: Array) -> Array:
        return function(*map(jax.tree.unflatten, structures, leaves), *further)

    return jax.jit(full_precision(of_leaves), compiler_options=dict(options))


def _for_tiles(covariance: Covariance) -> Covariance:
    """Without what only its prior reads, and with plain types, so that fits share the programs."""
    emphasis = np.broadcast_to(covariance.sources.emphasis, (len(covariance.terms), 3))
    sources = dataclasses.replace(covariance.sources, emphasis=emphasis, caution=1.0)
    return jax.tree.map(
        np.asarray, dataclasses.replace(covariance, sources=sources, config=_DEFAULT)
    )


def _cut(rows: Rows) -> list[tuple[slice, list[Array]]]:
    """Each tile's leaves. The last is filled up with copies of the last row."""
    leaves, count = list(map(np.asarray, jax.tree.leaves(rows))), len(rows.task)
    places = [slice(start, start + TILE) for start in range(0, count, TILE)]
    last = np.arange(places[-1].start, places[-1].stop).clip(max=count - 1)
    return [
        (place, [leaf[place if place.stop <= count else last] for leaf in leaves])
        for place in places
    ]
