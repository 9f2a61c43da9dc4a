"""A model that finds its own features, scales and sharing.

The functions here take `Tasks` and run on the host. `additive` has the model itself, in pure JAX.
"""

from ssmtl_jax.adaptive import additive
from ssmtl_jax.adaptive.active import suggest
from ssmtl_jax.adaptive.candidates import Candidate
from ssmtl_jax.adaptive.fitting import fit, init, update
from ssmtl_jax.adaptive.model import AdaptiveModel
from ssmtl_jax.adaptive.predictions import Prediction, predict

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
