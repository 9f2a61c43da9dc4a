import jax
import numpy as np
import numpyro
import pytest
from numpy.testing import assert_allclose
from numpyro import distributions as dist
from numpyro.infer import MCMC, NUTS
from scipy import stats
from scipy.special import expit, logsumexp

import ssmtl_jax as sj
from ssmtl_jax.adaptive.candidates import Candidate, fit_candidate, posterior
from ssmtl_jax.adaptive.gaussian import LinearPrior, Rows

LOADINGS = np.array([[0.8, 0.3], [0.7, -0.4], [-0.5, 0.1], [0.6, 0.6]])
PRIOR = LinearPrior(LOADINGS, scale=1.5)
COVARIANCE = LOADINGS @ LOADINGS.T + np.diag(PRIOR.own_variance)


def problem(each=25):
    """Three tasks with labels and a fourth without."""
    rng = np.random.default_rng(0)
    task = np.r_[np.repeat(range(3), each), 3]
    x = rng.normal(size=(len(task), 2)) / 2**0.5
    y = np.where(task < 3, rng.random(len(task)) < expit(x @ [1.5, -1] * (1.5 - task)), np.nan)
    return sj.make_tasks(x, y, task)


def fit(tasks, in_label_space):
    own = tasks.subset(tasks.labeled)
    blank, rows = Candidate("linear", "rows", 1, 1.5, in_label_space), Rows(own.features, own.index)
    found = fit_candidate(blank, PRIOR, rows, own, own.labels[None] > 0, np.zeros(1), None)
    gaussian = posterior(found, PRIOR, rows, own.labels > 0, 0, found.logits[0])
    return found, gaussian.at(Rows(tasks.features, tasks.index))


def flat_design(tasks):
    return (np.eye(4)[tasks.index][..., None] * PRIOR.design(tasks.features)[:, None]).reshape(
        -1, 12
    )


@pytest.mark.parametrize("in_label_space", [False, True])
def test_both_spaces_match_the_dense_laplace_approximation(in_label_space):
    tasks, prior = problem(), sj.TaskCovariance(COVARIANCE)
    likelihood = sj.pnbc(tasks, PRIOR.design(tasks.features))
    dense = sj.laplace(likelihood, prior, sj.fit(likelihood, prior).params)
    found, logits = fit(tasks, in_label_space)
    design = flat_design(tasks)
    covariance = design @ dense.covariance.reshape(12, 12) @ design.T
    assert found.converged
    assert_allclose(found.log_evidence, dense.log_evidence, atol=2e-3)
    assert_allclose(logits.mean, design @ dense.mean.ravel(), atol=1e-3)
    assert_allclose(logits.variance, covariance.diagonal(), rtol=2e-3)
    assert_allclose(logits.covariance(), covariance, atol=2e-3)


def test_laplace_agrees_with_nuts():
    tasks = problem()
    design = flat_design(tasks)

    def model():
        weights = numpyro.sample(
            "weights", dist.MultivariateNormal(0, np.kron(COVARIANCE, np.eye(3)))
        )
        numpyro.sample("y", dist.Bernoulli(logits=design[:-1] @ weights), obs=tasks.labels[:-1])

    mcmc = MCMC(NUTS(model), num_warmup=500, num_samples=8000, progress_bar=False)
    mcmc.run(jax.random.key(0))
    sampled, (_, logits) = mcmc.get_samples()["weights"] @ design.T, fit(tasks, False)
    shift = np.abs(sampled.mean(axis=0) - logits.mean) / sampled.std(axis=0)
    ratio = np.sqrt(logits.variance) / sampled.std(axis=0)
    print(f"largest shift {shift.max():.2f} sd; sd ratios {ratio.min():.2f} to {ratio.max():.2f}")
    assert shift.max() < 0.3
    assert_allclose(ratio, 1, atol=0.1)


def test_evidence_agrees_with_simple_monte_carlo():
    tasks = problem(each=6)
    draws = stats.multivariate_normal.rvs(
        cov=np.kron(COVARIANCE, np.eye(3)), size=200_000, random_state=0
    )
    margins = draws @ flat_design(tasks)[:-1].T * (2 * tasks.labels[:-1] - 1)
    wanted = logsumexp(np.log(expit(margins)).sum(axis=1)) - np.log(len(draws))
    assert_allclose(fit(tasks, False)[0].log_evidence, wanted, atol=0.2)


def test_leaving_one_out_agrees_with_refitting():
    tasks = problem()
    found, _ = fit(tasks, False)
    for row in (0, 30, 60):
        hidden = sj.make_tasks(
            tasks.features,
            tasks.labels,
            tasks.index,
            labeled=tasks.labeled & (np.arange(76) != row),
        )
        mean, variance, _ = fit(hidden, False)[1]
        assert_allclose(
            found.loo_log_odds[0, row],
            mean[row] / np.sqrt(1 + np.pi * variance[row] / 8),
            atol=0.03,
        )
