"""Labels that the model chooses, starting from none, against as many random ones."""

import functools
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import pyplot as plt

from experiments.compare.measures import calibration
from experiments.compare.suite import OURS, Answer, Figures, Metric, Suite, cases_of
from experiments.intervals import mean_interval
from experiments.suites.tables import cases, fit_adaptive, interval_figures, peers
from ssmtl_jax.datasets import load_landmine

COUNTS = (16, 32, 64, 128)
_TABLES = ["contraception", "churn", "vote", "exam", "ames", "jobs", "stay"]
_TABLES += ["train", "star", "remifentanil"]


class Draw(NamedTuple):
    """Labels come from the first half of the rows in `order`, and the other half is scored."""

    table: cases.Table
    order: np.ndarray

    @property
    def is_scored(self) -> np.ndarray:
        return np.argsort(self.order) >= len(self.order) // 2


def _shuffled(table: cases.Table, trial: int, seed: int) -> Draw:
    return Draw(table, np.random.default_rng([seed, trial]).permutation(len(table.y)))


def _draw(source: cases.Source, trial: int, seed: int) -> Draw:
    return _shuffled(cases.load(source), trial, seed)


def _landmine(trial: int, seed: int) -> Draw:
    mines, source = load_landmine(), cases.Source("", "", "", "binary", 0)
    table = cases.Table(source, pd.DataFrame(mines.X), mines.y.astype(int), mines.task)
    return _shuffled(table, trial, seed)


def label_in_batches(draw: Draw, chooses: bool) -> Answer:
    """The predictions at each of `COUNTS`."""
    table, y, predictions = draw.table, np.full(len(draw.order), np.nan), []
    model = fit_adaptive(table, ~np.isnan(y))
    for before, count in zip((0, *COUNTS), COUNTS, strict=False):
        rows, exclude = draw.order[before:count], draw.is_scored | ~np.isnan(y)
        if chooses:
            rows = model.suggest(table.X, table.task, count=count - before, exclude=exclude)
        y[rows] = table.y[rows]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "y holds the class|All labels so far")
            model.update(table.X, y, table.task, mode="replace")
            predictions.append(peers.output(model, table, table.X, table.task))
    return Answer(predictions, lambda: interval_figures(model, table, draw.is_scored))


def score(draw: Draw, predictions: list[np.ndarray]) -> Figures:
    table, rows = draw.table, draw.is_scored
    skills = [table.skill(predicted, rows) for predicted in predictions]
    figures = {f"at {count}": skill for count, skill in zip(COUNTS, skills, strict=True)}
    doubt = calibration(predictions[-1][rows], table.y[rows]) if table.has_classes else {}
    return {"mean skill": float(np.mean(skills))} | figures | doubt


def curves(suite: Suite, scores: pd.DataFrame) -> Any:
    height = -(-scores.case.nunique() // 4)
    drawing = plt.figure(figsize=(11, 0.4 + 2.5 * height), layout="constrained")
    for place, (name, own) in enumerate(scores.groupby("case", sort=False), 1):
        title = f"{name} (held back)" if name in suite.reported else name
        ax = drawing.add_subplot(height, 4, place, title=title, xscale="log", xlabel="Labels")
        for method, part in own.groupby("method", sort=False):
            mean, low, high = np.transpose([mean_interval(part[f"at {n}"]) for n in COUNTS])
            ax.plot(COUNTS, mean, "o-", label="chosen labels" if method == OURS else method)
            ax.fill_between(COUNTS, low, high, alpha=0.15)
        ax.set_xticks(COUNTS, list(map(str, COUNTS)))
        ax.minorticks_off()
    drawing.supylabel("Skill, with 95% intervals")
    drawing.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return drawing


SUITE = Suite(
    tuned={"landmine": _landmine} | cases_of(_draw, {name: cases.TUNED[name] for name in _TABLES}),
    reported=cases_of(_draw, {name: cases.REPORTED[name] for name in ("mortgages", "language")}),
    quick=("exam",),
    ours=functools.partial(label_in_batches, chooses=True),
    variants={"random labels": functools.partial(label_in_batches, chooses=False)},
    score=score,
    metric=Metric("mean skill"),
    trials=8,
    plot=curves,
)
