"""The list of checks, and the ways to run it."""

from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from ssmtl_jax._core.shapes import Column
from ssmtl_jax._display.table import Table
from ssmtl_jax.adaptive.additive import Family
from ssmtl_jax.checks import explanations, lifecycle, predictions, transformations
from ssmtl_jax.checks.cases import Case
from ssmtl_jax.checks.targets import Simulator, Target
from ssmtl_jax.checks.trial import Check, Trial
from ssmtl_jax.estimators import AdaptiveMTLClassifier, AdaptiveMTLRegressor

CHECKS = tuple(
    value
    for module in (predictions, explanations, transformations, lifecycle)
    for value in vars(module).values()
    if isinstance(value, Check)
)
"""All of them."""


def run(cases: Iterable[Case], checks: Iterable[Check] = CHECKS) -> Table:
    """For each `case` and each `check` that applies: whether it `passed`, or else the `reason`."""
    rows, checks = [], list(checks)
    for case in cases:
        trial = Trial(case)
        for check in filter(lambda check: check.applies_to(trial.case), checks):
            try:
                check(trial)
                reason = ""
            except Exception as error:
                reason = f"{type(error).__name__}: {error}"
            rows.append((repr(case), repr(check), not reason, reason))
    names = "case", "check", "passed", "reason"
    columns = {name: np.array([row[n] for row in rows]) for n, name in enumerate(names)}
    return Table(columns, "Checks", chart="")


def check_family(
    family: Family, *, has_classes: bool = False, observe: Simulator | None = None
) -> None:
    """Run all checks on labels that a `family` of your own draws, and raise if any fails.

    Its labels must rise with its first latent value, which varies about zero with a spread of
    about one. It takes about a minute.

    Args:
        has_classes: Whether it is for the classifier.
        observe: If its labels have several parts, what makes them; see `Target`.
    """

    def simulate(signal: Column, rng: np.random.Generator) -> Any:
        latents = np.outer(signal, np.arange(family.num_latents) == 0).astype(np.float32)
        keys = jax.random.split(jax.random.key(rng.integers(2**31)), len(signal))
        drawn = jax.vmap(family.sample, (0, 0, None))(keys, family.unit * latents, 0)
        return np.asarray(drawn, int if has_classes else float)

    estimator = (
        AdaptiveMTLClassifier(family=family) if has_classes else AdaptiveMTLRegressor(family)
    )
    found = run([Case(Target(type(family).__name__, estimator, simulate, observe))])
    if not found["passed"].all():
        failed = found.take(~found["passed"])
        lines = map("{}: {}".format, failed["check"], failed["reason"])
        raise AssertionError(
            f"{failed.num_rows} of {found.num_rows} checks failed.\n" + "\n".join(lines)
        )
