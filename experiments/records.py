"""Results on disk: atomic writes, resumable work, and a record of what produced them."""

import contextlib
import functools
import hashlib
import json
import os
import platform
import sys
import uuid
from collections.abc import Callable, Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
import joblib
import numpy as np
import pandas as pd
from scipy import sparse

import ssmtl_jax
from ssmtl_jax.datasets import Dataset, DataUnavailableError


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` only if the block finishes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def write_csv(path: Path, table: pd.DataFrame) -> None:
    booleans = {name: table[name].map(json.dumps) for name in table.select_dtypes(bool)}
    write_text(path, table.assign(**booleans).to_csv(index=False, float_format="%.6f"))


def write_figure(path: Path, figure: Any) -> None:
    from matplotlib import pyplot as plt

    with atomic(path) as temporary:
        figure.savefig(temporary, dpi=110)
    plt.close(figure)


def write_settings(folder: Path, settings: dict[str, Any]) -> None:
    write_text(folder / "settings.json", json.dumps(settings | environment(), indent=2) + "\n")


def environment() -> dict[str, Any]:
    packages = ("jax", "jaxlib", "optax", "numpy", "scipy", "scikit-learn")
    versions = {"python": platform.python_version(), "ssmtl_jax": ssmtl_jax.__version__}
    return {
        "versions": versions | {name: metadata.version(name) for name in packages},
        "device": jax.devices()[0].device_kind,
        "float64": bool(jax.config.read("jax_enable_x64")),
    }


@functools.cache
def hardware() -> str:
    import cpuinfo

    processor = cpuinfo.get_cpu_info().get("brand_raw", platform.machine())
    card = "" if jax.default_backend() == "cpu" else f"{jax.devices()[0].device_kind} and "
    cores = joblib.cpu_count()  # those that this process may use
    return f"{card}{processor} ({cores} {'core' if cores == 1 else 'cores'})"


def digest(data: Dataset) -> str:
    """A hash of a data set's contents."""
    table = [data.X.data, data.X.indices, data.X.indptr] if sparse.issparse(data.X) else [data.X]
    parts = (np.ascontiguousarray(part).tobytes() for part in (*table, data.y, data.task))
    return hashlib.sha256(b"".join(parts)).hexdigest()


class Checkpoints:
    """Finished pieces of work, kept apart for each combination of settings, versions and code."""

    def __init__(self, folder: Path, settings: dict[str, Any], *sources: str) -> None:
        files = [*sorted(Path(ssmtl_jax.__file__).parent.rglob("*.py")), *map(Path, sources)]
        identity = hashlib.sha256(json.dumps(settings | environment(), sort_keys=True).encode())
        for file in files:
            identity.update(file.read_bytes())
        self.folder = folder / "checkpoints" / identity.hexdigest()[:16]

    def has(self, name: str) -> bool:
        return (self.folder / f"{name}.json").exists()

    def read(self, name: str) -> Any:
        return json.loads((self.folder / f"{name}.json").read_text(encoding="utf-8"))

    def write(self, name: str, value: Any) -> None:
        write_text(self.folder / f"{name}.json", json.dumps(value))

    def get(self, name: str, compute: Callable[[], Any]) -> Any:
        if not self.has(name):
            self.write(name, compute())
        return self.read(name)


def run_command(main: Callable[[], None]) -> None:
    """Run a command, with a message in place of a traceback for what its user can put right."""
    os.environ.setdefault("MPLBACKEND", "Agg")
    try:
        main()
    except (DataUnavailableError, OSError, ValueError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit("Interrupted. Finished work is kept: run the same command to resume.")
