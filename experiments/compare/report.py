"""A suite's scores as Markdown, with the tuned cases apart from those that are only reported."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from experiments.compare import pairs
from experiments.compare.measures import COVERAGE
from experiments.compare.runner import INDEX
from experiments.compare.suite import OURS, Suite
from experiments.intervals import markdown_table

KINDS = ("Held back", "Tuned on")


class Report(NamedTuple):
    """Attributes:
    table: A row for each case. Its later figures are ours, with the best rival's in brackets.
    summaries: For each of the `KINDS` of case, our gap to the best rival, or "" if there is none.
    """

    table: str
    summaries: dict[str, str]

    def __str__(self) -> str:
        items = "".join(f"\n- {kind}: {gap}." for kind, gap in self.summaries.items() if gap)
        return f"{self.table}\n{items}".rstrip()


def report(suite: Suite, scores: pd.DataFrame) -> Report:
    scores, metric = scores.dropna(axis=1, how="all"), suite.metric.name
    methods = [method for method in suite.methods if method in set(scores.method)]
    figures = [*scores.columns.drop([*INDEX, metric, "seconds"]), "seconds"]
    header = [f"Case: {metric}", "Draws", *methods]
    header += ["Against the best"] * bool(suite.rivals) + figures
    rows, summaries = list[Sequence[object]](), {}
    for title, cases in zip(KINDS, (suite.reported, suite.tuned), strict=True):
        by_case = scores[scores.case.isin(list(cases))].groupby("case", sort=False)
        found = [_row(suite, own, methods, figures) for _, own in by_case]
        if found:
            rows += [[f"**{title}**", *[""] * (len(header) - 1)], *(row for row, _ in found)]
        summaries[title] = _summary([gap for _, gap in found if gap])
    return Report(markdown_table(header, rows), summaries)


def written(figure: str, value: float) -> str:
    if np.isnan(value):
        return ""
    if figure.startswith(COVERAGE):
        return f"{value:.0%}"
    if abs(value) >= 1000:
        return f"{value:,.0f}"
    return f"{value:.1f}" if figure == "seconds" else f"{value:.3f}"


def typical(figure: str, values: pd.Series) -> float:
    """For times the median, which leaves out the draw that compiles."""
    return values.median() if figure == "seconds" else values.mean()


def _row(
    suite: Suite, scores: pd.DataFrame, methods: list[str], figures: list[str]
) -> tuple[list[object], pairs.Gap | None]:
    """Of one case, with our gap to its best rival."""
    draws = pairs.by_method(scores, suite.metric.name).reindex(columns=methods)
    rival = pairs.best_rival(suite, draws)
    gap = pairs.paired(suite.metric, draws[OURS], draws[rival]) if rival else None
    row = [scores.case.iloc[0], len(draws), *(written(suite.metric.name, m) for m in draws.mean())]
    row += [f"{gap}, {rival}" if rival else ""] * bool(suite.rivals)
    for figure in figures:
        ours, theirs = (
            written(figure, typical(figure, scores[figure][scores.method == method]))
            for method in (OURS, rival)
        )
        row.append(f"{ours} ({theirs})" if theirs else ours)
    return row, gap


def _summary(gaps: list[pairs.Gap]) -> str:
    if len(gaps) < 2:
        return "".join(map(str, gaps))
    ahead, worst = sum(gap.gain > 0 for gap in gaps), min(gaps, key=lambda gap: gap.gain)
    return f"{pairs.overall(gaps)}; ahead in {ahead} of {len(gaps)}, at worst {worst.size}"
