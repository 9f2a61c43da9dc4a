import functools
import hashlib
import http.server
import threading

import pytest

from ssmtl_jax.datasets import DataUnavailableError, download


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The file behind a registry of one entry, on a loopback server of our own."""
    (tmp_path / "file").write_bytes(b"rows")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/file"
        entry = f"set/file sha256:{hashlib.sha256(b'rows').hexdigest()} {address}\n"
        (tmp_path / "registry.txt").write_text(entry)
        monkeypatch.setattr(download, "REGISTRY", tmp_path / "registry.txt")
        monkeypatch.setenv("SSMTL_DATA_DIR", str(tmp_path / "data"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield tmp_path / "file"
        server.shutdown()


def test_a_file_is_downloaded_once(served):
    assert download.fetch("set/file").read_bytes() == b"rows"
    served.unlink()
    assert download.fetch("set/file").read_bytes() == b"rows"


def test_a_failed_download_says_what_to_put_where(served):
    served.unlink()
    with pytest.raises(DataUnavailableError, match=r"(?s)127.0.0.1.*data/set/file.*make demo"):
        download.fetch("set/file")


def test_a_changed_download_is_not_kept(served):
    served.write_bytes(b"other rows")
    with pytest.raises(DataUnavailableError, match="arrived changed"):
        download.fetch("set/file")
    assert not list((download.data_dir() / "set").iterdir())


def test_a_users_own_file_is_left_alone(served):
    path = download.fetch("set/file")
    path.write_bytes(b"mine")
    with pytest.raises(DataUnavailableError, match="not the published file"):
        download.fetch("set/file")
    assert path.read_bytes() == b"mine"
