"""The error and coverage of forecasts on real panels, beside four peers, on shared draws."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from experiments import records
from experiments.intervals import markdown_table
from experiments.panels import cases, peers
from experiments.tables.run import each_draw, read_options
from ssmtl_jax.estimators import AdaptiveMTLRegressor


def ours(panel: cases.Panel) -> dict[str, Any]:
    is_past = np.resize(np.arange(panel.y.shape[1]) < panel.spec.history, panel.y.size)
    y, future = panel.y.ravel(), panel.X[~is_past]
    model = AdaptiveMTLRegressor(task_column=panel.spec.task)
    model.fit(panel.X, np.where(is_past, y, np.nan))
    low, high = model.predict_interval(future).T
    return {
        "likelihood": model.likelihood_,
        "ours": panel.error(model.predict(future).reshape(len(panel.y), -1)),
        "coverage": float(np.mean((low <= y[~is_past]) & (y[~is_past] <= high))),
    }


def measure(name: str, trial: int, seed: int) -> dict[str, Any]:
    panel = cases.draw(name, trial, seed)
    return ours(panel) | {method: panel.error(peer(panel)) for method, peer in peers.PEERS.items()}


def report(scores: pd.DataFrame) -> str:
    means = scores.drop(columns="likelihood").groupby("table", sort=False).mean()
    ratios = means.ours / means[list(peers.PEERS)].min(axis=1)
    rows = [
        [
            str(name),
            *(f"{row[m]:.2f}" for m in ("ours", *peers.PEERS)),
            f"{ratios[name]:.2f}",
            f"{row.coverage:.0%}",
        ]
        for name, row in means.iterrows()
    ]
    header = ["Panel", "Ours", *peers.PEERS, "Over the best peer's", "In the 90% interval"]
    return (
        f"{markdown_table(header, rows)}\n\nThe ratios' geometric mean is "
        f"{np.exp(np.log(ratios).mean()):.2f}, and the worst {ratios.max():.2f}. Intervals hold "
        f"{means.coverage.mean():.0%} on average.\n"
    )


def main(arguments: Sequence[str] | None = None) -> None:
    options = read_options(__doc__, list(cases.SPECS), 3, "results/panels", arguments)
    scores = each_draw(options, measure, peers.__file__)
    parts = scores.groupby(scores.table.isin(list(cases.UNSEEN)))
    text = "\n".join(report(part) for _, part in parts)
    records.write_text(options.out / "report.md", text)
    print(text)


if __name__ == "__main__":
    records.run_command(main)
