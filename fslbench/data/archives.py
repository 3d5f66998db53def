"""Zip and tar archives as sources, unpacked within limits."""

import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path, PureWindowsPath

from fslbench.data.listing import Listing
from fslbench.support.console import say
from fslbench.support.errors import UserError

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
MAX_BYTES = 200 * 2**30
MAX_FILES = 2_000_000
# Images barely compress, so past a small allowance a high ratio means a bomb.
MAX_RATIO = 50
ALLOWANCE = 2**30
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error, lzma.LZMAError)


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES) and path.is_file()


class Archives(Listing):
    """Archives that are unpacked side by side, and only when their images must be decoded."""

    def __init__(
        self, archives: Sequence[Path], locate: Callable[[Path], Listing], reading: str
    ) -> None:
        super().__init__(list, archives, reading)
        self._locate = locate

    def opened(self, scratch: Path) -> Listing:
        folder = scratch / "unpacked"
        for archive in self.containers:
            say(f"Unpacking {archive.name}")
            unpack(archive, folder)
        try:
            return self._locate(folder).opened(folder / ".nested")
        except UserError as error:
            raise UserError(str(error).replace(str(folder), str(self.containers[0]))) from None


def unpack(archive: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    admit = _gatekeeper(archive)
    try:
        if archive.suffix.lower() == ".zip":
            # macOS and Linux write UTF-8 names without always setting the flag that says so.
            with zipfile.ZipFile(archive, metadata_encoding="utf-8") as zipped:
                for entry in zipped.infolist():
                    admit(entry.filename, entry.file_size)
                zipped.extractall(folder)
        else:
            with tarfile.open(archive) as tarred:
                for member in tarred:
                    admit(member.name, member.size)
                    tarred.extract(member, folder, filter="data")
    except tarfile.FilterError as error:
        raise UserError(f"{archive} is refused: {error}.") from None
    except UnicodeDecodeError:
        raise UserError(f"{archive} has file names that are not UTF-8. Unpack it first.") from None
    except (*_DAMAGE, RuntimeError) as error:  # zipfile raises RuntimeError for a password.
        reason = str(error).partition("\n")[0].rstrip(":")
        raise UserError(f"{archive} is damaged or is not an archive: {reason}.") from None


def _gatekeeper(archive: Path) -> Callable[[str, int], None]:
    """A check to call on each member before it is written."""
    limit = min(MAX_BYTES, max(ALLOWANCE, MAX_RATIO * archive.stat().st_size))
    total = files = 0

    def admit(name: str, size: int) -> None:
        nonlocal total, files
        total, files = total + size, files + 1
        path = PureWindowsPath(name)  # It splits at both kinds of slash.
        if path.anchor or ".." in path.parts:
            raise UserError(f"{archive} is refused: '{name}' would land outside its folder.")
        if total > limit or files > MAX_FILES:
            raise UserError(
                f"{archive} is refused: it unpacks to more than the limit of "
                f"{limit / 2**30:.0f} GiB or {MAX_FILES:,} files. If you trust it, unpack it first."
            )

    return admit
