"""`save` and `load`: a ZIP archive of one JSON manifest and .npy arrays, with no pickle.

docs/file-format.md describes the format. Renaming a stored class, field or fitted attribute
needs a new `FORMAT_VERSION`, and a migration in `load`.
"""

import contextlib
import dataclasses
import json
import os
import shutil
import uuid
import zipfile
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any, BinaryIO

import jax
import numpy as np

from ssmtl_jax import limits
from ssmtl_jax._arrays import is_sparse
from ssmtl_jax._warn import warn
from ssmtl_jax.likelihood import linear_logits

FORMAT_VERSION = 1

_MANIFEST = "manifest.json"
_STORED_CLASSES = {
    "adaptive.candidates": "Candidate",
    "adaptive.features": "FeatureMaps",
    "adaptive.model": "AdaptiveModel Prediction",
    "adaptive.normalizing": "TableNormalizer TextNormalizer",
    "adaptive.sharing": "LabelRelatedness Sharing",
    "basis": "GramBasis RBFBasis",
    "em": "EMState FitResult",
    "estimators.adaptive": "AdaptiveMTLClassifier",
    "estimators.notam2": "NOTAM2Classifier NOTAM2Regressor",
    "estimators.ssmtl": "SSMTLClassifier",
    "evidence": "Laplace",
    "graph": "DenseWalks Walk",
    "kernel_features": "KernelFeatures",
    "likelihood": "Blocks Likelihood",
    "manifold": "ManifoldBasis",
    "notam2.design": "DenseRows Design SparseRows",
    "notam2.diagnostics": "Diagnostics",
    "notam2.draws": "Draws",
    "notam2.parameters": "Parameters Settings TaskGraph",
    "notam2.views": "ViewScaler",
    "posterior": "Bound",
    "priors": "Independent LowRankCoupling Pooled SoftDP TaskCovariance TaskFactors",
    "relatedness": "RowRelatedness TaskMeans",
    "scaling": "Scaler",
    "sparse_graph": "SparseWalk",
    "tasks": "Tasks",
    "updates": "Hessians",
}
# A file can name these classes and no others.
_MODULES = {
    name: f"ssmtl_jax.{m}" for m, names in _STORED_CLASSES.items() for name in names.split()
}
_SEQUENCES = {"list": list, "tuple": tuple, "set": set}


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write an estimator, a result, or lists and dicts of them and of arrays, to exactly `path`.

    A file that is already there is replaced only once the new one is whole.
    """
    from ssmtl_jax import __version__

    arrays: list[np.ndarray] = []
    manifest = {"format": "ssmtl_jax", "version": FORMAT_VERSION, "written_by": __version__}
    manifest["content"] = _encode(model, arrays)
    path = Path(path).expanduser().resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {path.parent} to save {path.name} in.")
    if path.is_file() and _holds_unfitted(model):
        warn(f"{path} is being replaced by an estimator that has not been fitted.")
    with _replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_MANIFEST, json.dumps(manifest), zipfile.ZIP_DEFLATED)
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as entry:
                np.save(entry, array, allow_pickle=False)


def _holds_unfitted(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(_holds_unfitted, value.values() if isinstance(value, dict) else value))
    return hasattr(value, "__sklearn_is_fitted__") and not value.__sklearn_is_fitted__()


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


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote. Nothing in the file is run."""
    damaged = f"{path} is not from ssmtl_jax.save, or is truncated or damaged. Save it again."
    with Path(path).expanduser().open("rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            size = sum(entry.file_size for entry in archive.infolist())
            limits.check_memory(size, f"Loading {path}", "Raise that limit if you trust the file.")
            manifest = json.loads(archive.read(_MANIFEST))
            if manifest["version"] <= FORMAT_VERSION:
                return _decode(manifest["content"], archive)
        except limits.ProblemTooLargeError:
            raise
        except Exception as error:  # A damaged file raises whatever its next byte leads to.
            raise ValueError(f"{damaged} ({type(error).__name__}: {error})") from error
    raise ValueError(
        f"{path} has format version {manifest['version']}, but this ssmtl_jax reads up to "
        f"{FORMAT_VERSION}. Upgrade to {manifest.get('written_by')} or later."
    )


def _encode(value: Any, arrays: list[np.ndarray]) -> Any:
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
    if value is linear_logits:
        return {"type": "linear_logits"}
    if kind is np.random.RandomState:
        return {"type": "random_state", "items": each(value.get_state())}
    if _MODULES.get(kind.__name__) == kind.__module__:
        fields = {name: _encode(field, arrays) for name, field in _fields(value).items()}
        return {"type": "object", "class": kind.__name__, "fields": fields}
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
        arrays.append(array)
        form = (
            "jax" if isinstance(value, jax.Array) else "scalar" if np.isscalar(value) else "array"
        )
        return {"type": form, "file": f"{len(arrays) - 1}.npy"}
    raise TypeError(
        f"Cannot save a {kind.__name__}, as loading it would have to run code. Save our estimator "
        "or result within it (such as best_estimator_ or pipeline[-1]), or use joblib.dump."
    )


def _fields(value: Any) -> dict[str, Any]:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, tuple):
        return value._asdict()  # type: ignore[attr-defined]
    fitted = {name: field for name, field in vars(value).items() if name.endswith("_")}
    return value.get_params(deep=False) | fitted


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
            return linear_logits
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
        case "object":
            fields = {name: _decode(field, archive) for name, field in node["fields"].items()}
            fitted = {name: fields.pop(name) for name in list(fields) if name.endswith("_")}
            built = getattr(import_module(_MODULES[node["class"]]), node["class"])(**fields)
            if fitted:
                vars(built).update(fitted)
            return built
    raise ValueError(f"unknown type {kind!r}")
