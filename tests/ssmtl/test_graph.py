import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.linalg import block_diag

import ssmtl_jax as sj
from ssmtl_jax.ssmtl.likelihood import class_likelihoods
from ssmtl_jax.ssmtl.packing import pack
from tests import oracle, problems


def matrix(walk, dtype=float):
    return np.asarray(walk.average(np.eye(walk.num_rows, dtype=dtype)))


def expected(X, task, **options):
    return block_diag(*(oracle.walk(X[task == t], **options) for t in np.unique(task)))


@pytest.mark.parametrize("steps", [None, 0, 1, 7, 2500])
def test_walk_matches_the_equations(float64, steps):
    X, y, task, _ = problems.table(sizes=(14, 70, 1, 2))
    walk = sj.random_walk(sj.make_tasks(X, y, task), X, steps=steps)
    assert_allclose(matrix(walk), expected(X, task, steps=steps), atol=1e-11)


@given(seed=st.integers(0, 999), log_scale=st.integers(-6, 6), copies=st.integers(0, 10))
def test_float32_walk_is_right_at_any_scale_and_with_duplicates(seed, log_scale, copies):
    X = (np.random.default_rng(seed).normal(50, 1, (20, 3)) * 10.0**log_scale).astype(np.float32)
    X[:copies] = X[0]
    b = matrix(sj.random_walk(sj.make_tasks(X), X), np.float32)
    assert_allclose(b.sum(axis=1), 1, atol=1e-6)
    assert_allclose(b, oracle.walk(X.astype(float)), atol=2e-5)


@pytest.mark.parametrize("method", ["dense", "sparse"])
def test_rows_that_all_coincide_share_their_mass(method):
    X = np.ones((5, 2))
    assert_allclose(matrix(sj.random_walk(sj.make_tasks(X), X, method=method)), 0.2, atol=1e-6)


@pytest.mark.parametrize("beta", [1 / 3, 1.0])
def test_sparse_walk_with_every_neighbour_is_the_dense_one(beta):
    X, y, task, _ = problems.table(sizes=(40, 1, 25))
    X[3:6] = X[3]
    tasks = sj.make_tasks(X, y, task)
    walk = sj.random_walk(tasks, X, beta=beta, method="sparse", num_neighbours=40)
    assert_allclose(matrix(walk), expected(X, task, beta=beta), atol=1e-5)


def test_sparse_likelihood_is_close_to_the_dense_one():
    X, y, task, _ = problems.table(sizes=(600, 300), width=3, labels=40)
    tasks, params = sj.make_tasks(X, y, task), np.ones((2, 4))
    dense, cut = (
        sj.pnbc(tasks, sj.linear_basis(X), sj.random_walk(tasks, X, method=method))
        for method in ("dense", "sparse")
    )
    assert_allclose(cut.log_likelihood(params), dense.log_likelihood(params), rtol=2e-3)


@pytest.mark.parametrize("width", [1, 9], ids=["stays local", "fills the task"])
def test_neighbourhoods_are_the_heaviest_entries_of_the_walks_rows(width):
    X = np.random.default_rng(0).normal(size=(900, width))
    X[7] = X[3]
    walk = sj.random_walk(sj.make_tasks(X), X, method="sparse")
    (own,), sources = walk.sparse, np.arange(0, 900, 13)
    exact = matrix(walk)[own.rows[sources]][:, own.rows]
    found = own.neighbourhoods(sources)
    # Equal rows share their mass in any way, so compare what the weights do to the rows.
    assert_allclose(found @ X[own.rows], exact @ X[own.rows], atol=5e-3)
    assert_allclose(found.sum(axis=1), 1, atol=1e-6)
    assert found.nnz < (exact > 0).sum()
    assert own.neighbourhoods(sources[:0]).shape == (0, 900)


def test_blocks_hold_overlapping_neighbourhoods_once_and_separate_ones_apart():
    overlapping = sparse.csr_array(np.ones((96, 3000)))
    separate = sparse.csr_array(sparse.kron(sparse.eye_array(960), np.ones((1, 30))))
    assert [shape for shape, _ in pack([overlapping], 40)] == [(1, 96, 3072)]
    ((shape, runs),) = pack([separate], 40)
    assert shape.labels <= 16
    assert [i for run in runs for i in range(960)[run.labels]] == list(range(960))
    unequal = pack([overlapping, overlapping[:, :200]], 40)
    assert [shape.rows for shape, _ in unequal] == [3072, 256]


def test_too_many_wide_neighbourhoods_are_refused_before_they_are_followed(monkeypatch):
    X, y, task, _ = problems.table(sizes=(900,), width=9, labels=800)
    tasks = sj.make_tasks(X, y, task)
    walk = sj.random_walk(tasks, X, method="sparse")
    monkeypatch.setattr(sj.limits, "MAX_BYTES", 2**20)
    monkeypatch.setattr("ssmtl_jax.ssmtl.likelihood.pack", None)
    with pytest.raises(sj.ProblemTooLargeError, match="neighbourhoods of 800 labels"):
        sj.pnbc(tasks, sj.linear_basis(X), walk)


@pytest.mark.parametrize("method", [None, "dense", "sparse"])
def test_class_likelihoods_are_each_class_against_the_rest(method):
    X, y, task, _ = problems.table(sizes=(40, 25), labels=9)
    y = np.where(np.isnan(y), np.nan, np.arange(len(y)) % 3)
    tasks, features, params = sj.make_tasks(X, y, task), sj.linear_basis(X), np.ones((2, 3))
    walk = method and sj.random_walk(tasks, X, method=method)
    found = [own.log_likelihood(params) for own in class_likelihoods(tasks, features, walk, 3)]
    apart = [sj.pnbc(tasks, features, walk, labels=y == c).log_likelihood(params) for c in range(3)]
    assert_allclose(found, apart, rtol=1e-6)


def test_wide_sparse_rows_walk_as_dense_ones():
    X = sparse.random_array((30, 900), density=0.05, rng=0).tocsr()
    assert_allclose(
        matrix(sj.random_walk(sj.make_tasks(X), X)), oracle.walk(X.toarray()), atol=1e-5
    )


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_walk_on_a_graph_of_ones_own(container):
    rng = np.random.default_rng(0)
    task = rng.permutation([0] * 6 + [1] * 4)
    graphs = [rng.random((n, n)) * (rng.random((n, n)) < 0.6) for n in (6, 4)]
    graphs[0][2] = 0
    tasks = sj.make_tasks(rng.normal(size=(10, 1)), task=task)
    b = matrix(sj.walk_from_affinities(tasks, [container(g) for g in graphs], steps=3))
    graphs[0][2, 2] = 1
    for t, graph in enumerate(graphs):
        power = np.linalg.matrix_power(graph / graph.sum(axis=1, keepdims=True), 3)
        assert_allclose(b[np.ix_(task == t, task == t)], power, atol=1e-5)


def test_a_huge_dense_walk_is_refused_with_its_cost():
    X = np.arange(60_000.0)[:, None]
    with pytest.raises(sj.ProblemTooLargeError, match=r"GiB.*sparse walk"):
        sj.random_walk(sj.make_tasks(X), X, method="dense")
