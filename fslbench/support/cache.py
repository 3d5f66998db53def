"""The cache: folders that are built once, under a lock, and checked before every use."""

import errno
import json
import os
import re
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout

from fslbench.support.console import say, warn
from fslbench.support.errors import UserError, unknown
from fslbench.support.files import replacing
from fslbench.support.fingerprint import DIGEST_LENGTH, checksum, files_below

KINDS = {
    "downloads": "datasets as downloaded",
    "images": "decoded images",
    "stages": "trained weights and checkpoints",
    "features": "embedded images",
    "models": "finished runs' models, for predict and plot",
    "trials": "the scores of tune's trials",
    "plugins": "files that a cluster's worker was sent",
    "sources": "where your copies of datasets are",
}
MANIFEST, CHECKED = "manifest.json", ".checked"
# A write shows in a file's times, unless it came within their resolution. Decay shows in none.
RESOLUTION_SECONDS, SECONDS_BETWEEN_FULL_CHECKS = 2, 24 * 3600
LARGEST_ALWAYS_HASHED = 2**16  # bytes in an entry

_scratch: ContextVar[str | None] = ContextVar("scratch", default=None)


@contextmanager
def scratch_cache() -> Iterator[None]:
    """Work in an empty cache, which is thrown away afterwards."""
    with tempfile.TemporaryDirectory() as folder:
        token = _scratch.set(folder)
        try:
            yield
        finally:
            _scratch.reset(token)


def cache_root() -> Path:
    chosen = _scratch.get() or os.environ.get("FSLBENCH_CACHE")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("fslbench")


def entry_path(kind: str, key: str) -> Path:
    return cache_root() / kind / key


@contextmanager
def locked(kind: str, key: str) -> Iterator[None]:
    """Hold an entry against other processes. The system frees the lock if this one dies."""
    lock = _lock(kind, key)
    try:
        with _writing():
            lock.acquire(timeout=2)
    except Timeout:
        say("Waiting for another process that is doing the same work.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def cached_folder(kind: str, key: str, build: Callable[[Path], object]) -> Path:
    """The entry's folder. If it is missing or damaged, `build` fills a new one first.

    The lock only saves work, as it may not span machines. Safety comes from each builder having
    a draft of its own, and from the rename, which succeeds for the first to finish.
    """
    folder = entry_path(kind, key)
    if is_intact(folder):
        return folder
    with locked(kind, key):
        if folder.exists():
            if is_intact(folder):
                return folder
            warn(f"The cache entry {folder} is damaged. Rebuilding it.")
            shutil.rmtree(folder, ignore_errors=True)
        draft = folder.with_suffix(f".draft-{uuid.uuid4().hex}")
        with _writing():
            draft.mkdir(parents=True)
        try:
            build(draft)
            (draft / MANIFEST).write_text(json.dumps(_manifest(draft, key)))
            draft.rename(folder)
        except Exception:
            if not is_intact(folder):  # Otherwise a rival won, and its entry serves both.
                raise
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        for beaten_or_abandoned in folder.parent.glob(f"{key}.draft*"):
            shutil.rmtree(beaten_or_abandoned, ignore_errors=True)
    return folder


def is_intact(folder: Path) -> bool:
    """Whether a folder holds the very bytes that were built for its key.

    A large one is hashed again only when a file's size or times have changed, and once a day.
    """
    try:
        now, stamps = time.time(), _stamps(folder)
        if _was_checked(folder, stamps, now):
            return True
        if json.loads((folder / MANIFEST).read_bytes()) != _manifest(folder, folder.name):
            return False
    except FileNotFoundError, NotADirectoryError, PermissionError, ValueError:
        return False
    large = sum(size for size, *_ in stamps.values()) > LARGEST_ALWAYS_HASHED
    if large and now - max(max(times) for _, *times in stamps.values()) > RESOLUTION_SECONDS:
        with suppress(OSError):  # A cache that can't be written to is hashed each time.
            (folder / CHECKED).write_text(json.dumps([now, folder.name, stamps]))
    return True


def cache_usage() -> dict[str, tuple[int, int]]:
    """For each kind of entry in the cache, how many there are and how many bytes they take."""
    entries = {kind: _entries(kind) for kind in KINDS}
    return {kind: (len(paths), sum(map(_size, paths))) for kind, paths in entries.items()}


def clear_cache(kinds: Iterable[str] = tuple(KINDS)) -> int:
    """Delete the entries of these kinds, except those being built. Returns the bytes freed."""
    kinds = list(kinds)
    for kind in kinds:
        if kind not in KINDS:
            raise unknown("kind of cache entry", kind, KINDS)
    freed = 0
    for kind in kinds:
        for path in _entries(kind):
            try:
                with _lock(kind, path.name[:DIGEST_LENGTH]).acquire(timeout=0):
                    freed += _size(path)
                    shutil.rmtree(path) if path.is_dir() else path.unlink()
            except Timeout:
                warn(f"{path} is in use and stays.")
    return freed


def replaces(kind: str, key: str, purpose: str) -> None:
    """Note the entry that now serves a purpose, and delete the one that did before."""
    note = entry_path("sources", purpose).with_suffix(".path")
    earlier = note.read_text() if note.is_file() else None
    if earlier != key:
        with replacing(note) as draft:
            draft.write_text(key)
        if earlier and re.fullmatch(f"[0-9a-f]{{{DIGEST_LENGTH}}}", earlier):
            with locked(kind, earlier):
                shutil.rmtree(entry_path(kind, earlier), ignore_errors=True)


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EEXIST):
            raise
        raise UserError(
            f"Can't write to the cache at {cache_root()} ({error.strerror}). "
            "Point FSLBENCH_CACHE at a folder that you can write to."
        ) from None


def _entries(kind: str) -> list[Path]:
    # Only names that this module gave: FSLBENCH_CACHE may be a folder that holds other things.
    ours = re.compile(rf"[0-9a-f]{{{DIGEST_LENGTH}}}(\.(draft|checkpoint|path|unfinished).*)?")
    paths = (cache_root() / kind).glob("*")
    return [path for path in paths if ours.fullmatch(path.name) and not path.is_symlink()]


def _size(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())


def _lock(kind: str, key: str) -> FileLock:
    return FileLock(cache_root() / "locks" / f"{kind}-{key}.lock")


def _manifest(folder: Path, key: str) -> dict[str, str]:
    files = files_below(folder)
    return {"key": key} | {name: checksum(files[name]) for name in files if name != MANIFEST}


def _stamps(folder: Path) -> dict[str, list[float]]:
    statuses = {name: file.stat() for name, file in files_below(folder).items()}
    return {name: [each.st_size, each.st_mtime, each.st_ctime] for name, each in statuses.items()}


def _was_checked(folder: Path, stamps: dict[str, list[float]], now: float) -> bool:
    try:
        then, *checked = json.loads((folder / CHECKED).read_bytes())
        return checked == [folder.name, stamps] and 0 <= now - then < SECONDS_BETWEEN_FULL_CHECKS
    except OSError, ValueError, TypeError:
        return False
