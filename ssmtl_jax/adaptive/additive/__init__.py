"""The additive Gaussian process, as pure JAX values: kernels, terms, families and posteriors.

Its functions work under `jit`, `vmap` and `grad`.
"""

from ssmtl_jax._core.arrays import static
from ssmtl_jax.adaptive.additive.config import Config
from ssmtl_jax.adaptive.additive.families import (
    Bernoulli,
    Count,
    Family,
    Gaussian,
    Ordinal,
    Real,
    Softmax,
    rescaled,
)
from ssmtl_jax.adaptive.additive.inputs import from_features
from ssmtl_jax.adaptive.additive.learnable import fixed
from ssmtl_jax.adaptive.additive.learning.evidence import log_evidence
from ssmtl_jax.adaptive.additive.learning.steps import State, fit, init, settle, step
from ssmtl_jax.adaptive.additive.prior.kernels import (
    Constant,
    InnerProductKernel,
    Kernel,
    Linear,
    Matern,
    MinMax,
    Pairs,
    PartlyLocal,
    Triples,
)
from ssmtl_jax.adaptive.additive.prior.terms import Term, default_terms
from ssmtl_jax.adaptive.additive.sites import Labels
from ssmtl_jax.adaptive.additive.solvers import Exact, Solver
from ssmtl_jax.adaptive.additive.solvers.exact import condition
from ssmtl_jax.adaptive.additive.solvers.posterior import Posterior

__all__ = [
    "Bernoulli",
    "Config",
    "Constant",
    "Count",
    "Exact",
    "Family",
    "Gaussian",
    "InnerProductKernel",
    "Kernel",
    "Labels",
    "Linear",
    "Matern",
    "MinMax",
    "Ordinal",
    "Pairs",
    "PartlyLocal",
    "Posterior",
    "Real",
    "Softmax",
    "Solver",
    "State",
    "Term",
    "Triples",
    "condition",
    "default_terms",
    "fit",
    "fixed",
    "from_features",
    "init",
    "log_evidence",
    "rescaled",
    "settle",
    "static",
    "step",
]
