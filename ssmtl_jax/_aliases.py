"""Serves the module paths that released pickles and documented imports name."""

import sys
from importlib import import_module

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
    "posterior": "ssmtl.posterior",
    "priors": "ssmtl.priors",
    "relatedness": "relations.rows",
    "scaling": "features.scaling",
    "sparse_graph": "ssmtl.sparse_graph",
    "tasks": "data.tasks",
    "updates": "ssmtl.updates",
}

for old, new in MOVED.items():
    sys.modules[f"ssmtl_jax.{old}"] = import_module(f"ssmtl_jax.{new}")
    parent, _, name = f"ssmtl_jax.{old}".rpartition(".")
    setattr(sys.modules[parent], name, sys.modules[f"ssmtl_jax.{old}"])
