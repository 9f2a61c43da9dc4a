"""How the outputs of a label matrix relate. All traceable.

Output o of row i and output p of row j have the covariance K(i, j) B(o, p) + [i = j] S(o, p). B
relates the outputs' rules, and S is what a row's outputs share beyond its features.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.arrays import namespace, project
from ssmtl_jax._core.shapes import Array, Scalar
from ssmtl_jax.adaptive.additive.config import Config
from ssmtl_jax.adaptive.additive.learnable import Learnable

ByOutput = Float[Array, "outputs rank"]

_TYPICAL_COMMON = 1.0  # for a correlation of one half


class Outputs(Learnable):
    """B has the correlations of ΛΛᵀ + I, and S is made of nearly the same Λ.

    Attributes:
        common: The first loading that all outputs have, and
        own_loadings: what each adds to make Λ, whose signs say which outputs are opposed.
        row_loadings: What S adds to Λ.
        scales: The log of each output's factor on the rules.
        row_scale: The same for all of S.
    """

    common: Scalar
    own_loadings: ByOutput
    row_loadings: ByOutput
    scales: Float[Array, " outputs"]
    row_scale: Scalar

    @property
    def loadings(self) -> ByOutput:
        return self.own_loadings + self.common * (np.arange(self.own_loadings.shape[1]) == 0)

    @property
    def rules(self) -> Float[Array, "outputs outputs"]:
        """B."""
        xp = namespace(self)
        factors = xp.exp(self.scales) / self._lengths
        identity = xp.eye(len(factors), dtype=factors.dtype)
        return factors[:, None] * (project(self.loadings, self.loadings.T) + identity) * factors

    def row_root(self, typical_scale: Scalar) -> ByOutput:
        """F, with S = FFᵀ."""
        scale = typical_scale * namespace(self).exp(self.row_scale)
        return scale * (self.loadings + self.row_loadings) / self._lengths[:, None]

    @property
    def _lengths(self) -> Float[Array, " outputs"]:
        return (1 + (self.loadings**2).sum(axis=1)) ** 0.5

    def log_prior(self, config: Config) -> Scalar:
        """Outputs are alike beforehand: they share a first loading, and have no others."""
        common, first, others, rows = config.output_spreads
        return -(self.row_scale**2) / 2 + log_heavy_tails(
            (self.common - _TYPICAL_COMMON) / common,
            self.own_loadings[:, 0] / first,
            self.own_loadings[:, 1:] / others,
            self.row_loadings / rows,
            self.scales / config.task_spread,
        )


def log_heavy_tails(*values: Array) -> Scalar:
    """Student's t with 3 degrees of freedom, which leaves most alike, and lets a few stand out."""
    return -2 * sum(jnp.log1p(part**2 / 3).sum() for part in values)


def first_outputs(loadings: ByOutput) -> Outputs:
    loadings = jnp.asarray(loadings)
    zeros, common = jnp.zeros_like(loadings), loadings[:, 0].mean()
    return Outputs(common, loadings.at[:, 0].subtract(common), zeros, zeros[:, 0], zeros[0, 0])
