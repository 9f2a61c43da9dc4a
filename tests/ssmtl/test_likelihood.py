import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import ssmtl_jax as sj
from tests import oracle, problems

THETA = np.random.default_rng(1).normal(size=(3, 3))


@pytest.mark.parametrize("walk", [False, True])
@pytest.mark.parametrize("sizes", [(14, 23, 9), (90, 2, 1)])
def test_objective_matches_the_equations(float64, walk, sizes):
    options = {"walk": walk, "sizes": sizes, "labels": 40}
    wanted = oracle.log_likelihood(THETA, problems.for_oracle(**options))
    found = sj.log_posterior(problems.likelihood(**options), sj.SoftDP(), THETA)
    assert_allclose(found, wanted + oracle.log_soft_dp(THETA), rtol=1e-11)


def test_soft_counts_match_equation_16(float64):
    X, y, task, _ = problems.table(sizes=(14,))
    order = sj.make_tasks(X, y, task).order
    phi, b, signs = problems.for_oracle(sizes=(14,))[0]
    wanted = np.zeros((2, 14))
    for i in np.flatnonzero(signs):
        zeta = b[i] * expit(signs[i] * phi @ THETA[0])
        wanted[int(signs[i] > 0)] += zeta / zeta.sum()
    _, (counts,) = problems.likelihood(sizes=(14,)).e_step(THETA[:1])
    assert_allclose(counts[0, :, :14], wanted[:, order], atol=1e-12)


@pytest.mark.parametrize("use_walk", [False, True])
def test_padding_changes_neither_values_nor_gradients(float64, use_walk):
    X, y, task, _ = problems.table(sizes=(14, 50, 30))

    def evaluate(rows, theta, room):
        tasks = sj.make_tasks(X[rows], y[rows], task[rows])
        walk = sj.random_walk(tasks, X[rows]) if use_walk else None
        likelihood = sj.pnbc(tasks, sj.linear_basis(X[rows]), walk, max_labels=room)
        return jax.value_and_grad(likelihood.log_likelihood)(theta)

    value, slope = evaluate(task >= 0, THETA, 40)
    apart = [evaluate(task == t, THETA[[t]], None) for t in range(3)]
    assert_allclose(value, sum(v for v, _ in apart), rtol=1e-12)
    assert_allclose(slope, np.vstack([s for _, s in apart]), atol=1e-12)


def test_supervised_learning_touches_labeled_rows_only():
    X, y, task, _ = problems.table()
    poisoned = np.where(np.isnan(y)[:, None], np.nan, sj.linear_basis(X))
    found = sj.pnbc(sj.make_tasks(X, y, task), poisoned).log_likelihood(THETA)
    assert_allclose(found, oracle.log_likelihood(THETA, problems.for_oracle(walk=False)), rtol=1e-5)


def test_a_task_without_labels_adds_nothing():
    X, y, task, _ = problems.table()
    y[task == 1] = np.nan
    tasks = sj.make_tasks(X, y, task)
    for walk in (None, sj.random_walk(tasks, X)):
        slope = jax.grad(sj.pnbc(tasks, sj.linear_basis(X), walk).log_likelihood)(THETA)
        assert not slope[1].any()
        assert slope[0].all()


def test_huge_logits_stay_finite():
    value, slope = jax.value_and_grad(problems.likelihood().log_likelihood)(1e4 * THETA)
    assert np.isfinite(value)
    assert np.isfinite(slope).all()


def test_labels_in_another_coding_are_refused():
    X, y, task, truth = problems.table()
    with pytest.raises(ValueError, match="boolean, 0/1 or -1/"):
        sj.pnbc(sj.make_tasks(X, y, task), X, labels=truth + 1)


def test_predictions_follow_equations_3_and_5(float64):
    X, y, task, _ = problems.table()
    tasks, phi = sj.make_tasks(X, y, task), sj.linear_basis(X)
    base = expit(np.sum(phi * THETA[task], axis=1))
    smooth = [b @ base[task == t] for t, (_, b, _) in enumerate(problems.for_oracle())]
    assert_allclose(sj.predict(THETA, phi, task), base)
    walk = sj.random_walk(tasks, X, beta=0.8)
    assert_allclose(sj.predict(THETA, phi, task, walk), np.concatenate(smooth))
    with pytest.raises(ValueError, match="positions from 0 to 2"):
        sj.predict(THETA, phi, task + 1)
