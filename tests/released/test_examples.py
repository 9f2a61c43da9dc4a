"""The examples of each release's docs still run. Never edit them."""

from pathlib import Path

import pytest
from matplotlib import pyplot as plt

from tests.marks import slow_among
from tests.test_docs import PAGES, examples

FILES = sorted(Path(__file__).with_name("examples").glob("*/*.txt"))
LONGEST = [
    Path(__file__).with_name("examples") / f"{name}.txt"
    for name in ("a22bc79/jax", "a22bc79/guide", "2381fd0/guide")
]
TODAY = ["\n".join(examples(page)) for page in PAGES]


@pytest.mark.parametrize(
    "file", slow_among(FILES, *LONGEST), ids=lambda file: f"{file.parent.name}-{file.stem}"
)
def test_a_released_example_runs(file, tmp_path, monkeypatch):
    program = file.read_text(encoding="utf-8")
    if any(program in page for page in TODAY):
        pytest.skip("today's docs have it word for word, and run it")
    monkeypatch.chdir(tmp_path)
    exec(compile(program, file.name, "exec"), {"__name__": "example"})
    plt.close("all")
