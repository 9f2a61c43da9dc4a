import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import ssmtl_jax as sj
from tests import oracle


def random_priors(rng):
    root = rng.normal(size=(4, 4))
    return [
        sj.SoftDP(rng.uniform(0.05, 3), rng.uniform(0.5, 2, 4), rng.uniform(0.3, 2, (4, 4))),
        sj.Independent(rng.uniform(0.5, 2, 4)),
        sj.TaskCovariance(root @ root.T + np.eye(4)),
    ]


@given(st.integers(0, 999))
def test_densities_and_responsibilities_match_the_equations(seed):
    rng = np.random.default_rng(seed)
    theta, (dp, single, joint) = rng.normal(size=(4, 3)), random_priors(rng)
    terms = oracle.soft_dp_terms(theta, dp.alpha, dp.v, dp.eta)
    with jax.enable_x64():
        assert_allclose(dp.log_density(theta), oracle.log_soft_dp(theta, dp.alpha, dp.v, dp.eta))
        assert_allclose(dp.responsibilities(theta), terms / terms.sum(axis=1, keepdims=True))
        assert_allclose(single.log_density(theta), stats.norm.logpdf(theta.T, 0, single.v).sum())
        wanted = stats.multivariate_normal.logpdf(theta.T, cov=joint.covariance).sum()
        assert_allclose(joint.log_density(theta), wanted)


@pytest.mark.slow
@given(st.integers(0, 999), st.floats(0.01, 5))
def test_the_quadratic_bound_lies_below_each_prior(seed, reach):
    rng = np.random.default_rng(seed)
    theta, move = rng.normal(size=(4, 3)), reach * rng.normal(size=(4, 3))
    with jax.enable_x64():
        for prior in random_priors(rng):
            value, slope = jax.value_and_grad(prior.log_density)(theta)
            bound = value + np.sum(move * (slope - prior.coupling(theta) @ move / 2))
            assert bound <= prior.log_density(theta + move) + 1e-9
            # A coupling that is merely large would pass the line above.
            assert_allclose(-prior.coupling(theta) @ theta, slope, atol=1e-9)


@pytest.mark.parametrize("scale", [0, 1e-20, 1e4])
def test_soft_dp_is_finite_at_extreme_weights(scale):
    theta = (scale * np.random.default_rng(0).normal(size=(5, 40))).astype(np.float32)
    value, slope = jax.value_and_grad(sj.SoftDP().log_density)(theta)
    assert np.isfinite(value)
    assert np.isfinite(slope).all()


@pytest.mark.parametrize("count", [3, 1300])
def test_sharing_matrix(count):
    theta = 100 + np.random.default_rng(0).normal(size=(count, 3))
    wanted = np.exp(-np.sum((theta[:, None] - theta) ** 2, axis=2) / 2)
    assert_allclose(sj.sharing_matrix(theta), wanted, atol=2e-5)
