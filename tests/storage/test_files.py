import contextlib
import errno
import io
import json
import os
import pickle
import subprocess
import sys
import warnings
import zipfile
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import ssmtl_jax as sj
from ssmtl_jax.estimators import AdaptiveMTLClassifier, SSMTLClassifier
from tests import problems

X, Y, TASK, _ = problems.table()
FIXTURE = Path(__file__).with_name("format_1.ssmtl")


def test_estimators_predict_identically_in_a_new_process(tmp_path):
    frame = pd.DataFrame(X, columns=["a", "größe"]).assign(site=np.array(["$x", "y", "z"])[TASK])
    models = [
        SSMTLClassifier(task_column="site", random_state=np.random.RandomState(0)).fit(frame, Y),
        AdaptiveMTLClassifier(task_column="site").fit(frame, Y),
    ]
    sj.save(models, tmp_path / "models")
    frame.to_pickle(tmp_path / "frame")
    program = (
        "import pandas, ssmtl_jax as sj; frame = pandas.read_pickle('frame');"
        "sj.save([model.predict_proba(frame) for model in sj.load('models')], 'answers')"
    )
    env = os.environ | {"PYTHONPATH": str(Path(sj.__file__).parents[1])}
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=env, check=True)
    copies = sj.load(tmp_path / "models")
    for model, copy, answer in zip(models, copies, sj.load(tmp_path / "answers"), strict=True):
        assert vars(copy).keys() == model._stored_attributes().keys()
        assert_array_equal(answer, model.predict_proba(frame))
        assert_array_equal(answer, pickle.loads(pickle.dumps(model)).predict_proba(frame))


def test_functional_results_come_back_whole(tmp_path):
    tasks, likelihood, prior = (
        sj.make_tasks(sparse.csr_array(X), Y, TASK),
        problems.likelihood(),
        sj.SoftDP(),
    )
    trees = {
        "fit": sj.fit(likelihood, prior),
        3: (likelihood, prior, sj.init(likelihood, prior), sj.fit_scaler(X)),
        "plain": [None, True, -np.inf, np.float32(2), "é", np.array(["a", "b"]), 2**70],
    }
    sj.save([trees, tasks, sj.random_walk(tasks, X, method="sparse")], tmp_path / "x")
    copy, same_tasks, walk = sj.load(tmp_path / "x")
    for name, tree in trees.items():
        assert jax.tree.structure(copy[name]) == jax.tree.structure(tree)
        for got, wanted in zip(jax.tree.leaves(copy[name]), jax.tree.leaves(tree), strict=True):
            assert type(got) is type(wanted)
            assert_array_equal(got, wanted, strict=True)
    assert_array_equal(same_tasks.features.toarray(), X)
    assert_array_equal(walk.average(X), sj.random_walk(tasks, X, method="sparse").average(X))


def test_a_file_of_format_1_still_opens():
    stored = sj.load(FIXTURE)
    assert len(stored["models"]) == 4
    for model, wanted in zip(stored["models"], stored["predictions"], strict=True):
        predict = getattr(model, "predict_proba", model.predict)
        assert_allclose(predict(stored["X"], stored["task"]), wanted, atol=1e-5)


def test_a_cut_or_corrupted_file_is_refused(tmp_path):
    path = tmp_path / "x"
    sj.save(np.zeros(100), path)
    whole = path.read_bytes()
    flipped = whole.replace(bytes(200), b"\1" + bytes(199), 1)
    for damaged in (*(whole[:size] for size in range(0, len(whole), 50)), flipped, pickle.dumps(1)):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="truncated or damaged"):
            sj.load(path)


def test_a_read_only_file_is_not_replaced(tmp_path):
    sj.save({"v": 1}, path := tmp_path / "x")
    path.chmod(0o444)
    with pytest.raises(PermissionError, match="read-only"):
        sj.save({"v": 2}, path)
    assert sj.load(path) == {"v": 1}


def write(path, content, version=1, array=b""):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(
            "manifest.json",
            json.dumps({"version": version, "written_by": "9.0", "content": content}),
        )
        archive.writestr("0.npy", array)
    return path


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    with pytest.raises(ValueError, match=r"format version 5.*Upgrade to 9\.0"):
        sj.load(write(tmp_path / "x", None, version=5))


def test_neither_pickles_nor_foreign_classes_are_loaded(tmp_path):
    pickled = io.BytesIO()
    np.save(pickled, np.array([{}]))
    with pytest.raises(ValueError, match="allow_pickle"):
        sj.load(write(tmp_path / "x", {"type": "array", "file": "0.npy"}, array=pickled.getvalue()))
    with pytest.raises(ValueError, match="KeyError: 'Path'"):
        sj.load(write(tmp_path / "x", {"type": "object", "class": "Path", "fields": {}}))


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    sj.save("old", tmp_path / "x")
    with pytest.raises(TypeError, match="Cannot save a function"):
        sj.save([lambda: 1], tmp_path / "x")
    with pytest.raises(TypeError, match="the model and then a path"):
        sj.save(tmp_path / "x", sj.SoftDP())

    def full_disk(*arguments, **options):
        raise OSError("No space left")

    monkeypatch.setattr(np, "save", full_disk)
    with pytest.raises(OSError, match="No space"):
        sj.save(X, tmp_path / "x")
    assert [sj.load(path) for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_saving_over_a_file_keeps_its_mode(mode, tmp_path):
    (tmp_path / "x").touch()
    (tmp_path / "x").chmod(mode)
    sj.save(X, tmp_path / "x")
    assert (tmp_path / "x").stat().st_mode & 0o777 == mode


def test_no_flipped_bit_in_the_headers_changes_what_is_loaded(tmp_path):
    path, values = tmp_path / "x", np.arange(2000.0)
    sj.save(values, path)
    whole = path.read_bytes()
    start = whole.index(b"NUMPY")
    for bit in range(8 * (start - 60), 8 * (start + 80)):
        damaged = bytearray(whole)
        damaged[bit // 8] ^= 1 << bit % 8
        path.write_bytes(damaged)
        with contextlib.suppress(ValueError), warnings.catch_warnings(action="ignore"):
            assert_array_equal(sj.load(path), values, strict=True)


@pytest.mark.parametrize("estimator", [SSMTLClassifier, AdaptiveMTLClassifier])
def test_an_interrupted_refit_keeps_the_earlier_fit(estimator, tmp_path, monkeypatch):
    model = estimator().fit(X, Y, TASK)
    wanted = model.predict_proba(X, TASK)
    with monkeypatch.context() as patch:
        patch.setattr(estimator, "_key", mock.Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            model.fit(X[:, :1], Y + 5, TASK + 7)
    sj.save(model, tmp_path / "x")
    assert_array_equal(sj.load(tmp_path / "x").predict_proba(X, TASK), wanted)
    with pytest.warns(UserWarning, match="has not been fitted"):
        sj.save({"model": estimator()}, tmp_path / "x")


def test_a_refused_write_names_the_users_file(tmp_path, monkeypatch):
    def refuse(path, mode):
        raise PermissionError(errno.EACCES, "Permission denied", str(path))

    # The superuser may write into any folder, so the refusal is staged.
    monkeypatch.setattr(Path, "open", refuse)
    with pytest.raises(PermissionError, match="mine.ssmtl") as caught:
        sj.save(X, tmp_path / "mine.ssmtl")
    assert "partial" not in str(caught.value)
