"""Whether the intervals of slopes, contrasts and variances hold for the population of groups.

The tables are simulated. The peer for numbers is a mixed model with the true random effects, and
with a linear formula, which is the true one unless the design is bent.
"""

import functools
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from experiments.compare.measures import COVERAGE
from experiments.compare.suite import Case, Figures, Metric, Suite
from ssmtl_jax import explain
from ssmtl_jax.estimators import AdaptiveMTLClassifier, AdaptiveMTLRegressor

_ROWS = {6: 180, 20: 300, 100: 600}
_LEVEL, _SLOPE, _ITEM, _ITEMS = 0.8, 0.5, 0.6, 12  # deviations, and the crossed levels


class Design(NamedTuple):
    """Attributes:
    varies: Whether each group has its own effects of the dose and of the arm.
    is_bent: Whether the target has a curve in the confounder, which the dose follows, and an
        interaction.
    """

    groups: int
    target: str = "numbers"
    effect: float = 0.5
    varies: bool = False
    is_crossed: bool = False
    is_confounded: bool = False
    is_bent: bool = False


TUNED = {
    "6 groups, varying": Design(6, varies=True),
    "20 groups, no effect, varying": Design(20, effect=0, varies=True),
    "20 groups, confounded": Design(20, is_confounded=True),
    "20 groups, bent": Design(20, is_confounded=True, is_bent=True),
    "20 groups, classes, varying": Design(20, "classes", varies=True),
}
REPORTED = {
    "6 groups, no effect": Design(6, effect=0),
    "100 groups, confounded, varying": Design(100, varies=True, is_confounded=True),
    "20 groups, crossed, varying": Design(20, varies=True, is_crossed=True),
    "6 groups, bent, varying": Design(6, varies=True, is_confounded=True, is_bent=True),
    "100 groups, classes, no effect": Design(100, "classes", effect=0),
    "20 groups, counts, varying": Design(20, "counts", varies=True, is_confounded=True),
}


class Draw(NamedTuple):
    design: Design
    X: pd.DataFrame
    y: np.ndarray

    @property
    def truths(self) -> dict[str, float]:
        """A dose and an arm vary within groups, and a sector between them."""
        effects = dict.fromkeys(("slope", "within", "between"), self.design.effect)
        return effects | {"deviation": _LEVEL}


def draw(design: Design, trial: int, seed: int) -> Draw:
    rng, count = np.random.default_rng([seed, trial, design.groups]), _ROWS[design.groups]
    group, item = np.arange(count) % design.groups, rng.integers(_ITEMS, size=count)
    a, b, c, dose = rng.normal(size=(4, count))
    confounder = (a**2 - 1) / 1.4 if design.is_bent else a
    dose = dose + design.is_confounded * (0.8 * confounder + 0.5 * b)
    arm = rng.random(count) < expit(design.is_confounded * confounder)
    level, *slopes = rng.normal(size=(3, design.groups))[:, group]
    f = design.effect * (dose + arm + group % 2) + 0.7 * confounder + 0.5 * b + _LEVEL * level
    f += design.varies * _SLOPE * (slopes[0] * dose + slopes[1] * (arm - 0.5))
    f += design.is_crossed * _ITEM * rng.normal(size=_ITEMS)[item] + design.is_bent * 0.6 * b * c
    y = f + rng.normal(size=count)
    if design.target != "numbers":
        is_class = design.target == "classes"
        y = rng.random(count) < expit(f - f.mean()) if is_class else rng.poisson(np.exp(f))
    X = pd.DataFrame({"group": group, "dose": dose, "a": a, "b": b, "c": c})
    X = X.assign(arm=np.where(arm, "drug", "placebo"), sector=np.where(group % 2, "north", "south"))
    return Draw(design, X.assign(item=item) if design.is_crossed else X, y * 1.0)


def ours(draw: Draw) -> dict[str, Any]:
    X, target = draw.X, draw.design.target
    groupings = ["group", "item"] if draw.design.is_crossed else "group"
    model = AdaptiveMTLRegressor("count" if target == "counts" else "real", task_column=groupings)
    model = AdaptiveMTLClassifier(task_column=groupings) if target == "classes" else model
    model, scale = model.fit(X, draw.y), "response" if target == "numbers" else "link"
    tables = {
        "slope": explain.slopes(model, X, "dose", scale=scale),
        "within": explain.contrasts(model, X, "arm", reference="placebo", scale=scale),
        "between": explain.contrasts(model, X, "sector", reference="south", scale=scale),
        "deviation": explain.variances(model),
    }
    return {name: (table["low"][0], table["high"][0]) for name, table in tables.items()}


def mixed_model(draw: Draw) -> dict[str, Any] | None:
    """Statsmodels', by restricted likelihood, with its normal intervals."""
    import statsmodels.formula.api as formulas

    if draw.design.target != "numbers":
        return None  # It fits the other families only by variational Bayes, which is too sure.
    X, design = draw.X, draw.design
    table = X.assign(y=draw.y, within=(X.arm == "drug") - 0.5, between=1.0 * (X.sector == "north"))
    random = {"level": "0 + C(group)"}
    if design.varies:
        random |= {"dose": "0 + C(group):dose", "arm": "0 + C(group):within"}
    if design.is_crossed:
        random["item"] = "0 + C(item)"
    groups = np.zeros(len(X)) if design.is_crossed else X.group
    formula = "y ~ dose + within + between + a + b + c"
    with warnings.catch_warnings(action="ignore"):
        model = formulas.mixedlm(formula, table, groups=groups, vc_formula=random, re_formula="0")
        ends = model.fit(method="powell").conf_int(0.1)
    names = {"slope": "dose", "within": "within", "between": "between"}
    return {name: tuple(ends.loc[term]) for name, term in names.items()}


def score(draw: Draw, intervals: dict[str, Any]) -> Figures:
    """The width is the geometric mean over the three effects."""
    held = {name: low <= draw.truths[name] <= high for name, (low, high) in intervals.items()}
    widths = [high - low for name, (low, high) in intervals.items() if name != "deviation"]
    figures = {"width": np.exp(np.mean(np.log(widths))), COVERAGE: np.mean([*held.values()])}
    return figures | {f"{COVERAGE}, {name}": own for name, own in held.items()}


def _cases(designs: dict[str, Design]) -> dict[str, Case]:
    return {name: functools.partial(draw, design) for name, design in designs.items()}


SUITE = Suite(
    tuned=_cases(TUNED),
    reported=_cases(REPORTED),
    quick=("20 groups, no effect, varying",),
    ours=ours,
    peers={"mixed model": mixed_model},
    score=score,
    metric=Metric("width", is_loss=True, has_units=True),
    trials=40,
)
