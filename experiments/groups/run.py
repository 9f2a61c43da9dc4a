"""The error and intervals of group means on real tables, beside three peers, on shared draws."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from experiments import records
from experiments.groups import peers
from experiments.intervals import markdown_table
from experiments.tables import data
from experiments.tables.run import each_draw, fit_adaptive, read_options
from ssmtl_jax import explain

SOURCES = {
    name: source
    for name, source in data.SOURCES.items()
    if source.kind in ("binary", "real", "count")
} | {
    "spending": data.Source(
        "Ecdat/VietNamH", "commune", "lntotal", "real", 4, "lnmed lnrlfood lnexp12m"
    )
}
SUGGESTED = [f"{name}, suggested" for name in ("contraception", "exam", "ames", "spending")]

_ROUNDS = 4


@functools.lru_cache(1)
def _load(name: str) -> data.Table:
    return data.load(SOURCES[name])


def _draw(table: data.Table, trial: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Which rows are labeled, and which fifth of the groups have no label."""
    count = table.task.max() + 1
    is_bare = np.random.default_rng([seed, trial, 1]).permutation(count) < count / 5
    return table.draw(trial, seed) & ~is_bare[table.task], is_bare


def _suggested(table: data.Table, labeled: np.ndarray, is_bare: np.ndarray) -> np.ndarray:
    """As many labels, of which a fifth are random and the rest from `suggest`, in four rounds."""
    count = labeled.sum() // (_ROUNDS + 1)
    labeled = labeled & (np.cumsum(labeled) <= count)  # The table is shuffled.
    for _ in range(_ROUNDS):
        passed = labeled | is_bare[table.task]
        rows = fit_adaptive(table, labeled).suggest(
            table.X, table.task, count=count, exclude=passed
        )
        labeled[rows] = True
    return labeled


def _ours(model: Any, table: data.Table, labeled: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    y = np.where(labeled, table.y, np.nan)
    means = functools.partial(explain.group_means, model, table.X, y, table.task)
    found = means(), means(by=[])
    by_task, whole = (np.array([own["estimate"], own["low"], own["high"]]) for own in found)
    return by_task, whole


def _holds(found: np.ndarray, truth: np.ndarray) -> np.ndarray:
    return (found[1] - 1e-9 <= truth) & (truth <= found[2] + 1e-9)


def measure(name: str, trial: int, seed: int) -> dict[str, float]:
    table = _load(name.partition(",")[0])
    labeled, is_bare = _draw(table, trial, seed)
    if name in SUGGESTED:
        labeled = _suggested(table, labeled, is_bare)
    by_task, whole = _ours(fit_adaptive(table, labeled), table, labeled)
    found = {"ours": by_task} | {
        m: peer(table, labeled, table.task) for m, peer in peers.PEERS.items()
    }
    truth = np.bincount(table.task, table.y) / np.bincount(table.task)
    scores = {
        "bare": _holds(by_task, truth)[is_bare].mean(),
        "whole": _holds(whole, table.y.mean())[0],
    }
    for method, own in found.items():
        # No peer loses for a value that cannot be.
        estimate, low, high = own = (
            own.clip(table.y.min(), table.y.max()) if method != "ours" else own
        )
        misses = np.maximum(low - truth, 0) + np.maximum(truth - high, 0)
        scores[f"{method} square"] = np.mean((estimate - truth) ** 2)
        scores[f"{method} interval"] = np.mean(high - low + 20 * misses)
        scores[f"{method} coverage"] = _holds(own, truth).mean()
    return {key: float(value) for key, value in scores.items()}


def report(scores: pd.DataFrame) -> str:
    means = scores.groupby("table", sort=False).mean()
    errors, intervals = (
        means[[f"{method} {score}" for method in peers.PEERS]].set_axis(list(peers.PEERS), axis=1)
        for score in ("square", "interval")
    )
    shown = pd.DataFrame(
        {
            "RMSE over the best peer's": np.sqrt(means["ours square"] / errors.min(axis=1)),
            "Interval score over the best peer's": means["ours interval"] / intervals.min(axis=1),
            "In the 90% interval": means["ours coverage"],
            "Of groups without labels": means.bare,
            "Of whole tables": means.whole,
            "In the EBLUP's": means["EBLUP coverage"],
        }
    )
    shown.loc["Mean, with random labels"] = shown.drop(index=SUGGESTED, errors="ignore").mean()
    rows = [
        [
            str(name),
            f"{means['ours square'][name] ** 0.5:,.5g}" if name in means.index else "",
            errors.idxmin(axis=1).get(name, ""),
            *(f"{ratio:.2f}" for ratio in row.iloc[:2]),
            *(f"{share:.0%}" for share in row.iloc[2:]),
        ]
        for name, row in shown.iterrows()
    ]
    return markdown_table(["Table", "RMSE", "Best peer", *shown.columns], rows) + "\n"


def main(arguments: Sequence[str] | None = None) -> None:
    options = read_options(__doc__, [*SOURCES, *SUGGESTED], 10, "results/groups", arguments)
    text = report(each_draw(options, measure, peers.__file__))
    records.write_text(options.out / "report.md", text)
    print(text)


if __name__ == "__main__":
    records.run_command(main)
