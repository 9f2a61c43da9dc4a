"""The family for amounts above zero. All traceable."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp

from ssmtl_jax._core.shapes import Array, Scalar
from ssmtl_jax.adaptive.additive.families.warped import Warped
from ssmtl_jax.adaptive.additive.learnable import fixed

_MOST_POWER = 0.6


class Positive(Warped):
    """Box and Cox's warp, with a learnt power that starts near the logarithm's.

    Attributes:
        typical: The labels' geometric mean, and
        spread: the deviation of their logarithms.
        largest: Past this, an exponential would blow errors up, so another power takes over.
        factor: On all that is predicted, so that the means add up.
        last_power: The power past `largest`. At one, the warp goes on straight.
    """

    power_log_odds: Scalar = -3.0
    typical: Scalar = fixed(default=1.0)
    spread: Scalar = fixed(default=1.0)
    largest: Scalar = fixed(default=1e30)
    factor: Scalar = fixed(default=1.0)
    last_power: Scalar = fixed(default=1.0)

    @property
    def power(self) -> Scalar:
        return _MOST_POWER * jax.nn.sigmoid(self.power_log_odds)

    def _curve(self, y: Array) -> Array:
        return jnp.expm1(self.power * jnp.log(y / self.typical)) / (self.power * self.spread)

    @property
    def _last_slope(self) -> Scalar:
        """Of the warp at `largest`, against log y."""
        return (self.largest / self.typical) ** self.power / self.spread

    def warp(self, y: Array) -> Array:
        ratio = jnp.where(y > self.largest, y / self.largest, 1)
        beyond = (ratio**self.last_power - 1) / self.last_power
        curved = jnp.where(y > self.largest, self.largest, jnp.maximum(y, 1e-30))
        return self._curve(curved) + beyond * self._last_slope

    def unwarp(self, warped: Array) -> Array:
        end = self._curve(self.largest)
        inner = jnp.maximum(self.power * self.spread * jnp.minimum(warped, end), -0.999)
        curved = self.typical * jnp.exp(jnp.maximum(jnp.log1p(inner) / self.power, -30))
        beyond = jnp.maximum(warped - end, 0) / self._last_slope
        return self.factor * curved * (1 + self.last_power * beyond) ** (1 / self.last_power)

    def log_prior(self) -> Scalar:
        return super().log_prior() - ((self.power_log_odds + 3) / 2) ** 2 / 2

    def survival(self, mean: Array, variance: Array, task: Scalar, y: Scalar) -> Scalar:
        unscaled = dataclasses.replace(self, factor=1.0)
        return Warped.survival(unscaled, mean, variance, task, y / self.factor)

    def scaled_by(self, factor: Scalar) -> Self:
        return dataclasses.replace(self, factor=self.factor * factor)

    def damped_past(self, largest: float) -> Self:
        return dataclasses.replace(self, largest=largest, last_power=2.0)
