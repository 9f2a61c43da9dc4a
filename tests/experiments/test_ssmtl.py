import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import io
from scipy.spatial.distance import pdist
from sklearn.datasets import load_digits

import ssmtl_jax as sj
from experiments import records
from experiments.bench import numpy_table_one
from experiments.intervals import Interval
from experiments.ssmtl import landmine, protocol, report
from ssmtl_jax.datasets import Dataset, load_landmine, make_six_tasks
from tests import problems
from tests.datasets.test_matfile import cells


@pytest.mark.slow
def test_the_protocol_on_a_mat_file_resumes_and_keeps_settings_apart(tmp_path, monkeypatch):
    data = make_six_tasks(30)
    parts = {"A": data.X, "b": data.y}
    contents = {k: cells([v[data.task == t] for t in (1, 2, 4)]) for k, v in parts.items()}
    io.savemat(tmp_path / "own.mat", contents)

    def run(out, *more):
        names = ["--features-name", "A", "--labels-name", "b", "--labels", "4", "8"]
        landmine.main(["--mat", str(tmp_path / "own.mat"), "--out", str(out), *names, *more])
        return pd.read_csv(out / "auc.csv", dtype={"semi_supervised": str})

    whole = run(tmp_path / "whole", "--trials", "3")
    assert list(whole) == ["basis", "prior", "semi_supervised", "labels", "trial", "auc"]
    assert len(whole) == 12 * 2 * 3
    assert set(whole.semi_supervised) == {"true", "false"}
    assert "Unlabeled rows help:" in (tmp_path / "whole/report.md").read_text()

    original, finished = protocol.Problem.run, []

    def interrupted(self, variants, labels, trials, device):
        if trials[0] == 2:
            raise KeyboardInterrupt
        return original(self, variants, labels, trials, device)

    def counted(self, variants, labels, trials, device):
        finished.extend(trials)
        return original(self, variants, labels, trials, device)

    monkeypatch.setattr(protocol.Problem, "run", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "parts", "--trials", "3")
    monkeypatch.setattr(protocol.Problem, "run", counted)
    pd.testing.assert_frame_equal(run(tmp_path / "parts", "--trials", "3"), whole)
    assert set(finished) == {2}
    assert not run(tmp_path / "parts", "--trials", "3", "--seed", "1").equals(whole)


def test_a_failed_write_keeps_the_old_file(tmp_path):
    records.write_text(tmp_path / "a.txt", "old")
    with pytest.raises(UnicodeEncodeError):
        records.write_text(tmp_path / "a.txt", "\ud800")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_verdicts():
    above, across, below = Interval(2, 1, 3), Interval(0, -1, 1), Interval(-2, -3, -1)
    assert report.verdict([above, above]) == "holds"
    assert report.verdict([above, below]) == "holds in part"
    assert report.verdict([above, below], every=True) == "does not hold"
    assert report.verdict([across]) == "undecided"


def test_the_numpy_baseline_finds_the_same_mode():
    problem = problems.for_oracle()
    weights, _ = numpy_table_one.fit(
        [phi for phi, _, _ in problem],
        [y[y != 0] > 0 for _, _, y in problem],
        [b[y != 0] for _, b, y in problem],
    )
    assert_allclose(weights, sj.fit(problems.likelihood(), sj.SoftDP()).params, atol=2e-3)


@pytest.mark.slow
def test_the_simulated_tasks_fall_into_their_groups(tmp_path):
    run = protocol.run(
        make_six_tasks(), [20], 5, tmp_path, protocol.Settings(), [protocol.PROPOSED]
    )
    within, between = report.group_sharing(run.sharing[20], (range(3), range(3, 6)))
    assert min(map(np.mean, within)) > 1.5 * between.mean()
    assert run.table.auc.mean() > 0.93


@pytest.mark.slow
def test_the_walk_helps_on_digits():
    X, digit = load_digits(return_X_y=True)
    data = Dataset(X, (digit >= 5).astype(int), np.zeros(len(X), int))
    tasks, width = sj.make_tasks(X, data.y), 2 * (np.median(pdist(X)) / 3) ** 2
    options = {"num_centres": 100, "width": width, "centres": "kmeans"}
    features = sj.rbf_basis(jax.random.key(0), tasks, X, **options)(X)

    def score(walk, mask):
        result = sj.fit(sj.pnbc(tasks, features, walk, labeled=mask), sj.Independent(3.0))
        return sj.auc(sj.predict(result.params, features, tasks.index, walk), data.y, ~mask)

    walk, masks = sj.random_walk(tasks, X), [data.draw_labeled(20, seed) for seed in range(20)]
    without, with_walk = (np.mean([score(w, mask) for mask in masks]) for w in (None, walk))
    print(f"AUC {without:.3f} without the walk, {with_walk:.3f} with it")
    assert with_walk - without > 0.01


@pytest.mark.data("landmine")
@pytest.mark.parametrize("trials", [1, pytest.param(4, marks=pytest.mark.slow)])
def test_landmine_sharing_beats_single_tasks_and_finds_the_terrains(trials, tmp_path):
    single = protocol.PROPOSED._replace(prior="independent")
    variants = [protocol.PROPOSED, single]
    run = protocol.run(load_landmine(), [140], trials, tmp_path, protocol.Settings(), variants)
    assert (run.auc(protocol.PROPOSED, 140) > run.auc(single, 140)).all()
    within, between = report.group_sharing(run.sharing[140], landmine.TERRAINS)
    assert np.mean(within) > between.mean()
    if trials > 1:  # One draw can split a terrain in two.
        assert min(map(np.mean, within)) > 1.5 * between.mean()
