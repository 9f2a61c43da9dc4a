"""The variance between few groups, against its posterior mean by quadrature and by NUTS."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpy.testing import assert_allclose
from numpyro import distributions as dist
from scipy import stats
from scipy.special import softmax

from ssmtl_jax.adaptive import additive
from ssmtl_jax.adaptive.additive.prior.covariance import OWN
from ssmtl_jax.adaptive.additive.prior.terms import named_term
from ssmtl_jax.adaptive.level_doubt import with_level_doubt


@pytest.fixture(scope="module")
def six_groups():
    rng, task = np.random.default_rng(0), np.arange(48) % 6
    x = rng.normal(size=(48, 1)).astype(np.float32)
    y = 0.5 * x[:, 0] + 0.7 * rng.normal(size=6)[task] + rng.normal(0, 0.5, 48)
    rows, sources = additive.from_features(x, task, 6)
    labels = additive.Labels(rows, jnp.array(y), jnp.ones(48), jnp.zeros(48))
    terms = [
        named_term("constant", (0.5, 0.3, 0), additive.Config()),
        additive.Term(additive.Linear()),
    ]
    return labels, additive.fit(labels, sources, additive.Gaussian(), terms=terms)


def with_scales(state, log_scales):
    return dataclasses.replace(
        state, covariance=dataclasses.replace(state.covariance, log_scales=log_scales)
    )


def widened(labels, state):
    return with_level_doubt(state.covariance, labels.rows, state.sites).variances[0, OWN]


def test_it_is_the_posterior_mean_with_all_else_held(six_groups):
    labels, state = six_groups
    start, noise = jnp.array(state.covariance.log_scales), np.diag(1 / state.sites.precision[0])
    log_chances, variances = [], []
    for change in np.linspace(-3, 3, 41):
        moved = with_scales(state, start.at[0, OWN].add(change))
        kernel = np.array(moved.covariance(labels.rows, labels.rows), float) + noise
        log_chances.append(
            stats.multivariate_normal.logpdf(labels.y, cov=kernel) + moved.log_prior()
        )
        variances.append(moved.covariance.variances[0, OWN])
    assert_allclose(widened(labels, state), softmax(log_chances) @ variances, rtol=0.01)


@pytest.mark.slow
def test_a_new_groups_spread_is_near_that_under_nuts(six_groups):
    labels, state = six_groups

    def posterior():
        flat = dist.ImproperUniform(dist.constraints.real, (), state.covariance.log_scales.shape)
        log_noise = numpyro.sample("log_noise", dist.ImproperUniform(dist.constraints.real, (), ()))
        moved = with_scales(state, numpyro.sample("log_scales", flat))
        moved = moved.with_hyperparameters({"family": {"log_noise": log_noise}})
        numpyro.factor("labels", additive.log_evidence(labels, moved) + moved.log_prior())
        numpyro.deterministic("variance", moved.covariance.variances[0, OWN])

    chain = numpyro.infer.MCMC(
        numpyro.infer.NUTS(posterior), num_warmup=500, num_samples=4000, progress_bar=False
    )
    chain.run(jax.random.key(0))
    variances = (
        state.covariance.variances[0, OWN],
        widened(labels, state),
        chain.get_samples()["variance"].mean(),
    )
    mode, ours, truth = np.sqrt(variances)
    print(f"Deviation between groups: mode {mode:.3f}, ours {ours:.3f}, NUTS {truth:.3f}")
    assert abs(ours - truth) < min(0.07 * truth, abs(mode - truth) / 2)
