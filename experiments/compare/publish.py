"""Writes a suite's scores and plot to its own page, and its row among the comparisons."""

import shutil
from pathlib import Path

from experiments import records
from experiments.compare import runner
from experiments.compare.report import Report

DOCS = Path(__file__).parents[2] / "docs"
SCORES = "<!-- make publish rewrites all that follows -->"


def publish(plan: runner.Plan, report: Report, plot: Path | None, docs: Path) -> None:
    """The page keeps its title and method. A new suite gets a page, and the overview's last row."""
    page = docs / "scores" / f"{plan.name}.md"
    text = page.read_text(encoding="utf-8") if page.exists() else f"# {plan.name.capitalize()}"
    parts = [text.split(SCORES)[0].rstrip(), f"{SCORES}\n{provenance(plan)}", report.table]
    if plot is not None:
        with records.atomic(docs / "figures" / plot.name) as temporary:
            shutil.copyfile(plot, temporary)
        parts.append(f"![The scores as a plot](../figures/{plot.name})")
    records.write_text(page, "\n\n".join(parts) + "\n")

    title, metric = text.splitlines()[0].removeprefix("# "), plan.suite.metric
    link, score = f"(scores/{page.name})", f"{metric.name} {'↓' if metric.is_loss else '↑'}"
    row = " | ".join([f"| [{title}]{link}", score, *report.summaries.values()]) + " |"
    _put_row(docs / "comparisons.md", row, link)


def _put_row(page: Path, row: str, link: str) -> None:
    """In place of the one with that `link`, or else at the end of the page's table."""
    lines = page.read_text(encoding="utf-8").splitlines()
    rows = [number for number, line in enumerate(lines) if line.startswith("|")]
    own = next((number for number in rows if link in lines[number]), None)
    if own is None:
        lines.insert(rows[-1] + 1, row)
    else:
        lines[own] = row
    records.write_text(page, "\n".join(lines) + "\n")


def provenance(plan: runner.Plan) -> str:
    versions = sorted(runner.libraries(plan.suite, plan.methods).items())
    return (
        f"From `make publish ONLY={plan.name} TRIALS={plan.trials} SEED={plan.seed}`, on "
        f"{records.hardware()}, with {', '.join(' '.join(pair) for pair in versions)}."
    )
