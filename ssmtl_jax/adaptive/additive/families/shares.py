"""The family for shares of a whole. All traceable."""

import jax
import jax.numpy as jnp
from jax.scipy.special import logit

from ssmtl_jax._core.shapes import Array, Scalar
from ssmtl_jax.adaptive.additive.families.warped import Standardized
from ssmtl_jax.adaptive.additive.learnable import fixed


class Share(Standardized):
    """Shares from 0 to `whole`, whose log odds are normal.

    The range is widened by `margin` at each end, and cut back, so that the ends can occur.
    """

    whole: Scalar = fixed(default=1.0)
    margin: Scalar = fixed(default=0.02)

    def warp(self, y: Array) -> Array:
        return super().warp(logit((y / self.whole + self.margin) / (1 + 2 * self.margin)))

    def unwarp(self, warped: Array) -> Array:
        widened = jax.nn.sigmoid(super().unwarp(warped)) * (1 + 2 * self.margin)
        return self.whole * jnp.clip(widened - self.margin, 0, 1)
