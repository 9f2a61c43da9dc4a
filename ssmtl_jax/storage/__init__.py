"""`save` and `load`, on the host. docs/file-format.md describes the format.

Objects become `records` of plain values, which `archive` writes. `legacy` reads older files.
"""

import os
from pathlib import Path
from typing import Any

from ssmtl_jax._core.warnings import warn
from ssmtl_jax.storage import archive, old_imports  # noqa: F401 (the second registers itself)
from ssmtl_jax.storage.codec import FORMAT_VERSION, from_records, to_records
from ssmtl_jax.storage.plain import LaterRecordError


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write an estimator, a result, or lists and dicts of them and of arrays, to exactly `path`.

    It runs on the host. A file that is already there is replaced only once the new one is whole,
    and never if it is read-only.

    Example:
        >>> import pathlib, tempfile, ssmtl_jax as sj
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "prior.ssmtl")
        ...     sj.save({"prior": sj.SoftDP(alpha=0.5)}, path)
        ...     sj.load(path)["prior"].alpha
        0.5
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"save takes the model and then a path, not a {type(path).__name__}.")
    content, path = to_records(model), Path(path).expanduser().resolve()
    if path.is_file() and _holds_unfitted(model):
        warn(f"{path} is being replaced by an estimator that has not been fitted.")
    archive.write(path, content, FORMAT_VERSION)


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote, on the host. Nothing in the file is run."""
    with archive.opened(path) as (manifest, read_content):
        later = f"format version {manifest['version']}"
        try:
            if manifest["version"] <= FORMAT_VERSION:
                content = read_content()
                if manifest["version"] == 1:
                    from ssmtl_jax.storage.legacy.first_files import migrate

                    content = migrate(content)
                return from_records(content)
        except LaterRecordError as error:
            later = str(error)
    raise ValueError(
        f"{path} has {later}, which this ssmtl_jax cannot read. Upgrade to "
        f"{manifest.get('written_by')} or later."
    )


def _holds_unfitted(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(_holds_unfitted, value.values() if isinstance(value, dict) else value))
    return hasattr(value, "__sklearn_is_fitted__") and not value.__sklearn_is_fitted__()
