import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

from ssmtl_jax.features.counts import fit_unary_code

KEY = jax.random.key(0)


def fit(x, num_rows=1):
    return fit_unary_code(KEY, x, np.arange(x.shape[1]), num_rows)


def overlaps(features):
    products = features @ features.T
    return products / (products.diagonal() + products.diagonal()[:, None] - products)


def min_max(x):
    return np.minimum(x[:, None], x).sum(axis=2) / np.maximum(x[:, None], x).sum(axis=2)


@given(st.integers(0, 999), st.floats(0.3, 1.5))
def test_products_give_the_min_max_kernel_in_any_units(seed, rate):
    rng = np.random.default_rng(seed)
    x = rng.poisson(rate, (30, 70)).astype(float)
    x[0], x[1:4] = 1, np.arange(70) % 3 == np.c_[:3]
    for table in (x, sparse.csr_array(x * rng.lognormal(0, 3, 70))):
        assert_allclose(overlaps(fit(table).digits(table)), min_max(x), atol=1e-9)


def test_shared_places_keep_it_close():
    rng = np.random.default_rng(0)
    x = rng.poisson(3 / np.arange(1, 901) ** 0.7, (80, 900)).astype(float)
    code = fit(x, num_rows=10**6)
    assert code.width == 256 < len(code.sources) / 3
    assert np.abs(overlaps(code.digits(x[:, code.columns])) - min_max(x)).mean() < 0.03


def test_only_many_columns_of_counts_have_a_code():
    x = np.random.default_rng(0).poisson(1, (50, 80)).astype(float)
    assert fit(x[:, :40]) is fit(x - 1) is fit(x + 1) is None
    x[:, 0], x[3, 1] = -x[:, 0], np.nan
    code = fit(x)
    assert 0 not in code.columns
    assert np.isfinite(code.digits(x[:, code.columns])).all()
