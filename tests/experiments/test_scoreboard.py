import numpy as np
import pytest

from experiments.suites.scoreboard import SUITE, dp_mixture
from experiments.suites.scoreboard.cases import Draw, Problem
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


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("method", [m for m in SUITE.methods if m not in ("Poisson", "Laplace")])
def test_each_method_learns_and_never_sees_a_hidden_label(method):
    X, y, task, truth = problems.table(sizes=(30, 25, 28), labels=8)
    labeled, problem = ~np.isnan(y), Problem("", Dataset(X, truth.astype(int), task))
    scores = SUITE.methods[method](Draw(problem, labeled)).value
    assert problem.aucs(scores, ~labeled).mean() > 0.7
    scrambled = Problem("", Dataset(X, np.where(labeled, truth, ~truth).astype(int), task))
    assert (SUITE.methods[method](Draw(scrambled, labeled)).value == scores).all()
