"""scikit-learn estimators over the functional core."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ssmtl_jax.estimators.adaptive import AdaptiveMTLClassifier
from ssmtl_jax.estimators.regressor import AdaptiveMTLRegressor
from ssmtl_jax.estimators.ssmtl import SSMTLClassifier

if TYPE_CHECKING:
    from ssmtl_jax.estimators.notam2 import NOTAM2Classifier, NOTAM2Regressor

__all__ = [
    "AdaptiveMTLClassifier",
    "AdaptiveMTLRegressor",
    "NOTAM2Classifier",
    "NOTAM2Regressor",
    "SSMTLClassifier",
]


def __getattr__(name: str) -> Any:
    # NumPyro is slow to import, and only NOTAM² needs it.
    if name in __all__:
        return getattr(import_module("ssmtl_jax.estimators.notam2"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
