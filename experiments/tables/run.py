"""Skill and time of the adaptive model and four peers on real grouped tables, on shared draws."""

import argparse
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from matplotlib import pyplot as plt
from tqdm.auto import tqdm

from experiments import records
from experiments.intervals import markdown_table, mean_interval
from experiments.tables import data, peers
from ssmtl_jax.estimators import AdaptiveMTLClassifier, AdaptiveMTLRegressor

OURS = "adaptive"


def fit_adaptive(table: data.Table, labeled: np.ndarray) -> Any:
    """Our model, on the table as it comes."""
    kind, y = table.source.kind, np.where(labeled, table.y, np.nan)
    if table.has_classes:
        return AdaptiveMTLClassifier(ordered=kind == "ordinal").fit(table.X, y, table.task)
    return AdaptiveMTLRegressor(kind).fit(table.X, y, table.task)


def measure(method: str, table: data.Table, labeled: np.ndarray) -> dict[str, Any]:
    predicted: np.ndarray | None
    start = time.perf_counter()
    if method == OURS:
        model = fit_adaptive(table, labeled)
        predicted = peers.output(model, table, table.X, table.task)
    else:
        predicted = peers.PEERS[method](table, labeled)
    seconds = time.perf_counter() - start
    if predicted is None:
        return {}
    found = {"skill": table.skill(predicted, ~labeled), "seconds": seconds}
    found |= {"coverage": np.nan, "miscalibration": np.nan}
    if table.has_classes:
        found["miscalibration"] = table.miscalibration(predicted, ~labeled)
    elif method == OURS:
        low, high = model.predict_interval(table.X, table.task).T
        found["coverage"] = float(np.mean(((low <= table.y) & (table.y <= high))[~labeled]))
    return found


def run(
    names: Sequence[str], methods: Sequence[str], trials: int, seed: int, out: Path
) -> pd.DataFrame:
    rows = []
    for name in names:
        table = data.load(data.SOURCES[name])
        for trial in tqdm(range(trials), name, unit="draw"):
            for method in methods:
                # A change to our package leaves the peers' finished draws valid.
                files = data.__file__, peers.__file__
                store = records.Checkpoints(out, {"seed": seed}, *files, package=method == OURS)
                work = partial(measure, method, table, table.draw(trial, seed))
                if found := store.get(f"{name}-{method}-{trial}", work):
                    rows.append({"table": name, "trial": trial, "method": method} | found)
    return pd.DataFrame(rows)


def by_table(scores: pd.DataFrame, metric: str) -> dict[str, pd.DataFrame]:
    """For each table, trials by methods."""
    parts = scores.groupby("table", sort=False)
    return {str(name): p.pivot(index="trial", columns="method", values=metric) for name, p in parts}


def report(scores: pd.DataFrame) -> str:
    skills, seconds, coverage = (by_table(scores, m) for m in ("skill", "seconds", "coverage"))
    rows, leads = [], []
    for name, skill in skills.items():
        leads.append(mean_interval(skill[OURS] - skill[skill.drop(columns=OURS).mean().idxmax()]))
        means = [f"{skill[m].mean():.3f}" if m in skill else "" for m in (OURS, *peers.PEERS)]
        covered, times = coverage[name][OURS].astype(float).mean(), seconds[name].median()
        rows.append(
            [
                f"{name} ({data.SOURCES[name].kind})",
                *means,
                leads[-1],
                "" if np.isnan(covered) else f"{covered:.1%}",
                f"{times[OURS]:.1f}, {times.drop(OURS).sum():.1f}",
            ]
        )
    header = ["Table", "Ours", *peers.PEERS, "Less the best peer", "In the 90% interval"]
    ahead = [lead.mean for lead in leads]
    return (
        f"{markdown_table([*header, 'Seconds: ours, all peers'], rows)}\n\n"
        f"Mean lead {np.mean(ahead):+.3f}; ahead on {np.sum(np.greater(ahead, 0))} of "
        f"{len(ahead)}; worst {min(ahead):+.3f}.\n\n{calibration(scores)}\n"
    )


