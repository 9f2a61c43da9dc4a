"""The error of `group_means` after 160 labels, by how the last 120 were chosen."""

import functools

import numpy as np
import pandas as pd

from experiments import campaigns
from experiments.compare.suite import Answer, Figures, Metric, Suite, cases_of
from experiments.suites.tables import fit_adaptive


def _estimated(draw: campaigns.Draw, labeled: np.ndarray) -> Answer:
    table = draw.table
    found = campaigns.group_estimates(fit_adaptive(table, labeled), table, labeled)
    return Answer(found["estimate"], lambda: campaigns.estimates_afterwards(table, labeled))


def suggested(goal: str, draw: campaigns.Draw) -> Answer:
    return _estimated(draw, campaigns.suggested(draw, goal))


def at_random(is_even: bool, draw: campaigns.Draw) -> Answer:
    """The table is shuffled already. Even labels fill up the groups that have fewest."""
    first = np.argsort(~draw.labeled, kind="stable")
    turn = pd.Series(first).groupby(draw.table.task[first]).cumcount().to_numpy() * is_even
    order = first[np.lexsort((turn, ~draw.labeled[first]))]
    count = campaigns.START + campaigns.ROUNDS * campaigns.BATCH
    return _estimated(draw, np.isin(np.arange(len(order)), order[:count]))


def score(draw: campaigns.Draw, estimates: np.ndarray) -> Figures:
    truths = pd.Series(draw.table.y).groupby(draw.table.task).mean()
    return {"error": np.sqrt(np.mean((estimates - truths) ** 2))}


SUITE = Suite(
    tuned=cases_of(campaigns.draw, {n: s for n, s in campaigns.TUNED.items() if n != "landmine"}),
    reported=cases_of(campaigns.draw, campaigns.REPORTED),
    quick=("attrition",),
    ours=functools.partial(suggested, "means"),
    variants={
        "random": functools.partial(at_random, False),
        "even": functools.partial(at_random, True),
        "goal of predictions": functools.partial(suggested, "predictions"),
    },
    score=score,
    metric=Metric("error", is_loss=True, has_units=True),
    trials=10,
)
