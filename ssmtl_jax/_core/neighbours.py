"""Exact nearest neighbours, by a tree or by brute force. Only tracers are searched by JAX alone.

Brute force deals the points into small groups. The k nearest points lie in the k groups that come
nearest, so only those groups' members need ranking.
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int, Shaped

from ssmtl_jax._core import devices
from ssmtl_jax._core.arrays import bucket, is_sparse, is_traced, map_rows, pad_to
from ssmtl_jax._core.blas import one_blas_thread
from ssmtl_jax._core.distances import squared_distances, squared_norms
from ssmtl_jax._core.shapes import Array, Matrix, Scalar, Table

Found = tuple[Float[Array, "queries count"], Int[Array, "queries count"]]

_MAX_TREE_FEATURES = 12
# Within these, screening beats both a tree and float64 products.
_SCREENED_POINTS = range(2**13, 2**18)
_SCREENED_FEATURES = range(8, 129)
_MAX_BRUTE_POINTS = 2**20  # beyond which an accelerator too leaves a narrow table to the tree
_GROUP = 16
_SPARE_GROUPS = 3
_CACHED_ENTRIES = 2**18
_BLOCK_ENTRIES = 2**28


def nearest_neighbours(
    points: Table, queries: Shaped[Matrix, "queries features"], count: int
) -> Found:
    """Squared distances to, and numbers of, each query's nearest points, the nearest first."""
    if is_traced(points, queries):
        distances = squared_distances(queries, points)
        negated, nearest = jax.lax.top_k(-distances, count)
        return -negated, nearest
    (size, width), search = points.shape, _by_library
    if not (is_sparse(points) or is_sparse(queries)):
        is_narrow = width <= _MAX_TREE_FEATURES
        if devices.suits_accelerator(len(queries)):
            search = _by_library if is_narrow and size > _MAX_BRUTE_POINTS else _on_device
        elif size in _SCREENED_POINTS and width in _SCREENED_FEATURES and len(queries) > 0:
            search = _screened if count + _SPARE_GROUPS < size // _GROUP else _by_library
    distances, nearest = search(points, queries, count)
    return distances, nearest.astype(np.int32)


def _by_library(points: Table, queries: Shaped[Matrix, "queries features"], count: int) -> Found:
    if not is_sparse(points) and points.shape[1] <= _MAX_TREE_FEATURES:
        from scipy.spatial import KDTree

        tree = KDTree(points, leafsize=32)
        distances, nearest = tree.query(queries, np.arange(1, count + 1), workers=-1)
    else:
        from sklearn.neighbors import NearestNeighbors

        search = NearestNeighbors(n_neighbors=count, algorithm="brute")
        search.fit(points.astype(np.float64))
        distances, nearest = search.kneighbors(queries.astype(np.float64))
    return distances**2, nearest


def _screened(points: Table, queries: Float[Array, "queries features"], count: int) -> Found:
    """Float32 products choose the groups, and exact differences rank their members.

    A query is searched again where rounding may have hidden a group from it.
    """
    centre, kept = np.median(points, axis=0).astype(np.float64), count + _SPARE_GROUPS
    size = math.ceil(len(points) / _GROUP) * _GROUP
    exact = pad_to(points - centre, size, value=np.inf).reshape(-1, _GROUP, len(centre))
    # |p - q|² = [-2p, |p|²]·[q, 1] + |q|²
    lifted = pad_to(np.c_[2 * (centre - points), squared_norms(points - centre)], size)
    lifted[len(points) :, -1] = np.finfo(np.float32).max
    members = lifted.reshape(len(exact), _GROUP, -1).transpose(1, 2, 0).astype(np.float32, "C")

    def search(block: Float[Array, "block features"]) -> tuple[Array, Array, Array]:
        block, each = block - centre, np.arange(len(block))[:, None]
        rounded = np.c_[block, np.ones(len(block))].astype(np.float32)
        least = rounded @ members[0]
        for member in members[1:]:
            np.minimum(least, rounded @ member, out=least)
        near = np.argpartition(least, kept)
        differences = exact[near[:, :kept]] - block[:, None, None]
        distances = np.einsum("qgmf,qgmf->qgm", differences, differences).reshape(len(block), -1)
        places = np.argsort(distances)[:, :count]
        found, norms = distances[each, places], squared_norms(block)
        rounding = (len(centre) + 4) * 2.0**-24 * (2 * norms**0.5 + found[:, -1] ** 0.5) ** 2
        is_sure = least[each[:, 0], near[:, kept]] + norms > found[:, -1] + rounding
        return found, near[each, places // _GROUP] * _GROUP + places % _GROUP, is_sure

    step = max(_CACHED_ENTRIES // len(exact), 16)
    with one_blas_thread():
        parts = devices.in_threads(search, np.split(queries, range(step, len(queries), step)))
    distances, nearest, is_sure = map(np.concatenate, zip(*parts, strict=True))
    if not is_sure.all():
        distances[~is_sure], nearest[~is_sure] = _by_library(points, queries[~is_sure], count)
    return distances, nearest


def _on_device(points: Table, queries: Float[Array, "queries features"], count: int) -> Found:
    # Centred before JAX rounds them to float32.
    centre = np.median(points, axis=0)
    size = bucket(max(math.ceil(len(points) / _GROUP), count)) * _GROUP
    groups = jax.device_put(pad_to(points - centre, size).reshape(-1, _GROUP, len(centre)))
    block = int(np.clip(_BLOCK_ENTRIES // groups.size, 8, devices.BLOCK_ROWS))
    search = partial(_search_block, groups, len(points), count=count)
    distances, nearest = map_rows(search, queries - centre, block=block)
    return distances.astype(np.float64), nearest


@partial(jax.jit, static_argnames="count")
def _search_block(
    groups: Float[Array, "groups members features"],
    num_points: Scalar,
    queries: Float[Array, "queries features"],
    count: int,
) -> Found:
    """By exact differences, which XLA never stores."""
    numbers = jnp.arange(len(groups) * _GROUP).reshape(-1, _GROUP)

    def one(query: Array) -> tuple[Array, Array]:
        distances = squared_distances(groups, query[None])[..., 0]
        distances = jnp.where(numbers < num_points, distances, jnp.inf)
        _, near = jax.lax.top_k(-distances.min(axis=1), count)
        negated, places = jax.lax.top_k(-distances[near].ravel(), count)
        return -negated, numbers[near].ravel()[places]

    return jax.vmap(one)(queries)
