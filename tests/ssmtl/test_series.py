import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse, stats

from ssmtl_jax.ssmtl import series

SIZE = 60


@pytest.mark.parametrize("method", [series.by_powers, series.by_chebyshev, series.on_device])
@given(st.integers(0, 99), st.integers(0, 400), st.floats(0.01, 1), st.sampled_from([0, 0.5, 1]))
def test_each_way_gives_the_matrix_power(method, seed, steps, rate, circulation):
    rng = np.random.default_rng(seed)
    edges = np.eye(SIZE) + rng.random((SIZE, SIZE)) * (rng.random((SIZE, SIZE)) < 0.05)
    ring = np.roll(np.eye(SIZE), 1, axis=0)
    moves = (1 - circulation) * edges / edges.sum(axis=0) + circulation * ring
    wanted = np.linalg.matrix_power((1 - rate) * np.eye(SIZE) + rate * moves, steps)[:, :5]
    chances = stats.binom.pmf(np.arange(steps + 1), steps, rate)
    found = method(sparse.csr_array(moves, dtype="f"), chances, np.eye(SIZE, 5, dtype="f"))
    assert np.abs(found - wanted).sum(axis=0).max() < 2e-4


def test_columns_may_take_several_blocks(monkeypatch):
    monkeypatch.setattr(series, "_BLOCK_ENTRIES", 3 * 384)
    moves = sparse.random_array((SIZE, SIZE), density=0.1, rng=0).tocsr()
    arguments = moves, np.array([0.2, 0.5, 0.3]), np.eye(SIZE, 7)
    assert_allclose(series.on_device(*arguments), series.by_powers(*arguments), rtol=1e-5)
