"""A model that finds its own features, scales and sharing.

The functions here take `Tasks` and run on the host. `additive` has the model itself, in pure JAX.
"""

from ssmtl_jax.adaptive import additive
from ssmtl_jax.adaptive.ensemble import AdaptiveModel
from ssmtl_jax.adaptive.fitting import fit, init, update
from ssmtl_jax.adaptive.members.base import Candidate
from ssmtl_jax.adaptive.predicting.predictions import Prediction, predict
from ssmtl_jax.adaptive.predictor import Predictor
from ssmtl_jax.adaptive.suggesting.suggestions import suggest

__all__ = [
    "AdaptiveModel",
    "Candidate",
    "Prediction",
    "Predictor",
    "additive",
    "fit",
    "init",
    "predict",
    "suggest",
    "update",
]
