"""The same pixels and labels give the same episodes and scores, whichever layout holds them."""

import csv
import json
import os
import pickle
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file

import fslbench
from fslbench import UserError
from fslbench.data.class_benchmarks import Cifar100, Cub, MiniImageNet, Omniglot
from fslbench.data.sheets import read_rows
from samples import make_classes, pixel_run, png, small_run, write, write_folders


def outcome(dataset, **changes):
    record = pixel_run(dataset, queries=2, **changes)
    return record.episodes_id, record.episode_accuracies


def pairs(classes):
    return [(label, n, pixels) for label in classes for n, pixels in enumerate(classes[label])]


def by_image(root, classes):
    write_folders(root / "train", {label: images[:2] for label, images in classes.items()})
    return write_folders(
        root / "test", {label: images[2:] for label, images in classes.items()}
    ).parent


def packed(folder, kind):
    archive = shutil.make_archive(str(folder), kind, folder.parent, folder.name)
    shutil.rmtree(folder)
    return Path(archive)


def parquet(path, classes, image="image", label="label", names=None):
    names, order = names or sorted(classes), sorted(classes)
    rows = [
        {image: {"bytes": png(pixels), "path": None}, label: order.index(name), "coarse_label": 0}
        for name, _, pixels in pairs(classes)
    ]
    about = {"huggingface": json.dumps({"info": {"features": {label: {"names": names}}}})}
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows, metadata=about), path)
    return path


def listed(root, classes, text="path,label\n", row="{file},{label}\n"):
    for count, (label, _, pixels) in enumerate(pairs(classes)):
        write(root / f"images/{count}.png", png(pixels))
        text += row.format(file=f"images/{count}.png", label=label)
    return write(root / "labels.csv", text)


def messy(root, classes):
    write_folders(root, classes, "{label}/Фото {number}.PNG")
    first, second = sorted(classes)[:2]
    for junk in (
        ".DS_Store",
        f"{first}/Thumbs.db",
        f"{first}/._1.png",
        f"__MACOSX/{first}/._2.png",
    ):
        write(root / junk, b"junk")
    elsewhere = Path(tempfile.mkdtemp(dir=".")).absolute()
    (root / second).symlink_to(shutil.move(root / second, elsewhere))
    (root / first / "link.jpg").symlink_to(shutil.move(root / first / "Фото 0.PNG", elsewhere))
    shutil.copy(root / first / "Фото 1.PNG", root / first / "Фото 1 copy.PNG")
    return root


def as_tensors(root, classes):
    return [(torch.from_numpy(x).permute(2, 0, 1) / 255, label) for label, _, x in pairs(classes)]


def image_folder(root, classes):
    from torchvision.datasets import ImageFolder

    return ImageFolder(write_folders(root, classes))


OWN_LAYOUTS = {
    "parent": lambda root, classes: write_folders(root / "inner", classes).parent,
    "image split": by_image,
    "zip": lambda root, classes: packed(write_folders(root, classes), "zip"),
    "tar": lambda root, classes: packed(by_image(root, classes), "gztar"),
    "csv": listed,
    "folder with csv": lambda root, classes: listed(root, classes).parent,
    "spreadsheet csv": lambda root, classes: listed(
        root, classes, "\ufeffMy photos;\r\n;\r\nLabel;File name\r\n", '"{label}"; {file}\r\n;\r\n'
    ),
    "parquet": lambda root, classes: parquet(root / "a.parquet", classes),
    "messy": messy,
    "tensors": as_tensors,
    "torchvision": image_folder,
}


@pytest.mark.parametrize("layout", OWN_LAYOUTS)
def test_own_layouts(layout, tmp_path, classes, photos):
    assert outcome(OWN_LAYOUTS[layout](tmp_path / "own", classes)) == outcome(photos)


