"""A model that picks its own features, scales and sharing, as pure functions of `Tasks`.

Each candidate is a logistic model under a Gaussian task prior, fitted by `ssmtl_jax.fit`. These
functions run on the host, so cannot be traced.
"""

from ssmtl_jax.adaptive import additive
from ssmtl_jax.adaptive.active import suggest
from ssmtl_jax.adaptive.candidates import Candidate
from ssmtl_jax.adaptive.model import AdaptiveModel, Prediction, predict
from ssmtl_jax.adaptive.search import fit, init, update

__all__ = [
    "AdaptiveModel",
    "Candidate",
    "Prediction",
    "additive",
    "fit",
    "init",
    "predict",
    "suggest",
    "update",
]
