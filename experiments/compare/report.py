"""A suite's scores as Markdown, with the tuned cases apart from those that are only reported."""

import numpy as np
import pandas as pd

from experiments.compare import pairs
from experiments.compare.measures import COVERAGE
from experiments.compare.runner import INDEX
from experiments.compare.suite import OURS, Suite
from experiments.intervals import markdown_table


def report(suite: Suite, scores: pd.DataFrame) -> str:
    sections = []
    titles = {"Cases that set no default": suite.reported, "Cases that we tune on": suite.tuned}
    for title, cases in titles.items():
        if not (own := scores[scores.case.isin(list(cases))].dropna(axis=1, how="all")).empty:
            sections += [f"**{title}**", *_scores(suite, own), _other_figures(suite, own)]
    return "\n\n".join(sections)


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


def _scores(suite: Suite, scores: pd.DataFrame) -> list[str]:
    metric, rows, gaps = suite.metric.name, [], []
    methods = [method for method in suite.methods if method in set(scores.method)]
    for case, own in scores.groupby("case", sort=False):
        draws = pairs.by_method(own, metric).reindex(columns=methods)
        row = [case, len(draws), *(written(metric, mean) for mean in draws.mean())]
        if rival := pairs.best_rival(suite, draws):
            gaps.append(pairs.paired(suite.metric, draws[OURS], draws[rival]))
        rows.append(row + [f"{gaps[-1]}, {rival}" if rival else ""] * bool(suite.rivals))
    header = [f"Case: {metric}", "Draws", *methods] + ["Against the best"] * bool(suite.rivals)
    if len(gaps) < 2:
        return [markdown_table(header, rows)]
    return [
        markdown_table(header, rows),
        f"Over the cases: {pairs.overall(gaps)}. Ours is ahead in {sum(g.gain > 0 for g in gaps)} "
        f"of {len(gaps)}, and at worst {min(gaps, key=lambda gap: gap.gain).size}.",
    ]


def _other_figures(suite: Suite, scores: pd.DataFrame) -> str:
    figures = [*scores.columns.drop([*INDEX, suite.metric.name, "seconds"]), "seconds"]
    rows = []
    for case, own in scores.groupby("case", sort=False):
        rival = pairs.best_rival(suite, pairs.by_method(own, suite.metric.name))
        rows.append([case])
        for figure in figures:
            ours, theirs = (
                written(figure, typical(figure, own[figure][own.method == method]))
                for method in (OURS, rival)
            )
            rows[-1].append(f"{ours} ({theirs})" if theirs else ours)
    return markdown_table(["Ours (the best rival's)" if suite.rivals else "Case", *figures], rows)
