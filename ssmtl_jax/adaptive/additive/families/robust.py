"""The family for labels of which a few are gross errors. All traceable."""

import jax
import jax.numpy as jnp
import numpy as np

from ssmtl_jax._core.shapes import Array, Scalar
from ssmtl_jax.adaptive.additive.families.base import Latents, PredictsAsInner
from ssmtl_jax.adaptive.additive.families.warped import Warped

_ERROR_SHARE = 0.02
_ERROR_SCALE = 3.0


class Robust(PredictsAsInner):
    """A label is as `inner` has it, or else an error that says nothing of its row.

    Predictions are of the true value. Unlike Student's t, it takes a sound label at full weight.
    """

    inner: Warped

    is_gaussian = False  # type: ignore[assignment]

    def _sound_and_wrong(self, mean: Latents, variance: Latents, y: Scalar, task: Scalar) -> Array:
        wrong = jax.scipy.stats.cauchy.logpdf(self.inner.warp(y), 0, _ERROR_SCALE)
        both = self.inner.log_predictive(mean, variance, y, task), wrong + self.inner.log_slope(y)
        return jnp.stack(both) + np.log([1 - _ERROR_SHARE, _ERROR_SHARE]).astype(mean.dtype)

    def log_prob(self, f: Latents, y: Scalar, task: Scalar) -> Scalar:
        return self.log_predictive(f, jnp.zeros_like(f), y, task)

    def log_predictive(self, mean: Latents, variance: Latents, y: Array, task: Scalar) -> Scalar:
        return jnp.logaddexp(*self._sound_and_wrong(mean, variance, y, task))

    def guess(self, y: Scalar) -> Scalar:
        # Started at a wild label, its site would take that label for sound.
        return self.inner.guess(y).clip(-_ERROR_SCALE, _ERROR_SCALE)
