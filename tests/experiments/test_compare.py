import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt

from experiments.compare import dp_mixture, peers, scoreboard
from experiments.compare.data import Problem
from ssmtl_jax.datasets import Dataset
from tests import problems


def test_the_dp_mixture_climbs_its_bound_and_finds_two_clusters():
    rng = np.random.default_rng(0)
    x, task = rng.normal(size=(240, 3)), np.repeat(range(8), 30)
    y = (x[:, 0] * (-1) ** task + 0.3 * rng.normal(size=240) > 0).astype(int)
    mixture = dp_mixture.fit(x, y, task, rng.dirichlet(np.ones(5), 8), 4.0)
    assert np.diff(mixture.bounds).min() > -1e-9
    clusters = mixture.memberships.argmax(axis=1)
    assert not set(clusters[::2]) & set(clusters[1::2])
    assert np.mean((mixture.predict(x, task) > 0.5) == y) > 0.85


@pytest.mark.parametrize("method", [m for m in peers.METHODS if m not in ("Poisson", "Laplace")])
def test_each_method_learns_and_never_sees_a_hidden_label(method):
    X, y, task, truth = problems.table(sizes=(30, 25, 28), labels=8)
    labeled, problem = ~np.isnan(y), Problem("", Dataset(X, truth.astype(int), task))
    scores = peers.run(method, problem, labeled)
    assert problem.aucs(scores, ~labeled).mean() > 0.7
    scrambled = Problem("", Dataset(X, np.where(labeled, truth, ~truth).astype(int), task))
    assert (peers.run(method, scrambled, labeled) == scores).all()


def test_the_report_pairs_ours_with_the_best_peer():
    aucs = {"adaptive": [0.8, 0.9], "per-task logistic": [0.5, 0.6], "pooled logistic": [0.7, 0.8]}
    shared = {"data": "toy", "labels": 5, "log_loss": 0.5, "seconds": 1.0, "skipped": 1}
    table = pd.DataFrame(
        shared | {"method": m, "trial": t, "auc": a} for m in aucs for t, a in enumerate(aucs[m])
    )
    assert "| toy, 5 | 0.850 | pooled logistic | +0.100 [+0.100, +0.100] |" in scoreboard.report(
        table
    )
    assert len(scoreboard.figure(table).axes) == 3
    plt.close("all")
