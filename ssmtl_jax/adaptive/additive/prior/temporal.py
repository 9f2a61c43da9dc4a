"""Kernels for trends and seasons. All traceable.

They take a clock's features. The first is one, or zero for a blank. For a trend, the time follows
as a share u of the fitted span, and in steps. For a season, its cosine, sine and cycles follow.
"""

from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp

from ssmtl_jax._core.shapes import PyTree, Scalar
from ssmtl_jax.adaptive.additive.prior.kernels import Gram, Kernel, Left, Right, WeightedFeatures


class TimeKernel(Kernel):
    """Subclass it with a `between`, which takes the other features as columns and rows."""

    def between(self, a: list[Gram], b: list[Gram]) -> Gram:
        raise NotImplementedError

    def __call__(self, a: Left, b: Right) -> Gram:
        left, right = [a[:, n, None] for n in range(1, 4)], [b[None, :, n] for n in range(1, 4)]
        return a[:, :1] * b[:, 0] * self.between(left, right)

    def on_features(self, features: WeightedFeatures) -> Gram:
        return self(features.a, features.b)  # Weights would change the unit of time.

    def step_sizes(self, gram: Callable[[Self], Gram]) -> dict[str, PyTree]:
        return jax.tree.map(lambda _: 1.0, self.learnt())


class Trend(TimeKernel):
    """k = (2u - 1)(2u' - 1): a straight line."""

    def between(self, a: list[Gram], b: list[Gram]) -> Gram:
        return (2 * a[0] - 1) * (2 * b[0] - 1)


class Drift(TimeKernel):
    """Brownian motion from the start: a level that wanders, and stays where it has got to."""

    def between(self, a: list[Gram], b: list[Gram]) -> Gram:
        return jnp.abs(a[0]) + jnp.abs(b[0]) - jnp.abs(a[0] - b[0])


class Bend(TimeKernel):
    """The integral of Brownian motion: a slope that wanders."""

    def between(self, a: list[Gram], b: list[Gram]) -> Gram:
        near, far = (pick(jnp.abs(a[0]), jnp.abs(b[0])) for pick in (jnp.minimum, jnp.maximum))
        return (a[0] * b[0] > 0) * near**2 * (3 * far - near)


class Swing(TimeKernel):
    """k = exp(-steps apart / length): a departure that dies away."""

    log_length: Scalar = 1.2

    def between(self, a: list[Gram], b: list[Gram]) -> Gram:
        return jnp.exp(-jnp.abs(a[1] - b[1]) * jnp.exp(-self.log_length))

    def log_prior(self) -> Scalar:
        return -(((self.log_length - 1.2) / 1.2) ** 2) / 2


class Shock(TimeKernel):
    """One between equal times, and all but zero a step apart."""

    def between(self, a: list[Gram], b: list[Gram]) -> Gram:
        return jnp.exp(-10 * jnp.abs(a[1] - b[1]))


class Season(TimeKernel):
    """A periodic shape, of which a share changes from cycle to cycle.

    Attributes:
        log_sharpness: With more, phases nearer together can differ.
        changing_log_odds: Of that share.
        log_memory: Of the cycles over which it changes.
    """

    log_sharpness: Scalar = 0.7
    changing_log_odds: Scalar = -1.0
    log_memory: Scalar = 2.0

    def between(self, a: list[Gram], b: list[Gram]) -> Gram:
        shape = jnp.exp(jnp.exp(self.log_sharpness) * (a[0] * b[0] + a[1] * b[1] - 1))
        kept = jnp.exp(-jnp.abs(a[2] - b[2]) * jnp.exp(-self.log_memory))
        return shape * (1 + jax.nn.sigmoid(self.changing_log_odds) * (kept - 1))

    def log_prior(self) -> Scalar:
        gaps = (
            (self.log_sharpness - 0.7) / 1.5,
            (self.changing_log_odds + 1) / 1.5,
            self.log_memory - 2,
        )
        return -sum(gap**2 for gap in gaps) / 2


TREND_KERNELS = {"trend": Trend, "drift": Drift, "bend": Bend, "swing": Swing, "shock": Shock}
