"""CoOp's split files: under train, val and test, lists of [path, class number, class name]."""

import json
import re
from collections import Counter
from functools import lru_cache
from pathlib import Path

from fslbench.data.listing import part_named
from fslbench.support.errors import UserError
from fslbench.support.files import read_text
from fslbench.support.fingerprint import file_id

# Zhou et al.'s, for their datasets that don't use the plain one.
PROMPTS = {
    "describabletextures": "{} texture.",
    "eurosat": "a centered satellite photo of {}.",
    "food101": "a photo of {}, a type of food.",
    "oxfordflowers": "a photo of a {}, a type of flower.",
    "oxfordpets": "a photo of a {}, a type of pet.",
    "ucf101": "a photo of a person doing {}.",
}


def is_image_split(path: Path) -> bool:
    if path.suffix.lower() != ".json" or not path.is_file():
        return False
    start = r'"(train|val|test)"\s*:\s*\[\s*\[\s*"'
    return re.search(start.encode(), path.read_bytes().replace(b"\0", b""), re.I) is not None


def prompt_of(path: Path) -> str | None:
    return PROMPTS.get(path.stem.lower().removeprefix("split_zhou_"))


def read_image_split(path: Path) -> list[dict[str, str]]:
    """Rows of path, label and split."""
    return _rows(path, file_id(path))


@lru_cache(maxsize=2)
def _rows(path: Path, content_id: str) -> list[dict[str, str]]:
    try:
        content = json.loads(read_text(path))
        entries = [
            (part_named(part, str(path)), file.replace("\\", "/"), int(number), str(name))
            for part, triples in content.items()
            for file, number, name in triples
        ]
    except (ValueError, TypeError, AttributeError) as error:
        raise UserError(
            f"{path} must map train, val and test to lists of [path, class number, class name]: "
            f"{error}."
        ) from None
    classes = {(number, name) for _, _, number, name in entries}
    if len({number for number, _ in classes}) < len(classes):
        raise UserError(f"{path} gives one class number two names.")
    # Two classes may have one name, as ImageNet's bird and machine "crane" do.
    uses = Counter(name for _, name in classes)
    return [
        {
            "path": file,
            "label": name if uses[name] == 1 else f"{number}.{name}",
            "split": part,
            "where": str(path),
        }
        for part, file, number, name in entries
    ]
