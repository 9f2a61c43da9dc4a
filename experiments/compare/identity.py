"""Names a result by all that it depends on: its data, the code that it runs, and the libraries.

Code is followed from function to function, so an edit beside a peer leaves the peer's name alone.
"""

import ast
import dataclasses
import functools
import hashlib
import inspect
import sys
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

import ssmtl_jax


class Identity:
    """Of data, functions and classes.

    Attributes:
        digest: Of the data and the code. It is the same on any machine.
        libraries: The version of each installed one that the code names.
        borrowed: The source of what it names from `ssmtl_jax`, such as a splitter.
    """

    def __init__(self, *values: Any, follows_code: bool = True) -> None:
        self._follows_code = follows_code
        self.libraries: dict[str, str] = {}
        self.borrowed: set[str] = set()
        self._hash = hashlib.sha256()
        self._followed: set[Any] = set()
        self._add(values)
        self.digest = self._hash.hexdigest()[:16]

    def _write(self, *parts: Any) -> None:
        self._hash.update(repr(parts).encode())

    def _add(self, value: Any) -> None:
        if isinstance(value, functools.partial):
            self._add([value.func, value.args, value.keywords])
        elif isinstance(value, ModuleType):
            self._note_library(value.__name__)
        elif callable(value) and hasattr(value, "__module__") and hasattr(value, "__name__"):
            self._add_code(inspect.unwrap(value))
        elif dataclasses.is_dataclass(value):
            self._add({own.name: getattr(value, own.name) for own in dataclasses.fields(value)})
        elif isinstance(value, Mapping):
            self._add(list(value.items()))
        elif isinstance(value, list | tuple):
            self._write(len(value))
            for part in value:
                self._add(part)
        elif isinstance(value, pd.DataFrame | pd.Series):
            self._write(value.to_csv(float_format="%.9g"))
        elif sparse.issparse(value):
            self._add([value.shape, *sparse.find(value)])
        elif isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            self._write(value.shape)
            # Single precision, since machines differ in the last bits of what they compute.
            self._hash.update(value.astype("<f4" if value.dtype.kind == "f" else "<i8").tobytes())
        elif isinstance(value, np.ndarray):
            self._write(value.tolist())
        else:
            self._write(sorted(value) if isinstance(value, set | frozenset) else value)

    def _add_code(self, code: Any) -> None:
        if code in self._followed or not self._follows_code:
            return
        self._followed.add(code)
        if code.__module__.partition(".")[0] == ssmtl_jax.__name__:
            self.borrowed.add(inspect.getsource(code))
        elif self._note_library(code.__module__):
            self._write(code.__name__)
        else:
            names = vars(sys.modules[code.__module__])
            if isinstance(code, FunctionType):
                names = code.__globals__ | inspect.getclosurevars(code).nonlocals  # type: ignore[operator]
                self._add([code.__defaults__, code.__kwdefaults__])
            for definition in _definitions(code):
                self._write(ast.unparse(definition))
                self._follow(definition, names)

    def _follow(self, definition: ast.AST, names: dict[str, Any]) -> None:
        for node in ast.walk(definition):
            match node:
                case ast.Name(id=name) if name in names:
                    self._add(names[name])
                case ast.Attribute(value=ast.Name(id=name), attr=attribute):
                    module = names.get(name)
                    if isinstance(module, ModuleType) and not self._note_library(module.__name__):
                        self._add(getattr(module, attribute, None))
                case ast.alias(name=imported) | ast.ImportFrom(module=str(imported)):
                    self._note_library(imported)

    def _note_library(self, module: str) -> bool:
        """Note its version, if it is neither this project's nor a suite's. Returns whether so."""
        top = module.partition(".")[0]
        if top in (ssmtl_jax.__name__, "experiments"):
            return False
        found = _distributions().get(top, [])
        self.libraries |= {name: _version(name) for name in found}
        return bool(found) or top in sys.stdlib_module_names


def package_digest() -> str:
    files = sorted(Path(ssmtl_jax.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def _definitions(code: Any) -> list[ast.AST]:
    """Of a class or a function. Lambdas on one line cannot be told apart, so all of them count."""
    nodes = ast.walk(_parsed(Path(inspect.getfile(code)).read_text(encoding="utf-8")))
    if inspect.isclass(code):
        return [n for n in nodes if isinstance(n, ast.ClassDef) and n.name == code.__name__]
    return [
        node
        for node in nodes
        if isinstance(node, ast.FunctionDef | ast.Lambda)
        and [*getattr(node, "decorator_list", []), node][0].lineno == code.__code__.co_firstlineno
    ]


@functools.cache
def _parsed(source: str) -> ast.Module:
    """Without docstrings, which change no result."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node):
            del node.body[0]
    return tree


_distributions = functools.cache(metadata.packages_distributions)
_version = functools.cache(metadata.version)
