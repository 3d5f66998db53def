import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import fslbench
from fslbench import UserError
from fslbench.data import near_duplicates
from samples import make_classes, pixel_run, small_run, write, write_folders, write_plugin

MASKED = "{}.index_fill(2, torch.tensor({}), {})"
REMEMBERS = """
    episodes_at_once = 1
    def build(self):
        self.seen = []
    def helped(self, task):
        means = task.class_means().flatten(2)
        self.seen.append(means[0])
        if len(self.seen) < 30:
            return means
        seen = torch.cat(self.seen)
        return means + seen[(means[0] @ seen.T).topk(3).indices].mean(1)
"""
FIRST_IMPRESSION = """
    def helped(self, task):
        if not hasattr(self, "centre"):
            self.centre = task.query[0].mean(0).flatten()
        return task.class_means().flatten(2) + self.centre
"""
LEAKS = [
    (MASKED.format("nearest.log_softmax(1)", [4], -1e9), "", "transductive"),
    (MASKED.format("nearest.log_softmax(1)", [1, 2, 4], -1e30), "", "transductive"),
    (MASKED.format("nearest.log_softmax(1)", [0], "-torch.inf"), "", "transductive"),
    (MASKED.format("(nearest / task.support.std())", [4], -1e9), "", "other episodes"),
    ("-torch.cdist(query, self.helped(task))", REMEMBERS, "classified earlier"),
    ("-torch.cdist(query, self.helped(task))", FIRST_IMPRESSION, "classified earlier"),
]


@pytest.mark.parametrize(("logits", "body", "leak"), LEAKS)
def test_run_and_check_name_the_leak(logits, body, leak, photos):
    plugins = [write_plugin("p.py", logits, body=body)]
    with pytest.raises(UserError, match=leak):
        small_run("mine", photos, plugins=plugins, episodes=40)
    assert leak in repr(fslbench.check("mine", plugins=plugins)).partition("FAILED")[2]


def test_an_honest_mask_passes():
    assert fslbench.check(
        "mine", plugins=[write_plugin("p.py", MASKED.format("nearest", [4], -1e9))]
    )


def cross_run(trained, tested, **protocol):
    write_folders("own/train", make_classes([trained, "x1", "x2"], images=4))
    write_folders("other", make_classes([tested, "y1", "y2", "y3", "y4"], images=4, seed=1))
    write_folders("own/test", make_classes(["z1", "z2", "z3", "z4", "z5"], images=4))
    return pixel_run("own", protocol={"image_size": 16, "test_on": "other"} | protocol)


@pytest.mark.parametrize(
    "names",
    [
        ("maple_tree", "maple tree"),
        ("MapleTree", "maple-tree"),
        ("Boeing 747", "boeing_747"),
        ("A320", "A320"),
        ("001.Black_footed_Albatross", "black-footed albatross"),
    ],
)
def test_other_spellings_of_a_trained_class_are_refused(names):
    with pytest.raises(UserError, match=f"'{names[1]}' and '{names[0]}'.*namesakes="):
        cross_run(*names)


@pytest.mark.parametrize(
    "names", [("7", "7"), ("class 12", "Class_12"), ("C", "C++"), ("v 1 11", "v 11 1")]
)
def test_placeholders_and_other_names_are_not(names):
    assert cross_run(*names).accuracy > 40


def test_the_parts_of_one_dataset_are_compared_too():
    write_folders("own/train", make_classes(["apple", "a"], images=4))
    write_folders("own/test", make_classes(["Apple", "A", "x", "y", "z"], images=4))
    with pytest.raises(UserError, match="classes: 'Apple' and 'apple'. Use"):
        pixel_run("own")


def test_a_true_namesake_is_named_and_recorded(
    capsys,
):
    assert cross_run("forest", "Forest", namesakes="forest").protocol["namesakes"] == "forest"
    assert "namesakes=forest" in fslbench.table()
    cross_run("forest", "Forest", namesakes="forest, frost")  # It may be another target's.
    assert "namesake 'frost' is not among" in capsys.readouterr().err
    write_folders("other", {"Forest": make_classes(["forest"], images=4)["forest"]})
    with pytest.raises(UserError, match="images of these test classes are also training"):
        pixel_run("own", protocol={"image_size": 16, "test_on": "other", "namesakes": "forest"})


def photograph(random):
    """Smooth at a small scale, as photographs are."""
    return Image.fromarray(random.integers(256, size=(6, 8, 3), dtype=np.uint8)).resize((64, 48))


def saved(image, kind="PNG", **options):
    output = io.BytesIO()
    image.save(output, kind, **options)
    return output.getvalue()


def test_near_duplicates_are_reported_and_never_meet_in_an_episode(cli, capsys):
    random = np.random.default_rng(0)
    for label in "abcde":
        for number in range(6):
            image = photograph(random)
            copies = {
                "original.png": saved(image),
                "mirror.png": saved(image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)),
                "rotated.png": saved(image.rotate(90, expand=True)),
                "small.jpg": saved(image.resize((48, 36)), "JPEG", quality=60),
            }
            for name, content in copies.items():
                write(f"own/{label}/{number} {name}", content)
    found = fslbench.describe("own")
    assert [len({file[:3] for file in group}) * len(group) for group in found.near_duplicates] == [
        4
    ] * 30
    assert "near-duplicates within a class, which count once: 30" in cli("data own").out
    record = pixel_run("own", episodes=300)
    assert "Left out 90 near-duplicates" in capsys.readouterr().err
    assert abs(record.accuracy - 20) < record.ci95_data  # The labels hold no signal.
    assert (
        pixel_run("own", episodes=300, protocol={"image_size": 20}).episodes_id
        == record.episodes_id
    )


@given(st.integers(2, 30), st.sampled_from([0.01, 0.1, 1]), st.integers(0, 99))
def test_look_alikes_are_not_copies(count, noise, seed):
    random = np.random.default_rng(seed)
    shapes = near_duplicates._shapes(
        random.normal(size=(16, 16)) + noise * random.normal(size=(count, 16, 16))
    )
    limit = near_duplicates.SHARE_OF_USUAL_DISTANCE * near_duplicates._usual_distance(shapes)
    assert near_duplicates._firsts(shapes, limit).tolist() == list(range(count))
