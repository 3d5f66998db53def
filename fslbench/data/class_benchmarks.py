"""The standard benchmarks whose splits divide classes."""

import tomllib
from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import ClassVar

from fslbench.data.dataset import Dataset
from fslbench.data.download import Download
from fslbench.data.layouts import folders, lists, packed
from fslbench.data.layouts.parquet import read_parquet
from fslbench.data.listing import Example, Listing
from fslbench.data.splits import PARTS, read_split
from fslbench.support.errors import UserError
from fslbench.support.files import read_text

SPLITS = Path(__file__).with_name("splits")
# Ink on white paper.
CHARACTER_MEAN, CHARACTER_STD = (0.92,), (0.22,)


def _splits(dataset: str, *names: str) -> dict[str, Path]:
    return {name: SPLITS / dataset / f"{name}.toml" for name in names}


class Standard(Dataset):
    """A benchmark whose class names are known, which lets it be found in many layouts."""

    keywords: ClassVar[tuple[str, ...]]  # one of them is in the name of each of its archives

    def __init__(self) -> None:
        if (names := SPLITS / self.name / "names.toml").exists():
            self.class_names = tomllib.loads(read_text(names))

    @cached_property
    def classes(self) -> list[str]:
        return read_split(next(iter(self.splits.values()))).all_classes

    def read(self, folder: Path) -> Listing | None:
        return folders.read_known_classes(folder, self.classes)

    def read_file(self, file: Path) -> Listing | None:
        return self.read_in(file.parent)

    def owns(self, name: str) -> bool:
        return any(keyword in name.lower() for keyword in self.keywords)

    def places_below(self, folder: Path) -> list[Path]:
        return sorted(folders.subfolders(folder), key=lambda child: not self.owns(child.name))


class Omniglot(Standard):
    """1,623 handwritten characters, each in four rotations (Lake et al. 2015)."""

    name = "omniglot"
    keywords = ("omniglot", "images_background.", "images_evaluation.")
    image_size, native_size, channels = 28, 105, 1
    mean, std = CHARACTER_MEAN, CHARACTER_STD
    characters = rotations = True
    splits = _splits(name, "vinyals")
    complete_size = 32_460
    downloads = tuple(
        Download(name, ("https://github.com/brendenlake/omniglot/raw/master/python",), sha256)
        for name, sha256 in {
            "images_background.zip": (
                "ad41ab679c8b5d90b271ef46be6987cc81211774a695c29dcc5367b2b26ee640"
            ),
            "images_evaluation.zip": (
                "1f61a8f3366785b057fc117d9228e78a16e3d976c8953b2a10fcc74cf0609cee"
            ),
        }.items()
    )


class Cifar100(Standard):
    """100 classes of 32 px photographs (Krizhevsky 2009)."""

    name = "cifar100"
    keywords = ("cifar-100", "cifar100", "cifar_100")
    image_size = native_size = 32
    splits = _splits(name, "cifar-fs", "fc100", "trinet")
    complete_size = 60_000
    downloads = (
        Download(
            "cifar-100-binary.tar.gz",
            ("https://www.cs.toronto.edu/~kriz",),
            "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
        ),
    )

    def read(self, folder: Path) -> Listing | None:
        parquet = read_parquet(list(map(Path, folders.files_in(folder, ".parquet"))), self.headings)
        if parquet is None:
            return packed.read_cifar(folder, self.classes) or super().read(folder)
        # Bare numbers are alphabetical positions, and Hugging Face's copy misspells one class.
        names = {str(number): name for number, name in enumerate(self.classes)} | {"cra": "crab"}
        return Listing(
            lambda: (e._replace(label=names.get(e.label, e.label)) for e in parquet.examples()),
            parquet.containers,
        )


class Cub(Standard):
    """CUB-200-2011: photographs of 200 bird species (Wah et al. 2011)."""

    name = "cub"
    keywords = ("cub",)
    splits = _splits(name, "closerlook", "trinet", "learn2learn")
    prompt = "a photo of a {}, a type of bird."
    complete_size = 11_788
    downloads = (
        Download(
            "CUB_200_2011.tgz",
            (
                "https://data.caltech.edu/records/65de6-vp158/files",
                "https://zenodo.org/record/8000562/files",
            ),
            "0c685df5597a8b24909f6a7c9db6d11e008733779a671760afef78feb49bf081",
        ),
    )

    def read(self, folder: Path) -> Listing | None:
        found = super().read(folder)
        if found is None:
            return None

        def examples() -> Iterator[Example]:
            files = _numbered_lines(folder.parent / "images.txt")
            lines = _numbered_lines(folder.parent / "bounding_boxes.txt")
            boxes = {file: lines.get(number, "").split() for number, file in files.items()}
            for example in found.examples():
                # Some copies hold colour twins of the grey photographs, which CUB does not list.
                if not example.file.endswith("_rgb.jpg"):
                    box = tuple(map(float, boxes.get(example.file, ()))) or None
                    yield example._replace(box=box)  # type: ignore[arg-type]

        return Listing(examples)


def _numbered_lines(path: Path) -> dict[str, str]:
    lines = read_text(path).splitlines() if path.is_file() else []
    return {number: rest for number, _, rest in (line.strip().partition(" ") for line in lines)}


def _verify_cache_pickle(part: str, file: Path) -> None:
    """No checksum is published for these files, so their classes, counts and shapes stand in."""
    images, rows = packed.load_cache_pickle(file)
    expected = read_split(MiniImageNet.splits["ravi"]).classes[part]
    counts = {label: len(set(found)) for label, found in rows.items()}
    if counts != dict.fromkeys(expected, 600) or images.shape[1:] != (84, 84, 3):
        raise UserError(f"it does not hold 600 images of 84 px for each {part} class")


class MiniImageNet(Standard):
    """100 ImageNet classes of 600 photographs (Vinyals et al. 2016; Ravi and Larochelle 2017)."""

    name = "mini-imagenet"
    keywords = ("mini-imagenet", "miniimagenet", "mini_imagenet")
    splits = _splits(name, "ravi")
    complete_size = 60_000
    terms = "ImageNet's terms allow non-commercial research and education only."
    downloads = tuple(
        Download(
            f"mini-imagenet-cache-{word}.pkl",
            ("https://zenodo.org/record/7978538/files",),
            verify=partial(_verify_cache_pickle, part),
        )
        for part, word in {"train": "train", "val": "validation", "test": "test"}.items()
    )

    def read(self, folder: Path) -> Listing | None:
        pickles = [Path(file) for file in folders.files_in(folder, ".pkl")]
        if listing := packed.read_cache_pickles([file for file in pickles if self.owns(file.name)]):
            return listing
        # Lists come before folders: they may pick 600 images a class out of all of ImageNet.
        files = [Path(file) for file in folders.files_in(folder, ".csv")]
        ours = [path for path in files if path.stem in PARTS and self._lists_ours(path)]
        found = (lists.image_list(path, self.headings) for path in ours)
        listing = lists.read_lists([each for each in found if each])
        return listing or super().read(folder)

    def _lists_ours(self, path: Path) -> bool:
        with path.open("rb") as file:
            start = file.read(4096)
        return any(name.encode() in start for name in self.classes)
