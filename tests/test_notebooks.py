"""Each notebook installs the package and runs, outside the checkout, as in Colab."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import nbclient
import nbformat
import pytest
from jupyter_client.manager import AsyncKernelManager

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted((ROOT / "experiments/notebooks").glob("*.ipynb"))
COLAB = dict(
    line.split("==") for line in (ROOT / ".ci/colab.txt").read_text("utf-8").splitlines()[1:]
)


def read(name):
    return nbformat.read(ROOT / f"experiments/notebooks/{name}.ipynb", 4)


def call(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def execute(notebook, python, folder, monkeypatch):
    kernel = folder.parent / "jupyter/kernels/tested"
    kernel.mkdir(parents=True)
    command = [str(python), "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    (kernel / "kernel.json").write_text(json.dumps({"argv": command, "display_name": "tested"}))
    monkeypatch.setenv("JUPYTER_PATH", str(kernel.parents[1]))
    monkeypatch.setenv("SSMTL_QUICK", "1")
    monkeypatch.setenv("PYTHONFAULTHANDLER", "1")
    monkeypatch.delenv("MPLBACKEND")
    # A kernel dies if another process takes one of its TCP ports while it starts.
    with tempfile.TemporaryDirectory() as sockets:
        manager = AsyncKernelManager(kernel_name="tested", transport="ipc", ip=f"{sockets}/k")
        resources = {"metadata": {"path": folder}}
        client = nbclient.NotebookClient(notebook, manager, timeout=900, resources=resources)
        client.execute(cleanup_kc=True)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert any("Device:" in output.get("text", "") for output in outputs)


@pytest.fixture
def content(tmp_path, monkeypatch):
    """An empty working folder, like Colab's."""
    (folder := tmp_path / "content").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.delenv("SSMTL_SOURCE", raising=False)
    return folder


def test_all_notebooks_install_in_one_way():
    cells = [read(path.stem).cells[1].source.splitlines() for path in NOTEBOOKS]
    shared = {tuple(line for line in cell if not line.startswith("ALSO_NEEDS")) for cell in cells}
    assert (len(cells), len(shared)) == (6, 1)


@pytest.mark.parametrize(
    ("uploads", "source", "message"),
    [
        ([], "", "not on PyPI. Set SOURCE"),
        (["ssmtl_a.zip", "ssmtl_b.zip"], "", "upload exactly one"),
        ([], "ssmtl_jax.zip", "There is no 'ssmtl_jax.zip'"),
        (["ssmtl_jax-0.1.0-py3-none-any.whl"], "", "A wheel lacks experiments/"),
        ([], ".", "has no pyproject.toml"),
        ([], "file://{}/absent", "Could not clone SOURCE"),
    ],
)
def test_the_first_cell_says_what_is_missing(uploads, source, message, content, monkeypatch):
    for name in uploads:
        (content / name).touch()
    monkeypatch.setenv("SSMTL_SOURCE", source.format(content))
    with pytest.raises(RuntimeError, match=message):
        exec(read("landmine").cells[1].source, {})


@pytest.mark.slow
def test_composing_runs_on_the_package_that_is_installed(content, monkeypatch):
    notebook = read("composing")
    notebook.cells[1].source = "QUICK = True"
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    execute(notebook, sys.executable, content, monkeypatch)


@pytest.fixture(scope="module")
def colab(tmp_path_factory):
    """A Python with Colab's versions and none of our other dependencies."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    found = [*pyenv.glob("versions/3.13*/bin/python"), shutil.which("python3.13")]
    if found[0] is None:
        pytest.skip("needs Python 3.13, as Colab has")
    folder = tmp_path_factory.mktemp("colab")
    call(found[0], "-m", "venv", folder)
    pins = [f"{name}=={version}" for name, version in COLAB.items()]
    call(folder / "bin/pip", "install", "--quiet", *pins, "ipykernel", "matplotlib", "pandas")
    return folder


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """The files of this checkout as a git repository, a zip archive and a wheel."""
    folder = tmp_path_factory.mktemp("sources")
    project = folder / "project"
    for name in ("ssmtl_jax", "experiments"):
        shutil.copytree(ROOT / name, project / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, project)
    archive = shutil.make_archive(str(folder / "ssmtl_jax-main"), "zip", folder, "project")
    call(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", folder, project)
    for words in ("init -q", "add .", "-c user.name=tests -c user.email= commit -qm Snapshot"):
        call("git", *words.split(), cwd=project)
    return {"wheel": next(folder.glob("*.whl")), "zip": archive, "git": f"git+{project.as_uri()}"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("quick_start", "wheel"),
        ("guide", "wheel"),
        ("notam2", "wheel"),
        ("labelling_text", "wheel"),
        ("composing", "wheel"),
        ("composing", "zip"),
        pytest.param("landmine", "git", marks=pytest.mark.data("landmine")),
    ],
)
def test_a_notebook_installs_and_runs(name, source, colab, sources, content, monkeypatch):
    # What the notebook installs goes into a layer of its own, so each starts from a clean runtime.
    runtime = content.parent / "runtime"
    call(colab / "bin/python", "-m", "venv", "--without-pip", runtime)
    (own,), (shared,) = (folder.glob("lib/*/site-packages") for folder in (runtime, colab))
    (own / "colab.pth").write_text(str(shared))
    monkeypatch.delenv("PYTHONPATH", raising=False)
    if source == "git":
        monkeypatch.setenv("SSMTL_SOURCE", sources[source])
    else:
        shutil.copy(sources[source], content)
    execute(read(name), runtime / "bin/python", content, monkeypatch)
    added = {path.name.split("-")[0].replace("_", "-") for path in own.glob("*.dist-info")}
    assert {"ssmtl-jax", "numpyro"} <= added
    assert not added & COLAB.keys()
