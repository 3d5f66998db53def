"""The standard benchmarks whose split divides images, and not classes."""

import hashlib
import re
import tomllib
from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path

from fslbench.data.class_benchmarks import SPLITS, Standard
from fslbench.data.download import Download
from fslbench.data.layouts import coop, folders
from fslbench.data.listing import Example, Listing
from fslbench.support.errors import UserError, counted, listed

PARTS = {".": "train", "v": "val", "T": "test"}


def _verify_md5(expected: str, file: Path) -> None:
    """It is the only checksum that is published for these archives."""
    with file.open("rb") as content:
        found = hashlib.file_digest(content, partial(hashlib.md5, usedforsecurity=False))
    if found.hexdigest() != expected:
        raise UserError("its checksum is wrong")


class Listed(Standard):
    image_split = "coop"

    @cached_property
    def classes(self) -> list[str]:
        return sorted(self._parts)

    def read(self, folder: Path) -> Listing | None:
        found = folders.read_known_classes(folder, self.classes)
        return found and Listing(partial(self._own if self.split_file else self._coop, found))

    def read_in(self, folder: Path) -> Listing | None:
        return self.read(folder)

    @cached_property
    def _parts(self) -> dict[str, str]:
        content = tomllib.loads((SPLITS / self.name / "coop.toml").read_text(encoding="utf-8"))
        return {label: text.replace("\n", "") for label, text in content.items()}

    def _coop(self, found: Listing) -> Iterator[Example]:
        """A file's number says which list it is in."""
        for example in found.examples():
            digits = re.search(r"_(\d+)\.\w+$", example.file)
            number, parts = int(digits[1]) if digits else 0, self._parts[example.label]
            if not 1 <= number <= len(parts):
                raise UserError(
                    f"{example.file} is not one of {self.name}'s files, whose names say which "
                    "list they are in. Remove it, or give the folder as --dataset."
                )
            yield example._replace(part=PARTS[parts[number - 1]])

    def _own(self, found: Listing) -> Iterator[Example]:
        assert self.split_file is not None
        parts = {_end(row["path"]): row["split"] for row in coop.read_image_split(self.split_file)}
        examples = {_end(example.file): example for example in found.examples()}
        if missing := [file for file in parts if file not in examples]:
            raise UserError(
                f"{self.split_file} names {counted(len(missing), 'image')} that this copy of "
                f"{self.name} lacks: {listed(missing, 3)}."
            )
        yield from (examples[file]._replace(part=part) for file, part in parts.items())


def _end(path: str) -> str:
    return "/".join(path.split("/")[-2:])


class EuroSat(Listed):
    """27,000 satellite images of 10 kinds of land, at 64 px (Helber et al. 2019)."""

    name = "eurosat"
    keywords = ("eurosat", "2750")
    image_size = native_size = 64
    prompt = coop.PROMPTS["eurosat"]
    complete_size = 27_000
    downloads = (
        Download(
            "EuroSAT.zip",
            (
                "https://huggingface.co/datasets/torchgeo/eurosat/resolve/"
                "c877bcd43f099cd0196738f714544e355477f3fd",
            ),
            verify=partial(_verify_md5, "c8fa014336c82ac7804f0398fcb19387"),
        ),
    )


class Caltech101(Listed):
    """Photographs of 100 kinds of object (Fei-Fei et al. 2004)."""

    name = "caltech101"
    keywords = ("caltech101", "caltech-101", "caltech_101", "101_objectcategories")
    complete_size = 8_242
    downloads = (
        Download(
            "caltech-101.zip",
            ("https://data.caltech.edu/records/mzrjq-6wc02/files",),
            verify=partial(_verify_md5, "3138e1922a9193bfa496528edbbc45d0"),
        ),
    )
