import hashlib
import io
import json
import pickle
import tarfile
import threading
import time
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import urllib3

import fslbench
from fslbench import UserError
from fslbench.data import archives
from fslbench.data.class_benchmarks import Cub, MiniImageNet
from fslbench.data.download import Download, fetch
from samples import SMALL_FLAGS, make_classes, png

BLOCK = 2**16
CONTENT = np.random.default_rng(0).bytes(5 * BLOCK)


@pytest.fixture
def server(monkeypatch, empty_cache):
    """Answers each request with the next of its `replies`, and keeps the requests' headers."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.asked.append(self.headers)
            status, headers, body = self.server.replies.pop(0)
            self.send_response(status)
            for header in ({"Content-Length": len(body)} | headers).items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.replies, httpd.asked, httpd.waits = [], [], []
        httpd.url = f"http://127.0.0.1:{httpd.server_port}"
        clock = SimpleNamespace(sleep=httpd.waits.append, time=time.time)
        monkeypatch.setattr(urllib3.util.retry, "time", clock)
        monkeypatch.delenv("FSLBENCH_OFFLINE")
        monkeypatch.setenv("FSLBENCH_MIRROR", httpd.url)  # No test can reach another host.
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        threading.Thread(target=httpd.serve_forever, args=[0.01]).start()
        yield httpd
        httpd.shutdown()


def whole(body):
    return 200, {}, body


def piece(start, end=None):
    """From `start` on, and cut off at `end`."""
    return 206 if start else 200, {"Content-Length": len(CONTENT) - start}, CONTENT[start:end]


def download(*mirrors, names=("a.bin",)):
    checksum = hashlib.sha256(CONTENT).hexdigest()
    return fetch("mine", [Download(name, mirrors, checksum) for name in names], "")


def test_bad_answers_leave_nothing_and_a_retry_works(server, empty_cache):
    failures = {
        "web page": (200, {"Content-Type": "text/html"}, b"<html>"),
        "checksum": whole(CONTENT[:500]),
        "HTTP 404": (404, {}, b""),
    }
    for message, reply in failures.items():
        server.replies = [reply]
        with pytest.raises(UserError, match=message):
            download()
        assert not list((empty_cache / "downloads").iterdir())
    server.replies = [whole(CONTENT)]
    assert (download() / "a.bin").read_bytes() == CONTENT
    assert download().exists()  # from the cache: the server has no replies left
    assert all(headers["User-Agent"].startswith("fslbench/") for headers in server.asked)


def test_a_busy_server_is_given_time(server):
    busy = (503, {}, b"")
    server.replies = [(429, {"Retry-After": 7}, b""), busy, busy, whole(CONTENT)]
    assert (download() / "a.bin").read_bytes() == CONTENT
    assert server.waits == [7, 2, 4]
    server.replies = [busy] * 6
    with pytest.raises(UserError, match="HTTP 503"):
        download(names=["b.bin"])


@pytest.mark.parametrize("ranges", [True, False])
def test_a_cut_file_is_resumed(ranges, server):
    rest = [piece(BLOCK, 3 * BLOCK), piece(3 * BLOCK)] if ranges else [whole(CONTENT)]
    server.replies = [piece(0, BLOCK), *rest]
    assert (download() / "a.bin").read_bytes() == CONTENT
    assert server.asked[1]["Range"] == f"bytes={BLOCK}-"


def test_what_has_arrived_outlasts_a_failure(server):
    server.replies = [whole(CONTENT), piece(0, BLOCK), *[piece(BLOCK, BLOCK)] * 3]
    with pytest.raises(UserError, match="b.bin .the connection failed"):
        download(names=["a.bin", "b.bin"])
    server.replies = [piece(BLOCK)]
    folder = download(names=["a.bin", "b.bin"])
    assert (folder / "a.bin").read_bytes() == (folder / "b.bin").read_bytes() == CONTENT


def test_a_mirror_steps_in(server, monkeypatch):
    monkeypatch.delenv("FSLBENCH_MIRROR")
    server.replies = [whole(b"poisoned"), whole(CONTENT)]
    folder = download(f"{server.url}/first", f"{server.url}/second")
    assert (folder / "a.bin").read_bytes() == CONTENT


def test_a_file_without_a_checksum_is_checked_by_its_content(server):
    images = np.zeros((1, 84, 84, 3), np.uint8)
    server.replies = [whole(pickle.dumps({"image_data": images, "class_dict": {"n0": [0]}}))]
    with pytest.raises(UserError, match="600 images"):
        fslbench.describe(MiniImageNet)


def tar(members):
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w:gz") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, str):
                info.type, info.linkname, content = tarfile.SYMTYPE, content, b""
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return output.getvalue()


def test_d2gan_on_cub_from_download_to_table(server, monkeypatch, cli):
    classes = make_classes(Cub().classes, images=8, side=8)
    archive = tar(
        {
            f"CUB_200_2011/images/{label}/{number}.jpg": png(pixels)
            for label, images in classes.items()
            for number, pixels in enumerate(images)
        }
    )
    small = replace(Cub.downloads[0], sha256=hashlib.sha256(archive).hexdigest())
    monkeypatch.setattr(Cub, "downloads", (small,))
    server.replies = [whole(archive)]
    assert cli(f"run --method d2gan --dataset cub --shots 5 {SMALL_FLAGS}").status == 0
    (cell,) = json.loads(cli("table --format json").out)
    assert (cell["method"], cell["split"], cell["shots"]) == ("d2gan", "closerlook", 5)
    assert cell["accuracy"] > 40


@pytest.mark.parametrize(
    "members",
    [{"../outside": b"x"}, {"link": "..", "link/outside": b"x"}, {"link": "/"}],
    ids=["dots", "through a link", "absolute link"],
)
def test_a_tar_cannot_write_outside_its_folder(members, tmp_path):
    Path("a.tgz").write_bytes(tar(members))
    with pytest.raises(UserError, match="refused"):
        archives.unpack(Path("a.tgz"), tmp_path / "inside")
    assert not (tmp_path / "outside").exists()


@pytest.mark.parametrize(
    ("name", "message"), [("../outside", "outside its folder"), ("zeros", "the limit")]
)
def test_a_hostile_zip_is_refused_before_anything_is_written(name, message, tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "ALLOWANCE", 1000)
    with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("first", "x")
        archive.writestr(name, bytes(10**6))
    with pytest.raises(UserError, match=message):
        archives.unpack(Path("a.zip"), tmp_path / "inside")
    assert not list((tmp_path / "inside").iterdir())


@pytest.mark.parametrize("name", ["a.zip", "a.tgz"])
def test_half_an_archive_is_named(name):
    Path(name).write_bytes(tar({"a/1.png": np.random.default_rng(0).bytes(9999)})[:5000])
    with pytest.raises(UserError, match=f"{name} is damaged"):
        fslbench.describe(name)
