import functools
import hashlib
import http.server
import os
import threading
import time

import pytest

from ssmtl_jax.datasets import DataUnavailableError, download


class Handler(http.server.SimpleHTTPRequestHandler):
    failures = []

    def do_GET(self):
        self.send_error(self.failures.pop()) if self.failures else super().do_GET()


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The file behind a registry of one entry, on a loopback server of our own."""
    (tmp_path / "file").write_bytes(b"rows")
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    Handler.failures = []
    handler = functools.partial(Handler, directory=tmp_path)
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


def test_one_busy_answer_is_tried_again(served):
    Handler.failures = [503]
    assert download.fetch("set/file").read_bytes() == b"rows"


@pytest.mark.parametrize("status", [404, 429, 503])
def test_a_refusal_gives_its_status(status, served):
    Handler.failures = [status] * 9
    with pytest.raises(DataUnavailableError, match=f"HTTP {status}"):
        download.fetch("set/file")


@pytest.mark.parametrize("umask", [0o002, 0o027])
def test_a_download_gets_the_umasks_mode(umask, served):
    earlier = os.umask(umask)
    try:
        assert download.fetch("set/file").stat().st_mode & 0o777 == 0o666 & ~umask
    finally:
        assert os.umask(earlier) == umask