def omniglot_folders(root, classes):
    names = sorted(classes)
    for folder, chosen in {"images_background": names[:3], "images_evaluation": names[3:]}.items():
        write_folders(root / folder, {name: classes[name] for name in chosen})
    return root


def omniglot_zips(root, classes):
    for folder in list(omniglot_folders(root, classes).iterdir()):
        packed(folder, "zip")
    return root


def cifar_files(root, classes, binary):
    rows = [
        (Cifar100().classes.index(label), x.transpose(2, 0, 1)) for label, _, x in pairs(classes)
    ]
    for name, chosen in {"train": rows[::2], "test": rows[1::2]}.items():
        labels, data = [label for label, _ in chosen], np.stack([x.ravel() for _, x in chosen])
        if binary:
            write(root / f"{name}.bin", np.c_[labels, labels, data].astype(np.uint8).tobytes())
        else:
            write(root / name, pickle.dumps({b"data": data, b"fine_labels": labels}, 2))
    return root


def cub_official(root, classes):
    write_folders(root / "images", classes)
    files = [f"{label}/{number}.png" for label, number, _ in pairs(classes)]
    write(root / "images.txt", "".join(f"{n} {file}\n" for n, file in enumerate(files)))
    write(root / "bounding_boxes.txt", "".join(f"{n} 4 4 12.0 40\n" for n in range(len(files))))
    write(root / f"images/{min(classes)}/0_rgb.jpg", png(np.zeros((8, 8, 3), np.uint8)))
    return root


def mini_lists(root, classes, header, row, pattern):
    write_folders(root, classes, pattern)
    write(root / pattern.format(label=min(classes), number="unlisted"), b"never read")
    lines = [row.format(label=label, number=number) for label, number, _ in pairs(classes)]
    write(root / "test.csv", "\n".join([header, *lines]))
    return root


def mini_pickles(root, classes):
    names = sorted(classes)
    for word, chosen in {"validation": names[:2], "test": names[2:]}.items():
        images = np.concatenate([classes[name] for name in chosen])
        rows = {name: list(range(4 * n, 4 * n + 4)) for n, name in enumerate(chosen)}
        content = pickle.dumps({"image_data": images, "class_dict": rows})
        write(root / f"mini-imagenet-cache-{word}.pkl", content)
    return root


def cifar_parquet(root, classes):
    names = ["cra" if name == "crab" else name for name in sorted(classes)]
    return parquet(
        root / "train-00000-of-00001.parquet", classes, "img", "fine_label", names
    ).parent


NAMED_LAYOUTS = {
    (Omniglot, "folders"): omniglot_folders,
    (Omniglot, "zips"): omniglot_zips,
    (Omniglot, "torchvision"): lambda root, c: omniglot_folders(root / "omniglot-py", c).parent,
    (Cifar100, "binary"): lambda root, c: cifar_files(root, c, True),
    (Cifar100, "binary archive"): lambda root, c: packed(cifar_files(root, c, True), "gztar"),
    (Cifar100, "python"): lambda root, c: cifar_files(root, c, False),
    (Cifar100, "python archive"): lambda root, c: packed(cifar_files(root, c, False), "gztar"),
    (Cifar100, "image split"): by_image,
    (Cifar100, "parquet"): cifar_parquet,
    (Cub, "official"): cub_official,
    (Cub, "images alone"): lambda root, c: cub_official(root, c) / "images",
    (Cub, "archive"): lambda root, c: packed(cub_official(root, c), "gztar"),
    (Cub, "image split"): by_image,
    (MiniImageNet, "csv"): lambda root, c: mini_lists(
        root, c, "filename,label", "{label}{number}.png,{label}", "images/{label}{number}.png"
    ),
    (MiniImageNet, "easyfsl"): lambda root, c: mini_lists(
        root, c, "class_name,image_name", "{label},{number}.png", "train/{label}/{number}.png"
    ),
    (MiniImageNet, "split folders"): lambda root, c: write_folders(root / "test", c).parent,
    (MiniImageNet, "pickles"): mini_pickles,
}


