import copy
import json
import random
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

import fslbench
from fslbench import UserError
from fslbench.data.class_benchmarks import Omniglot
from fslbench.engine import evaluation
from fslbench.engine.loop import Loop
from fslbench.tensors.weights import load_weights, save_weights, weights_digest
from samples import (
    COMMAND,
    SMALL,
    SMALL_FLAGS,
    make_classes,
    make_method,
    pixel_run,
    small_run,
    stored_runs,
    write,
    write_folders,
    write_plugin,
)


def test_the_record_has_the_fixed_keys_and_is_reused(cli, photos, trainings):
    record = json.loads(cli(f"run --json {SMALL_FLAGS} --dataset", photos).out)
    fixed = """format method dataset split backbone recipe ways shots queries seed on transductive
        accuracy ci95 episode_accuracies episodes_id options image_size hardware versions"""
    assert record.keys() >= set(fixed.split())
    assert (record["format"], len(record["episode_accuracies"])) == (1, 20)
    assert json.loads(Path(f"results/{record['id']}.json").read_text()) == record
    assert json.loads(cli(f"run --json {SMALL_FLAGS} --dataset", photos).out) == record
    assert trainings == ["episodes"]
    assert str(photos.parent) not in json.dumps(record)
    assert fslbench.load_results().accuracy.tolist() == [record["accuracy"]]


def test_feature_methods_and_shot_counts_share_one_backbone(photos, trainings):
    for method in ("svm", "logreg", "centroid", "simpleshot", "d2gan"):
        assert small_run(method, photos).accuracy > 40
    small_run("svm", photos, shots=5)
    small_run("d2gan", photos, options={"fakes": 3})
    small_run("d2gan", photos, seed=1, options={"pretrain_seed": 0})
    assert trainings == ["pretraining", "gan", "gan"]
    small_run("svm", photos, seed=1)
    small_run("svm", photos, options={"pretrain_lr": 0.01})
    assert trainings[3:] == ["pretraining"] * 2


def test_a_shared_stage_is_the_same_whoever_trains_it(photos, tmp_path, monkeypatch):
    scores = []
    for first in ("d2gan", "centroid"):
        monkeypatch.setenv("FSLBENCH_CACHE", str(tmp_path / first))
        small_run(first, photos)
        scores.append(
            weights_digest(fslbench.load_model(small_run("svm", photos, again=True)).method)
        )
    assert scores[0] == scores[1]


def test_training_learns():
    trained = fslbench.run(recipe="smoke", episodes=100, options={"steps": 100})
    untrained = fslbench.run(recipe="smoke", episodes=100, options={"steps": 0})
    assert trained.accuracy > untrained.accuracy + 10


def test_test_images_have_no_say_in_the_weights(classes, tmp_path, monkeypatch):
    tested = fslbench.describe(write_folders("real", classes)).classes["test"]
    write_folders("noise", classes | make_classes(tested, images=8, seed=9))
    digests = []
    for name in ("real", "noise"):
        monkeypatch.setenv("FSLBENCH_CACHE", str(tmp_path / f"cache-{name}"))
        digests.append(weights_digest(fslbench.load_model(small_run("d2gan", name)).method))
    assert digests[0] == digests[1]


def test_a_new_process_loads_the_same_model(photos):
    record = small_run("simpleshot", photos)
    script = (
        "import fslbench; from fslbench.results.store import ResultStore;"
        "model = fslbench.load_model(ResultStore('results').records()[0]);"
        "print(model.method.classify(model.task()[0]).tolist())"
    )
    model = fslbench.load_model(record)
    logits = model.method.classify(model.task()[0])
    assert json.loads(subprocess.check_output([COMMAND[0], "-c", script])) == logits.tolist()
    right = logits.argmax(2) == model.task()[0].query_labels
    assert 100 * right.float().mean().item() == pytest.approx(record.episode_accuracies[0])


def test_the_weights_of_another_backbone_are_refused(tmp_path):
    save_weights(make_method("protonet", backbone="small"), tmp_path)
    with pytest.raises(UserError, match="another network"):
        load_weights(make_method("protonet"), tmp_path)


def test_batching_never_changes_a_score(photos, monkeypatch):
    write_plugin("noisy.py", "nearest + 30 * task.randn(*nearest.shape[1:])")
    together = small_run("mine", photos, plugins=["noisy.py"])
    monkeypatch.setitem(evaluation.VALUES_PER_BATCH, "cpu", 1)
    alone = small_run("mine", photos, plugins=["noisy.py"], again=True)
    assert alone.episode_accuracies == together.episode_accuracies


