"""The fetcher of the public measurements, against a server on loopback."""

import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from benchmarks import measurements
from benchmarks.measurements import FILES, fetch, read_registry

CONTENT = b"7112 0.5\n"
NAME = "iron/Fe foil (1).e"


@pytest.fixture
def files(tmp_path, monkeypatch):
    """A registry of one file, with an empty cache and no copy of the user's own."""
    monkeypatch.setattr(measurements, "CACHE", tmp_path / "cache")
    monkeypatch.setenv("BEAMLINE_PLUGIN_DATA", str(tmp_path / "own"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "registry.toml").write_text(
        '[[group]]\nfolder = "iron"\nrepository = "owner/name"\ncommit = "abc"\npath = "Raw data"\n'
        f'[group.sha256]\n"Fe foil (1).e" = "{hashlib.sha256(CONTENT).hexdigest()}"\n'
    )
    return read_registry(tmp_path / "registry.toml")


@pytest.fixture
def server(tmp_path):
    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            served.requests += 1

    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path / "site")) as served:
        served.requests, served.url = 0, f"http://127.0.0.1:{served.server_port}"
        served.file = write(tmp_path / "site/owner/name/abc/Raw data/Fe foil (1).e", CONTENT)
        thread = threading.Thread(target=served.serve_forever, args=(0.01,))
        thread.start()
        yield served
        served.shutdown()
        thread.join()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def test_a_file_is_fetched_once_and_again_only_if_damaged(files, server, tmp_path):
    for _ in range(2):
        assert fetch(files, server.url) == tmp_path / "cache"
        assert ((tmp_path / "cache" / NAME).read_bytes(), server.requests) == (CONTENT, 1)
    write(tmp_path / "cache" / NAME, b"damaged")
    assert (fetch(files, server.url) / NAME).read_bytes() == CONTENT
    assert not (tmp_path / "own").exists()


def test_the_users_own_copy_is_used_without_a_request(files, server, tmp_path):
    write(tmp_path / "own" / NAME, CONTENT)
    assert (fetch(files, server.url), server.requests) == (tmp_path / "own", 0)


@pytest.mark.parametrize(("fault", "cause"), [("changed", "checksum differs"), ("gone", "404"), ("down", "refused")])
def test_a_failure_is_one_line_and_leaves_no_file(files, server, tmp_path, fault, cause):
    if fault == "changed":
        server.file.write_bytes(b"something else")
    elif fault == "gone":
        server.file.unlink()
    else:
        server.shutdown()
        server.server_close()
    with pytest.raises(SystemExit, match=rf"\Acannot fetch .*foil.*{cause}.*BEAMLINE_PLUGIN_DATA.*\Z"):
        fetch(files, server.url)
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def test_the_measurements_have_the_registered_checksums(data):
    found = {name: hashlib.sha256((data / name).read_bytes()).hexdigest() for name in FILES}
    assert found == {name: file.sha256 for name, file in FILES.items()}