@pytest.mark.parametrize(("dataset", "layout"), NAMED_LAYOUTS)
def test_benchmark_layouts_at_their_folder_and_its_parent(dataset, layout, tmp_path):
    names = dataset().classes[:4] + (
        ["crab", "train"] if dataset is Cifar100 else dataset().classes[-2:]
    )
    classes = make_classes(names, images=4, side=32)
    split = write("few.json", json.dumps({"test": names}))
    expected = outcome(dataset.name, source=write_folders("plain", classes), split=split)
    source = NAMED_LAYOUTS[dataset, layout](tmp_path / "data" / dataset.name, classes)
    write("data/another/readme.txt", "")
    for path in (source, source.parent):
        assert outcome(dataset.name, source=path, split=split) == expected


def test_a_partial_copy_is_marked_and_never_remembered(tmp_path, empty_cache):
    source = write_folders("few", make_classes(MiniImageNet().classes, images=4))
    assert pixel_run("mini-imagenet", source=source).partial
    assert "partial copy" in fslbench.table(published=True)
    assert "published" not in fslbench.table(published=True)
    with pytest.raises(UserError, match="FSLBENCH_OFFLINE"):
        pixel_run("mini-imagenet")


def test_a_complete_copy_is_remembered(monkeypatch, empty_cache):
    monkeypatch.setattr(MiniImageNet, "complete_size", 400)
    source = write_folders("all", make_classes(MiniImageNet().classes, images=4))
    record = pixel_run("mini-imagenet", source=source)
    assert not record.partial
    assert pixel_run("mini-imagenet").id == record.id


def test_missing_classes_are_named():
    source = write_folders("few", make_classes(Cub().classes[:6], images=4))
    with pytest.raises(UserError, match="lacks 194 classes.*007.Parakeet_Auklet"):
        pixel_run("cub", source=source)


def test_cropped_and_resized_runs_are_kept_apart_but_stay_paired(tmp_path):
    names = Cub().classes[:5]
    where = {
        "source": cub_official(tmp_path / "cub", make_classes(names, images=4)),
        "split": write("few.json", json.dumps({"test": names})),
    }
    protocols = [{"image_size": 32}, {"image_size": 32, "crop": True}, {"image_size": 48}]
    records = [pixel_run("cub", protocol=protocol, **where) for protocol in protocols]
    assert len({record.episodes_id for record in records}) == 1
    assert len({record.preprocessing_id for record in records}) == 3
    assert len(json.loads(fslbench.table(format="json"))) == 3


def test_cropping_needs_boxes(photos):
    with pytest.raises(UserError, match="bounding boxes"):
        pixel_run(photos, protocol={"crop": True})


@pytest.mark.parametrize("method", ["svm", "d2gan", "dc", "pt-map", "tim", "protonet"])
def test_signed_features_from_a_file(method):
    random, labels = np.random.default_rng(0), np.arange(20).repeat(10)
    features = (random.normal(size=(20, 32))[labels] + random.normal(size=(200, 32)) / 2).astype(
        "f4"
    )
    np.savez("a.npz", features=features, labels=labels.astype(str))
    save_file({"features": features[::-1].copy(), "labels": labels[::-1].copy()}, "b.safetensors")
    first, second = (small_run(method, file) for file in ("a.npz", "b.safetensors"))
    assert first.episode_accuracies == second.episode_accuracies
    assert first.accuracy > 85
    assert (first.backbone, first.outside_data) == ("precomputed", True)
    with pytest.raises(UserError, match="trains on images"):
        small_run("maml", "a.npz")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a/1.png": 0, "b/indoor/1.png": 0}, "one class or several"),
        ({"a/1.png": 0, "b/notes.txt": ""}, "b holds no images"),
        ({"train/a/1.png": 0, "extra/1.png": 0}, "mixes split folders"),
        ({"1.png": 0}, "Found no images"),
        ({"a.csv": "path,label\n1.png,a", "b.csv": "path,label\n1.png,b"}, "several lists"),
        ({"a.csv": "path,label\n1.png,\n"}, "line 2: the label is empty"),
        ({"a.csv": "file,image,label\n"}, "both 'file' and 'image'"),
        ({"a.csv": "path,label\ngone.png,a\n"}, "gone.png"),
        ({"a.csv": "path,label\n1.png,é\n".encode("cp1252")}, "not UTF-8"),
    ],
)
def test_what_is_ambiguous_is_explained(files, message):
    for name, content in files.items():
        write(f"own/{name}", png(np.zeros((4, 4, 3), np.uint8)) if content == 0 else content)
    with pytest.raises(UserError, match=message):
        fslbench.describe("own")


