"""Lets `pickle` import the modules that older releases had. `storage.legacy` says which."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from typing import Any


class _Finder:
    """It comes last, so Python asks it only for a module that does not exist."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not name.startswith("ssmtl_jax.") or name.startswith("ssmtl_jax.storage."):
            return None
        return import_module("ssmtl_jax.storage.legacy.old_modules").find(name)


sys.meta_path.append(_Finder())
