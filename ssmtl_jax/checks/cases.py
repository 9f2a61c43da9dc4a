"""The shapes of table and the solvers, and a set of cases in which each pair meets."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from ssmtl_jax._core.shapes import Column
from ssmtl_jax.adaptive.additive import Config
from ssmtl_jax.checks.targets import TARGETS, Target

NUM_ROWS, NUM_LABELED = 192, 128
SITES = {"ash": 0.8, "beech": 0.1, "cedar": -0.1, "elm": -0.8}
"""With their planted levels."""


@dataclasses.dataclass
class Plan:
    """A table that is being built, with its signal and the settings that it needs."""

    table: pd.DataFrame
    signal: Column
    settings: dict[str, Any]
    outputs: tuple[str, ...] = ()

    def add(self, columns: dict[str, Any], effect: Any = 0) -> None:
        self.table = pd.concat([self.table, pd.DataFrame(columns)], axis=1)
        self.signal = self.signal + effect


def plain_plan(rng: np.random.Generator) -> Plan:
    """The signal rises with "dose", is higher for "red", and has a level for each site."""
    table = pd.DataFrame(
        {
            "site": np.resize(list(SITES), NUM_ROWS),
            "dose": rng.normal(size=NUM_ROWS),
            "colour": rng.choice(["blue", "red"], NUM_ROWS),
            "idle": rng.uniform(1, 5, NUM_ROWS),
        }
    )
    signal = 0.9 * table.dose + (table.colour == "red") - 0.5 + table.site.map(SITES)
    return Plan(table, signal.to_numpy(float), {"task_column": "site"})


def _groupings(plan: Plan, rng: np.random.Generator) -> None:
    ward = rng.integers(6, size=NUM_ROWS)
    plan.add({"ward": np.char.add("ward ", ward.astype(str))}, 0.1 * (ward - 2.5))
    plan.settings["task_column"] = ["site", "ward"]


def _time(plan: Plan, rng: np.random.Generator) -> None:
    day = np.arange(NUM_ROWS) // len(SITES)  # The first rows have the labels, so it is a forecast.
    dates = pd.Timestamp("2020-01-06") + pd.to_timedelta(day, "D")
    plan.add({"day": dates}, 0.3 * np.sin(2 * np.pi * day / 7))


def _wide(plan: Plan, rng: np.random.Generator) -> None:
    clump = rng.integers(4, size=NUM_ROWS)
    vectors = rng.normal(size=(4, 70))[clump] + 0.5 * rng.normal(size=(NUM_ROWS, 70))
    plan.add({"embedding": list(vectors)}, 0.2 * (clump - 1.5))


def _text(plan: Plan, rng: np.random.Generator) -> None:
    words, mood = (
        np.array([["calm", "rested", "well"], ["sore", "tired", "weak"]]),
        rng.integers(2, size=NUM_ROWS),
    )
    notes = [" ".join(rng.choice(words[own], 6)) for own in mood]
    plan.add({"note": notes}, 0.4 * (mood - 0.5))


def _matrix(plan: Plan, rng: np.random.Generator) -> None:
    plan.outputs = "first", "second"


def _views(plan: Plan, rng: np.random.Generator) -> None:
    clinic = [name for name in plan.table if name not in ("site", "ward")]
    tests = np.where(np.arange(NUM_ROWS)[:, None] % 7 == 0, np.nan, rng.normal(size=(NUM_ROWS, 2)))
    plan.add({"iron": tests[:, 0], "salt": tests[:, 1]}, 0.2 * np.nan_to_num(tests[:, 0]))
    plan.settings["views"] = {"clinic": clinic, "lab": ["iron", "salt"]}


SHAPES: dict[str, Callable[[Plan, np.random.Generator], None]] = {
    "groupings": _groupings,
    "time": _time,
    "wide": _wide,
    "text": _text,
    "matrix": _matrix,
    "views": _views,  # last, as it puts the others' columns in a view
}
"""Each changes the plain table. A case may have several."""

_BEYOND_EXACT: dict[str, Any] = {"max_learning_labels": 128, "max_exact_labels": 32}

SOLVERS = {
    "exact": None,
    "inducing": Config(**_BEYOND_EXACT, shared_inducing_rows=96, own_inducing_rows=8),
    "iterative": Config(**_BEYOND_EXACT, iterative_inducing_rows=(128, 128)),
}
"""Settings under which so few labels take each. Groupings or a matrix make it the iterative one."""


@dataclasses.dataclass(frozen=True)
class Case:
    """A target on a table that has these `SHAPES`, through one of the `SOLVERS`."""

    target: Target
    shapes: tuple[str, ...] = ()
    solver: str = "exact"

    def __repr__(self) -> str:
        return ", ".join([self.target.name, *self.shapes, self.solver])

    def plan(self, rng: np.random.Generator) -> Plan:
        plan = plain_plan(rng)
        for name in sorted(self.shapes, key=list(SHAPES).index):
            SHAPES[name](plan, rng)
        if (config := SOLVERS[self.solver]) is not None:
            plan.settings["config"] = config
        return plan


def covering_cases(targets: Iterable[Target] = TARGETS) -> list[Case]:
    """Three for each target, in which it meets each shape and each solver.

    From target to target the shapes are dealt differently, so that they meet one another too.
    """
    orders = list(itertools.permutations(["time", "wide", "text", "views"]))
    deals = (orders[7 * number % len(orders)] for number in itertools.count())
    cases = []
    for number, (target, (first, second, *rest)) in enumerate(zip(targets, deals, strict=False)):
        # The columns of y cannot be both a label's parts and several outputs.
        has_parts = (
            np.ndim((target.observe or target.simulate)(np.ones(2), np.random.default_rng(0))) > 1
        )
        crossed = [("groupings",), ("matrix",), ("groupings", "matrix")]
        exact, iterative = crossed[number % 2], crossed[2 if number % 3 == 2 else 1 - number % 2]
        if has_parts:
            exact = iterative = crossed[0]
        cases += [
            Case(target, (*exact, first), "exact"),
            Case(target, tuple(rest), "inducing"),
            Case(target, (*iterative, second), "iterative"),
        ]
    return cases
