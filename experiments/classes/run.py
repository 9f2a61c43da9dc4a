"""Accuracy and confidence with few labels a class, beside four peers, on shared draws."""

import functools
import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd

from experiments import records
from experiments.classes import cases, peers
from experiments.intervals import markdown_table
from experiments.tables.run import each_draw, read_options
from ssmtl_jax.estimators import AdaptiveMTLClassifier


@functools.lru_cache(1)
def _load(name: str) -> cases.Case:
    return cases.CASES[name]()


def measure(name: str, trial: int, seed: int) -> dict[str, float]:
    set_name, _, labels = name.rpartition(", ")
    case = _load(set_name)
    known = case.draw(int(labels), trial, seed)
    model = AdaptiveMTLClassifier().fit(case.X, np.where(known, case.y, np.nan), case.task)
    chances = model.label_distributions_
    found = {"ours": chances.argmax(axis=1)}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for method, peer in peers.PEERS.items():
            found[method] = peer(case.prepared, np.flatnonzero(known), case.y[known])
    scores = {method: float(np.mean((own == case.y)[~known])) for method, own in found.items()}
    return scores | {"confidence": float(chances[~known].max(axis=1).mean())}


def report(scores: pd.DataFrame) -> str:
    means = scores.groupby("table", sort=False).mean()
    leads = means.ours - means[list(peers.PEERS)].max(axis=1)
    shown = ["ours", "confidence", *peers.PEERS]
    rows = [
        [str(name), *(f"{row[column]:.3f}" for column in shown), f"{leads[name]:+.3f}"]
        for name, row in means.iterrows()
    ]
    header = ["Set, labels a class", "Ours", "Its confidence", *peers.PEERS, "Less the best peer"]
    return (
        f"{markdown_table(header, rows)}\n\nThe mean lead is {leads.mean():+.3f}, and the worst "
        f"{leads.min():+.3f}. Confidence is within "
        f"{(means.confidence - means.ours).abs().max():.2f} of accuracy.\n"
    )


def main(arguments: Sequence[str] | None = None) -> None:
    options = read_options(__doc__, list(cases.CASES), 5, "results/classes", arguments)
    options.data = [f"{name}, {count}" for name in options.data for count in cases.LABELS_A_CLASS]
    text = report(each_draw(options, measure, peers.__file__))
    records.write_text(options.out / "report.md", text)
    print(text)


if __name__ == "__main__":
    records.run_command(main)
