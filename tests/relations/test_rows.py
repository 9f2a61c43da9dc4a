import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

import ssmtl_jax as sj
from ssmtl_jax.relations.graph import task_graph

KEY = jax.random.key(0)


@given(st.integers(0, 999), st.integers(2, 40), st.integers(1, 30))
def test_sampling_noise_is_not_structure(seed, count, width):
    rng = np.random.default_rng(seed)
    task = np.repeat(range(count), rng.integers(1, 150, count))
    x = rng.standard_t(4, (len(task), width))
    assert (sj.task_kernel(KEY, sj.make_tasks(x, task=task), x) == 1).all()


def test_groups_that_differ_only_in_spread_are_found():
    task = np.repeat(range(6), 400)
    x = np.random.default_rng(0).normal(size=(2400, 3)) * (1 + task[:, None] % 2)
    kernel = sj.task_kernel(KEY, sj.make_tasks(x, task=task), x)
    is_alike = np.add.outer(range(6), range(6)) % 2 == 0
    assert kernel[is_alike].min() > 0.9
    assert kernel[~is_alike].max() < 0.3
    assert np.linalg.eigvalsh(kernel).min() > -1e-9
    eta = sj.eta_from_kernel(kernel)
    assert eta[is_alike].max() < eta[~is_alike].min()


def test_task_graph_is_the_mean_kernel_between_rows():
    rng = np.random.default_rng(0)
    task, x = rng.integers(3, size=50), rng.normal(size=(50, 2))
    distances = cdist(x, x, "sqeuclidean")
    kernel = np.exp(-distances / np.median(distances[distances > 0]))
    b = np.array([[kernel[task == s][:, task == t].mean() for t in range(3)] for s in range(3)])
    found = task_graph(KEY, sj.make_tasks(x, task=task), x)
    assert_allclose(found, b / np.sqrt(np.outer(b.diagonal(), b.diagonal())))


def test_manifold_features_follow_a_spiral_and_extend_to_new_rows():
    turns = np.random.default_rng(0).uniform(4, 16, 1500)
    x = turns[:, None] * np.c_[np.cos(turns), np.sin(turns)]
    basis = sj.manifold_basis(KEY, sj.make_tasks(x[:1200]), x[:1200])
    smoothest = basis(x[1200:])[:, :4]
    fitted = (
        np.c_[np.ones(300), smoothest]
        @ np.linalg.lstsq(np.c_[np.ones(300), smoothest], turns[1200:])[0]
    )
    assert np.corrcoef(fitted, turns[1200:])[0, 1] > 0.95
