"""Verified downloads into the cache."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from fslbench.support.cache import cached_folder
from fslbench.support.console import progress, say, warn
from fslbench.support.errors import UserError
from fslbench.support.fingerprint import digest

TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Download:
    """A file and where to get it. Without a checksum, `verify` must raise on a wrong file."""

    name: str
    mirrors: tuple[str, ...]  # URLs of the folders that hold it, in order of preference
    sha256: str | None = None
    verify: Callable[[Path], None] | None = None


def is_offline() -> bool:
    return os.environ.get("FSLBENCH_OFFLINE", "0") not in ("", "0")


def fetch(dataset: str, downloads: Sequence[Download], terms: str) -> Path:
    """The folder that holds all the files. Nothing is kept unless all of them pass."""

    def fill(folder: Path) -> None:
        if is_offline():
            raise UserError(
                f"{dataset} is not in the cache, and FSLBENCH_OFFLINE forbids downloading it. "
                "Give a local copy with --source."
            )
        say(f"Downloading {dataset}. {terms}".strip())
        for download in downloads:
            _fetch_from_any_mirror(download, folder)

    key = digest(dataset, [(download.name, download.sha256) for download in downloads])
    return cached_folder("downloads", key, fill)


def _fetch_from_any_mirror(download: Download, folder: Path) -> None:
    import pooch
    import requests

    pooch.get_logger().setLevel("WARNING")
    own_mirrors = os.environ.get("FSLBENCH_MIRROR", "").split()
    failures: list[str] = []
    for mirror in own_mirrors or download.mirrors:
        url = f"{mirror.rstrip('/')}/{download.name}"
        try:
            pooch.retrieve(url, download.sha256, download.name, folder, downloader=_stream)
            if download.verify:
                download.verify(folder / download.name)
        except requests.RequestException as error:
            answer = error.response
            reason = "the connection failed" if answer is None else f"HTTP {answer.status_code}"
        except UserError as error:
            reason = str(error).rstrip(".")
        except ValueError:
            reason = "its checksum is wrong"
        else:
            for failure in failures:
                warn(f"Used a mirror, because this failed: {failure}")
            return
        (folder / download.name).unlink(missing_ok=True)
        failures.append(f"{url} ({reason})")
    raise UserError(
        f"Can't download {'; '.join(failures)}. Try again, or give a local copy with --source."
    )


def _stream(url: str, output: str, _pooch: object, check_only: bool = False) -> None:
    import requests

    with requests.get(url, stream=True, timeout=TIMEOUT_SECONDS) as response:
        response.raise_for_status()
        if response.headers.get("content-type", "").startswith("text/html"):
            raise UserError("the server sent a web page instead of the file")
        size = int(response.headers.get("content-length", 0)) or None
        with open(output, "wb") as file, progress(url.rpartition("/")[2], size) as advance:
            for chunk in response.iter_content(2**20):
                advance(file.write(chunk))
