"""Writes a suite's table to a page of its own, and its summary and plot into the manual."""

import re
import shutil
from pathlib import Path

from experiments import records
from experiments.compare import runner
from experiments.compare.report import Report

DOCS = Path(__file__).parents[2] / "docs"


def publish(plan: runner.Plan, report: Report, plot: Path | None, docs: Path) -> Path:
    """Returns the manual's page, on which two comments mark the suite's place.

    A suite that no page has yet gets a section among the comparisons.
    """
    table = f"scores/{plan.name}.md"
    records.write_text(docs / table, f"{report.table}\n\n{provenance(plan)}\n")
    parts = [f"{report.summary}\n- [Each case's scores]({table})".lstrip()]
    if plot is not None:
        with records.atomic(docs / "figures" / plot.name) as temporary:
            shutil.copyfile(plot, temporary)
        parts.append(f"![The scores as a plot](figures/{plot.name})")
    start, end = f"<!-- suite: {plan.name} -->", "<!-- end of suite -->"
    block = "\n".join([start, "\n\n".join(parts), end])
    place = re.compile(f"{re.escape(start)}.*?{end}", re.DOTALL)
    for page in sorted(docs.glob("*.md")):
        if place.search(text := page.read_text(encoding="utf-8")):
            records.write_text(page, place.sub(lambda _: block, text))
            return page
    page = docs / "comparisons.md"
    text = page.read_text(encoding="utf-8")
    records.write_text(page, f"{text}\n## {plan.name.capitalize()}\n\n{block}\n")
    return page


def provenance(plan: runner.Plan) -> str:
    versions = sorted(runner.libraries(plan.suite, plan.methods).items())
    return (
        f"From `make publish ONLY={plan.name} TRIALS={plan.trials} SEED={plan.seed}`, on "
        f"{records.hardware()}, with {', '.join(' '.join(pair) for pair in versions)}."
    )
