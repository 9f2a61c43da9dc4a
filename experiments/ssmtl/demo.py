"""The paper's six simulated tasks: Figures 1 and 2."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib import pyplot as plt

from experiments import records
from experiments.intervals import markdown_table
from experiments.ssmtl import figures, protocol, report
from ssmtl_jax import plots
from ssmtl_jax.datasets import Dataset, make_six_tasks
from ssmtl_jax.estimators import SSMTLClassifier

GROUPS = (range(3), range(3, 6))
VARIANTS = [v for v in protocol.TWELVE if v.semi_supervised and v.prior != "pooled"]
WIDE_KERNEL = protocol.PROPOSED._replace(reading="wide_kernel")


def figure_one(data: Dataset, per_task: int = 20) -> Any:
    model = SSMTLClassifier().fit(data.X, data.hide_labels(per_task), data.task)
    labeled = data.draw_labeled(per_task)
    figure, axes = plt.subplots(2, 3, figsize=(11, 7), layout="constrained")
    for task, ax in zip(model.tasks_, axes.flat, strict=True):
        own = data.task == task

        def probability(points: Any, task: int = task) -> Any:
            return model.predict_proba(points, task)[:, 1]

        title = f"Task {task}"
        plots.plot_task(
            data.X[own], data.y[own], probability, labeled=labeled[own], title=title, ax=ax
        )
    figure.suptitle(f"Simulated tasks, and boundaries from the {per_task} ringed labels of each")
    return figure


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=50)
    parser.add_argument("--out", type=Path, default=Path("results/demo"))
    options = parser.parse_args(arguments)
    data, counts, out = make_six_tasks(), [4, 8, 12, 16, 20], options.out
    variants = [*VARIANTS, WIDE_KERNEL]
    results = protocol.run(data, counts, options.trials, out, protocol.Settings(), variants)
    records.write_csv(out / "auc.csv", results.table)
    records.write_figure(out / "figure1.png", figure_one(data))
    records.write_figure(out / "figure2.png", figures.figure_two(results, VARIANTS))

    names = [*map(str, VARIANTS), f"{WIDE_KERNEL}, with exp(-d²/50)"]
    means = [results.curve(variant).mean(axis=1) for variant in variants]
    rows = [[name, *(f"{a:.3f}" for a in row)] for name, row in zip(names, means, strict=True)]
    within, between = report.group_sharing(results.sharing[20], GROUPS)
    print(markdown_table(["Simulated data: AUC by labels per task", *counts], rows))
    print(
        f"\nMean sharing at 20 labels: {within[0].mean():.2f} within tasks 1-3, "
        f"{within[1].mean():.2f} within 4-6, {between.mean():.2f} between them."
        f"\nFigures 1 and 2 are in {out}"
    )


if __name__ == "__main__":
    records.run_command(main)
