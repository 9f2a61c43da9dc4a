"""Semi-supervised multitask learning in JAX.

This namespace holds the functional core. Estimators, plots and data sets are in their own
modules, so that importing it loads neither scikit-learn, NumPyro nor matplotlib.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ssmtl_jax import limits
from ssmtl_jax.data.tasks import Tasks, make_tasks
from ssmtl_jax.features.basis import GramBasis, RBFBasis, gram_basis, linear_basis, rbf_basis
from ssmtl_jax.features.manifold import ManifoldBasis, manifold_basis
from ssmtl_jax.features.scaling import Scaler, fit_global_scaler, fit_scaler
from ssmtl_jax.limits import ProblemTooLargeError
from ssmtl_jax.metrics import auc, task_auc
from ssmtl_jax.relations.rows import eta_from_kernel, task_kernel
from ssmtl_jax.ssmtl.em import EMState, FitResult, Status, fit, init, step
from ssmtl_jax.ssmtl.evidence import Laplace, laplace
from ssmtl_jax.ssmtl.graph import Walk, random_walk, walk_from_affinities
from ssmtl_jax.ssmtl.likelihood import Likelihood, pnbc
from ssmtl_jax.ssmtl.posterior import log_posterior
from ssmtl_jax.ssmtl.predictions import predict, predict_logits
from ssmtl_jax.ssmtl.priors import (
    Independent,
    Pooled,
    SoftDP,
    TaskCovariance,
    TaskFactors,
    sharing_matrix,
)
from ssmtl_jax.ssmtl.sharding import shard
from ssmtl_jax.ssmtl.updates import Newton, Optax, TaskByTask
from ssmtl_jax.storage import load, save

if TYPE_CHECKING:
    from ssmtl_jax import adaptive

__version__ = "0.1.0"

__all__ = [
    "EMState",
    "FitResult",
    "GramBasis",
    "Independent",
    "Laplace",
    "Likelihood",
    "ManifoldBasis",
    "Newton",
    "Optax",
    "Pooled",
    "ProblemTooLargeError",
    "RBFBasis",
    "Scaler",
    "SoftDP",
    "Status",
    "TaskByTask",
    "TaskCovariance",
    "TaskFactors",
    "Tasks",
    "Walk",
    "adaptive",
    "auc",
    "eta_from_kernel",
    "fit",
    "fit_global_scaler",
    "fit_scaler",
    "gram_basis",
    "init",
    "laplace",
    "limits",
    "linear_basis",
    "load",
    "log_posterior",
    "make_tasks",
    "manifold_basis",
    "pnbc",
    "predict",
    "predict_logits",
    "random_walk",
    "rbf_basis",
    "save",
    "shard",
    "sharing_matrix",
    "step",
    "task_auc",
    "task_kernel",
    "walk_from_affinities",
]


def __getattr__(name: str) -> Any:
    # Importing `adaptive` takes twice as long as all the rest, so it waits for its first use.
    if name == "adaptive":
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
