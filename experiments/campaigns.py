"""Labelling towards a goal: 40 random labels, then six rounds of 20, on up to 3,000 real rows."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from experiments.compare.measures import COVERAGE, coverage
from experiments.compare.suite import Figures
from experiments.suites.tables import fit_adaptive, peers
from experiments.suites.tables.cases import Source, Table, load
from ssmtl_jax import datasets, explain

START, ROUNDS, BATCH = 40, 6, 20

_MOST_ROWS = 3000
_ALL = 10**6

TUNED = {
    "email": Source("openintro/email", "number", "spam", "binary", 0, "time", _ALL),
    "churn": Source("modeldata/mlc_churn", "area_code", "churn", "binary", 0, "state", _ALL),
    "attrition": Source("modeldata/attrition", "JobRole", "Attrition", "binary", 0, "", _ALL),
    "ames": Source("modeldata/ames", "Neighborhood", "Sale_Price", "real", 0, "", _ALL),
    "schools": Source("mlmRev/Exam", "school", "normexam", "real", 0, "student", _ALL),
    "landmine": Source("landmine", "field", "mine", "binary", 0),
}
REPORTED = {
    "credit": Source("modeldata/credit_data", "Home", "Status", "binary", 0, "", _ALL, "good bad"),
    "insurance": Source(
        "AER/HealthInsurance", "education", "insurance", "binary", 0, "", _ALL, "yes no"
    ),
    "wages": Source("AER/CPSSW8", "region", "earnings", "real", 0, "", _ALL),
    "houses": Source("mosaicData/SaratogaHouses", "bedrooms", "price", "real", 0, "", _ALL),
}


class Draw(NamedTuple):
    """Of classes, the first labels have at least two of each."""

    table: Table
    labeled: np.ndarray


def draw(source: Source, trial: int, seed: int) -> Draw:
    table, rng = (
        _landmine(source) if source.item == "landmine" else load(source),
        np.random.default_rng([seed, trial]),
    )
    rows = rng.permutation(len(table.y))[: None if source.item == "landmine" else _MOST_ROWS]
    task = pd.factorize(table.task[rows], sort=True)[0]
    table = dataclasses.replace(
        table, X=table.X.iloc[rows].reset_index(drop=True), y=table.y[rows], task=task
    )
    is_needed = pd.Series(table.y).groupby(table.y).cumcount().to_numpy() < 2 * table.has_classes
    first = np.argsort(~is_needed, kind="stable")[:START]
    return Draw(table, np.isin(np.arange(len(rows)), first))


def _landmine(source: Source) -> Table:
    """All rows of the paper's 19 fields."""
    data = datasets.load_landmine()
    return Table(source, pd.DataFrame(data.X), data.y.astype(int), data.task)


def labels_by(pick: Callable[[np.ndarray], np.ndarray], draw: Draw) -> np.ndarray:
    """Which rows end up labeled, if `pick` takes that mask to a round's rows."""
    labeled = draw.labeled.copy()
    for _ in range(ROUNDS):
        labeled[pick(labeled)] = True
    return labeled


def suggested(draw: Draw, goal: str) -> np.ndarray:
    table, model = draw.table, fit_adaptive(*draw)

    def pick(labeled: np.ndarray) -> np.ndarray:
        if labeled.sum() > START:
            model.update(table.X, np.where(labeled, table.y, np.nan), table.task)
        return model.suggest(table.X, table.task, count=BATCH, goal=goal)

    return labels_by(pick, draw)


def group_estimates(model: Any, table: Table, labeled: np.ndarray, by: Any = None) -> Any:
    y = np.where(labeled, table.y, np.nan)
    return explain.group_means(model, table.X, y, table.task, by=by, count=300)


def estimates_afterwards(table: Table, labeled: np.ndarray) -> Figures:
    """Whether the intervals of a fresh fit on those labels hold."""
    model, truths = fit_adaptive(table, labeled), pd.Series(table.y).groupby(table.task).mean()
    groups, whole = (
        group_estimates(model, table, labeled),
        group_estimates(model, table, labeled, []),
    )
    scores = explain.report(model, compare=False).scores
    skill = table.skill(peers.output(model, table, table.X, table.task), ~labeled)
    found = {"whole table": (whole, table.y.mean()), "report": (scores, skill)}
    return coverage(groups["low"], groups["high"], truths.to_numpy()) | {
        f"{COVERAGE}, {name}": coverage(own["low"], own["high"], truth)[COVERAGE]
        for name, (own, truth) in found.items()
    }
