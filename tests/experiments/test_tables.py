import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from numpy.testing import assert_allclose

from experiments.tables import data, run


def test_a_draw_labels_its_share_of_each_task():
    table = data.load(data.SOURCES["contraception"])
    sizes, labeled = np.bincount(table.task), table.draw(0, 0)
    assert np.bincount(table.task, labeled).tolist() == np.minimum(10, np.ceil(sizes / 2)).tolist()
    assert (labeled != table.draw(1, 0)).any()
    assert not {"woman", "use", "district", "rownames"} & set(table.X)


@pytest.mark.parametrize(
    ("kind", "y", "predicted", "skill"),
    [
        ("real", [0, 2], [0.5, 1.5], 0.75),
        ("count", [0, 2], [0.5, 2], 1 - 1 / (4 * np.log(2))),
        ("multiclass", [0, 2], [[0, 1, 0], [0, 0, 1]], -1),
        ("ordinal", [0, 2], [[0, 1, 0], [0, 0, 1]], 0),
    ],
)
def test_skill_by_hand(kind, y, predicted, skill):
    table = data.Table(data.Source("", "", "", kind, 1), pd.DataFrame(), np.array(y), np.zeros(2))
    assert_allclose(table.skill(np.array(predicted), np.ones(2, bool)), skill, atol=1e-9)


def test_the_report_on_a_real_table(tmp_path, monkeypatch):
    monkeypatch.setitem(
        data.SOURCES, "sleep", data.Source("lme4/sleepstudy", "Subject", "Reaction", "real", 3)
    )
    scores = run.run(["sleep"], [run.OURS, "linear"], 2, 0, tmp_path)
    assert scores.skill.between(0.4, 0.9).all()
    assert "| sleep (real) |" in run.report(scores)
    plt.close(run.figure(scores))


def test_calibration_by_hand_and_in_the_report():
    y, chance = np.arange(40) % 2, np.repeat([0.4, 0.8], 20) + 1e-9 * np.arange(40)
    table = data.Table(data.Source("", "", "", "binary", 1), pd.DataFrame(), y, np.zeros(40))
    gap = table.miscalibration(np.c_[1 - chance, chance], np.ones(40, bool))
    assert_allclose(gap, (0.1 + 0.3) / 2, atol=1e-6)
    scores = pd.DataFrame(
        [("vote", run.OURS, 0.1), ("vote", run.OURS, 0.2), ("vote", "trees", 0.3)]
        + [("exam", run.OURS, np.nan)],
        columns=["table", "method", "miscalibration"],
    )
    assert run.calibration(scores).splitlines()[2:] == ["| vote | 0.150 |  | 0.300 |  |  |"]
