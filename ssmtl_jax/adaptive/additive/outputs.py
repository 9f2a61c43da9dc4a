"""How the outputs of a label matrix relate. All traceable.

Output o of row i and output p of row j have the covariance K(i, j) B(o, p) + [i = j] S(o, p). B
relates the outputs' rules, and S is what a row's outputs share beyond its features.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.arrays import matmul, namespace, pytree
from ssmtl_jax._core.shapes import Array, Scalar
from ssmtl_jax.adaptive.additive.config import Config

ByOutput = Float[Array, "outputs rank"]

_TYPICAL_COMMON = 1.0  # for a correlation of one half


@pytree
class Outputs:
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
        return factors[:, None] * (matmul(self.loadings, self.loadings.T) + identity) * factors

    def row_root(self, typical_scale: float) -> ByOutput:
        """F, with S = FFᵀ."""
        scale = typical_scale * namespace(self).exp(self.row_scale)
        return scale * (self.loadings + self.row_loadings) / self._lengths[:, None]

    @property
    def _lengths(self) -> Float[Array, " outputs"]:
        return (1 + (self.loadings**2).sum(axis=1)) ** 0.5

    def log_prior(self, config: Config) -> Scalar:
        """Outputs are alike beforehand: they share a first loading, and have no others."""
        common, first, others, rows = config.output_spreads
        heavy = (
            (self.common - _TYPICAL_COMMON) / common,
            self.own_loadings[:, 0] / first,
            self.own_loadings[:, 1:] / others,
            self.row_loadings / rows,
            self.scales / config.task_spread,
        )
        squares = self.row_scale**2
        return -squares / 2 - 2 * sum(jnp.log1p(values**2 / 3).sum() for values in heavy)


def first_outputs(loadings: ByOutput) -> Outputs:
    zeros, common = jnp.zeros_like(loadings), loadings[:, 0].mean()
    return Outputs(common, loadings.at[:, 0].subtract(common), zeros, zeros[:, 0], zeros[0, 0])
