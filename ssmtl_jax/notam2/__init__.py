"""NOTAM², Yang and He's multi-task multi-view model, in NumPyro.

`prepare` turns tasks into a `Design`, `model` is the NumPyro model of it, and `sample` returns
`Draws` from its posterior.
"""

from ssmtl_jax.notam2.design import Design, prepare
from ssmtl_jax.notam2.diagnostics import Diagnostics, diagnose
from ssmtl_jax.notam2.draws import Draws
from ssmtl_jax.notam2.kernels import kernel
from ssmtl_jax.notam2.model import model, prior
from ssmtl_jax.notam2.parameters import Parameters, Settings
from ssmtl_jax.notam2.sampler import sample
from ssmtl_jax.notam2.views import ViewScaler, fit_view_scaler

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
