"""One additive Gaussian model over features and task relations, for any likelihood.

These are pure functions of pytrees, which work under `jit`, `vmap` and `grad`.
"""

from ssmtl_jax.adaptive.additive.config import Config
from ssmtl_jax.adaptive.additive.exact import condition
from ssmtl_jax.adaptive.additive.families import (
    Bernoulli,
    Count,
    Family,
    Gaussian,
    Ordinal,
    Real,
    Softmax,
)
from ssmtl_jax.adaptive.additive.inputs import from_features
from ssmtl_jax.adaptive.additive.learning import State, fit, init, log_evidence, step
from ssmtl_jax.adaptive.additive.sites import Labels

__all__ = [
    "Bernoulli",
    "Config",
    "Count",
    "Family",
    "Gaussian",
    "Labels",
    "Ordinal",
    "Real",
    "Softmax",
    "State",
    "condition",
    "log_evidence",
    "fit",
    "from_features",
    "init",
    "step",
]
