"""A user's own kernels, families and kinds of column, as the tests of the seams share them."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats

from ssmtl_jax.adaptive import additive
from ssmtl_jax.columns import ColumnKind


class Periodic(additive.Kernel):
    log_period: float
    log_sharpness: float = 0.0

    def __call__(self, a, b):
        turns = (a - b.T) / jnp.exp(self.log_period)
        return jnp.exp(-jnp.exp(self.log_sharpness) * jnp.sin(jnp.pi * turns) ** 2)


class Smooth(additive.Kernel):
    length: float = 1.0

    def __call__(self, a, b):
        return jnp.exp(-jnp.sum((a[:, None] - b) ** 2, axis=-1) / self.length**2 / 2)


class Precomputed(additive.Kernel):
    matrix: jax.Array = additive.fixed()

    def __call__(self, a, b):
        return jnp.asarray(self.matrix)[a.astype(int), b.astype(int).T]


class StudentT(additive.Family):
    log_scale: float = 0.0

    def log_prob(self, f, y, task):
        return stats.t.logpdf(y, 4, f[0], jnp.exp(self.log_scale))

    def sample(self, key, f, task):
        return f[0] + jnp.exp(self.log_scale) * jax.random.t(key, 4.0, dtype=f.dtype)


class Poisson(additive.Family):
    def log_prob(self, f, y, task):
        return y * f[0] - jnp.exp(f[0]) - jax.scipy.special.gammaln(y + 1)

    def sample(self, key, f, task):
        return jax.random.poisson(key, jnp.exp(f[0]))


class MeanAndNoise(additive.Family):
    num_latents = 2

    def log_prob(self, f, y, task):
        return stats.norm.logpdf(y, f[0], jnp.exp(f[1]))

    def sample(self, key, f, task):
        return f[0] + jnp.exp(f[1]) * jax.random.normal(key, dtype=f.dtype)


class Binomial(additive.Family):
    """A label is successes and trials. It predicts the share of successes."""

    num_parts = 2

    def log_prob(self, f, y, task):
        return y[0] * jax.nn.log_sigmoid(f[0]) + (y[1] - y[0]) * jax.nn.log_sigmoid(-f[0])

    def sample(self, key, f, task):
        return jax.nn.sigmoid(f[0])


class Probit(additive.Family):
    matches_moments = True

    def log_prob(self, f, y, task):
        return stats.norm.logcdf((2 * y - 1) * f[0])


class Bearing(ColumnKind):
    """Such as "270°"."""

    def recognizes(self, cells):
        return bool(cells.counts) and all(text.endswith("°") for text in cells.counts)

    def read(self, cells):
        texts, index = cells.distinct
        return np.array([float(text.removesuffix("°") or "nan") for text in texts])[index]

    def features(self, values):
        return jnp.hstack([jnp.sin(jnp.radians(values)), jnp.cos(jnp.radians(values))])

    def terms(self, column):
        return [additive.Term(Periodic(np.log(360.0)), columns=[column])]


class Point(ColumnKind):
    """Such as "3;4"."""

    width = 2

    def read(self, cells):
        return np.array([cell.split(";") for cell in cells.values], float)
