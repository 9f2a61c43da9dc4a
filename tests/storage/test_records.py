"""Files hold documented records, and depend on no private class."""

import dataclasses
import json
import pickle
import pickletools
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import ssmtl_jax as sj
from ssmtl_jax.estimators import AdaptiveMTLRegressor
from ssmtl_jax.storage import archive, codec
from ssmtl_jax.storage.legacy import first_files
from ssmtl_jax.storage.plain import Record, map_items

ROOT = Path(__file__).parents[2]
RELEASED = ROOT / "tests/released/050e196"


def records_in(value, found):
    if isinstance(value, Record):
        found.setdefault(value.kind, set()).update(value.fields)
        value = value.fields
    map_items(lambda item: records_in(item, found) and None, value)
    return found


def test_every_field_of_every_record_is_documented():
    models = [sj.load(file) for file in RELEASED.glob("*.ssmtl")]
    models += [sj.load(file) for file in RELEASED.with_name("2381fd0").glob("*.ssmtl")]
    models.append(AdaptiveMTLRegressor().fit([[1, "a"]] * 3, [1, 2, 3]))
    found = records_in(codec.to_records(models), {})
    assert found.keys() >= set(first_files._SAME_FIELDS.values())
    rows = (ROOT / "docs/file-format.md").read_text(encoding="utf-8").splitlines()
    for schema in codec.schemas():
        text = " ".join(row for row in rows if f"`{schema.kind}`" in row.partition(" | ")[0])
        assert text, schema.kind
        assert found.get(schema.kind, set()) <= set(re.findall(r"`(\w+)`", text)), schema.kind


@pytest.mark.parametrize("name", ["few-adaptive", "words-adaptive", "few-rbf", "real-notam2"])
def test_a_pickle_names_only_its_estimator_and_the_record(name):
    model = sj.load(RELEASED / f"{name}.ssmtl")
    words = {word for _, word, _ in pickletools.genops(pickle.dumps(model)) if type(word) is str}
    modules = {word for word in words if word.startswith("ssmtl_jax")}
    assert modules == {type(model).__module__, "ssmtl_jax.storage.plain"}


@pytest.mark.slow
def test_files_open_after_every_private_class_is_renamed(tmp_path):
    shutil.copytree(ROOT / "ssmtl_jax", tmp_path / "ssmtl_jax")
    private = re.compile(rf"\b({'|'.join(first_files._PRIVATE)})\b")
    for file in (tmp_path / "ssmtl_jax").rglob("*.py"):
        if file.name != "first_files.py":
            file.write_text(private.sub(r"Renamed\1", file.read_text("utf-8")), "utf-8")
    files = [RELEASED / f"{name}.ssmtl" for name in ("few-functional", "words-adaptive")]
    sj.save([sj.load(file) for file in files], tmp_path / "today")
    program = (
        "import sys, ssmtl_jax as sj;"
        "old, new = [sj.load(file) for file in sys.argv[1:]], sj.load('today');"
        "print({type(model.model_.maps).__name__ for _, model in (old, new)})"
    )
    printed = subprocess.check_output([sys.executable, "-c", program, *files], cwd=tmp_path)
    assert printed.strip() == b"{'RenamedFeatureMaps'}"


@pytest.mark.parametrize(
    ("record", "what"),
    [
        (Record("soft_dp", 99, {}), "version 99 of the record 'soft_dp'"),
        (Record("new_prior", 1, {}), "record 'new_prior'"),
        (Record("pooled", 1, {"v": 1.0, "mean": 2.0}), "field 'mean'"),
        (Record("ssmtl_classifier", 1, {"settings": {"new": 1}, "fitted": {}}), "setting 'new'"),
    ],
)
def test_what_a_later_release_added_is_refused_with_advice(record, what, tmp_path):
    archive.write(tmp_path / "x", [record], 2)
    with pytest.raises(ValueError, match=f"{what}.*Upgrade to"):
        sj.load(tmp_path / "x")


def test_a_field_that_was_added_later_takes_its_default(tmp_path):
    archive.write(tmp_path / "x", Record("scaler", 1, {"mean": np.ones(1), "scale": np.ones(1)}), 2)
    assert sj.load(tmp_path / "x")(np.full((1, 1), 3.0)) == 2


def test_a_public_class_stores_all_its_fields(tmp_path):
    parts = sj.load(RELEASED / "few-functional.ssmtl")
    for name in ("tasks", "scaler", "rbf", "result", "view_scaler", "draws", "parameters"):
        sj.save(parts[name], tmp_path / "x")
        manifest = json.loads(zipfile.ZipFile(tmp_path / "x").read("manifest.json"))
        assert manifest["version"] == 4
        assert manifest["content"]["fields"].keys() == {
            field.name for field in dataclasses.fields(parts[name])
        }