def test_the_callers_random_state_is_left_alone(photos, empty_cache):
    def draws():
        return random.random(), np.random.rand(), torch.rand(1).item()

    results = []
    for work in (lambda: None, lambda: small_run("d2gan", photos)):
        random.seed(1), np.random.seed(1), torch.manual_seed(1)
        work()
        results.append(draws())
    assert results[0] == results[1]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--method protnet", "Did you mean 'protonet'?"),
        ("--dataset omniglut", "Did you mean 'omniglot'?"),
        ("--dataset cub --split closelook", "Did you mean 'closerlook'?"),
        ("--backbone conv5", "Did you mean 'conv4'?"),
        ("--set step=3", "Did you mean 'steps'?"),
        ("--protocol imagesize=3", "Did you mean 'image_size'?"),
        ("--set steps=many", "steps='many'"),
        ("--set lr=nan", "lr='nan'"),
        ("--set steps", "KEY=VALUE"),
        ("--ways 1", "ways='1'"),
        ("--episodes 0", "episodes=0"),
        ("--episodes 999999999", "100000"),
        ("--recipe quick", "'fast'"),
        ("--device abacus", "not available"),
        ("--dataset no/such/folder", "does not exist"),
        ("--dataset cub --source nowhere", "does not exist"),
        ("--plugin nothing.py", "not a Python file"),
        ("--ways 500", "need 500 test classes"),
        ("--set train_ways=500", "--set train_ways="),
        ("--results /dev/null/results", "Can't store results"),
    ],
)
def test_a_mistake_gets_a_short_message_and_no_work(flags, message, cli, monkeypatch):
    monkeypatch.setattr(Loop, "run", None)
    reply = cli(f"run {flags}")
    assert (reply.status, reply.out) == (2, "")
    assert message in reply.err
    assert len(reply.err.splitlines()) <= 2
    assert not Path("results").exists()


def test_too_little_data_is_refused_before_training(classes, trainings):
    write_folders("own", classes)
    for part in fslbench.describe("own").classes.values():
        shutil.rmtree("own")
        write_folders("own", classes | {part[0]: classes[part[0]][:3]})
        with pytest.raises(UserError, match=f"'{part[0]}' has 3. Use --shots 1 --queries 2"):
            small_run("protonet", "own")
    with pytest.raises(UserError, match="there are 2.*--ways 2"):
        small_run("protonet", write_folders("two", dict(list(classes.items())[:2])))
    Path("empty").mkdir()
    with pytest.raises(UserError, match="Found no images"):
        small_run("protonet", "empty")
    names = Omniglot().classes[:5]
    write_folders("characters", make_classes(names, images=20))
    split = write("few.json", json.dumps({"test": names}))
    with pytest.raises(UserError, match="has 20.*--shots 10 --queries 10"):
        fslbench.run("protonet", "omniglot", source="characters", split=split, shots=10)
    assert not trainings


def test_a_recipe_shrinks_to_the_classes_that_there_are(photos):
    record = small_run("protonet", photos, recipe="paper", options={"steps": 1})
    assert (record.options["train_ways"], record.options["train_queries"]) == (10, 7)
    assert record.overrides == {"steps": 1}


@pytest.mark.parametrize(
    ("logits", "message"),
    [
        ("nearest * torch.nan", "NaN"),
        ("nearest[..., :4]", "shape"),
        ("nearest.argmax(2)", "shape"),
        ("None", "NoneType"),
        ("1 / 0", r"ZeroDivisionError.*bad.py, line \d+"),
        ("nearest - nearest.mean(1, keepdim=True)", "transductive"),
    ],
)
@pytest.mark.parametrize("trains", [False, True])
def test_bad_logits_fail_before_training_and_store_nothing(
    logits, message, trains, photos, trainings
):
    path = write_plugin("bad.py", logits)
    if trains:
        write(path, path.read_text().replace("fslbench.Method", "fslbench.EpisodicMethod"))
    with pytest.raises(UserError, match=message):
        small_run("mine", photos, plugins=[path])
    assert not trainings
    assert not stored_runs()


