import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import cdist

import ssmtl_jax as sj
from ssmtl_jax.features.basis import fisher_centres


def test_fisher_centres_greedily_maximize_the_determinant():
    x = np.random.default_rng(0).normal(size=(60, 2))
    columns, chosen = np.exp(-cdist(x, x[:25], "sqeuclidean")), []

    def log_det(picked):
        phi = np.c_[np.ones(60), columns[:, picked]]
        return np.linalg.slogdet(phi.T @ phi)[1]

    for _ in range(6):
        chosen.append(max(set(range(25)) - set(chosen), key=lambda c: log_det([*chosen, c])))
    assert fisher_centres(columns, 6).tolist() == chosen


@pytest.mark.parametrize("centres", ["fisher", "kmeans"])
def test_rbf_basis_is_a_constant_and_gaussians(centres):
    x = np.random.default_rng(0).normal(size=(5000, 3))
    basis = sj.rbf_basis(jax.random.key(0), sj.make_tasks(x), x, centres=centres, num_centres=7)
    wanted = np.c_[np.ones(5000), np.exp(-cdist(x, basis.centres, "sqeuclidean") / 5)]
    assert wanted.shape == (5000, 8)
    assert_allclose(basis(x), wanted, atol=1e-6)


@pytest.mark.parametrize("centres", ["fisher", "kmeans"])
def test_duplicates_give_no_duplicate_centres(centres):
    x = np.repeat(np.eye(3), 20, axis=0)
    found = sj.rbf_basis(jax.random.key(0), sj.make_tasks(x), x, centres=centres).centres
    assert len(np.unique(found, axis=0)) == len(found) <= 3


def test_gram_basis_keeps_inner_products(float64):
    x = sparse.random_array((12, 700), density=0.1, rng=0).tocsr()[[*range(12), 0]]
    offset = np.ravel(x.mean(axis=0))
    basis, centred = sj.gram_basis(x, offset), x.toarray() - offset
    coordinates = basis(x)[:, 1:]
    assert_allclose(coordinates @ coordinates.T, centred @ centred.T, atol=1e-9)
    assert_allclose(basis.expand(coordinates), centred, atol=1e-9)
