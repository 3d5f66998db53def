"""A list that names the images is read or refused, and never ignored."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import fslbench
from fslbench import UserError
from samples import make_classes, pixel_run, png, small_run, write, write_folders

CLASSES = make_classes([f"k{number}" for number in range(9)], images=6)
IMAGES = [(label, n, pixels) for label in CLASSES for n, pixels in enumerate(CLASSES[label])]
SPLIT = {"train": ["k0", "k1"], "val": ["k2", "k3"], "test": ["k4", "k5", "k6", "k7", "k8"]}
PARTS = {label: part for part, labels in SPLIT.items() for label in labels}


def lay_out(image, sheet, header, row):
    """Each argument is a template, of `id`, `label`, `hot` and two kinds of split folder."""
    sheets = {}
    for count, (label, number, pixels) in enumerate(IMAGES):
        fields = {
            "id": f"{count * 7919 % 10007:05}",
            "label": label,
            "hot": ",".join(str(int(label == each)) for each in CLASSES),
            "by_image": ["train", "validation", "test"][number % 3],
            "by_class": PARTS[label],
            "site": f"site{count % 2}",
        }
        write(Path("own", image.format(**fields)), png(pixels))
        sheets.setdefault(sheet.format(**fields), [header]).append(row.format(**fields))
    for name, lines in sheets.items():
        write(Path("own", name), "\n".join(filter(None, lines)))


def scores(dataset, split=None, **protocol):
    record = pixel_run(dataset, split=split, protocol={"image_size": 16} | protocol)
    return record.episodes_id, record.episode_accuracies


FORMS = {
    "Hugging Face": (
        "{by_image}/{id}.png",
        "{by_image}/metadata.csv",
        "file_name,label",
        "{id}.png,{label}",
    ),
    "Hugging Face, in folders that are not classes": (
        "{by_image}/{site}/{id}.png",
        "{by_image}/metadata.csv",
        "file_name,label",
        "{site}/{id}.png,{label}",
    ),
    "Hugging Face, as JSON lines": (
        "{by_image}/{id}.png",
        "{by_image}/metadata.jsonl",
        "",
        '{{"file_name": "{id}.png", "label": "{label}"}}',
    ),
    "one-hot": (
        "{by_image}/{id}.png",
        "{by_image}/_classes.csv",
        f"filename, {', '.join(CLASSES)}",
        "{id}.png,{hot}",
    ),
    "train.csv beside train/": ("train/{id}.png", "train.csv", "image,label", "{id}.png,{label}"),
    "ids": ("images/{id}.png", "labels.csv", "id,label", "{id},{label}"),
    "ids in two folders": ("all/{site}/{id}.png", "a.csv", "image_id,class", "{id},{label}"),
    "a list in each folder": (
        "{site}/{id}.png",
        "{site}/metadata.csv",
        "file_name,label",
        "{id}.png,{label}",
    ),
    "sizes beside class folders": ("{label}/{id}.png", "a.csv", "file,width", "{id}.png,16"),
    "checksums beside class folders": (
        "{label}/{id}.png",
        "md5.txt",
        "",
        "f{id}  {label}/{id}.png",
    ),
    "captions beside class folders": (
        "{label}/{id}.png",
        "metadata.jsonl",
        "",
        '{{"file_name": "{label}/{id}.png", "text": "a {label}"}}',
    ),
    "Kaggle's birds": (
        "{by_image}/{label}/{id}.png",
        "birds.csv",
        "filepaths,labels,data set",
        "{by_image}/{label}/{id}.png,{label},{by_image}",
    ),
    "paths from another machine": (
        "{site}/{id}.png",
        "all.csv",
        "path,label",
        "C:\\data\\{site}\\{id}.png,{label}",
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_list_gives_the_classes(form):
    lay_out(*FORMS[form])
    assert scores("own") == scores(write_folders("plain", CLASSES))


def closer_look_lists():
    write_folders("own/images", CLASSES)
    for name, labels in zip(["base", "val", "novel"], SPLIT.values(), strict=True):
        rows = [(label, number) for label, number, _ in IMAGES if label in labels]
        content = {
            "label_names": list(CLASSES),
            "image_names": [f"/home/them/CUB/images/{label}/{n}.png" for label, n in rows],
            "image_labels": [list(CLASSES).index(label) for label, _ in rows],
        }
        write(f"own/{name}.json", json.dumps(content))


def closer_look_folders():
    for name, labels in zip(["base", "val", "novel"], SPLIT.values(), strict=True):
        write_folders(f"own/{name}", {label: CLASSES[label] for label in labels})


def feat():
    lay_out("images/{id}.png", "split/{by_class}.csv", "filename,label", "{id}.png,{label}")


def split_in_paths():
    lay_out("{by_class}/{id}.png", "all.csv", "path,label", "{by_class}/{id}.png,{label}")


def split_under_another_heading():
    lay_out("{id}.png", "all.csv", "path,label,subset", "{id}.png,{label},{by_class}")


def caffe_lists():
    lay_out("{label}/{id}.png", "{by_class}.txt", "", "{label}/{id}.png {label[1]}")


def lists_of_classes():
    write_folders("own", CLASSES)
    for part, labels in SPLIT.items():
        write(f"own/{part}.txt", "\n".join(labels))


def worded_folders():
    lay_out("{by_class}_images/{label}/{id}.png", "notes.md", "", "")


def a_list_of_one_split():
    lay_out("{by_class}/{label}/{id}.png", "{by_class}.csv", "file,label", "{id}.png,{label}")
    Path("own/val.csv").unlink()
    Path("own/test.csv").unlink()


STATED = [closer_look_lists, closer_look_folders, feat, split_in_paths, split_under_another_heading]
STATED += [caffe_lists, lists_of_classes, worded_folders, a_list_of_one_split]


@pytest.mark.parametrize("make", STATED)
def test_a_stated_split_is_kept(make):
    make()
    assert fslbench.describe("own").classes == SPLIT
    split = write("split.json", json.dumps(SPLIT))
    assert scores("own") == scores(write_folders("plain", CLASSES), split)


def test_tiny_imagenet():
    first = {label: images[:4] for label, images in CLASSES.items()}
    write_folders("own/train", first, "{label}/images/{label}_{number}.png")
    rest = [(label, pixels) for label, number, pixels in IMAGES if number >= 4]
    for number, (label, pixels) in enumerate(rest):
        write(f"own/train/{label}/{label}_boxes.txt", f"{label}_0.png\t0\t0\t9\t9")
        write(f"own/val/images/val_{number}.png", png(pixels))
        write(f"own/test/images/test_{number}.png", png(255 - pixels))
    lines = [f"val_{number}.png\t{label}\t0\t0\t9\t9" for number, (label, _) in enumerate(rest)]
    write("own/val/val_annotations.txt", "\n".join(lines))
    write("own/wnids.txt", "\n".join(CLASSES))
    assert scores("own") == scores(write_folders("plain", CLASSES))


@pytest.mark.parametrize(
    ("image", "header", "row", "columns"),
    [
        ("train/{id}.png", "id,breed", "{id},{label}", {"label_column": "breed"}),
        (
            "{site}/{id}.png",
            "lesion,scan,dx",
            "7,{id},{label}",
            {"path_column": "scan", "label_column": "DX"},
        ),
    ],
)
def test_unusual_headings_are_refused_until_they_are_named(image, header, row, columns):
    lay_out(image, "labels.csv", header, row)
    with pytest.raises(UserError, match=f"(?s)labels.csv names.*{header}.*label_column=NAME"):
        fslbench.describe("own")
    assert scores("own", **columns) == scores(write_folders("plain", CLASSES))
    with pytest.raises(UserError, match="labels.csv"):
        scores("own", label_column="misspelt")


@pytest.mark.parametrize(
    ("sheet", "header", "row"),
    [
        ("labels.txt", "", "{id}.png {label}"),
        ("labels.csv", "", "{id}.png,{label}"),
        ("labels.csv", "path,species", "{site}/{id}.png,{label}"),
        ("labels.csv", "filename,label", "{id}.png,{label}"),
        ("labels.json", "[", '{{"name": "{id}.png", "kind": "{label}"}},'),
    ],
)
def test_folders_are_no_classes_beside_a_list_that_cannot_be_read(sheet, header, row):
    lay_out("{site}/{id}.png", sheet, header, row)
    with pytest.raises(UserError, match=sheet):
        fslbench.describe("own")
    found = fslbench.describe("own", protocol={"label_column": "folder"})
    assert set(found.smallest) == {"site0", "site1"}


def test_a_list_that_disagrees_with_the_folders_is_read_by_its_own_path():
    lay_out("{site}/{id}.png", "labels.csv", f"file,{','.join(CLASSES)}", "{id}.png,{hot}")
    with pytest.raises(UserError, match="other classes .k0.*than the folders do .site0"):
        fslbench.describe("own")
    assert scores("own/labels.csv") == scores(write_folders("plain", CLASSES))


def test_split_folders_never_become_classes():
    for count, (_, number, pixels) in enumerate(IMAGES):
        write(f"own/{['train', 'test'][number % 2]}/{count}.png", png(pixels))
    with pytest.raises(UserError, match="hold no labels"):
        fslbench.describe("own")


def test_a_list_whose_files_are_nowhere_gets_one_short_message():
    lay_out("elsewhere/{id}.png", "labels.csv", "path,label", "x{id}.png,{label}")
    with pytest.raises(UserError, match="None of the files that .*labels.csv lists") as caught:
        fslbench.describe("own")
    assert "\n" not in str(caught.value)


def test_a_row_with_two_classes_is_refused():
    lay_out("{id}.png", "all.csv", f"file,{','.join(CLASSES)},ill", "{id}.png,{hot},1")
    with pytest.raises(UserError, match="line 2: an image needs one class.*k0, ill"):
        fslbench.describe("own")


def test_class_numbers_that_start_again_are_refused():
    numbers = [SPLIT[PARTS[label]].index(label) for label, _, _ in IMAGES]
    features = np.stack([pixels.ravel() for _, _, pixels in IMAGES])
    np.savez("a.npz", features=features, labels=numbers, split=[PARTS[x] for x, _, _ in IMAGES])
    for part, labels in SPLIT.items():
        write_folders(f"own/{part}", {str(n): CLASSES[label] for n, label in enumerate(labels)})
    for source in ("a.npz", "own"):
        with pytest.raises(UserError, match="start again.*val has 0 to 1"):
            fslbench.describe(source)
    assert sum(fslbench.describe("own", split="auto").images.values()) == len(IMAGES)


def test_an_image_under_two_labels_is_in_no_episode(capsys):
    tested = fslbench.describe(write_folders("own", CLASSES)).classes["test"]
    shutil.copy(f"own/{tested[0]}/0.png", f"own/{tested[1]}/again.png")
    assert len(fslbench.describe("own").two_labels) == 1
    contested = scores("own")
    assert "1 image with two labels" in capsys.readouterr().err
    Path(f"own/{tested[0]}/0.png").unlink()
    Path(f"own/{tested[1]}/again.png").unlink()
    assert contested[1] == scores("own")[1]
    shutil.copytree(f"own/{tested[0]}", f"own/{tested[1]}/", dirs_exist_ok=True)
    with pytest.raises(UserError, match="also stand under another label"):
        scores("own")


def test_two_classes_get_advice_that_works():
    write_folders("own", {label: CLASSES[label] for label in ("k0", "k1")})
    with pytest.raises(UserError, match="pretrained backbone"):
        small_run("d2gan", "own", ways=2)
