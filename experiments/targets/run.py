"""Scores, totals and coverage on real amounts and shares, beside five peers, on shared draws."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from experiments import records
from experiments.intervals import markdown_table
from experiments.tables.run import each_draw, read_options
from experiments.targets import cases, peers
from ssmtl_jax.estimators import AdaptiveMTLRegressor


def _crps(case: cases.Case, quantiles: np.ndarray) -> float:
    """From 19 quantiles. A peer's are cut to what can occur, which can only help it."""
    y = case.table.y
    gaps = y[:, None] - quantiles.clip(0 if y.min() >= 0 else None, case.spec.most)
    return float(2 * np.mean((gaps * (peers.LEVELS - (gaps < 0)))[~case.labeled]))


def ours(case: cases.Case) -> dict[str, Any]:
    table, hidden = case.table, ~case.labeled
    model = AdaptiveMTLRegressor("count" if case.spec.twist == "count" else "real")
    model.fit(table.X, case.given, table.task, case.weights)
    mean = model.predict(table.X, table.task)
    quantiles = model.predict_quantiles(table.X, table.task, peers.LEVELS)
    values = np.r_[
        mean, quantiles.ravel(), model.predict_draws(table.X[:200], table.task[:200], 20).ravel()
    ]
    is_inside = ((quantiles[:, 0] <= table.y) & (table.y <= quantiles[:, -1]))[hidden]
    fifths = np.array_split(is_inside[mean[hidden].argsort()], 5)
    is_amount = table.y.min() >= 0
    return {
        "likelihood": model.likelihood_,
        "ours": _crps(case, quantiles),
        "impossible": float(np.mean((values < 0) & is_amount | (values > case.spec.most))),
        "labeled total": mean[~hidden].sum() / table.y[~hidden].sum() if is_amount else np.nan,
        "hidden total": mean[hidden].sum() / table.y[hidden].sum() if is_amount else np.nan,
    } | {f"fifth {n}": float(part.mean()) for n, part in enumerate(fifths)}


def measure(name: str, trial: int, seed: int) -> dict[str, Any]:
    case = cases.draw(name, trial, seed)
    forecasts = {method: peer(case) for method, peer in peers.PEERS.items()}
    return ours(case) | {m: _crps(case, f[1]) if f else np.nan for m, f in forecasts.items()}


def report(scores: pd.DataFrame) -> str:
    rows, ratios = [], []
    for name, part in scores.groupby("table", sort=False):
        means = part.drop(columns=["table", "likelihood"]).astype(float).mean()
        best, fifths = means[list(peers.PEERS)].idxmin(), means.filter(like="fifth")
        ratios.append(means["ours"] / means[best])
        totals = (
            f"{means[key]:.2f}".replace("nan", "") for key in ("labeled total", "hidden total")
        )
        rows.append(
            [
                name,
                part.likelihood.mode()[0],
                best,
                f"{ratios[-1]:.3f}",
                *totals,
                f"{fifths.min():.0%} to {fifths.max():.0%}",
            ]
        )
    header = ["Table", "Likelihood", "Best peer", "CRPS over its", "Total: labeled", "Others"]
    return (
        f"{markdown_table([*header, 'Inside 90%, by fifth'], rows)}\n\nThe geometric mean of the "
        f"ratios is {np.exp(np.log(ratios).mean()):.3f}. Of the means, quantiles and draws, "
        f"{scores.impossible.mean():.2%} are impossible.\n"
    )


def main(arguments: Sequence[str] | None = None) -> None:
    options = read_options(__doc__, list(cases.SPECS), 3, "results/targets", arguments)
    text = report(each_draw(options, measure, peers.__file__))
    records.write_text(options.out / "report.md", text)
    print(text)


if __name__ == "__main__":
    records.run_command(main)
