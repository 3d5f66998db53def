"""Verified downloads into the cache."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

lazy import requests

from fslbench.support.cache import cached_folder, entry_path
from fslbench.support.console import say, warn
from fslbench.support.errors import UserError
from fslbench.support.fingerprint import checksum, digest
lazy from fslbench.data.transfer import transfer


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
    """The folder that holds all the files. After a failure, what has arrived is kept."""
    key = digest(dataset, [(download.name, download.sha256) for download in downloads])
    unfinished = entry_path("downloads", key).with_suffix(".unfinished")

    def fill(folder: Path) -> None:
        if is_offline():
            raise UserError(
                f"{dataset} is not in the cache, and FSLBENCH_OFFLINE forbids downloading it. "
                "Give a local copy with --source."
            )
        say(f"Downloading {dataset}. {terms}".strip())
        unfinished.mkdir(exist_ok=True)
        try:
            for download in downloads:
                if not (unfinished / download.name).exists():
                    _fetch_from_any_mirror(download, unfinished)
            for download in downloads:
                (unfinished / download.name).rename(folder / download.name)
        finally:
            with suppress(OSError):
                unfinished.rmdir()  # only if it is empty

    return cached_folder("downloads", key, fill)


def _fetch_from_any_mirror(download: Download, folder: Path) -> None:
    own_mirrors = os.environ.get("FSLBENCH_MIRROR", "").split()
    partial = folder / f"partial-{download.name}"
    failures: list[str] = []
    for mirror in own_mirrors or download.mirrors:
        url = f"{mirror.rstrip('/')}/{download.name}"
        try:
            transfer(url, partial)
            _check(download, partial)
        except requests.RequestException as error:
            answer = error.response
            reason = "the connection failed" if answer is None else f"HTTP {answer.status_code}"
        except UserError as error:
            reason = str(error).rstrip(".")
        else:
            for failure in failures:
                warn(f"Used a mirror, because this failed: {failure}")
            partial.rename(folder / download.name)
            return
        failures.append(f"{url} ({reason})")
    raise UserError(
        f"Can't download {'; '.join(failures)}. Try again, or give a local copy with --source."
    )


def _check(download: Download, file: Path) -> None:
    """A wrong file is deleted, as there is no telling which part of it is wrong."""
    try:
        if download.sha256 and checksum(file) != download.sha256.lower():
            raise UserError("its checksum is wrong")
        if download.verify:
            download.verify(file)
    except Exception:
        file.unlink()
        raise
