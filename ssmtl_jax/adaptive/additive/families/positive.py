"""The family for amounts above zero. All traceable."""

import jax
import jax.numpy as jnp

from ssmtl_jax._core.shapes import Array, Scalar
from ssmtl_jax.adaptive.additive.families.log_link import distance, growth
from ssmtl_jax.adaptive.additive.families.warped import Warped
from ssmtl_jax.adaptive.additive.learnable import fixed

_MOST_POWER = 0.6


class Positive(Warped):
    """Box and Cox's warp, with a learnt power that starts near the logarithm's.

    Attributes:
        typical: The labels' geometric mean, and
        spread: the deviation of their logarithms.
        largest: The label past which it grows slowly; see `log_link`.
    """

    power_log_odds: Scalar = -3.0
    typical: Scalar = fixed(default=1.0)
    spread: Scalar = fixed(default=1.0)
    largest: Scalar = fixed(default=1e30)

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
        beyond = distance(jnp.where(y > self.largest, y / self.largest, 1))
        curved = jnp.where(y > self.largest, self.largest, jnp.maximum(y, 1e-30))
        return self._curve(curved) + beyond * self._last_slope

    def unwarp(self, warped: Array) -> Array:
        end = self._curve(self.largest)
        inner = jnp.maximum(self.power * self.spread * jnp.minimum(warped, end), -0.999)
        curved = self.typical * jnp.exp(jnp.maximum(jnp.log1p(inner) / self.power, -30))
        return curved * growth(jnp.maximum(warped - end, 0) / self._last_slope)

    def log_prior(self) -> Scalar:
        return super().log_prior() - ((self.power_log_odds + 3) / 2) ** 2 / 2
