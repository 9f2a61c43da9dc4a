"""Does each model give on this machine's accelerator what it gives on its CPU, and how fast?

Run `python -m ssmtl_jax.self_check`, or call `run()` in a notebook. The data is simulated.
"""

import dataclasses
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from sklearn.exceptions import ConvergenceWarning
from tabulate import tabulate

from ssmtl_jax import estimators
from ssmtl_jax._core.devices import local_devices
from ssmtl_jax._core.shapes import Column
from ssmtl_jax.data.settings import check_choice

__all__ = ["Result", "run"]

_SHORT_CHAINS: dict[str, Any] = {"num_chains": 2, "num_warmup": 150, "num_samples": 300}
_LEAST_CORRELATION = 0.8


class _Case(NamedTuple):
    build: Callable[[], Any]
    rows: int  # in each task
    tolerance: float  # Chains that differ by a rounding soon part, so a sampler's is wider.
    labels: int = 24  # in each task


_CASES = {
    "SSMTLClassifier": _Case(estimators.SSMTLClassifier, 300, 0.01),
    "SSMTLClassifier, sparse walk": _Case(estimators.SSMTLClassifier, 2100, 0.01),
    "AdaptiveMTLClassifier": _Case(estimators.AdaptiveMTLClassifier, 300, 0.02),
    "AdaptiveMTLRegressor": _Case(estimators.AdaptiveMTLRegressor, 300, 0.02),
    "AdaptiveMTLRegressor, many labels": _Case(estimators.AdaptiveMTLRegressor, 1500, 0.02, 1200),
    "NOTAM2Classifier": _Case(lambda: estimators.NOTAM2Classifier(**_SHORT_CHAINS), 300, 0.06),
    "NOTAM2Regressor": _Case(lambda: estimators.NOTAM2Regressor(**_SHORT_CHAINS), 300, 0.06),
}


@dataclasses.dataclass(frozen=True)
class Result:
    """One model's check.

    Attributes:
        cold: Seconds to fit and predict on the device, compiling included, and
        warm: the second time.
        correlation: Of its predictions with the simulated signal.
        difference: The root mean square of its predictions less the CPU's, in units of their
            deviation. None if the device is that CPU.
        passed: Whether the correlation is high and the difference small.
    """

    model: str
    cold: float
    warm: float
    correlation: float
    difference: float | None
    passed: bool


def run(models: Sequence[str] | None = None) -> list[Result]:
    """Fit each model on JAX's default device and on the CPU, and print a table. On the host.

    Args:
        models: Names from the table's first column. Default: all.
    """
    for name in models or ():
        check_choice("models", name, _CASES)
    device, cpu = local_devices()[0], jax.local_devices(backend="cpu")[0]
    print(f"Device: {device.device_kind} ({device.platform}), jax {jax.__version__}", flush=True)
    results = [_check(name, device, cpu) for name in models or _CASES]
    header = "Model", "Cold, s", "Warm, s", "Correlation with truth", "Difference from CPU", ""
    rows = [(*dataclasses.astuple(r)[:-1], "passed" if r.passed else "FAILED") for r in results]
    print(tabulate(rows, header, floatfmt=("", ".1f", ".1f", ".2f", ".1e")))
    if device == cpu:
        print("The default device is the CPU, so there is no other to compare it with.")
    return results


def _check(name: str, device: Any, cpu: Any) -> Result:
    case, rng = _CASES[name], np.random.default_rng(0)
    task = np.repeat(np.arange(4), case.rows)
    X = rng.normal(size=(len(task), 3))
    signal = np.sum(X * rng.normal(1, 0.2, (4, 3))[task], axis=1)
    y = signal + 0.5 * rng.normal(size=len(task))
    is_classifier = hasattr(case.build(), "predict_proba")
    y = np.where(
        np.arange(len(task)) % case.rows < case.labels, y > 0 if is_classifier else y, np.nan
    )

    def fit_on(device: Any) -> tuple[Column, float]:
        start = time.perf_counter()
        with jax.default_device(device), warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            model = case.build().fit(X, y, task)
            found = model.label_distributions_[:, 1] if is_classifier else model.predict(X, task)
        return found, time.perf_counter() - start

    (found, cold), (_, warm) = fit_on(device), fit_on(device)
    correlation, difference = float(np.corrcoef(found, signal)[0, 1]), None
    if device != cpu:
        wanted = fit_on(cpu)[0]
        difference = float(np.sqrt(np.mean((found - wanted) ** 2)) / wanted.std())
    agrees = difference is None or difference < case.tolerance
    passed = agrees and correlation > _LEAST_CORRELATION
    return Result(name, cold, warm, correlation, difference, passed)


if __name__ == "__main__":
    sys.exit(not all(result.passed for result in run()))
