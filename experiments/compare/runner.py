"""Runs each method on each draw of each case, and keeps every result as it comes."""

import dataclasses
import json
import time
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import joblib
import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from experiments import records
from experiments.compare.identity import Identity, package_digest
from experiments.compare.measures import CALIBRATION, COVERAGE
from experiments.compare.suite import OURS, Answer, Figures, Suite

INDEX = ["suite", "case", "trial", "method", "problem", "key"]
"""The columns that name a result. All others are figures."""


class Plan(NamedTuple):
    """What to run of one suite."""

    name: str
    suite: Suite
    cases: Sequence[str]
    methods: Sequence[str]
    trials: int
    seed: int


@dataclasses.dataclass(frozen=True)
class Store:
    """Results by their keys, in a folder for each kind of machine, since they hold times.

    Attributes:
        known: Results from elsewhere, which need not be run.
    """

    folder: Path
    known: Mapping[str, Figures] = dataclasses.field(default_factory=dict)

    def read(self, key: str) -> Figures | None:
        path = self._path(key)
        return (
            json.loads(path.read_text(encoding="utf-8")) if path.exists() else self.known.get(key)
        )

    def write(self, key: str, figures: Figures) -> None:
        records.write_text(self._path(key), json.dumps(figures))

    def _path(self, key: str) -> Path:
        return self.folder / Identity(records.hardware()).digest / f"{key}.json"


def run(plans: Sequence[Plan], store: Store, jobs: int = 1) -> pd.DataFrame:
    """A row for each method that applies to each distinct draw, with `INDEX` and the figures."""
    work = []
    for plan in plans:
        names = {method: _method_name(plan.suite, method) for method in plan.methods}
        scoring = Identity(plan.suite.score).digest
        work += [
            joblib.delayed(_run_case)(plan, case, names, scoring, store) for case in plan.cases
        ]
    with warnings.catch_warnings():
        # joblib takes compiled programs for a leak, and starts a fresh worker. That does no harm.
        warnings.filterwarnings("ignore", "A worker stopped")
        done = joblib.Parallel(jobs, return_as="generator", batch_size=1)(work)
        parts = list(tqdm(done, total=len(work), unit="case"))
    return pd.DataFrame([row for rows in parts for row in rows])


def libraries(suite: Suite, methods: Sequence[str]) -> dict[str, str]:
    """The versions behind the methods and the score."""
    found = Identity(suite.score, [suite.methods[method] for method in methods]).libraries
    if set(methods) <= suite.peers.keys():
        return found
    return found | records.environment()["versions"]


def _method_name(suite: Suite, method: str) -> str:
    own = Identity(suite.methods[method], suite.score)
    package = (
        sorted(own.borrowed) if method in suite.peers else [package_digest(), records.environment()]
    )
    return Identity(own.digest, sorted(libraries(suite, [method]).items()), package).digest


def _run_case(
    plan: Plan, case: str, names: dict[str, str], scoring: str, store: Store
) -> list[dict[str, Any]]:
    rows, seen = [], set()
    for trial in range(plan.trials):
        problem = plan.suite.cases[case](trial, plan.seed)
        drawn = Identity(problem, scoring, follows_code=False).digest
        # A small panel has one draw to give. Counted again, it would make any gap look certain.
        if drawn in seen:
            continue
        seen.add(drawn)
        for method, name in names.items():
            key = Identity(drawn, name).digest
            if (figures := store.read(key)) is None:
                try:
                    figures = measure(plan.suite, method, problem)
                except Exception as error:
                    where = f"draw {trial} of {plan.name}: {case}"
                    raise RuntimeError(f"The method {method!r} failed on {where}") from error
                store.write(key, figures)
            if figures:
                index = plan.name, case, trial, method, drawn, key
                rows.append(dict(zip(INDEX, index, strict=True)) | figures)
    jax.clear_caches()  # A process can hold only so many compiled programs.
    return rows


def measure(suite: Suite, method: str, problem: Any) -> Figures:
    """Its figures and seconds, or nothing if the method does not apply."""
    with warnings.catch_warnings(action="ignore" if method in suite.peers else None):
        start = time.perf_counter()
        answer = suite.methods[method](problem)
        seconds = time.perf_counter() - start
    if answer is None:
        return {}
    value, own_figures = answer if isinstance(answer, Answer) else (answer, dict)
    figures = suite.score(problem, value) | own_figures() | {"seconds": seconds}
    if not np.isfinite(figures[suite.metric.name]):
        raise FloatingPointError(f"Its {suite.metric.name} is not finite.")
    if method == OURS and not figures.keys() & {COVERAGE, CALIBRATION}:
        raise KeyError(f"A suite must give our {COVERAGE} or {CALIBRATION}.")
    return {name: float(figure) for name, figure in figures.items()}
