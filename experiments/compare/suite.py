"""What a comparison is made of. A file of `experiments/suites/` sets `SUITE` to one."""

import dataclasses
import importlib
import pkgutil
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from experiments import suites

OURS = "ours"

Figures = dict[str, float]
Case = Callable[[int, int], Any]
"""From a trial and a seed to the problem that every method gets."""
Method = Callable[[Any], Any]
"""From a problem to what the suite scores, or to None if it does not apply."""


class Answer(NamedTuple):
    """What a method returns if it has figures of its own. Those are not timed."""

    value: Any
    figures: Callable[[], Figures]


class Metric(NamedTuple):
    """Scores in each table's own units are compared by their ratio."""

    name: str
    is_loss: bool = False
    has_units: bool = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class Suite:
    """Cases, methods and a score.

    Attributes:
        tuned: The cases that may be looked at while choosing a default.
        reported: Those that are only published. They are listed before any model meets them.
        quick: The tuned cases that the scorecard runs.
        ours: With `score`, it must give a coverage or a calibration error.
        peers: Other people's methods.
        variants: Our models, set up in another way. They are the rivals if there are no peers.
        score: From a problem and a method's answer to the `metric`, and any other figures.
        plot: From the scores to a figure, in place of the usual one.
    """

    tuned: Mapping[str, Case]
    reported: Mapping[str, Case]
    quick: tuple[str, ...]
    ours: Method
    peers: Mapping[str, Method] = dataclasses.field(default_factory=dict)
    variants: Mapping[str, Method] = dataclasses.field(default_factory=dict)
    score: Callable[[Any, Any], Figures]
    metric: Metric
    trials: int
    plot: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        if both := self.tuned.keys() & self.reported.keys():
            raise ValueError(f"These cases are both tuned on and only reported: {sorted(both)}")
        if not self.quick or not set(self.quick) <= self.tuned.keys():
            raise ValueError("The scorecard guides tuning, so `quick` must name some tuned cases.")

    @property
    def cases(self) -> dict[str, Case]:
        return {**self.tuned, **self.reported}

    @property
    def methods(self) -> dict[str, Method]:
        return {OURS: self.ours, **self.peers, **self.variants}

    @property
    def rivals(self) -> list[str]:
        return list(self.peers or self.variants)


def cases_of(draw: Callable[..., Any], sources: Mapping[str, Any]) -> dict[str, Case]:
    """A case for each source, which calls `draw(source, trial, seed)`."""
    return {name: partial(draw, source) for name, source in sources.items()}


def unpacking(methods: Mapping[str, Callable[..., Any]]) -> dict[str, Method]:
    """For methods that take the parts of a problem as their arguments."""
    return {name: partial(_unpacked, method) for name, method in methods.items()}


def _unpacked(method: Callable[..., Any], problem: tuple) -> Any:
    return method(*problem)


def find_suites() -> dict[str, Suite]:
    names = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    modules = {name: importlib.import_module(f"{suites.__name__}.{name}") for name in names}
    return {name.replace("_", "-"): module.SUITE for name, module in modules.items()}
