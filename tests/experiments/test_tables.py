import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from experiments.compare import measures, runner
from experiments.suites.tables import SUITE, cases


def test_a_draw_labels_its_share_of_each_task():
    table = cases.load(cases.TUNED["contraception"])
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
    table = cases.Table(cases.Source("", "", "", kind, 1), pd.DataFrame(), np.array(y), np.zeros(2))
    assert_allclose(table.skill(np.array(predicted), np.ones(2, bool)), skill, atol=1e-9)


def test_the_suite_on_a_real_table():
    draw = cases.draw(cases.Source("lme4/sleepstudy", "Subject", "Reaction", "real", 3), 0, 0)
    ours, linear = (runner.measure(SUITE, method, draw) for method in ("ours", "linear"))
    assert 0.4 < min(ours["skill"], linear["skill"]) < 0.9
    assert 0.75 < ours["coverage"] < 1


def test_calibration_and_coverage_by_hand():
    y, chance = np.arange(40) % 2, np.repeat([0.4, 0.8], 20) + 1e-9 * np.arange(40)
    for given in chance, np.c_[1 - chance, chance]:
        assert_allclose(measures.calibration(given, y)["calibration error"], 0.2, atol=1e-6)
    assert measures.coverage(1, 2, np.arange(4)) == {"coverage": 0.5}
