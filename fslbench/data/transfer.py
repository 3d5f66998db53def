"""Gets one file over HTTP: politely, with retries, and from where it was cut off."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from fslbench.support.console import progress, say
from fslbench.support.errors import UserError

TIMEOUT_SECONDS = 30
BACKOFF_SECONDS = 1  # doubled at each further retry
RETRIES = 5
STALLS = 3  # cuts in a row that brought nothing new


class _Retry(Retry):
    def sleep(self, response: Any = None) -> None:
        if response and (seconds := self.get_retry_after(response)):
            say(f"The server asks to wait {seconds:.0f} s.")
        super().sleep(response)


def transfer(url: str, partial: Path) -> None:
    """Complete a file, which may hold a beginning already."""
    busy = (408, 429, 500, 502, 503, 504)
    retry = _Retry(
        RETRIES,
        connect=2,
        status_forcelist=busy,
        backoff_factor=BACKOFF_SECONDS,
        raise_on_status=False,
    )
    with requests.Session() as session:
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=retry))
        # Zenodo refuses the library's own name. Ranges count the bytes as they are stored.
        session.headers["User-Agent"] = f"fslbench/{version('fslbench')} (few-shot benchmarks)"
        session.headers["Accept-Encoding"] = "identity"
        most, stalls = _size(partial), 0
        while True:
            headers = {"Range": f"bytes={start}-"} if (start := _size(partial)) else {}
            with session.get(
                url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS
            ) as response:
                try:
                    return _write(response, partial)
                except requests.ConnectionError, requests.exceptions.ChunkedEncodingError:
                    stalls = 0 if _size(partial) > most else stalls + 1
                    most = max(most, _size(partial))
                    if stalls == STALLS:
                        raise


def _write(response: requests.Response, partial: Path) -> None:
    if response.status_code == requests.codes.range_not_satisfiable:
        return  # It is whole already, or else its check will fail.
    response.raise_for_status()
    if response.headers.get("content-type", "").startswith("text/html"):
        raise UserError("the server sent a web page instead of the file")
    # A server may ignore the range, and send all of the file.
    start = _size(partial) if response.status_code == requests.codes.partial_content else 0
    length = int(response.headers.get("content-length", 0))
    title, total = response.url.rpartition("/")[2], start + length if length else None
    with partial.open("ab" if start else "wb") as file, progress(title, total, start) as advance:
        for chunk in response.iter_content(2**16):
            advance(file.write(chunk))


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
