"""Run the benchmarks on JAX's default device, each beside its baseline."""

import argparse
import os
import pkgutil
import statistics
import subprocess
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from experiments.bench.measure import timed


def imports() -> Iterator[tuple[str, str]]:
    commands = [
        [sys.executable, "-c", f"import {names}"] for names in ("ssmtl_jax", "jax, optax, chex")
    ]
    times = [
        [timed(partial(subprocess.check_call, command))[1] for command in commands]
        for _ in range(7)
    ]
    ours, theirs = map(statistics.median, zip(*times, strict=True))
    yield "import ssmtl_jax", f"{ours:.2f} s, {ours / theirs:.2f} times import jax, optax, chex"


# Named, not imported: each measured process imports this file, and they would add to its memory.
BENCHMARKS = {
    "solver": "solver.table_one",
    "walks": "solver.walks",
    "first-fits": "solver.first_fits",
    "import": "run.imports",
    "tables": "adaptive.tables",
    "many-labels": "adaptive.many_labels",
    "first-tables": "interactive.first_tables",
    "rounds": "interactive.rounds",
    "classes": "interactive.classes",
    "long-panel": "interactive.long_panel",
    "methods": "methods.every_method",
    "one-row": "adaptive.one_row",
    "views": "adaptive.views",
    "tox21": "adaptive.tox21",
    "rows": "scale.rows",
    "tasks": "scale.tasks",
    "labels": "scale.labels",
    "unequal": "scale.unequal",
    "draws": "scale.draws",
    "group-means": "scale.group_means",
    "planted": "sampler.planted",
    "plain-sampler": "sampler.plain_sampler",
    "vectorized": "sampler.vectorized",
    "schools": "sampler.schools",
}


def main(arguments: Sequence[str] | None = None) -> None:
    from experiments import records
    from experiments.intervals import markdown_table

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(BENCHMARKS)}; default: all")
    parser.add_argument("--out", type=Path, default=Path("results/bench"))
    options = parser.parse_args(arguments)
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(
            f"there is no benchmark {unknown.pop()!r}; choose from {', '.join(BENCHMARKS)}"
        )
    # This process and the one that it measures share the accelerator.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    for name in options.names or BENCHMARKS:
        rows = []
        for row in pkgutil.resolve_name(f"experiments.bench.{BENCHMARKS[name]}")():
            print(*row, sep=": ", flush=True)
            rows.append(row)
        records.write_text(
            options.out / f"{name}.md", markdown_table(["Case", "Result"], rows) + "\n"
        )
    records.write_settings(options.out, {"cores": os.cpu_count()})


if __name__ == "__main__":
    # A cold time is one without stored compilations.
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    from experiments import records

    records.run_command(main)
