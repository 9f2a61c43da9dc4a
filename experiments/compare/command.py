"""Compare the adaptive model with its peers, on shared draws. A stopped run resumes."""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path

import jax
import pandas as pd

from experiments import records
from experiments.compare import plot, publish, report, runner, scorecard
from experiments.compare.suite import OURS, Suite, find_suites


def main(arguments: Sequence[str] | None = None, suites: Mapping[str, Suite] | None = None) -> None:
    suites = suites or find_suites()
    options = _read_options(arguments, list(suites))
    plans = _plans({name: suites[name] for name in options.suites or suites}, options)
    default = "scorecard" if options.scorecard else "compare" if len(plans) > 1 else min(plans)
    out = options.out or Path("results", default)
    scores, text = (_scorecard if options.scorecard else _compare)(plans, options, out)
    records.write_csv(out / "scores.csv", scores)
    records.write_settings(out, {name: plan[2:] for name, plan in plans.items()})
    records.write_text(out / "report.md", text + "\n")
    print(f"{text}\n\nThe scores of each draw are in {out}")


def _compare(
    plans: dict[str, runner.Plan], options: argparse.Namespace, out: Path
) -> tuple[pd.DataFrame, str]:
    parts, sections = [], []
    for name, plan in plans.items():
        parts.append(scores := runner.run([plan], runner.Store(options.store)))
        found = report.report(plan.suite, scores)
        drawn = out / f"{name}.png" if plan.suite.rivals else None
        if drawn:
            records.write_figure(drawn, (plan.suite.plot or plot.plot)(plan.suite, scores))
        if options.publish:
            publish.publish(plan, found, drawn, options.publish)
        sections.append(f"## {name}\n\n{found}")
    return pd.concat(parts), "\n\n".join(sections)


def _scorecard(
    plans: dict[str, runner.Plan], options: argparse.Namespace, out: Path
) -> tuple[pd.DataFrame, str]:
    known = scorecard.known_results(scorecard.read_released(options.released))
    # One process takes most of an accelerator's memory.
    jobs = options.jobs or (2 if jax.default_backend() == "cpu" else 1)
    scores = runner.run(list(plans.values()), runner.Store(options.store, known), jobs)
    if options.as_release:
        scorecard.store_released(options.released, options.as_release, scores)
    return scores, scorecard.page(plans, scores, scorecard.read_released(options.released))


def _plans(suites: Mapping[str, Suite], options: argparse.Namespace) -> dict[str, runner.Plan]:
    plans, unknown = {}, set(options.data)
    offered = {name: s.tuned if options.scorecard else s.cases for name, s in suites.items()}
    for name, suite in suites.items():
        cases = list(suite.quick if options.scorecard else suite.cases)
        if options.data:
            matches = {wanted: _named(wanted, list(offered[name])) for wanted in options.data}
            unknown -= {wanted for wanted, found in matches.items() if found}
            cases = list(dict.fromkeys(case for found in matches.values() for case in found))
        methods, trials, seed = list(suite.methods), suite.trials, 0
        if options.scorecard:
            methods, trials, seed = [OURS, *suite.rivals], scorecard.TRIALS, scorecard.SEED
        seed = seed if options.seed is None else options.seed
        if cases:
            plans[name] = runner.Plan(name, suite, cases, methods, options.trials or trials, seed)
    if unknown:
        listed = "; ".join(dict.fromkeys(case for cases in offered.values() for case in cases))
        raise ValueError(f"There is no case {min(unknown)!r} here. The cases are: {listed}.")
    return plans


def _named(wanted: str, cases: list[str]) -> list[str]:
    """The case itself, or else those of that data: "spam" gives "spam, 4" and "spam, 20"."""
    return [wanted] if wanted in cases else [c for c in cases if c.startswith(f"{wanted}, ")]


def _read_options(arguments: Sequence[str] | None, suites: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m experiments.compare", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", help=f"default: all of {', '.join(suites)}")
    add("--data", nargs="+", default=[], help="only these cases")
    add("--trials", type=int, help="default: each suite's own")
    add("--seed", type=int)
    add("--out", type=Path)
    add("--store", type=Path, default="results/checkpoints", help="where results are kept")
    add("--publish", type=Path, nargs="?", const=publish.DOCS, help="write into these docs")
    add("--scorecard", action="store_true", help="a few draws, beside the release")
    add("--released", type=Path, default=scorecard.RELEASED, help="the release's figures")
    add("--as-release", help="store the scorecard there, under this name")
    add("--jobs", type=int, help="the scorecard's processes")
    options = parser.parse_args(arguments)
    if unknown := set(options.suites) - set(suites):
        parser.error(f"there is no suite {min(unknown)!r}; choose from {', '.join(suites)}")
    if options.trials is not None and options.trials < 1:
        parser.error("--trials must be at least 1")
    if options.publish and (options.data or options.scorecard):
        parser.error("--publish takes whole suites, so that no loss is left out")
    if options.as_release and not options.scorecard:
        parser.error("--as-release needs --scorecard")
    return options