def test_a_diverging_training_stores_nothing(photos):
    with pytest.raises(UserError, match="NaN or infinite"):
        small_run("protonet", photos, options={"lr": 1e30})
    assert not stored_runs()


def test_validation_runs_use_other_classes_and_stay_out_of_the_table(photos):
    tested, validated = pixel_run(photos), pixel_run(photos, on="val")
    assert tested.episodes_id != validated.episodes_id
    assert [cell["runs"] for cell in json.loads(fslbench.table(format="json"))] == [[tested.id]]
    assert "1 run(s) on validation classes" in fslbench.table()


def test_harder_protocols_get_columns_of_their_own(photos, trainings):
    other = write_folders("other", make_classes("abcde", images=8, seed=5))
    protocols = [{}, {"imbalance": 2}, {"reuse_images": False}, {"test_on": str(other)}]
    records = [small_run("protonet", photos, protocol={"image_size": 16} | p) for p in protocols]
    assert [record.episodes for record in records] == [20, 20, 2, 20]
    assert len({record.episodes_id for record in records}) == 4
    assert trainings == ["episodes"]
    assert "→ other" in fslbench.table()


def test_omniglot_rotations_are_classes():
    names = Omniglot().classes[:2]
    source = write_folders("characters", make_classes(names, images=4, side=28))
    split = write("few.json", json.dumps({"test": names}))
    record = pixel_run("omniglot", source=source, split=split, ways=8, protocol={})
    assert record.accuracy > 70


@pytest.mark.parametrize(
    ("backbone", "size", "width"),
    [
        ("conv4", 28, 64),
        ("conv4", 84, 1600),
        ("small", 84, 512),
        ("resnet12", 32, 640),
        ("resnet18", 64, 512),
    ],
)
def test_backbones_give_features(backbone, size, width):
    network = make_method("protonet", (1, size, size), backbone=backbone).backbone
    assert network(torch.randn(2, 1, size, size)).shape == (2, width) == (2, network.width)


@pytest.mark.parametrize(("inputs", "stride"), [(1, 1), (3, 2), (8, 1)])
def test_the_conv_block_is_the_usual_function(inputs, stride):
    block = fslbench.ConvBlock(inputs, 8, pool=True, stride=stride).double()
    for parameter in block.norm.parameters():
        torch.nn.init.normal_(parameter)
    conv, norm = copy.deepcopy(block.conv), torch.nn.BatchNorm2d(8).double()
    norm.load_state_dict(block.norm.state_dict())
    usual = torch.nn.Sequential(conv, norm, torch.nn.ReLU(), torch.nn.MaxPool2d(2))
    for training in (True, True, False):
        images = 1 + 2 * torch.randn(64, inputs, 17, 17).double()
        answers = [network.train(training)(images) for network in (block, usual)]
        grads = [
            torch.autograd.grad(answer.square().mean(), [*network.parameters()])
            for answer, network in zip(answers, (block, usual), strict=True)
        ]
        # A first block's running variance lacks Bessel's correction: one part in thousands.
        tolerance = {} if training else {"rtol": 1e-3, "atol": 1e-3}
        torch.testing.assert_close(*answers, **tolerance)
        torch.testing.assert_close(*grads, **tolerance)
        torch.testing.assert_close(block.norm.running_mean, norm.running_mean)
        torch.testing.assert_close(block.norm.running_var, norm.running_var, rtol=1e-3, atol=0)


def test_a_rotated_image_is_labelled_with_its_rotation(photos):
    from fslbench.methods.feeds import TrainingData
    from fslbench.runs.experiment import Experiment
    from fslbench.specs.request import make_request

    fitter = Experiment(make_request(method="centroid", dataset=photos, **SMALL)).fitter
    part = fitter.benchmark.train
    data = TrainingData(part, fitter.embedder.images(part), characters=False)
    (plain,), (turned,) = (fslbench.Batches(12, turned=x).draw(data, 0, 0, 1) for x in (0, 0.5))
    turns = (turned.labels - plain.labels) / len(part.classes)
    assert turns.tolist() == [1, 2, 3, 1, 2, 3, 0, 0, 0, 0, 0, 0]
    for before, after, count in zip(plain.inputs, turned.inputs, turns, strict=True):
        assert after.equal(before.rot90(int(count), (1, 2)))
    for method in ("centroid", "baseline++"):
        assert small_run(method, photos, options={"pretrain_turned": 0.5}).accuracy > 50
