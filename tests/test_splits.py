import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import fslbench
from fslbench import UserError
from fslbench.data.class_benchmarks import Cifar100, Cub, MiniImageNet, Omniglot
from fslbench.data.splits import automatic_split, read_split
from samples import make_classes, pixel_run, write, write_folders

SIZES = {
    (Omniglot, "vinyals"): [1028, 172, 423],
    (Cifar100, "cifar-fs"): [64, 16, 20],
    (Cifar100, "fc100"): [60, 20, 20],
    (Cifar100, "trinet"): [64, 16, 20],
    (Cub, "closerlook"): [100, 50, 50],
    (Cub, "trinet"): [100, 50, 50],
    (Cub, "learn2learn"): [140, 30, 30],
    (MiniImageNet, "ravi"): [64, 16, 20],
}
EXPECTED = {"train": ["a b", "é"], "val": ["007"], "test": ["d", "猫"]}


@pytest.mark.parametrize(("dataset", "name"), SIZES)
def test_named_splits_divide_all_the_classes(dataset, name):
    split = read_split(dataset.splits[name])
    assert [len(part) for part in split.classes.values()] == SIZES[dataset, name]
    assert split.all_classes == dataset().classes


@given(st.sets(st.text("abcdé猫", min_size=1), min_size=1, max_size=60), st.randoms())
def test_the_automatic_split_is_a_partition_in_any_order(names, random):
    split = automatic_split(sorted(names))
    assert split == automatic_split(random.sample(sorted(names), len(names)))
    assert split.all_classes == sorted(names)
    assert len(split.classes["test"]) >= min(5, len(names))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("s.json", json.dumps(EXPECTED)),
        ("s.toml", '\ufefftrain = ["é", "a b"]\r\nvalidation = ["007"]\r\ntest = ["猫", "d"]'),
        ("s.csv", "class,split\ra\xa0b,train\ne\u0301,train\n007,val\nd,test\n猫,test\n"),
        (
            "s.CSV",
            "\ufeffMine;\r\n;\r\nSplit;Class\r\n"
            "Train;a b\r\ntrain;é\r\nval;007\r\n;\r\ntest; d\r\ntest;猫",
        ),
    ],
)
def test_split_files_in_each_form(name, content):
    assert read_split(write(name, content)).classes == EXPECTED


def test_a_folder_of_class_lists(tmp_path):
    for part, names in EXPECTED.items():
        write(f"lists/{part}.txt", "\r\n".join(names) + "\r\n\r\n")
    assert read_split(tmp_path / "lists").classes == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"train": ["a"], "test": ["a", "b"]}', "more than one of train, val and test: a"),
        ('{"trian": ["a"]}', "'trian'"),
        ('{"train": "a"}', "list of class names"),
        ("{", "can't be read"),
        ('{"test": ["class00", "nothing"]}', "lacks 1 class .*nothing"),
    ],
)
def test_bad_split_files_are_explained(photos, content, message):
    with pytest.raises(UserError, match=message):
        pixel_run(photos, split=write("s.json", content))


def test_split_folders_divide_classes_or_images(classes):
    names = sorted(classes)
    parts = {"train": names[:10], "val": names[10:13], "test": names[13:]}
    for part, chosen in parts.items():
        write_folders(f"given/{part}", {name: classes[name] for name in chosen})
    assert fslbench.describe("given").classes == parts
    write_folders("given/test", {names[0]: classes[names[1]]})
    with pytest.raises(UserError, match="share some classes.*class00.*--split"):
        fslbench.describe("given")


def test_a_class_that_was_trained_on_is_never_scored(photos, classes):
    seen = fslbench.describe(photos).classes["train"][:5]
    write_folders("other", {f"renamed {name}": classes[name] for name in seen})
    with pytest.raises(UserError, match="images of these test classes are also training"):
        pixel_run(photos, protocol={"image_size": 16, "test_on": "other"})


def test_other_photos_of_a_trained_class_are_not_scored_either():
    write_folders("birds", make_classes([f"bird {letter}" for letter in "abcdefghijkl"], images=4))
    seen = fslbench.describe("birds").classes["train"][0]
    write_folders("more", make_classes([seen.upper(), *"wxyz"], images=4, seed=1))
    with pytest.raises(UserError, match=f"By their names.*{seen.upper()}"):
        pixel_run("birds", protocol={"test_on": "more"})