def calibration(scores: pd.DataFrame) -> str:
    """For the tables with classes: how far probabilities lie from frequencies, on average."""
    gaps = scores.pivot_table("miscalibration", "table", "method", sort=False)
    gaps = gaps.reindex(columns=[OURS, *peers.PEERS])
    rows = [
        [name, *("" if np.isnan(gap) else f"{gap:.3f}" for gap in row)]
        for name, row in gaps.iterrows()
    ]
    return markdown_table(["Calibration error", "Ours", *peers.PEERS], rows)


def figure(scores: pd.DataFrame) -> Any:
    skills, seconds = by_table(scores, "skill"), by_table(scores, "seconds")
    size = 11, 1.8 + 0.55 * len(skills)
    drawing, (left, right) = plt.subplots(1, 2, figsize=size, sharey=True, layout="constrained")
    for number, method in enumerate(peers.PEERS):
        names = [name for name in skills if method in skills[name]]
        places = np.array([list(skills).index(name) for name in names]) + 0.18 * (number - 1.5)
        pairs = [mean_interval(skills[name][method] - skills[name][OURS]) for name in names]
        mean, low, _ = np.reshape(pairs, (-1, 3)).T
        style = {"fmt": "osD^"[number], "color": f"C{number}", "markersize": 5, "label": method}
        left.errorbar(mean, places, xerr=np.nan_to_num(mean - low), elinewidth=1, **style)
        right.errorbar([seconds[name][method].median() for name in names], places, **style)
    ours = [part[OURS].median() for part in seconds.values()]
    right.plot(ours, range(len(ours)), "k*", markersize=11, label=OURS)
    right.set(title="Seconds to fit and predict", xscale="log")
    left.axvline(0, color="black", linewidth=1)
    left.set(title="Peer's skill less ours, with 95% intervals", ylim=(len(skills) - 0.5, -0.5))
    left.set_yticks(range(len(skills)), list(skills))
    for ax in (left, right):
        for row in range(0, len(skills), 2):
            ax.axhspan(row - 0.5, row + 0.5, color="0.94", zorder=0)
    drawing.legend(*right.get_legend_handles_labels(), loc="outside lower center", ncols=5)
    return drawing


def read_options(
    description: str | None, names: Sequence[str], trials: int, out: str, arguments: Any
) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--trials", type=int, default=trials)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--data", nargs="+", choices=names, default=names)
    parser.add_argument("--out", type=Path, default=Path(out))
    options = parser.parse_args(arguments)
    if options.trials < 1:
        parser.error("--trials must be at least 1")
    return options


def each_draw(
    options: argparse.Namespace, measure: Callable[[str, int, int], dict[str, float]], source: str
) -> pd.DataFrame:
    """`measure(name, trial, seed)` for each table and trial, written to scores.csv."""
    store, rows = (
        records.Checkpoints(options.out, {"seed": options.seed}, source, data.__file__),
        [],
    )
    for name in options.data:
        for trial in tqdm(range(options.trials), name, unit="draw"):
            found = store.get(f"{name}-{trial}", partial(measure, name, trial, options.seed))
            rows.append({"table": name} | found)
        jax.clear_caches()  # A process can hold only so many compiled programs.
    records.write_csv(options.out / "scores.csv", scores := pd.DataFrame(rows))
    return scores


def main(arguments: Sequence[str] | None = None) -> None:
    options = read_options(__doc__, list(data.SOURCES), 10, "results/tables", arguments)
    scores = run(options.data, [OURS, *peers.PEERS], options.trials, options.seed, options.out)
    records.write_csv(options.out / "scores.csv", scores)
    records.write_settings(options.out, {"trials": options.trials, "seed": options.seed})
    records.write_text(options.out / "report.md", report(scores))
    records.write_figure(options.out / "tables.png", figure(scores))
    print(f"{report(scores)}\nThe scores and the plot are in {options.out}")


if __name__ == "__main__":
    records.run_command(main)
