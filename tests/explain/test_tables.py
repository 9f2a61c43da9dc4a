"""Users' names stay text in a terminal, a page and a plot."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib import pyplot as plt

from ssmtl_jax.explain import Table

NAMES = ["<script>alert(1)</script>", r"$\frac$ & $x$", "\x1b[2Jred\nline", "007", "_hidden"]


def table(chart="intervals"):
    values = np.arange(5.0)
    ends = {"estimate": values, "low": values - 1.5, "high": values + 1}
    first = {"intervals": {}, "parts": {"value": NAMES}, "curves": {"value": np.ones(5)}}[chart]
    return Table({"part": NAMES} | first | ends, NAMES[0] + NAMES[1], NAMES[1], chart)


def test_names_are_escaped_and_never_read_as_numbers():
    page, text = table()._repr_html_(), repr(table())
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
    assert "mathjax_ignore" in page
    assert r"\x1b[2Jred\nline" in text
    assert "007" in text
    assert len(text.splitlines()) == 8


@pytest.mark.parametrize("chart", ["intervals", "parts", "curves"])
def test_names_are_drawn_as_they_are(chart):
    ax = table(chart).plot()
    ax.figure.canvas.draw()  # Bad mathematics would raise.
    texts = ax.get_legend().texts if chart == "curves" else ax.get_yticklabels()
    assert texts[4].get_text().startswith("_hidden")
    plt.close(ax.figure)


def test_a_long_table_shows_its_ends_and_converts_whole():
    long = Table({"task": np.arange(200), "estimate": np.linspace(1, -1, 200)}, "Offsets")
    assert "(176 more)" in repr(long)
    assert repr(long).split()[-2:] == ["199", "-1.000"]
    assert pd.DataFrame(long).shape == pl.DataFrame(long).shape == (200, 2)
    assert pl.DataFrame(table())["part"].to_list() == NAMES
