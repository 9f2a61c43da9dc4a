"""Serves the module paths that released pickles and documented imports name."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MOVED = {
    "adaptive.features": "adaptive.version1.features",
    "adaptive.normalizing": "adaptive.version1.features",
    "adaptive.sharing": "adaptive.version1.average",
    "basis": "features.basis",
    "em": "ssmtl.em",
    "evidence": "ssmtl.evidence",
    "graph": "ssmtl.graph",
    "kernel_features": "features.kernel",
    "likelihood": "ssmtl.likelihood",
    "limits": "_core.limits",
    "manifold": "features.manifold",
    "notam2.categories": "notam2.inputs.categories",
    "notam2.design": "notam2.modelling.design",
    "notam2.diagnostics": "notam2.sampling.diagnostics",
    "notam2.draws": "notam2.posterior.draws",
    "notam2.imputation": "notam2.inputs.imputation",
    "notam2.label_space": "notam2.posterior.label_space",
    "notam2.parameters": "notam2.modelling.parameters",
    "notam2.rows": "notam2.modelling.rows",
    "notam2.scaled": "notam2.inputs.scaled",
    "notam2.views": "notam2.inputs.views",
    "posterior": "ssmtl.posterior",
    "priors": "ssmtl.priors",
    "relatedness": "relations.rows",
    "scaling": "features.scaling",
    "sparse_graph": "ssmtl.sparse_graph",
    "tasks": "data.tasks",
    "updates": "ssmtl.updates",
}


class _Finder:
    """Imports a moved module when its old path is asked for, and no sooner."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, _, old = name.partition(".")
        loader: Any = self
        return ModuleSpec(name, loader) if package == "ssmtl_jax" and old in MOVED else None

    def create_module(self, spec: ModuleSpec) -> None:
        """The default one will do, as it is replaced at once."""

    def exec_module(self, module: ModuleType) -> None:
        new = MOVED[module.__name__.removeprefix("ssmtl_jax.")]
        sys.modules[module.__name__] = import_module(f"ssmtl_jax.{new}")


sys.meta_path.append(_Finder())
