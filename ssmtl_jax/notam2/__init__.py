"""NOTAM², Yang and He's multi-task multi-view model, in NumPyro.

`prepare` turns tasks into a `Design`, `model` is the NumPyro model of it, and `sample` returns
`Draws` from its posterior.
"""

from ssmtl_jax.notam2.inputs.views import ViewScaler, fit_view_scaler
from ssmtl_jax.notam2.modelling.design import Design, prepare
from ssmtl_jax.notam2.modelling.model import model, prior
from ssmtl_jax.notam2.modelling.parameters import Parameters, Settings
from ssmtl_jax.notam2.posterior.draws import Draws
from ssmtl_jax.notam2.sampling.diagnostics import Diagnostics, diagnose
from ssmtl_jax.notam2.sampling.kernels import kernel
from ssmtl_jax.notam2.sampling.sampler import sample

__all__ = [
    "Design",
    "Diagnostics",
    "Draws",
    "Parameters",
    "Settings",
    "ViewScaler",
    "diagnose",
    "fit_view_scaler",
    "kernel",
    "model",
    "prepare",
    "prior",
    "sample",
]
