"""Whether the trust report's interval holds the held-out skill, and its suspects wrong labels."""

import dataclasses
from typing import NamedTuple

import numpy as np

from experiments.compare.measures import coverage
from experiments.compare.suite import Answer, Figures, Metric, Suite, cases_of
from experiments.suites.tables import cases, fit_adaptive, peers
from ssmtl_jax import explain

WRONG_SHARE = 0.05


class Draw(NamedTuple):
    """The first draw of classes also has `spoilt`: `y` with some labels moved to another class."""

    table: cases.Table
    labeled: np.ndarray
    spoilt: np.ndarray | None


def _draw(source: cases.Source, trial: int, seed: int) -> Draw:
    table, labeled = cases.draw(source, trial, seed)
    if trial or not table.has_classes:
        return Draw(table, labeled, None)
    rng, y, count = np.random.default_rng([seed, trial, 1]), table.y.copy(), table.y.max() + 1
    wrong = rng.choice(np.flatnonzero(labeled), round(WRONG_SHARE * labeled.sum()), replace=False)
    y[wrong] = (y[wrong] + rng.integers(1, count, len(wrong))) % count
    return Draw(table, labeled, y)


def _lift(draw: Draw) -> Figures:
    """The wrong labels' share of the suspects, over their share of all labels."""
    table, labeled, spoilt = draw
    if spoilt is None:
        return {}
    model = fit_adaptive(dataclasses.replace(table, y=spoilt), labeled)
    suspects = explain.report(model, table.X, table.task, compare=False).suspects["row"]
    is_wrong = spoilt != table.y
    return {"lift": is_wrong[np.asarray(suspects, int)].mean() / is_wrong[labeled].mean()}


def ours(draw: Draw) -> Answer:
    model = fit_adaptive(draw.table, draw.labeled)
    scores = explain.report(model, compare=False).scores
    expected = [float(scores[end][0]) for end in ("estimate", "low", "high")]
    predicted = peers.output(model, draw.table, draw.table.X, draw.table.task)
    return Answer((predicted, *expected), lambda: _lift(draw))


def score(draw: Draw, answer: tuple[np.ndarray, float, float, float]) -> Figures:
    predicted, estimate, low, high = answer
    skill = draw.table.skill(predicted, ~draw.labeled)
    figures = {"gap in skill": abs(estimate - skill), "expected": estimate, "held out": skill}
    return figures | coverage(low, high, np.array(skill))


SUITE = Suite(
    tuned=cases_of(_draw, cases.TUNED),
    reported=cases_of(_draw, cases.REPORTED),
    quick=("contraception", "exam", "stay"),
    ours=ours,
    score=score,
    metric=Metric("gap in skill", is_loss=True),
    trials=4,
)
