"""What users stored in format 2 still opens, and does what it did. Never edit the fixtures."""

import dataclasses
import pickle
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ssmtl_jax as sj
from ssmtl_jax import adaptive
from tests.marks import slow_among
from tests.released import format_2
from tests.released.format_2 import CASES, FOLDER, LABELED, inputs

RECORDED = dict(np.load(FOLDER / "recorded.npz"))
FILES = sorted(path.name for path in FOLDER.iterdir() if path.suffix in (".ssmtl", ".pickle"))
ADAPTIVE = [name for name, case in CASES.items() if case.estimator.startswith("Adaptive")]

pytestmark = pytest.mark.filterwarnings("ignore:Trying to unpickle")


@pytest.fixture(autouse=True)
def users_class(monkeypatch):
    """It was defined in the program that was run, as it is in a notebook."""
    monkeypatch.setattr(sys.modules["__main__"], "LogNormal", format_2.LogNormal, raising=False)


def read(file):
    path = FOLDER / file
    return pickle.loads(path.read_bytes()) if path.suffix == ".pickle" else sj.load(path)


def stored_again(model, file, folder):
    if file.endswith(".pickle"):
        return pickle.loads(pickle.dumps(model))
    sj.save(model, folder / "again")
    return sj.load(folder / "again")


def assert_as_recorded(model, name):
    seen, prefix = format_2.observe(model, name), f"{name}."
    recorded = {k.removeprefix(prefix): v for k, v in RECORDED.items() if k.startswith(prefix)}
    assert seen.keys() >= recorded.keys()
    for what, wanted in recorded.items():
        if name == "iterative" and what.startswith("predict_interval"):
            # Its variances come from draws along eigenvectors, which turn with the last bit. The
            # release itself moves these ends by 1% of a width under other compiler options.
            assert np.abs((seen[what] - wanted) / np.diff(wanted)).max() < 0.03
        elif wanted.dtype.kind == "f":
            assert_allclose(seen[what], wanted, rtol=2e-4, atol=1e-3, err_msg=what)
        else:
            assert_array_equal(seen[what], wanted, err_msg=what)


@pytest.mark.parametrize("file", FILES)
def test_it_does_what_it_did_also_once_stored_again(file, tmp_path):
    model, name = read(file), file.split(".")[0]
    assert_as_recorded(model, name)
    assert_as_recorded(stored_again(model, file, tmp_path), name)


@pytest.mark.parametrize(
    "name",
    slow_among(ADAPTIVE, *sorted(set(ADAPTIVE) - {"real", "unlabeled", "family"})),
)
def test_it_takes_the_whole_table_with_more_labels(name, tmp_path):
    file = f"{name}.pickle" if name == "family" else f"{name}.ssmtl"
    model, given = stored_again(read(file), file, tmp_path), inputs(name, LABELED + 6, rows=180)
    if name == "unlabeled":
        assert len(set(model.suggest(given["X"], count=5))) == 5
        given["y"] = inputs("binary", LABELED + 6, rows=180)["y"]
    given.pop("sample_weight", None)
    extra_weight = np.sum(model.model_.labeled.weights - 1) if name != "unlabeled" else 0
    labeled = model.update(**given).model_.labeled
    assert labeled.has_label.sum() == np.sum(given["y"].notna().to_numpy())
    assert np.sum(labeled.weights - 1) == extra_weight
    assert "new" in model.tasks_
    assert stored_again(model, file, tmp_path).score(**given) > 0.4


def test_a_batch_does_not_pass_for_the_table_of_an_old_file():
    model, given = read("ordered.ssmtl"), inputs("ordered", 180, rows=180)
    others = {key: values[::-1] for key, values in given.items()}
    with pytest.raises(ValueError, match="mode="):
        model.update(**others)


def test_the_parts_of_the_functional_api():
    parts = read("parts")
    defaults_then = {"num_steps": 40, "learning_rate": 0.25, "site_rate": 0.6, "settling_sweeps": 8}
    assert parts["config"] == dataclasses.replace(format_2.INDUCING, **defaults_then)
    assert parts["family"].log_shape == 0.5
    found = adaptive.predict(parts["model"], format_2.number_tasks(180, 1)).probabilities
    assert_allclose(found, RECORDED["parts"], atol=1e-3)
    assert adaptive.update(parts["model"], format_2.number_tasks(180, 80)).labeled.num_rows == 80


def test_a_pickled_search():
    search = pickle.loads((FOLDER / "search").read_bytes())
    assert_allclose(search.predict(inputs("named", rows=180)["X"]), RECORDED["search"], atol=1e-3)


def test_models_of_format_1_that_were_saved_again():
    earlier = np.load(FOLDER.with_name("050e196") / "recorded.npz")
    X, y, task = (earlier[f"few.{part}"] for part in ("X", "y", "task"))
    for model, wanted in zip(read("from-format-1"), RECORDED["from-format-1"], strict=True):
        assert_allclose(model.predict_proba(X, task), wanted, atol=1e-3)
        assert model.update(X, y, task).model_.labeled.num_rows == np.sum(~np.isnan(y))
