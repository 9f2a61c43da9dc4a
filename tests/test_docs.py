"""The manual's examples run, and its reference is complete."""

import importlib
import re
from pathlib import Path

import pytest
from matplotlib import pyplot as plt

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(examples(page)), page.name, "exec"), {"__name__": "example"})
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / (path or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            kept = [re.sub(r"[^a-z0-9 _-]", "", heading.lower()) for heading in headings]
            assert anchor in [heading.replace(" ", "-") for heading in kept]


@pytest.mark.parametrize(
    "module",
    [
        "",
        ".estimators",
        ".explain",
        ".model_selection",
        ".adaptive",
        ".adaptive.additive",
        ".columns",
        ".notam2",
        ".datasets",
        ".self_check",
        ".checks",
    ],
)
def test_every_public_name_is_in_the_reference(module):
    sections = (ROOT / "docs/api.md").read_text(encoding="utf-8").split("\n## ")
    section = next(s for s in sections if s.startswith(f"`ssmtl_jax{module}`"))
    names = set(importlib.import_module(f"ssmtl_jax{module}").__all__) - {"adaptive"}
    assert names <= set(re.findall(r"`(\w+)`", section))
