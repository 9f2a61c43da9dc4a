import re

import jax
import numpy as np
import pytest
from jax.test_util import check_grads
from numpy.testing import assert_allclose

from ssmtl_jax._core import linalg

ROOTS = np.random.default_rng(0).normal(size=(2, 3, 4, 9))
MATRICES = ROOTS @ ROOTS.swapaxes(-1, -2)


def test_inverse_and_log_determinant(float64):
    for invert in (linalg.invert, jax.vmap(linalg.invert), jax.vmap(jax.vmap(linalg.invert))):
        inverse, log_det = invert(MATRICES)
        assert_allclose(inverse, np.linalg.inv(MATRICES))
        assert_allclose(log_det, np.linalg.slogdet(MATRICES)[1])
    check_grads(lambda root: linalg.invert(root @ root.mT), (ROOTS[0],), order=2)


def test_a_cpu_is_never_handed_a_batch_which_could_hang_it():
    batch = np.ones((2, 3, 40, 40))
    code = jax.jit(jax.vmap(linalg.invert)).trace(batch).lower(lowering_platforms=("cpu",))
    calls = [line for line in code.as_text().splitlines() if "@lapack" in line]
    assert calls
    assert all(set(re.findall(r"tensor<(\w+)xf32>", line)) == {"40x40"} for line in calls)


def test_the_gaussian_energy_and_its_derivatives(float64):
    values = ROOTS[..., 0]
    wanted = np.einsum("abi,abij,abj->ab", values, np.linalg.inv(MATRICES), values)
    found = jax.vmap(jax.vmap(linalg.gaussian_energy))(MATRICES, values)
    assert_allclose(found, wanted + np.linalg.slogdet(MATRICES)[1])
    check_grads(lambda r, v: linalg.gaussian_energy(r @ r.T, v), (ROOTS[0, 0], values[0, 0]), 1)


@pytest.mark.parametrize("size", [1, 2, 7])
def test_the_energys_gradient_whether_or_not_the_matrix_has_equal_halves(size, float64):
    root = np.random.default_rng(size).normal(size=(size, 9))
    matrix, values = root @ root.T, root[:, 0]
    duals = np.linalg.solve(matrix, values)
    found = jax.grad(linalg.gaussian_energy)(matrix, values)
    assert_allclose(found, np.linalg.inv(matrix) - np.outer(duals, duals), atol=1e-12)
