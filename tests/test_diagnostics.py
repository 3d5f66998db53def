"""What a record holds besides accuracy."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

import fslbench
from fslbench.runs.diagnosis import balanced_accuracy, calibration_error
from samples import make_method, make_task, small_run, write_plugin


@pytest.mark.filterwarnings("ignore:.*(y_pred contains|single label)")
@given(st.integers(0, 999), st.integers(1, 4), st.integers(2, 12))
def test_balanced_accuracy_is_scikit_learns_in_each_episode(seed, episodes, queries):
    truth, chosen = np.random.default_rng(seed).integers(4, size=(2, episodes, queries))
    expected = 100 * np.mean(list(map(metrics.balanced_accuracy_score, truth, chosen, strict=True)))
    numbers, right = np.arange(episodes).repeat(queries), (truth == chosen).ravel()
    assert balanced_accuracy(numbers, truth.ravel(), right) == pytest.approx(expected)


def test_errors_of_calibration_cancel_only_within_a_bin():
    confidence = np.array([0.9] * 10 + [0.5] * 10)
    right = np.array([1] * 7 + [0] * 3 + [1] * 7 + [0] * 3, bool)
    assert calibration_error(confidence, right) == pytest.approx(20)
    assert calibration_error(np.full(20, 0.7), right) == pytest.approx(0, abs=1e-9)


def test_a_record_agrees_with_the_methods_own_logits(photos):
    write_plugin("noisy.py", "nearest / 9 + task.randn(task.query.shape[1], task.ways)")
    record = small_run("mine", photos, plugins=["noisy.py"])
    model = fslbench.load_model(record, ["noisy.py"], "cpu")
    task, names = model.task(record.episodes)
    probs = model.method.classify(task).double().softmax(2)
    truth, chosen = (
        np.take_along_axis(np.array(names), labels.numpy(), 1).ravel()
        for labels in (task.query_labels, probs.argmax(2))
    )
    loss = metrics.log_loss(task.query_labels.flatten(), probs.flatten(0, 1))
    assert record.log_loss == pytest.approx(loss, rel=1e-4)
    recalls = {name: 100 * (chosen[truth == name] == name).mean() for name in set(truth)}
    assert record.class_accuracies == pytest.approx(recalls, abs=0.01)
    assert list(record.class_accuracies.values()) == sorted(record.class_accuracies.values())
    mistakes = metrics.confusion_matrix(truth, chosen) * (1 - np.eye(5))
    first = record.confusions[0]
    assert ((truth == first.label) & (chosen == first.taken_for)).sum() == mistakes.max()
    assert record.missed[0].label == next(iter(record.class_accuracies))
    assert record.parameters == 0
    assert Path(f"results/{record.id}.json").stat().st_size < 6000


def test_memory_grows_with_the_work_and_every_measure_can_be_shown(photos):
    small, large = (small_run("protonet", photos, options={"tasks": tasks}) for tasks in (1, 2))
    assert small.episode_memory == large.episode_memory < small.peak_memory
    assert 1.5 < large.peak_memory / small.peak_memory < 2
    assert small.parameters == 3 * 64 * 9 + 3 * 64 * 64 * 9 + 4 * 2 * 64
    shown = "balanced,log-loss,calibration,parameters,memory,classes,confusions"
    assert "params (M)" in fslbench.table(show=shown)
    assert json.loads(fslbench.table(show=shown, format="json"))[0]["peak_memory"] > 0


def test_probabilities_are_those_of_training():
    method, task = make_method("protonet", sharpness=3).eval(), make_task((1, 28, 28))
    logits = method.classify(task.embedded(method.embed))
    torch.testing.assert_close(method.loss(task), task.cross_entropy(logits))
    method = make_method("relationnet", objective="squared_error").eval()
    scores = method.respond(task).logits.sigmoid()
    probs = method.classify(task.embedded(method.embed)).softmax(2)
    torch.testing.assert_close(probs, scores / scores.sum(2, keepdim=True))
