"""Reproduce the paper's landmine experiment, or run its protocol on a MAT file of your own."""

import argparse
import dataclasses
from collections.abc import Sequence
from pathlib import Path

from experiments import records
from experiments.ssmtl import adaptive_curve, figures, protocol, report
from ssmtl_jax.datasets import load_landmine, load_mat

TERRAINS = (range(10), range(10, 19))
AUC_COLUMNS = ["basis", "prior", "semi_supervised", "labels", "trial", "auc"]


def _kernel_width(text: str) -> float | str:
    return text if text == "median" else float(text)


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--labels", type=int, nargs="+", default=range(20, 141, 20))
    parser.add_argument("--out", type=Path, default=Path("results/landmine"))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--centres", choices=["fisher", "kmeans"], default="fisher")
    parser.add_argument("--kernel-width", type=_kernel_width, default=5.0, help="or 'median'")
    parser.add_argument("--adaptive", type=int, choices=[0, 1], default=1, help="0: skip our curve")
    parser.add_argument("--mat", type=Path, help="a file of per-task cell arrays")
    parser.add_argument("--features-name", help="its variable of features (feature or X)")
    parser.add_argument("--labels-name", help="its variable of labels (label or Y)")
    return parser.parse_args(arguments)


def main(arguments: Sequence[str] | None = None) -> None:
    options = parse(arguments)
    if options.mat is None:
        data, title, groups = load_landmine(), "Landmine detection, 19 tasks", TERRAINS
    else:
        data = load_mat(options.mat, options.features_name, options.labels_name)
        title, groups = f"The protocol on a MAT file of {data.task.max()} tasks", None
    counts, out = sorted(set(options.labels)), options.out
    settings = protocol.Settings(options.seed, options.kernel_width, options.centres)
    results = protocol.run(data, counts, options.trials, out, settings, readings=protocol.READINGS)

    table, is_paper = results.table, results.table.reading == "paper"
    records.write_csv(out / "auc.csv", table.loc[is_paper, AUC_COLUMNS])
    records.write_csv(out / "readings.csv", table.loc[~is_paper, ["reading", *AUC_COLUMNS]])
    extra = {}
    if options.adaptive:
        ours = adaptive_curve.run(data, counts, options.trials, out, options.seed)
        records.write_csv(out / "adaptive.csv", ours)
        curve = ours.pivot(index="labels", columns="trial", values="auc").reindex(counts)
        extra["adaptive (ours, not the paper's)"] = curve.to_numpy()

    run = {"labels": counts, "trials": options.trials, "data_sha256": records.digest(data)}
    run["data"] = "landmine" if options.mat is None else options.mat.name
    model = {"alpha": 0.3, "v": 1, "eta": 1, "beta": "1/3", "steps": "n/2", "num_centres": 30}
    records.write_settings(out, run | dataclasses.asdict(settings) | model)
    records.write_figure(out / "figure3.png", figures.figure_three(results, extra))
    records.write_text(out / "report.md", report.write(title, results, groups, extra))
    print(report.auc_table(results, extra))
    print(f"\nThe report, Figure 3 and auc.csv are in {out}")


if __name__ == "__main__":
    records.run_command(main)
