"""AUC, log loss and time of the adaptive model and its peers, on shared draws of labels."""

import argparse
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import pyplot as plt
from tqdm.auto import tqdm

from experiments import records
from experiments.compare import data, dp_mixture, peers
from experiments.intervals import markdown_table, mean_interval

OURS = "adaptive"
FROM_PACKAGE = [OURS, "paper model"]
LOGISTIC = ["per-task logistic", "pooled logistic"]


def measure(method: str, problem: data.Problem, labeled: np.ndarray) -> dict[str, Any]:
    start = time.perf_counter()
    scores = peers.run(method, problem, labeled)
    seconds, aucs = time.perf_counter() - start, problem.aucs(scores, ~labeled)
    loss = None if method in peers.WITHOUT_PROBABILITIES else problem.log_loss(scores, ~labeled)
    skipped = int(np.isnan(aucs).sum())
    return {
        "auc": float(np.nanmean(aucs)),
        "log_loss": loss,
        "seconds": seconds,
        "skipped": skipped,
    }


def run(
    names: Sequence[str], methods: Sequence[str], trials: int, seed: int, out: Path
) -> pd.DataFrame:
    rows = []
    for name in names:
        problem = data.load(name)
        identity = {"seed": seed, "data": records.digest(problem.data)}
        files = data.__file__, peers.__file__, dp_mixture.__file__
        # A change to our package leaves the other methods' finished draws valid.
        stores = {
            method: records.Checkpoints(out, identity, *files, package=method in FROM_PACKAGE)
            for method in methods
        }
        count = min(trials, data.NUM_BOOK_SPLITS) if name in data.BOOK_NUMBERS else trials
        draws = [(labels, trial) for labels in data.LABEL_COUNTS[name] for trial in range(count)]
        for labels, trial in tqdm(draws, name, unit="draw"):
            labeled = problem.draw(labels, trial, seed)
            for method in methods:
                found = stores[method].get(
                    f"{method}-{labels}-{trial}", partial(measure, method, problem, labeled)
                )
                rows.append(
                    {"data": name, "labels": labels, "trial": trial, "method": method} | found
                )
    return pd.DataFrame(rows)


def by_row(table: pd.DataFrame, metric: str) -> dict[str, pd.DataFrame]:
    """For each row of the scoreboard, trials by methods."""
    return {
        f"{name}, {labels}": part.pivot(index="trial", columns="method", values=metric)[
            list(part.method.unique())
        ].astype(float)
        for (name, labels), part in table.groupby(["data", "labels"], sort=False)
    }


def report(table: pd.DataFrame) -> str:
    aucs, losses, seconds = (by_row(table, metric) for metric in ("auc", "log_loss", "seconds"))
    summary = []
    for name, auc in aucs.items():
        rival, baseline = (
            auc.drop(columns=OURS).mean().idxmax(),
            losses[name][LOGISTIC].mean().idxmin(),
        )
        loss = losses[name][OURS]
        summary.append(
            [
                name,
                f"{auc[OURS].mean():.3f}",
                rival,
                mean_interval(auc[OURS] - auc[rival]),
                f"{loss.mean():.3f}",
                mean_interval(loss - losses[name][baseline]),
            ]
        )
    header = [
        "Data, labels a task",
        "AUC",
        "Best peer",
        "AUC less that peer's",
        "Log loss",
        "Less the better logistic's",
    ]

    def full(parts: dict[str, pd.DataFrame], statistic: str, digits: int) -> str:
        cells = {name: part.agg(statistic) for name, part in parts.items()}
        rows = [
            [name, *("" if np.isnan(v) else f"{v:.{digits}f}" for v in row)]
            for name, row in cells.items()
        ]
        return markdown_table(["", *table.method.unique()], rows)

    skipped = table[table.method == OURS].groupby(["data", "labels"], sort=False).skipped.mean()
    counts = [
        f"{name} at {labels} labels, {mean:.1f}" for (name, labels), mean in skipped.items() if mean
    ]
    sections = [
        "# The adaptive model and its peers",
        "Differences are paired over draws, with 95% intervals. The best peer is picked by its "
        "mean on these same draws, which favours it.",
        markdown_table(header, summary),
        f"Tasks skipped in a draw for having one class to score: {'; '.join(counts) or 'none'}.",
        "## AUC",
        full(aucs, "mean", 3),
        "## Log loss",
        full(losses, "mean", 3),
        "## Median seconds to fit and predict",
        full(seconds, "median", 1),
    ]
    return "\n\n".join(sections) + "\n"


def figure(table: pd.DataFrame) -> Any:
    methods = [method for method in table.method.unique() if method != OURS]
    drawing, axes = plt.subplots(1, 3, figsize=(15, 9), sharey=True, layout="constrained")
    titles = {
        "auc": "Peer's AUC less the adaptive model's",
        "log_loss": "Peer's log loss less the adaptive model's",
        "seconds": "Seconds to fit and predict",
    }
    for ax, (metric, title) in zip(axes, titles.items(), strict=True):
        parts = by_row(table, metric)
        for number, method in enumerate(methods):
            places = np.arange(len(parts)) + 0.7 * (number / len(methods) - 0.45)
            style = {
                "fmt": "osD^v<>PX"[number % 9],
                "color": f"C{number}",
                "markersize": 4,
                "label": method,
            }
            if metric == "seconds":
                ax.errorbar([part[method].median() for part in parts.values()], places, **style)
                continue
            mean, low, _ = np.array([mean_interval(p[method] - p[OURS]) for p in parts.values()]).T
            ax.errorbar(mean, places, xerr=np.nan_to_num(mean - low), elinewidth=0.8, **style)
        if metric == "seconds":
            ax.plot(
                [p[OURS].median() for p in parts.values()],
                range(len(parts)),
                "k*",
                markersize=10,
                label=OURS,
            )
            ax.set_xscale("log")
        else:
            ax.axvline(0, color="black", linewidth=1)
            ax.set_xscale("symlog", linthresh=0.02)
            ax.set_xticks(
                [
                    x
                    for x in (-0.3, -0.1, -0.02, 0, 0.02, 0.1, 0.3, 1)
                    if ax.get_xlim()[0] <= x <= ax.get_xlim()[1]
                ]
            )
            ax.xaxis.set_major_formatter("{x:g}")
        for row in range(0, len(parts), 2):
            ax.axhspan(row - 0.5, row + 0.5, color="0.94", zorder=0)
        ax.set(
            title=title,
            yticks=range(len(parts)),
            yticklabels=list(parts),
            ylim=(len(parts) - 0.5, -0.5),
        )
    drawing.legend(*axes[2].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    return drawing


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--data", nargs="+", choices=list(data.LABEL_COUNTS), default=list(data.LABEL_COUNTS)
    )
    parser.add_argument("--out", type=Path, default=Path("results/compare"))
    options = parser.parse_args(arguments)
    if options.trials < 1:
        parser.error("--trials must be at least 1")
    table = run(options.data, list(peers.METHODS), options.trials, options.seed, options.out)
    records.write_csv(options.out / "scores.csv", table)
    records.write_settings(options.out, {"trials": options.trials, "seed": options.seed})
    records.write_text(options.out / "report.md", report(table))
    records.write_figure(options.out / "scoreboard.png", figure(table))
    print(report(table).split("\n\n## ")[0], f"\n\nAll tables and the plot are in {options.out}")


if __name__ == "__main__":
    records.run_command(main)
