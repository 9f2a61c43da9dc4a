"""What users stored with a release still opens, and does what it did. Never edit the fixtures."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import ssmtl_jax as sj
from tests.marks import slow
from tests.released import format_1

FOLDER = Path(__file__).with_name("050e196")
RECORDED = dict(np.load(FOLDER / "recorded.npz"))
FILES = sorted(path.name for path in FOLDER.iterdir() if path.suffix in (".ssmtl", ".pickle"))

pytestmark = pytest.mark.filterwarnings("ignore:Trying to unpickle")


def read(file):
    path = FOLDER / file
    stored = sj.load(path) if path.suffix == ".ssmtl" else pickle.loads(path.read_bytes())
    return stored, *format_1.read_table(RECORDED, file.split("-")[0])


def assert_as_recorded(stored, file, X, task):
    look = format_1.functional if isinstance(stored, dict) else format_1.estimator
    seen, prefix = look(stored, X, task), file.split(".")[0] + "."
    recorded = {k.removeprefix(prefix): v for k, v in RECORDED.items() if k.startswith(prefix)}
    assert seen.keys() == recorded.keys()
    for name, wanted in recorded.items():
        if prefix == "classes-notam2." and name == "intervals":
            # They could leave out its probabilities, which was a fault.
            chances = seen["probabilities"]
            assert ((seen[name][..., 0] <= chances) & (chances <= seen[name][..., 1])).all()
        elif wanted.dtype.kind == "f":
            assert_allclose(seen[name], wanted, rtol=0, atol=1e-3, err_msg=name)
        else:
            assert_array_equal(seen[name], wanted, err_msg=name)


@pytest.mark.parametrize("file", FILES)
def test_it_does_what_it_did_also_once_saved_again(file, tmp_path):
    stored, X, _, task = read(file)
    assert_as_recorded(stored, file, X, task)
    sj.save(stored, tmp_path / "again")
    assert_as_recorded(sj.load(tmp_path / "again"), file, X, task)
    if not isinstance(stored, dict):
        assert clone(stored).get_params().keys() == type(stored)().get_params().keys()


def test_plain_values_come_back():
    *plain, objects = read("few-functional.ssmtl")[0]["plain"]
    assert plain == [None, {1}, (2.5, -np.inf), range(3), 2]
    assert objects.tolist() == ["é", 1]


def test_a_pickled_pipeline_with_its_folds_and_scorer():
    model, folds, scorer = pickle.loads((FOLDER / "pipeline.pkl").read_bytes())
    table, y = RECORDED["pipeline.table"], RECORDED["few.y"]
    assert_allclose(model.predict_proba(table), RECORDED["pipeline.probabilities"], atol=1e-3)
    assert_allclose(scorer(model, table, y), RECORDED["pipeline.score"], atol=1e-3)
    assert_array_equal(next(folds.split(table, y))[1], RECORDED["pipeline.fold"])


@pytest.mark.parametrize(
    "file", ["few-adaptive.ssmtl", "classes-adaptive.pickle", *slow("words-adaptive.ssmtl")]
)
def test_labelling_goes_on_after_loading(file, tmp_path):
    model, X, y, task = read(file)
    has_label = ~np.isnan(y) & (task != "new")
    assert model.model_.labeled.num_rows == has_label.sum()
    picked = model.suggest(X, task, count=5)
    assert len(set(picked)) == 5
    assert not has_label[picked].any()

    model.update(X, y, task)
    assert model.model_.labeled.num_rows == np.sum(~np.isnan(y))
    assert "new" in model.tasks_
    model.update(X[-2:], [0, 1], task[-2:])
    sj.save(model, tmp_path / "updated")
    model = sj.load(tmp_path / "updated")
    assert model.model_.labeled.num_rows == np.sum(~np.isnan(y)) + 2
    assert_allclose(model.predict_proba(X, task).sum(axis=1), 1, atol=1e-5)
    assert model.score(X, y, task) > 0.6
