"""Finds, checks and downloads the public data files."""

import os
from pathlib import Path

import pooch

REGISTRY = Path(__file__).with_name("registry.txt")

_RETRIES = 2


class DataUnavailableError(OSError):
    """A data file is not on disk and could not be downloaded, or is not the expected file."""


def data_dir() -> Path:
    """The folder named by SSMTL_DATA_DIR, or else the user's cache folder."""
    return Path(os.environ.get("SSMTL_DATA_DIR") or pooch.os_cache("ssmtl_jax")).expanduser()


def registry() -> pooch.Pooch:
    files = pooch.Pooch(data_dir(), base_url="", retry_if_failed=_RETRIES)
    files.load_registry(REGISTRY)
    return files


def fetch(name: str) -> Path:
    """The path of a registered file, whose SHA-256 has been checked."""
    files = registry()
    path, expected = data_dir() / name, files.registry[name].removeprefix("sha256:")
    if path.exists():
        # pooch would download over a file with another hash, which may be the user's own.
        if pooch.file_hash(str(path)) != expected:
            raise DataUnavailableError(
                f"{path} is not the published file: its SHA-256 should be {expected}.\n"
                "It was left as it is. Move it away, or set SSMTL_DATA_DIR to another folder."
            )
        return path
    try:
        files.fetch(name)
    except (OSError, ValueError) as error:
        reason = "it arrived changed" if isinstance(error, ValueError) else type(error).__name__
        if (response := getattr(error, "response", None)) is not None:
            reason = f"HTTP {response.status_code} {response.reason}"
        raise DataUnavailableError(
            f"Could not download {name} ({reason}).\n"
            f"Get it from {files.get_url(name)}\n"
            f"and save it as {path}\n"
            "(SSMTL_DATA_DIR names the folder). `make demo` needs no download."
        ) from error
    # pooch downloads into a private temporary file. The umask can only be read by setting it.
    umask = os.umask(0o077)
    os.umask(umask)
    path.chmod(0o666 & ~umask)
    return path
