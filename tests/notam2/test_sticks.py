import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from ssmtl_jax.notam2.modelling import sticks

PAIR = {(v + 1, w + 1): n for n, (w, v) in enumerate(zip(*np.tril_indices(4), strict=True))}


@pytest.mark.parametrize("alpha", [0.1, 1.0, 3.0])
@pytest.mark.slow
def test_tie_frequencies(alpha, optimized):
    count = 400_000

    def draw(key):
        stick_key, choice_key = jax.random.split(key)
        xi = jax.random.exponential(stick_key, (4, 159))
        return jax.random.categorical(choice_key, sticks.log_weights(alpha, xi))

    z = np.asarray(jax.lax.map(draw, jax.random.split(jax.random.key(0), count), batch_size=500))

    def tie(a, b):
        return z[:, PAIR[a]] == z[:, PAIR[b]]

    m1, m2, m3 = np.cumprod([k / (alpha + k) for k in (1, 2, 3)])
    shared = 1 / ((alpha + 1) * (alpha + 2) - 1)
    cases = [
        (tie((1, 2), (1, 3)), shared),
        (tie((1, 1), (2, 2)), shared),
        (tie((1, 2), (3, 4)), 1 / (2 * (alpha + 1) ** 2 - 1)),
        (tie((1, 1), (1, 2)), m1 * m3 / (m2 + m1**2 - m1 * m3)),
        (tie((1, 1), (2, 3)), m1**2 * m2 / (m2 + m1**2 - m1**2 * m2)),
        (tie((1, 2), (3, 4))[tie((1, 4), (3, 4))], m2 * (2 - m2) / (3 - m1**2 - 2 * m2 + m2**2)),
    ]
    for ties, exact in cases:
        assert abs(ties.mean() - exact) < 0.005 * np.sqrt(400_000 / count)


@pytest.mark.parametrize("alpha", [1e-4, 0.1, 50.0])
def test_float32_weights_sum_to_one_with_finite_gradients(alpha):
    xi = np.random.default_rng(0).exponential(size=(3, 19)).astype(np.float32)
    assert_allclose(np.exp(sticks.log_weights(alpha, xi)).sum(axis=1), 1, rtol=1e-5)
    assert np.isfinite(jax.grad(lambda xi: sticks.log_weights(alpha, xi).sum())(xi)).all()


@pytest.mark.slow
def test_resampling_leaves_the_prior_as_it_is():
    def one(key):
        keys = jax.random.split(key, 4)
        alpha, xi = jax.random.exponential(keys[0]), jax.random.exponential(keys[1], (3, 4))
        choices = jax.random.categorical(keys[2], sticks.log_weights(alpha, xi))
        return alpha, *sticks.resample(keys[3], alpha, xi, choices)

    old, alpha, xi = jax.jit(jax.vmap(one))(jax.random.split(jax.random.key(0), 20_000))
    assert np.corrcoef(old, alpha)[0, 1] < 0.8
    for values in (alpha, xi[:, 0, 0], xi[:, 2, 3]):
        assert stats.kstest(values, "expon").pvalue > 1e-3
