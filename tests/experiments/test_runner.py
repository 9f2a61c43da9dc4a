"""The runner, on a suite of one file that the tests edit."""

import dataclasses
import runpy
import sys
import types

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats

from experiments import suites
from experiments.compare import command, identity, pairs, publish, runner, scorecard
from experiments.compare.suite import Metric, find_suites

TOY = '''
import numpy as np
from experiments.compare.measures import coverage
from experiments.compare.suite import Metric, Suite, cases_of

SHRINKAGE = 0.5

def draw(level, trial, seed):
    rng = np.random.default_rng([seed, int(level), trial * (level != 3)])
    return level + rng.normal(size=40) / 100

def ours(y):
    print("ran ours")
    return y[:20].mean() + 0.1

def shrunk(value):
    """Halves it."""
    return SHRINKAGE * value

def halved(y):
    print("ran halved")
    return shrunk(y[:20].mean())

def zero(y):
    import scipy
    print("ran zero")
    return 0.0 if y[0] < 1.5 else None

def score(y, guess):
    return {"error": abs(y[20:].mean() - guess)} | coverage(guess - 1, guess + 1, y[20:])

SUITE = Suite(
    tuned=cases_of(draw, {"small, 1": 1, "small, 2": 2, "fixed": 3}),
    reported=cases_of(draw, {"unseen": 4}),
    quick=("small, 1", "small, 2", "fixed"),
    ours=ours,
    peers={"halved": halved, "zero": zero},
    score=score,
    metric=Metric("error", is_loss=True),
    trials=3,
)
'''


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs the command on the edited file, and gives the methods that ran, and the page."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("jax.clear_caches", lambda: None)

    def run(*arguments, edit=("", "")):
        assert edit[0] in TOY
        (path := tmp_path / "toy.py").write_text(TOY.replace(*edit))
        monkeypatch.setitem(sys.modules, "toy", module := types.ModuleType("toy"))
        exec(compile(path.read_text(), path, "exec"), vars(module))
        command.main([*arguments, "--released", "released.csv"], {"toy": module.SUITE})
        lines = capsys.readouterr().out.splitlines()
        ran = [line.removeprefix("ran ") for line in lines if line.startswith("ran ")]
        return ran, "\n".join(line for line in lines if not line.startswith("ran "))

    return run


ALL = {"ours", "halved", "zero"}


@pytest.mark.parametrize(
    ("edit", "again"),
    [
        (("Halves it.", "Another\nwording."), set()),
        (("+ 0.1", "+ 0.2"), {"ours"}),
        (("SHRINKAGE = 0.5", "SHRINKAGE = 0.6"), {"halved"}),
        (("SHRINKAGE * value", "SHRINKAGE * value + 1"), {"halved"}),
        (("/ 100", "/ 50"), ALL),
        (('2": 2', '2": 2.5'), ALL),
        (("guess + 1", "guess + 2"), ALL),
    ],
)
def test_an_edit_runs_again_just_what_it_can_change(run, edit, again):
    assert set(run("--scorecard", "--jobs=1")[0]) == ALL
    assert set(run("--scorecard", "--jobs=1", edit=edit)[0]) == again


def test_so_does_a_new_package_or_library(run, monkeypatch):
    run("--scorecard", "--jobs=1")
    monkeypatch.setattr(runner, "package_digest", lambda: "changed")
    assert set(run("--scorecard", "--jobs=1")[0]) == {"ours"}
    version = identity._version
    monkeypatch.setattr(identity, "_version", lambda name: version(name) + "b" * (name == "scipy"))
    assert set(run("--scorecard", "--jobs=1")[0]) == {"zero"}


