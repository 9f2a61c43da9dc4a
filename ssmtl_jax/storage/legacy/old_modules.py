"""The modules that released pickles name, and where their classes are now."""

from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_FIRST = "storage.legacy.first_pickles"

MOVED = {
    # A user's kernel is pickled by its class, and so is any of ours that it holds.
    "adaptive.additive.kernels": ["adaptive.additive.prior.kernels"],
    "adaptive.additive.temporal": ["adaptive.additive.prior.temporal"],
    "adaptive.additive.terms": ["adaptive.additive.prior.terms"],
    "adaptive.candidates": [_FIRST],
    "adaptive.features": ["storage.legacy.first_features"],
    "adaptive.model": [_FIRST, "adaptive.predicting.predictions"],
    "adaptive.normalizing": ["storage.legacy.first_features"],
    "adaptive.sharing": ["storage.legacy.logistic_average"],
    "basis": ["features.basis"],
    "em": [_FIRST, "ssmtl.em"],
    "evidence": ["ssmtl.evidence"],
    "graph": ["ssmtl.graph"],
    "kernel_features": ["features.kernel"],
    "likelihood": ["ssmtl.likelihood"],
    "manifold": ["features.manifold"],
    "notam2.design": ["notam2.modelling.design", "notam2.modelling.rows"],
    "notam2.diagnostics": ["notam2.sampling.diagnostics"],
    "notam2.draws": ["notam2.posterior.draws"],
    "notam2.parameters": ["notam2.modelling.parameters"],
    "notam2.views": ["notam2.inputs.views"],
    "posterior": ["ssmtl.posterior"],
    "priors": ["ssmtl.priors"],
    "relatedness": ["relations.rows"],
    "scaling": ["features.scaling"],
    "sparse_graph": ["ssmtl.sparse_graph"],
    "tasks": ["data.tasks"],
    "updates": ["ssmtl.updates"],
}


def find(name: str) -> ModuleSpec | None:
    loader: Any = _Loader()
    return ModuleSpec(name, loader) if name.removeprefix("ssmtl_jax.") in MOVED else None


class _Loader:
    def create_module(self, spec: ModuleSpec) -> None:
        """The default one will do."""

    def exec_module(self, module: ModuleType) -> None:
        homes = MOVED[module.__name__.removeprefix("ssmtl_jax.")]
        vars(module)["__getattr__"] = partial(_look_up, homes)


def _look_up(homes: list[str], name: str) -> Any:
    for home in () if name.startswith("__") else homes:
        if hasattr(module := import_module(f"ssmtl_jax.{home}"), name):
            return getattr(module, name)
    raise AttributeError(name)
