"""A ZIP archive of one JSON manifest and .npy arrays, with no pickle."""

import contextlib
import errno
import hashlib
import json
import os
import shutil
import uuid
import zipfile
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any, BinaryIO

import jax
import numpy as np

from ssmtl_jax import limits
from ssmtl_jax._core.arrays import is_sparse
from ssmtl_jax.storage.plain import Record

_MANIFEST = "manifest.json"
_SEQUENCES = {"list": list, "tuple": tuple, "set": set}

_Arrays = dict[tuple, tuple[int, np.ndarray]]
"""Numbered by their content, so that equal ones, such as each class's rows, are written once."""


def write(path: Path, content: Any, version: int) -> None:
    """Store `content`, which holds plain values and records only."""
    arrays: _Arrays = {}
    manifest = {
        "format": "ssmtl_jax",
        "version": version,
        "written_by": import_module("ssmtl_jax").__version__,
        "content": _encode(content, arrays),
    }
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {path.parent} to save {path.name} in.")
    # A rename would ignore the file's permissions. They count for root too, as they show intent.
    if path.is_file() and not (os.access(path, os.W_OK) and path.stat().st_mode & 0o222):
        raise PermissionError(
            errno.EACCES, "This file is read-only, so was not replaced", str(path)
        )
    with _replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_MANIFEST, json.dumps(manifest), zipfile.ZIP_DEFLATED)
        for number, array in arrays.values():
            with archive.open(f"{number}.npy", "w", force_zip64=True) as entry:
                np.save(entry, array, allow_pickle=False)


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file that takes the place and the permissions of `path` once the block finishes."""
    temporary = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with temporary.open("xb") as file:
            if path.is_file():
                shutil.copymode(path, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


@contextlib.contextmanager
def opened(path: str | os.PathLike[str]) -> Iterator[tuple[dict[str, Any], Callable[[], Any]]]:
    """The manifest, and a function that reads its content. An error in the block means damage."""
    damaged = f"{path} is not from ssmtl_jax.save, or is truncated or damaged. Save it again."
    with Path(path).expanduser().open("rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            size = sum(entry.file_size for entry in archive.infolist())
            limits.check_memory(size, f"Loading {path}", "Raise that limit if you trust the file.")
            manifest = json.loads(archive.read(_MANIFEST))
            yield manifest, lambda: _decode(manifest["content"], archive)
        except limits.ProblemTooLargeError:
            raise
        except Exception as error:  # A damaged file raises whatever its next byte leads to.
            raise ValueError(f"{damaged} ({type(error).__name__}: {error})") from error


def _encode(value: Any, arrays: _Arrays) -> Any:
    def each(items: Any) -> list[Any]:
        return [_encode(item, arrays) for item in items]

    kind = type(value)
    if value is None or kind in (bool, int, str):
        return value
    if kind is float:
        return value if np.isfinite(value) else {"type": "float", "value": str(value)}
    if kind in _SEQUENCES.values():
        return {"type": kind.__name__, "items": each(value)}
    if isinstance(value, dict):
        return {"type": "dict", "keys": each(value), "items": each(value.values())}
    if kind is range:
        return {"type": "range", "items": [value.start, value.stop, value.step]}
    if kind is np.random.RandomState:
        return {"type": "random_state", "items": each(value.get_state())}
    if kind is Record:
        fields = dict(zip(value.fields, each(value.fields.values()), strict=True))
        return {"type": "record", "kind": value.kind, "version": value.version, "fields": fields}
    if is_sparse(value):
        table = value.tocsr()
        return {
            "type": "csr",
            "items": each([table.data, table.indices, table.indptr, table.shape]),
        }
    if hasattr(value, "__array__") and not hasattr(value, "columns"):
        array = np.asarray(value)
        if array.dtype == object:
            return {"type": "objects", "shape": array.shape, "items": each(array.flat)}
        content = array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest()
        number, _ = arrays.setdefault(content, (len(arrays), array))
        form = (
            "jax" if isinstance(value, jax.Array) else "scalar" if np.isscalar(value) else "array"
        )
        return {"type": form, "file": f"{number}.npy"}
    raise TypeError(
        f"Cannot save a {kind.__name__}, as loading it would have to run code. Save our estimator "
        "or result within it (such as best_estimator_ or pipeline[-1]), or use joblib.dump."
    )


def _decode(node: Any, archive: zipfile.ZipFile) -> Any:
    if not isinstance(node, dict):
        return node
    kind, items = node["type"], [_decode(item, archive) for item in node.get("items", ())]
    match kind:
        case "list" | "tuple" | "set":
            return _SEQUENCES[kind](items)
        case "dict":
            return dict(zip((_decode(key, archive) for key in node["keys"]), items, strict=True))
        case "float":
            return float(node["value"])
        case "range":
            return range(*items)
        case "linear_logits":
            return None  # Version 1's mark of the only base classifier that can be stored.
        case "random_state":
            state = np.random.RandomState()
            state.set_state(tuple(items))
            return state
        case "objects":
            return np.fromiter(items, object).reshape(node["shape"])
        case "csr":
            from scipy import sparse

            table = sparse.csr_array(tuple(items[:3]), shape=items[3])
            table.check_format()
            return table
        case "array" | "scalar" | "jax":
            with archive.open(node["file"]) as entry:
                array = np.lib.format.read_array(entry, allow_pickle=False)
                # The entry's checksum is compared only at its end.
                if entry.read(1):
                    raise ValueError(f"{node['file']} is longer than its array")
            # Without float64 enabled JAX would round it, so it then stays a NumPy array.
            if kind == "jax" and jax.dtypes.canonicalize_dtype(array.dtype) == array.dtype:
                return jax.device_put(array)
            return array[()] if kind == "scalar" else array
        case "record" | "object":
            fields = {name: _decode(field, archive) for name, field in node["fields"].items()}
            return Record(node.get("kind") or node["class"], node.get("version", 0), fields)
    raise ValueError(f"unknown type {kind!r}")
