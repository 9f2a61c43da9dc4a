"""Corrects a member's latent values, so that it predicts its held-out labels best."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.arrays import matmul, namespace, thinned
from ssmtl_jax._core.compiling import BRIEF
from ssmtl_jax._core.shapes import Array, Column, Positions, Scalar
from ssmtl_jax.adaptive.additive import Family, Labels
from ssmtl_jax.adaptive.additive.prior.outputs import log_heavy_tails
from ssmtl_jax.adaptive.additive.sites import ByLatent, over_labels

Values = Float[Array, " 3"]

_PRIOR_SCALE = 0.2  # of a Student's t, so that many labels can still move a value far
_WORST_SURPRISE = 6.0  # how far below the typical one a label's log probability can count
_LITTLE_WORK, _MOST_WORK = 2**19, 2**21  # latent values at the quadrature's nodes, in all labels
_FEWEST_LABELS = 256
_BOUNDS = [(-10, 10), (-3, 3), (-3, 3)]


class Calibration(NamedTuple):
    """A latent value N(m, s²) becomes N(shift + sharpness · m, (spread · s)²). Traceable.

    The family's noise grows with the spread too.
    """

    shift: Scalar = 0.0
    log_sharpness: Scalar = 0.0
    log_spread: Scalar = 0.0

    def moments(self, mean: ByLatent, variance: ByLatent) -> tuple[ByLatent, ByLatent]:
        xp = namespace(self)
        calibrated = self.shift + xp.exp(self.log_sharpness) * mean
        return calibrated, xp.exp(2 * self.log_spread) * variance


def fit_calibration(
    family: Family,
    labels: Labels,
    held_out: tuple[ByLatent, ByLatent],
    has_classes: bool,
    may_narrow: bool = False,
    may_shift: bool = True,
) -> tuple[Calibration, Column]:
    """The most probable one, and with it each label's log probability. On the host.

    `held_out` has the labels' latent moments. Those of a number get only another spread, as a
    fit leaves their means no bias that held-out labels could show. Labels that the
    hyperparameters have seen cannot show that a spread is too wide, so by default it only grows.
    """
    from scipy import optimize

    is_free, dtype = np.array([has_classes and may_shift, has_classes, True]), labels.y.dtype

    count, work = len(labels.y), family.quadrature[0].size
    program = _brief_log_posterior if count * work <= _LITTLE_WORK else _optimized_log_posterior
    # Three values need few labels, and with hundreds of classes each costs much.
    every, some = (
        np.arange(count),
        thinned(np.arange(count), max(_MOST_WORK // work, _FEWEST_LABELS)),
    )

    def call(program: Any, values: Values, numbers: Positions, *further: Scalar) -> Any:
        given = labels.without_features(numbers), *(own[:, numbers] for own in held_out)
        return program(family, *given, values.astype(dtype), *map(dtype.type, further))

    def log_probs(values: Values, numbers: Positions) -> Column:
        if len(some) == count:  # The slope is spare, but costs less than another compilation.
            return call(program, values, numbers, -np.inf)[2][0]
        blocks = np.array_split(numbers, math.ceil(len(numbers) / len(some)))
        return np.concatenate([call(_only_log_probs, values, own)[0] for own in blocks])

    if not labels.weight[some].any():
        return Calibration(), log_probs(np.zeros(3), every)
    at_start = log_probs(np.zeros(3), some)
    least = float(np.median(at_start[labels.weight[some] > 0])) - _WORST_SURPRISE

    # The search is in about the values' posterior deviations. In their own units its first step
    # would hit the bounds, and its last ones would chase rounding errors.
    unit = (float(labels.weight[some].sum()) + _PRIOR_SCALE**-2) ** -0.5

    def loss(steps: Values) -> tuple[float, Values]:
        value, slope, _ = call(program, unit * steps, some, least)
        return -float(value), -unit * np.asarray(slope, float) * is_free

    options = {"maxiter": 20, "ftol": 1e-6, "gtol": 0.02}
    bounds = np.array(_BOUNDS if may_narrow else [*_BOUNDS[:2], (0, _BOUNDS[2][1])]) / unit
    found = optimize.minimize(loss, np.zeros(3), jac=True, bounds=bounds, options=options)
    values = unit * found.x if np.isfinite(found.fun) else np.zeros(3)
    return Calibration(*values.tolist()), log_probs(values, every)


def _log_probs(
    family: Family, labels: Labels, mean: ByLatent, variance: ByLatent, values: Values
) -> Float[Array, "1 labels"]:
    calibration = Calibration(*values)
    means, variances = calibration.moments(mean, variance)
    each_label = (means + labels.offset).T, variances.T, labels.y, labels.place
    return jax.vmap(family.noisier(calibration.log_spread).log_predictive)(*each_label)[None]


def _log_posterior(
    family: Family,
    labels: Labels,
    mean: ByLatent,
    variance: ByLatent,
    values: Values,
    least: Scalar,
) -> tuple[Scalar, Values, Float[Array, "1 labels"]]:
    """And its gradient, and each label's log probability. None counts for less than `least`."""

    def objective(values: Values) -> tuple[Scalar, Column]:
        (log_probs,) = _log_probs(family, labels, mean, variance, values)
        fit = matmul(labels.weight, jnp.logaddexp(log_probs, least))
        return fit + log_heavy_tails(values / _PRIOR_SCALE), log_probs

    (value, log_probs), slope = jax.value_and_grad(objective, has_aux=True)(values)
    return value, slope, log_probs[None]


_brief_log_posterior = over_labels(_log_posterior, options=BRIEF)
_optimized_log_posterior = over_labels(_log_posterior, options=())
_only_log_probs = over_labels(_log_probs, options=())