def test_a_list_finds_files_whose_accents_are_spelt_otherwise(classes):
    write_folders("own", {"caf\u00e9": classes["class00"][:1]})
    write("own/list.csv", "path,label\ncafe\u0301/0.png,a")
    assert fslbench.describe("own/list.csv").smallest == {"a": 1}


def test_a_pickle_cannot_run_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    write("cifar/train", pickle.dumps({"data": Payload()}))
    with pytest.raises(UserError, match="refused.*mkdir"):
        fslbench.describe("cifar100", source="cifar")
    assert not (tmp_path / "ran").exists()


CELLS = st.text(' ,;"é猫a1\n', min_size=1).map(lambda text: f"x{text}x")


@given(st.lists(st.tuples(CELLS, CELLS)), st.sampled_from(",;\t"), st.sampled_from(["\n", "\r\n"]))
def test_any_csv_reads_back(rows, delimiter, ending):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "a.csv"
        with path.open("w", encoding="utf-8-sig", newline="") as file:
            writer = csv.writer(
                file, delimiter=delimiter, lineterminator=ending, quoting=csv.QUOTE_ALL
            )
            writer.writerows([["A title"], [], ["Path", "Label"], *rows, ["", ""]])
        read = read_rows(path, {"path": ["path"], "label": ["label"]})
        assert [(row["path"], row["label"]) for row in read] == rows


def test_the_description_finds_small_classes_and_duplicates(classes, cli):
    parts = fslbench.describe(write_folders("own", classes)).classes
    trained, tested = parts["train"][0], parts["test"][0]
    shutil.copy(f"own/{trained}/0.png", f"own/{tested}/leak.png")
    os.remove(f"own/{trained}/1.png")
    found = json.loads(cli("data own --json --sheet sheet.png").out)
    assert found["images"] == {"train": 79, "val": 40, "test": 41}
    assert next(iter(found["smallest"].items())) == (trained, 7)
    assert [sorted(group) for group in found["duplicates"]] == [
        sorted([f"{trained}/0.png", f"{tested}/leak.png"])
    ]
    assert Path("sheet.png").read_bytes().startswith(b"\x89PNG")


def test_a_parquet_file_of_paths_follows_its_images(classes):
    write_folders("own", classes)
    rows = [{"path": f"own/{label}/{n}.png", "label": label} for label, n, _ in pairs(classes)]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), "paths.parquet")
    before = outcome("paths.parquet")
    write_folders("own", make_classes(classes, images=8, seed=1))
    assert before != outcome("paths.parquet") == outcome("own")


def test_nothing_in_class_folders_is_dropped_silently(classes, capsys):
    write_folders("own", classes)
    write("own/notes.csv", "café;1".encode("cp1252"))
    write("own/results/a.json", "{}")
    write("own/class00/download", png(classes["class01"][0]))
    assert sum(fslbench.describe("own").images.values()) == 160
    assert "class00/download" in capsys.readouterr().err
    Path("own/unplugged").symlink_to("nowhere")
    with pytest.raises(UserError, match="unplugged leads nowhere"):
        fslbench.describe("own")
