"""What tables and comparisons count as evidence."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import fslbench
from fslbench import UserError
from fslbench.data.class_benchmarks import MiniImageNet
from fslbench.engine.validation import clearly_better
from samples import (
    EXAMPLE_PLUGIN,
    make_classes,
    pixel_run,
    small_run,
    store_record,
    write,
    write_folders,
)

SCORES = np.random.default_rng(0).uniform(40, 80, 600)
WOBBLE = np.resize([-1, 1], 600)


def cells(**arguments):
    return json.loads(fslbench.table(format="json", **arguments))


def head(method, scores, backbone_id, **changes):
    weights = {"weights_id": backbone_id.ljust(6), "backbone_id": backbone_id}
    return store_record(method, scores, pretraining="supervised", **weights | changes)


def test_equal_scores_tie_in_comparisons_tables_and_the_report(cli):
    for seed in range(3):
        store_record("a", SCORES / 3, seed=seed)
    store_record("b", SCORES / 3)
    assert (
        "+0.00 ± 0.00 points, p = 1\n  0 wins, 0 losses, 600 ties\n  No sig"
        in cli("compare a b").out
    )
    assert [cell["best"] for cell in cells()] == [True, True]
    page = fslbench.report().read_text(encoding="utf-8")
    assert 'class="better"' not in page
    assert "-0.00" not in page + fslbench.table(baseline="a")


def test_seeds_that_change_nothing_are_no_evidence(photos):
    for seed in range(3):
        for method in ("logreg", "centroid", "d2gan"):
            small_run(method, photos, seed=seed, options={"pretrain_seed": 0})
    assert {cell["method"]: cell["trainings"] for cell in cells()} == {
        "logreg": 1,
        "centroid": 1,
        "d2gan": 3,
    }
    assert "(3 seeds)" not in fslbench.table()
    assert fslbench.table().count("3 seeds on one backbone") == 1
    for pair in (("logreg", "centroid"), ("d2gan", "d2gan")):
        (found,) = fslbench.compare(*pair)
        assert found.same_backbone
        assert "about the methods" not in found.verdict


def test_a_verdict_on_methods_needs_independent_backbones():
    for seed in range(3):
        head("a", SCORES + 5 * seed + 1 + WOBBLE, f"b{seed}", seed=seed)
        head("b", SCORES + 5 * seed, f"b{seed}", seed=seed + 7)
    (found,) = fslbench.compare("a", "b")
    assert found.verdict.startswith("a is better than b. This is about the methods")
    assert (found.seeds, found.ci95 < 0.1) == ((3, 3), True)  # paired by backbone


def test_or_a_frozen_one():
    random, labels = np.random.default_rng(0), np.arange(20).repeat(10)
    np.savez("a.npz", features=random.normal(size=(200, 8)) + labels[:, None], labels=labels)
    for method in ("centroid", "logreg", "d2gan"):
        small_run(method, "a.npz")
    assert "This is about the methods" in fslbench.compare("centroid", "logreg")[0].verdict
    assert "these two trained models" in fslbench.compare("d2gan", "logreg")[0].verdict
    for method, other in {"baseline++": "finetune", "meta-baseline": "centroid"}.items():
        with pytest.raises(UserError, match=f"Use --method {other}"):
            small_run(method, "a.npz")


def test_baseline_plus_plus_needs_its_pretraining(photos):
    with pytest.raises(UserError, match="Use --method finetune"):
        small_run("baseline++", photos, pretraining="supervised")


def test_two_trainings_of_a_run_survive_and_comparisons_pair_on_the_same_weights():
    head("d2gan", SCORES + 1.3 + WOBBLE, "first")
    matching = head("logreg", SCORES, "first")
    other = head("logreg", SCORES - 1.6, "second", created="2030-01-01T00:00:00Z")
    assert len(fslbench.load_results()) == 3
    assert (
        f"trained twice, to other weights. Not shown: logreg {other.accuracy:.2f}"
        in fslbench.table()
    )
    (found,) = fslbench.compare("d2gan", "logreg")
    assert (found.difference, found.same_backbone) == (pytest.approx(1.3), True)
    assert cells(baseline="logreg")[0]["difference"] == pytest.approx(1.3)
    Path(f"results/{matching.id}.json").unlink()
    (found,) = fslbench.compare("d2gan", "logreg")
    assert found.same_backbone is False
    for text in (found.verdict, fslbench.table()):
        assert "can't be paired on the same weights" in text


def test_only_the_backbones_that_both_sides_have_are_compared():
    for seed in range(3):
        head("a", SCORES + 5 * seed + 1, f"b{seed}", seed=seed)
    head("b", SCORES, "b0")
    (found,) = fslbench.compare("a", "b")
    assert (found.difference, found.seeds) == (pytest.approx(1), (1, 1))


def test_a_noisy_leader_leaves_no_clearly_worse_row_bold():
    """Three seeds give its comparisons two degrees of freedom, which nine rows use up."""
    for seed, luck in enumerate((-0.4, 0, 0.4)):
        store_record("noisy leader", SCORES + 0.1 + luck, seed=seed)
        store_record("steady", SCORES + WOBBLE + 0.01 * seed, seed=seed)
        store_record("far behind", SCORES - 6 - luck, seed=seed)
        for number in range(6):
            store_record(f"behind {number}", SCORES - 1.5 + 0.01 * seed, seed=seed)
    assert {c["method"] for c in cells() if c["best"]} == {"noisy leader", "steady"}


def test_rows_compete_only_with_their_like():
    store_record("plain", SCORES)
    store_record("weak", SCORES - 2 + WOBBLE)
    store_record("transductive", SCORES + 9, transductive=True)
    store_record("weaker transductive", SCORES + 5 + WOBBLE, transductive=True)
    store_record("outside", SCORES + 15, outside_data=True)
    assert {c["method"] for c in cells() if c["best"]} == {"plain", "transductive", "outside"}


def test_cropped_images_make_a_column_of_their_own():
    store_record("a", SCORES)
    store_record("b", SCORES + 9, protocol={"crop": True})
    assert [cell["best"] for cell in cells()] == [True, True]
    assert "crop=true" in fslbench.table(format="markdown").splitlines()[0]


def test_own_data_shows_the_interval_over_images_and_named_data_the_papers(cli):
    random, labels = np.random.default_rng(0), np.arange(6).repeat(10)
    features = random.normal(size=(60, 8)) + random.normal(size=(6, 8))[labels]
    np.savez("own.npz", features=features, labels=labels)
    text = cli("run --method centroid --dataset own.npz --queries 5").out
    own = fslbench.run("centroid", "own.npz", queries=5)
    assert own.ci95_data > 5 * own.ci95
    for shown in (text, fslbench.table()):
        assert f"{own.accuracy:.2f} ± {own.ci95_data:.2f}" in shown
        assert "which images" in shown
    fslbench.run("nearest-pixel", "own.npz", queries=5, plugins=[EXAMPLE_PLUGIN])
    (found,) = fslbench.compare("centroid", "nearest-pixel")
    assert (found.interval, found.ci95_data > 2 * found.ci95) == ("ci95_data", True)
    assert (found.p_value < 0.05) == (abs(found.difference) > found.ci95_data)
    named = fslbench.run("nearest-pixel", plugins=[EXAMPLE_PLUGIN], results="named")
    assert named.ci95_data >= named.ci95
    assert f"± {named.ci95:.2f} " in fslbench.table("named")


def test_the_last_weights_are_kept_unless_earlier_ones_are_clearly_better():
    last, noise = np.random.default_rng(0).normal(0, 5, (2, 300)) + [[57], [0]]
    verdicts = [
        clearly_better(last + noise - noise.mean() + lead, last, 7) for lead in (-2, 0.2, 2)
    ]
    assert verdicts == [False, False, True]


def test_folders_of_one_name_are_told_apart(classes, tmp_path, monkeypatch):
    first = pixel_run(write_folders("a/photos", classes))
    write_folders("b/photos", make_classes(classes, images=8, seed=1))
    with pytest.raises(UserError, match="Unknown dataset among the stored runs 'b/photos'"):
        fslbench.table(datasets=["b/photos"])
    second = pixel_run("b/photos")
    common = "recipe = 'smoke'\nqueries = 3\nepisodes = 20\nprotocol = { image_size = 16 }"
    for folder, record in {"a": first, "b": second}.items():
        suite = write(
            f"{folder}/s.toml", f"methods = 'nearest-pixel'\ndatasets = './photos'\n{common}"
        )
        for choice in ({"datasets": [f"{folder}/photos"]}, {"suite": suite}):
            assert [cell["runs"] for cell in cells(**choice)] == [[record.id]]
    assert all(f"{folder}/photos" in fslbench.table(datasets=["photos"]) for folder in "ab")
    shutil.move("a", "moved")
    assert pixel_run("moved/photos").id == first.id
    assert [cell["runs"] for cell in cells(datasets=["moved/photos"])] == [[first.id]]
    monkeypatch.chdir("b")
    assert [cell["runs"] for cell in cells(results="../results", datasets=["./photos"])] == [
        [second.id]
    ]


def test_published_rows_say_when_our_images_were_enlarged(monkeypatch, empty_cache):
    monkeypatch.setattr(MiniImageNet, "complete_size", 400)
    source = write_folders("all", make_classes(MiniImageNet().classes, images=4, side=20))
    record = pixel_run("mini-imagenet", source=source, protocol={"image_size": 224})
    assert (record.source_size, record.enlarged) == (20, True)
    published = {(c["published"], c["method"]): c for c in cells(published=True) if c["published"]}
    assert "enlarged from a copy of 20 px" in published["D²GAN paper", "D²GAN"]["conditions"]
    assert all(cell["transductive"] for (_, name), cell in published.items() if "MetaGAN" in name)
