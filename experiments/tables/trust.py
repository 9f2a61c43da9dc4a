"""Whether the trust report's interval holds the held-out skill, and its suspects wrong labels."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd

from experiments import records
from experiments.intervals import markdown_table
from experiments.tables import data, peers, run
from ssmtl_jax import explain

WRONG_SHARE = 0.05
TRIALS_WITH_WRONG_LABELS = 1


def measure(name: str, trial: int, seed: int) -> dict[str, float]:
    table = data.load(data.SOURCES[name])
    labeled = table.draw(trial, seed)
    model = run.fit_adaptive(table, labeled)
    scores = explain.report(model, compare=False).scores
    found = {end: float(scores[end][0]) for end in ("estimate", "low", "high")}
    found["skill"] = table.skill(peers.output(model, table, table.X, table.task), ~labeled)
    if table.has_classes and trial < TRIALS_WITH_WRONG_LABELS:
        found["lift"] = lift(table, labeled, np.random.default_rng([seed, trial, 1]))
    return found


def lift(table: data.Table, labeled: np.ndarray, rng: np.random.Generator) -> float:
    """With some labels moved to another class, their share of the suspects over that of all."""
    rows, y, count = np.flatnonzero(labeled), table.y.copy(), table.y.max() + 1
    wrong = rng.choice(rows, round(WRONG_SHARE * len(rows)), replace=False)
    y[wrong] = (y[wrong] + rng.integers(1, count, len(wrong))) % count
    model = run.fit_adaptive(dataclasses.replace(table, y=y), labeled)
    suspects = explain.report(model, table.X, table.task, compare=False).suspects["row"]
    return float(np.isin(suspects, wrong).mean() * len(rows) / len(wrong))


def report(scores: pd.DataFrame) -> str:
    scores = scores.reindex(columns=["table", "estimate", "low", "high", "skill", "lift"])
    scores["held"] = scores.skill.between(scores.low, scores.high)
    means = scores.groupby("table", sort=False).mean()
    means.loc["All"] = means.mean()
    rows = [
        [name, f"{own.estimate:.3f} [{own.low:.3f}, {own.high:.3f}]", f"{own.skill:.3f}"]
        + [f"{own.held:.0%}", "" if np.isnan(own.lift) else f"{own.lift:.1f}"]
        for name, own in means.iterrows()
    ]
    return markdown_table(["Table", "Expected skill", "Held-out skill", "Held", "Lift"], rows)


def main(arguments: Sequence[str] | None = None) -> None:
    options = run.read_options(__doc__, list(data.SOURCES), 4, "results/trust", arguments)
    text = report(run.each_draw(options, measure, __file__))
    records.write_text(options.out / "report.md", text + "\n")
    print(text)


if __name__ == "__main__":
    records.run_command(main)