def test_a_stopped_run_resumes(run, monkeypatch):
    measure, left = runner.measure, iter(range(4))

    def stopping(*arguments):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return measure(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(runner, "measure", stopping)
        run("--data", "small")
    # Both runs together: two cases, three draws and three methods.
    assert len(run("--data", "small")[0]) == 18


def test_the_scorecard_marks_steady_changes_and_pairs_only_like_with_like(run):
    _, page = run("--scorecard", "--jobs=1", "--as-release", "1e5")
    assert "The release is 1e5" in page
    assert "unseen" not in page
    assert "Worse than the release: none.\nBetter: none." in page

    # On a new checkout, the stored peers need not run. One draw cannot show that a gap is steady.
    ran, page = run("--scorecard", "--jobs=1", "--store=new", edit=("+ 0.1", "+ 0.2"))
    assert "halved" not in ran
    assert "Worse than the release: toy (small, 1), toy (small, 2), toy (all)." in page
    assert "Better: toy (small, 1)" in run("--scorecard", "--jobs=1", edit=("+ 0.1", "+ 0.05"))[1]
    noisy = "+ 0.1", "+ 0.1 + y[1] - y[2]"
    assert "toy (small" not in run("--scorecard", "--jobs=1", edit=noisy)[1]

    _, page = run("--scorecard", "--jobs=1", edit=('2": 2', '2": 2.5'))
    assert page.count("this score: toy (small, 2).") == 1
    with pytest.raises(ValueError, match="no case 'unseen'"):
        run("--scorecard", "--data", "unseen")


def test_storing_some_cases_keeps_the_others(run, tmp_path):
    run("--scorecard", "--jobs=1", "--as-release", "old")
    run("--scorecard", "--jobs=1", "--as-release", "new", "--data", "fixed")
    stored = scorecard.read_released(tmp_path / "released.csv")
    assert stored.groupby("case").release.agg(set).to_dict() == {
        "fixed": {"new"},
        "small, 1": {"old"},
        "small, 2": {"old"},
    }


def test_publishing_rewrites_only_the_suites_own_place(run, tmp_path):
    (tmp_path / "docs").mkdir()
    (page := tmp_path / "docs/comparisons.md").write_text("# Before\n\n| Other |\n\nAfter.\n")
    run("--publish", "docs")
    own = tmp_path / "docs/scores/toy.md"
    own.write_text(own.read_text("utf-8").replace("# Toy", "# Renamed\n\nA method \\1."), "utf-8")
    run("--publish", "docs", "--trials=2")
    before, _, other, row, _, after = page.read_text("utf-8").splitlines()
    assert (before, other, after) == ("# Before", "| Other |", "After.")
    assert row.startswith("| [Renamed](scores/toy.md) | ")
    assert "; ahead in " in row.split(" | ")[3]
    text = own.read_text("utf-8")
    assert text.startswith(f"# Renamed\n\nA method \\1.\n\n{publish.SCORES}")
    reported, tuned = text.split("**Tuned on**")
    assert ("| unseen | 2 |" in reported, "unseen" in tuned) == (True, False)
    assert "| fixed | 1 |" in tuned
    assert text.count("`make publish ONLY=toy TRIALS=2 SEED=0`") == text.count("`make") == 1
    assert f"numpy {np.__version__}" in text
    assert (tmp_path / "docs/figures/toy.png").exists()
    with pytest.raises(SystemExit):
        run("--publish", "docs", "--data", "fixed")


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ((" | coverage(guess - 1, guess + 1, y[20:])", ""), "coverage or calibration"),
        (("+ 0.1", "+ np.nan"), "not finite"),
    ],
)
def test_a_missing_figure_is_an_error(run, edit, cause):
    with pytest.raises(RuntimeError, match="'ours' failed on draw 0 of toy: small, 1") as caught:
        run(edit=edit)
    assert cause in str(caught.value.__cause__)


def test_gaps_are_paired_by_draw():
    ours, other = pd.Series([2, 4.5, 6.2], [*"abc"]), pd.Series([3, 1, 2, 9], [*"cabd"])
    gap = pairs.paired(Metric("skill"), ours, other)
    assert_allclose(gap.interval[1:], stats.ttest_rel(ours, [1, 2, 3]).confidence_interval())
    ratio = pairs.paired(Metric("error", is_loss=True, has_units=True), ours, other)
    assert (ratio.size, ratio.verdict) == (f"×{12.7 / 6:.3f}", "WORSE")


def test_any_change_to_the_data_changes_its_name():
    frame, big = pd.DataFrame({"a": [1.0, 2.0], "b": ["x", "y"]}), np.zeros(5000)
    values = [frame, frame[::-1], frame.assign(b="x"), big, big.reshape(2, -1), np.eye(5000)[2500]]
    values += [sparse.eye_array(3, k=k) for k in (0, 1)] + [[[1], 2], [[1, 2]]]
    assert len({identity.Identity(value).digest for value in values}) == len(values)
    assert identity.Identity(frame.copy()).digest == identity.Identity(frame).digest


def test_a_new_file_is_a_suite(tmp_path, monkeypatch):
    (tmp_path / "new_one.py").write_text(TOY)
    monkeypatch.setattr(suites, "__path__", [*suites.__path__, str(tmp_path)])
    suite = find_suites()["new-one"]
    with pytest.raises(ValueError, match="must name some tuned cases"):
        dataclasses.replace(suite, quick=("unseen",))


@pytest.mark.parametrize(("name", "suite"), find_suites().items(), ids=list(find_suites()))
def test_each_suite_has_reported_cases_a_place_in_the_docs_and_stored_figures(name, suite):
    assert suite.reported
    assert publish.SCORES in (publish.DOCS / f"scores/{name}.md").read_text("utf-8")
    assert f"](scores/{name}.md) |" in (publish.DOCS / "comparisons.md").read_text("utf-8")
    stored = scorecard.read_released(scorecard.RELEASED).query("suite == @name")
    is_new = name in ("effects", "highest", "means")  # The release lacks what these ask for.
    assert set(() if is_new else suite.quick) <= set(stored.case) <= set(suite.tuned)
    for peer in suite.peers.values():
        borrowed = "".join(identity.Identity(peer, suite.score).borrowed)
        assert "class Adaptive" not in borrowed


def test_the_groups_command_passes_on_its_options(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["run", "--seed", "1", "--data", "nothing"])
    with pytest.raises(SystemExit, match=r"no case 'nothing'.*remifentanil"):
        runpy.run_module("experiments.groups.run", run_name="__main__")
