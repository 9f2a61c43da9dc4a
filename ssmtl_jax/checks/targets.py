"""Each kind of target: its estimator, and how its labels are simulated from a rising signal."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import expit

from ssmtl_jax._core.shapes import Column, Key, Scalar
from ssmtl_jax.adaptive import additive
from ssmtl_jax.adaptive.additive.families import Latents
from ssmtl_jax.estimators import (
    AdaptiveMTLClassifier,
    AdaptiveMTLRegressor,
    NOTAM2Classifier,
    NOTAM2Regressor,
    SSMTLClassifier,
)

Simulator = Callable[[Column, np.random.Generator], Any]


@dataclasses.dataclass(frozen=True, eq=False)
class Target:
    """What is needed to check one kind of target.

    Attributes:
        estimator: Not fitted. The checks fit copies of it.
        simulate: From a signal (rows,) of about unit spread and a NumPy generator, the values to
            be predicted. They must rise with the signal, as must the chance of the last class.
        observe: From those values, the labels, if they differ: (rows,) or (rows, parts).
        bounds: The least and the most that a prediction can be.
    """

    name: str
    estimator: Any
    simulate: Simulator
    observe: Simulator | None = None
    bounds: tuple[float, float] = (-np.inf, np.inf)

    def __repr__(self) -> str:
        return self.name


class Gumbel(additive.Family):
    """It stands for a user's family for numbers, and has only what they must write."""

    log_scale: Scalar = 0.0

    def log_prob(self, f: Latents, y: Scalar, task: Scalar) -> Scalar:
        score = (y - f[0]) / jnp.exp(self.log_scale)
        return -score - jnp.exp(-score) - self.log_scale

    def sample(self, key: Key, f: Latents, task: Scalar) -> Scalar:
        return f[0] + jnp.exp(self.log_scale) * jax.random.gumbel(key, dtype=f.dtype)


class Probit(additive.Family):
    """The same for classes."""

    def log_prob(self, f: Latents, y: Scalar, task: Scalar) -> Scalar:
        return jax.scipy.special.log_ndtr((2 * y - 1) * f[0])


def _noisy(signal: Column, rng: np.random.Generator) -> Column:
    return signal + 0.4 * rng.normal(size=len(signal))


def _graded(*cuts: float) -> Simulator:
    return lambda signal, rng: np.char.add(
        "grade ", np.digitize(_noisy(signal, rng), cuts).astype(str)
    )


def _many_classes(signal: Column, rng: np.random.Generator) -> Column:
    is_top = _noisy(signal, rng) > 0.2
    return np.where(is_top, 34, np.cumsum(~is_top) % 34)


def _amounts(signal: Column, rng: np.random.Generator) -> Column:
    return 200 * np.exp(_noisy(signal, rng) / 2)


def _often_zero(signal: Column, rng: np.random.Generator) -> Column:
    return (_noisy(signal, rng) > -0.6) * _amounts(signal, rng)


def _mostly_unchanged(signal: Column, rng: np.random.Generator) -> Column:
    change = _noisy(signal, rng)
    return 50 + 10 * change * (np.abs(change) > np.quantile(np.abs(change), 0.55))


def _shares(signal: Column, rng: np.random.Generator) -> Column:
    return expit(_noisy(signal, rng))


def _fanning(signal: Column, rng: np.random.Generator) -> Column:
    return signal + 0.4 * np.exp(signal / 3) * rng.normal(size=len(signal))


def _counts(signal: Column, rng: np.random.Generator) -> Column:
    return rng.poisson(10 * np.exp(signal / 2)).astype(float)


def _mistyped(values: Column, rng: np.random.Generator) -> Column:
    """Each output has its errors in other rows, as `Robust` assumes."""
    return values + 12 * (np.arange(len(values)) % 37 == rng.integers(37))


def _in_trials(rates: Column, rng: np.random.Generator) -> np.ndarray:
    trials = rng.integers(10, 40, len(rates))
    return np.c_[rng.binomial(trials, rates), trials]


def _cut_short(values: Column, rng: np.random.Generator) -> np.ndarray:
    last_seen = rng.uniform(200, 800, len(values))
    return np.c_[np.minimum(values, last_seen), np.where(values < last_seen, values, np.inf)]


def _with_errors(values: Column, rng: np.random.Generator) -> np.ndarray:
    errors = rng.uniform(0.1, 0.6, len(values))
    return np.c_[values + errors * rng.normal(size=len(values)), errors]


_UNIT, _POSITIVE = (0, 1), (0, np.inf)

TARGETS = (
    Target("two classes", AdaptiveMTLClassifier(), _graded(0)),
    Target("several classes", AdaptiveMTLClassifier(), _graded(-0.6, 0.4)),
    Target("many classes", AdaptiveMTLClassifier(), _many_classes),
    Target("ordered", AdaptiveMTLClassifier(ordered=True), _graded(-1, -0.3, 0.4)),
    Target("own classes", AdaptiveMTLClassifier(family=Probit()), _graded(0)),
    Target("real", AdaptiveMTLRegressor(), _amounts, bounds=_POSITIVE),
    Target("normal", AdaptiveMTLRegressor("normal"), lambda *given: 50 + 10 * _noisy(*given)),
    Target("positive", AdaptiveMTLRegressor("positive"), _amounts, bounds=_POSITIVE),
    Target("often zero", AdaptiveMTLRegressor("often_zero"), _often_zero, bounds=_POSITIVE),
    Target("mostly equal", AdaptiveMTLRegressor(), _mostly_unchanged),
    Target("share", AdaptiveMTLRegressor("share"), _shares, bounds=_UNIT),
    Target("robust", AdaptiveMTLRegressor("robust"), _noisy, _mistyped),
    Target("varying noise", AdaptiveMTLRegressor("varying_noise"), _fanning),
    Target("count", AdaptiveMTLRegressor("count"), _counts, bounds=_POSITIVE),
    Target("binomial", AdaptiveMTLRegressor("binomial"), _shares, _in_trials, _UNIT),
    Target("censored", AdaptiveMTLRegressor("censored"), _amounts, _cut_short, _POSITIVE),
    Target("measured", AdaptiveMTLRegressor("measured"), _noisy, _with_errors),
    Target(
        "own numbers",
        AdaptiveMTLRegressor(Gumbel()),
        lambda signal, rng: 50 + 10 * signal + 3 * rng.gumbel(size=len(signal)),
    ),
)
"""The adaptive model's. A new one is checked by being listed here."""

_SHORT_CHAIN: dict[str, Any] = {
    "num_chains": 1,
    "num_warmup": 60,
    "num_samples": 100,
    "truncation": 3,
}

PAPERS = (
    Target("first paper", SSMTLClassifier(), _graded(0)),
    Target("first paper's classes", SSMTLClassifier(basis="linear"), _graded(-0.6, 0.4)),
    Target("second paper", NOTAM2Regressor(**_SHORT_CHAIN), _noisy),
    Target("second paper's classes", NOTAM2Classifier(**_SHORT_CHAIN), _graded(-0.6, 0.4)),
)
"""The papers' estimators, which take the checks of the methods that they have."""
