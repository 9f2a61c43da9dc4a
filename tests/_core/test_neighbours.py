import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from ssmtl_jax._core import neighbours


def points(kind, count, width):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(count, width))
    if kind == "far from zero":
        x += 1e6
    elif kind == "tight clusters":  # which float32 products cannot tell apart
        x = 1e-2 * x + 100 * rng.normal(size=(3, width))[rng.integers(3, size=count)]
    elif kind == "duplicates":
        x = x[rng.integers(count // 30, size=count)]
    return x


def check(found, x, queries, count, **tolerances):
    distances, nearest = found
    exact = cdist(queries, x, "sqeuclidean")
    wanted = np.sort(exact)[:, :count]
    assert_allclose(distances, wanted, **tolerances)
    assert_allclose(np.take_along_axis(exact, nearest, axis=1), wanted, **tolerances)
    assert all(len(set(own)) == count for own in nearest.tolist())


KINDS = pytest.mark.parametrize("kind", ["plain", "far from zero", "tight clusters", "duplicates"])


@KINDS
def test_screening_is_exact(kind, host, monkeypatch):
    x, again, library = points(kind, 8201, 9), [], neighbours._by_library
    monkeypatch.setattr(neighbours, "_by_library", lambda *a: again.append(a[1]) or library(*a))
    check(neighbours.nearest_neighbours(x, x[-300:], 17), x, x[-300:], 17, rtol=1e-7)
    # Only where rounding leaves doubt does the library search again.
    assert bool(again) == (kind in ("tight clusters", "duplicates"))


@KINDS
@pytest.mark.parametrize("size", [(1001, 3), (60, 300)], ids=["narrow", "wide"])
def test_an_accelerator_finds_the_same(kind, size, accelerator, monkeypatch):
    x = points(kind, *size)
    queries = np.resize(x, (1100, size[1]))
    monkeypatch.setattr(neighbours, "_by_library", None)
    rtol = 0.05 if kind == "tight clusters" else 1e-4  # The rows themselves are rounded.
    check(neighbours.nearest_neighbours(x, queries, 17), x, queries, 17, rtol=rtol)
