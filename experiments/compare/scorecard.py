"""One page that says whether anything got worse: a few draws of each suite, beside the release."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd
from tabulate import tabulate

from experiments import records
from experiments.compare import pairs
from experiments.compare.measures import CALIBRATION, COVERAGE
from experiments.compare.report import typical, written
from experiments.compare.runner import INDEX, Plan
from experiments.compare.suite import OURS, Figures, Suite

RELEASED = Path(__file__).with_name("released.csv")
TRIALS = 3
SEED = 1
"""Not that of the published draws, which tuning must not see."""

_BESIDE = (COVERAGE, CALIBRATION, "seconds")


def read_released(path: Path) -> pd.DataFrame:
    """As the runner's scores, with the `release` and the `hardware` of each row."""
    names = [*INDEX, "release", "hardware"]
    if not path.exists():
        return pd.DataFrame(columns=names)
    figures = pd.read_csv(path, dtype=dict.fromkeys(names, str))
    return figures.pivot_table("value", names, "figure", sort=False).reset_index()


def store_released(path: Path, release: str, scores: pd.DataFrame) -> None:
    """Replace the stored figures of these cases, and keep the others."""
    kept, cases = read_released(path), ["suite", "case"]
    kept = kept[~kept.set_index(cases).index.isin(scores.set_index(cases).index)]
    rows = pd.concat([kept, scores.assign(release=release, hardware=records.hardware())])
    figures = rows.melt([*INDEX, "release", "hardware"], var_name="figure").dropna()
    records.write_csv(path, figures.sort_values(cases, kind="stable"))


def known_results(released: pd.DataFrame) -> dict[str, Figures]:
    """Those of the peers. A key matches only if their code, versions and draw are as they were."""
    figures = released[released.method != OURS].set_index("key").select_dtypes(float)
    return {str(key): row.dropna().to_dict() for key, row in figures.iterrows()}


def page(plans: Mapping[str, Plan], scores: pd.DataFrame, released: pd.DataFrame) -> str:
    released, rows, marks = released[released.method == OURS], [], []
    for name, own in scores.groupby("suite", sort=False):
        suite, changes = plans[name].suite, {}
        rows.append([f"{name.upper()}: {suite.metric.name}"])
        for case, part in own.groupby("case", sort=False):
            before = released[(released.suite == name) & released.problem.isin(part.problem)]
            cells, changes[case] = _case(suite, part, before)
            rows.append([f"· {case}", *cells])
        if len(gaps := [gap for gap in changes.values() if gap]) > 1:
            changes["all"] = whole = pairs.overall(gaps)
            rows.append(["· all", "", "", "", "", _marked(whole)])
        marks += [(f"{name} ({case})", gap) for case, gap in changes.items()]
    header = ["", "Ours", "Best rival", "Against it", "Release", "Against it"]
    header += [f"{figure.capitalize()}\n(release)" for figure in ("Coverage", "Calibr.", "Seconds")]
    lists = {
        "Worse than the release": [at for at, gap in marks if gap and gap.verdict == "WORSE"],
        "Better": [at for at, gap in marks if gap and gap.verdict == "better"],
        "No stored figure for these draws and this score": [at for at, gap in marks if not gap],
    }
    stored = released[["release", "hardware"]].drop_duplicates().itertuples(index=False)
    return "\n".join(
        [
            tabulate([[*row, *[""] * 9][:9] for row in rows], header, disable_numparse=True),
            "\nA gap is marked if it is beyond noise, which one in twenty is by chance.",
            *(f"The release is {release}, timed on {machine}." for release, machine in stored),
            *(f"{title}: {', '.join(places) or 'none'}." for title, places in lists.items()),
        ]
    )


def _case(
    suite: Suite, scores: pd.DataFrame, before: pd.DataFrame
) -> tuple[list[str], pairs.Gap | None]:
    """Its cells, and the gap to the release."""
    metric = suite.metric
    draws, change = pairs.by_method(scores, metric.name), None
    cells = [written(metric.name, draws[OURS].mean()), "", "", "", ""]
    if rival := pairs.best_rival(suite, draws):
        cells[1:3] = rival, _marked(pairs.paired(metric, draws[OURS], draws[rival]))
    if not before.empty:
        stored = before.set_index("problem")[metric.name]
        change = pairs.paired(metric, draws[OURS], stored)
        cells[3:] = written(metric.name, stored.mean()), _marked(change)
    for figure in _BESIDE:
        now, then = (
            written(figure, typical(figure, own[figure])) if figure in own else ""
            for own in (scores[scores.method == OURS], before)
        )
        cells.append(f"{now} ({then})" if then else now)
    return cells, change


def _marked(gap: pairs.Gap) -> str:
    return f"{gap.size} {gap.verdict}".strip()
