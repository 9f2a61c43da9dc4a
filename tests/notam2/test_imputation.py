import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import ssmtl_jax as sj
from ssmtl_jax import notam2


def scale(X, views, train=None):
    def read(table):
        return sj.make_tasks(table, task=np.zeros(table.shape[0], int), allow_nan=True)

    scaler = notam2.fit_view_scaler(read(X if train is None else train), views)
    return scaler, scaler(read(X))


@pytest.mark.parametrize("seed", range(3))
def test_gaps_follow_the_gaussian_that_made_the_rows(seed):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(5, 5)) + 2 * np.eye(5)
    covariance, X = root @ root.T, rng.normal(size=(3000, 5)) @ root.T
    lacks = X[:, 4] > 0.5  # Those that have the view are no fair sample of it.
    X[lacks, :2] = X[(rng.random(3000) < 0.1) & ~lacks, 3] = np.nan
    scaler, scaled = scale(X, [[0, 1], [2, 3, 4]])
    units, centre = scaler.scales[0], scaler.means[0]

    gain = covariance[:2, 2:] @ np.linalg.inv(covariance[2:, 2:])
    left = covariance[:2, :2] - gain @ covariance[2:, :2]
    filled = centre + units * scaled.times(np.eye(5))[lacks, :2]
    assert np.std(filled - X[lacks, 2:] @ gain.T) < 0.15 * np.sqrt(left.diagonal().mean())
    assert_allclose(scaled.unknown[lacks, 0], np.sum(left.diagonal() / units**2), rtol=0.1)
    weights = np.r_[units, 0, 0, 0][:, None]
    assert_allclose(scaled.variance(weights)[lacks], left.sum(), rtol=0.15)
    assert not scaled.unknown[~np.isnan(X).any(axis=1)].any()


@pytest.mark.parametrize("is_text", [False, True])
@pytest.mark.parametrize("link", [0, 1])
def test_wide_views_own_up_to_their_error_on_new_rows(is_text, link):
    rng = np.random.default_rng(0)
    topics = rng.normal(size=(600, 3)) @ rng.normal(size=(3, 400))
    X = rng.poisson(0.02 * np.exp(link * topics.clip(-3, 3))) if is_text else None
    X = 1.0 * X if is_text else link * topics + rng.normal(size=topics.shape)
    hidden, form = X[300:].copy(), sparse.csr_array if is_text else np.asarray
    hidden[:, :200], views = np.nan, [range(200), range(200, 400)]
    truth, scaled = (scale(form(own), views, form(X[:300]))[1] for own in (X[300:], hidden))
    error, with_mean = (
        np.mean(np.sum((own.times(np.eye(400)) - truth.times(np.eye(400))) ** 2, axis=1))
        for own in (scaled, scaled.inferred(False))
    )
    is_strong = link and not is_text
    # The imputer shrinks correlations. Where they are strong, it errs 13 to 17% less than claimed.
    claimed = scaled.unknown.sum(axis=1).mean()
    assert error == pytest.approx(claimed, rel=0.2 if is_strong else 0.15)
    assert error < (1 if link else 1.1) * with_mean
    # Linked counts this sparse cannot reach 0.46: ten times the rows leave an error of 0.47.
    assert error < (0.46 if is_strong else 0.57)  # The view's mean would give 0.5.
