"""Labels that the model chooses, starting from none, against as many random ones."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import pyplot as plt

from experiments import records
from experiments.intervals import markdown_table, mean_interval
from experiments.tables import data, peers, run
from ssmtl_jax.datasets import load_landmine

TABLES = ["landmine", "contraception", "churn", "vote", "exam", "ames", "jobs", "stay"]
TABLES += ["train", "star", "remifentanil"]
COUNTS = (16, 32, 64, 128)
WAYS = ("chosen", "random")


def load(name: str) -> data.Table:
    if name != "landmine":
        return data.load(data.SOURCES[name])
    mines, source = load_landmine(), data.Source("", "", "", "binary", 0)
    return data.Table(source, pd.DataFrame(mines.X), mines.y.astype(int), mines.task)


def skill(model: Any, table: data.Table, rows: np.ndarray) -> float:
    """A class that has had no label yet gets no probability."""
    if not table.has_classes:
        return table.skill(peers.output(model, table, table.X, table.task), rows)
    chances = np.zeros((len(table.y), table.y.max() + 1))
    chances[:, model.classes_.astype(int)] = model.predict_proba(table.X, table.task)
    return table.skill(chances, rows)


def measure(name: str, trial: int, seed: int) -> dict[str, float]:
    """Labels come from a random half of the rows, in batches, and the other half is scored."""
    table, found = load(name), {}
    order = np.random.default_rng([seed, trial]).permutation(len(table.y))
    is_scored = np.argsort(order) >= len(order) // 2
    for way in WAYS:
        y = np.full(len(order), np.nan)
        model = run.fit_adaptive(table, ~np.isnan(y))
        for before, count in zip((0, *COUNTS), COUNTS, strict=False):
            rows, exclude = order[before:count], is_scored | ~np.isnan(y)
            if way == "chosen":
                rows = model.suggest(table.X, table.task, count=count - before, exclude=exclude)
            y[rows] = table.y[rows]
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "y holds the class|All labels so far")
                model.update(table.X, y, table.task, mode="replace")
                found[f"{way} {count}"] = skill(model, table, is_scored)
    return found


def curves(scores: pd.DataFrame) -> dict[str, np.ndarray]:
    """For each table, (trials, ways, counts)."""
    parts = scores.set_index("table").groupby("table", sort=False)
    return {str(name): own.to_numpy().reshape(len(own), len(WAYS), -1) for name, own in parts}


def report(scores: pd.DataFrame) -> str:
    rows = []
    for name, own in curves(scores).items():
        cells = [f"{chosen:.2f}, {random:.2f}" for chosen, random in own.mean(axis=0).T]
        rows.append([name, *cells, mean_interval((own[:, 0] - own[:, 1]).mean(axis=1))])
    header = ["Skill: chosen, random", *(f"{count} labels" for count in COUNTS), "Mean lead"]
    return markdown_table(header, rows)


def figure(scores: pd.DataFrame) -> Any:
    found = curves(scores)
    height = -(-len(found) // 4)
    drawing = plt.figure(figsize=(11, 0.4 + 2.5 * height), layout="constrained")
    for place, (name, own) in enumerate(found.items(), 1):
        ax = drawing.add_subplot(height, 4, place, title=name, xscale="log", xlabel="Labels")
        for way, values in zip(WAYS, own.swapaxes(0, 1), strict=True):
            mean, low, high = np.transpose([mean_interval(column) for column in values.T])
            ax.plot(COUNTS, mean, "o-", label=way)
            ax.fill_between(COUNTS, low, high, alpha=0.15)
        ax.set_xticks(COUNTS, list(map(str, COUNTS)))
        ax.minorticks_off()
    drawing.supylabel("Skill, with 95% intervals")
    drawing.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return drawing


def main(arguments: Sequence[str] | None = None) -> None:
    options = run.read_options(__doc__, TABLES, 8, "results/cold-start", arguments)
    scores = run.each_draw(options, measure, __file__)
    records.write_text(options.out / "report.md", report(scores) + "\n")
    records.write_figure(options.out / "cold-start.png", figure(scores))
    print(f"{report(scores)}\n\nThe scores and the plot are in {options.out}")


if __name__ == "__main__":
    records.run_command(main)
