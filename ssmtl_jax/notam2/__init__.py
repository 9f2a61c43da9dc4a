"""NOTAM², Yang and He's multi-task multi-view model, in NumPyro.

`prepare` turns tasks into a `Design`, `model` is the NumPyro model of it, and `sample` returns
`Draws` from its posterior.

The folders are `inputs`, `modelling`, `posterior` and `sampling`, and each imports only those
before it. In all of them, a task's *level* is its intercept, its *rule* is its coefficients, and
its *weights* are both together. u is a row's Gaussian response: its standardized target, or the
probit's latent variable. The other symbols are those of docs/notam2.md.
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
