"""What users stored in format 3 still opens, and does what it did. Never edit the fixtures."""

import pickle
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ssmtl_jax as sj
from ssmtl_jax import adaptive, columns
from tests.marks import slow_among
from tests.released import format_2, format_3
from tests.released.format_3 import CASES, FOLDER, inputs
from tests.released.test_format_2 import assert_as_recorded as assert_as_format_2_recorded
from tests.released.test_format_2 import stored_again

RECORDED = dict(np.load(FOLDER / "recorded.npz"))
FILES = sorted(path.name for path in FOLDER.iterdir() if path.suffix in (".ssmtl", ".pickle"))
ADAPTIVE = [name for name, case in CASES.items() if case.estimator.startswith("Adaptive")]
QUICK_TO_UPDATE = {"real", "own"}

pytestmark = pytest.mark.filterwarnings("ignore:Trying to unpickle")


@pytest.fixture(autouse=True)
def users_classes(monkeypatch):
    """They were defined in the program that was run, as they are in a notebook."""
    for name in ("LogNormal", "Wave", "Fraction"):
        monkeypatch.setattr(sys.modules["__main__"], name, getattr(format_3, name), raising=False)


def read(file):
    path = FOLDER / file
    return pickle.loads(path.read_bytes()) if path.suffix == ".pickle" else sj.load(path)


def assert_as_recorded(model, stem):
    seen, prefix = format_3.observe(model, stem.removesuffix("+updated")), f"{stem}."
    recorded = {k.removeprefix(prefix): v for k, v in RECORDED.items() if k.startswith(prefix)}
    assert seen.keys() >= recorded.keys() > set()
    for what, wanted in recorded.items():
        if stem == "iterative" and what.startswith("predict_interval"):
            # As in format 2, its variances come from draws that turn with the last bit.
            assert np.abs((seen[what] - wanted) / np.diff(wanted)).max() < 0.03
        elif stem == "notam2-classes" and what.startswith("predict_interval"):
            # Its intervals left out its probabilities, which was a fault.
            assert (seen[what][..., 0] <= seen["predict_proba0"]).all()
            assert (seen[what][..., 1] >= seen["predict_proba0"]).all()
        elif wanted.dtype.kind == "f":
            assert_allclose(seen[what], wanted, rtol=2e-4, atol=1e-3, err_msg=what)
        else:
            assert_array_equal(seen[what], wanted, err_msg=what)


@pytest.mark.parametrize("file", FILES)
def test_it_does_what_it_did_also_once_stored_again(file, tmp_path):
    model, stem = read(file), file.split(".")[0]
    assert_as_recorded(model, stem)
    assert_as_recorded(stored_again(model, file, tmp_path), stem)


@pytest.mark.parametrize("name", slow_among(ADAPTIVE, *sorted(set(ADAPTIVE) - QUICK_TO_UPDATE)))
def test_it_takes_the_whole_table_with_more_labels(name, tmp_path):
    file = f"{name}.pickle" if name == "own" else f"{name}.ssmtl"
    model, given = read(file), inputs(name, more_labels=6, rows=180)
    if name == "unlabeled":
        given["y"] = inputs("binary", more_labels=6, rows=180)["y"]
    given.pop("sample_weight", None)
    labeled = model.update(**given).model_.labeled
    assert labeled.num_rows == CASES[name].labeled + 6
    assert "new" in model.tasks_
    if name == "robust":  # No model can predict its gross errors, so they are not scored.
        given["y"] = given["y"].mask(given["y"].index % 19 == 4)
    assert stored_again(model, file, tmp_path).score(**given) > 0.3


def test_the_parts_of_the_functional_api():
    parts = read("parts")
    assert parts["config"].max_exact_labels == 32
    assert parts["kind"] == columns.Embedded(width=8, model="a/b")
    found = adaptive.predict(parts["model"], format_3.number_tasks(180, 1)).probabilities
    assert_allclose(found, RECORDED["parts"], atol=1e-3)
    assert adaptive.update(parts["model"], format_3.number_tasks(180, 99)).labeled.num_rows == 99


def test_models_of_earlier_formats_that_were_saved_again():
    first, second = read("from-earlier-formats")
    earlier = np.load(FOLDER.with_name("050e196") / "recorded.npz")
    X, task = earlier["few.X"], earlier["few.task"]
    wanted = np.load(format_2.FOLDER / "recorded.npz")["from-format-1"][0]
    assert_allclose(first.predict_proba(X, task), wanted, atol=1e-3)
    assert_as_format_2_recorded(second, "real")
