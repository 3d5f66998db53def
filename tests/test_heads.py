from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

import fslbench
from fslbench_heads.finetune import FineTune
from fslbench_heads.quick_grads import by_autograd
from fslbench_heads.softmax_solver import fit_softmax
from samples import make_method, make_task, small_run


@pytest.mark.parametrize("name", ["logreg", "svm"])
def test_the_defaults_suit_features_that_no_training_classes_can_centre(name):
    """As CLIP's, these lie in a narrow cone, and vary most where the class doesn't matter."""
    random, labels = np.random.default_rng(0), np.arange(6).repeat(40)
    noise = random.normal(size=(240, 16)) * np.repeat([3, 0.3], 8)
    np.savez("cone.npz", features=6 + random.normal(size=(6, 16))[labels] + noise, labels=labels)
    record = fslbench.run(name, "cone.npz", ways="all", shots=16, episodes=3)
    assert not record.options["centre"]
    assert record.accuracy > 95


def test_class_means_allow_unequal_classes():
    support = torch.tensor([[[1.0], [10.0], [3.0], [5.0]]])
    task = fslbench.Task(support, torch.tensor([[1, 0, 1, 1]]), support, ways=2)
    assert task.class_means().flatten().tolist() == pytest.approx([10, 3])


@pytest.mark.parametrize("penalty", [1e-3, 1e-1])
def test_the_softmax_classifier_reaches_scikit_learns_optimum(penalty):
    task = make_task((32,), episodes=1, shots=5).map(fslbench.unit)
    task = replace(task, support=task.support[:, 3:], labels=task.labels[:, 3:])
    weights, bias = fit_softmax(task, penalty)
    exact = LogisticRegression(alpha=penalty * 22, class_weight="balanced", tol=1e-8, max_iter=1000)
    expected = exact.fit(task.support[0], task.labels[0]).predict_proba(task.query[0])
    found = (weights @ task.query.mT + bias).softmax(1)[0].T
    assert found.numpy() == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("ways", [2, 5])
def test_the_svm_predicts_as_scikit_learn_does(ways):
    task = make_task((32,), episodes=1, ways=ways, shots=3, queries=20, noise=3)
    method = make_method("svm", (32,), normalise=False, c=0.01)
    expected = LinearSVC(C=0.01).fit(task.support[0], task.labels[0]).predict(task.query[0])
    assert method.classify(task).argmax(2)[0].tolist() == expected.tolist()


def test_anil_takes_gradient_steps_on_its_head():
    method, task = make_method("anil", (32,), inner_steps=2), make_task((32,), episodes=1, shots=2)
    support, query = (8 * fslbench.unit(values[0]) for values in (task.support, task.query))
    head = torch.zeros(5, 32, requires_grad=True)
    for _ in range(2):
        loss = 5 * torch.nn.functional.cross_entropy(support @ head.T, task.labels[0])
        head = head - 0.1 * torch.autograd.grad(loss, head)[0]
    torch.testing.assert_close(method.classify(task)[0], query @ head.T)


@given(
    ways=st.integers(2, 6),
    shots=st.sampled_from([1, 3, 25]),
    noise=st.sampled_from([0.01, 0.3, 3]),
    offset=st.sampled_from([0, 3]),
    penalty=st.sampled_from([1e-3, 0.03, 1]),
    seed=st.integers(0, 99),
)
def test_the_softmax_fit_keeps_its_tolerance_in_any_batch(
    ways, shots, noise, offset, penalty, seed
):
    task = make_task((8,), 3, ways, shots, seed=seed, noise=noise)
    task = task.map(lambda features: fslbench.unit(features + offset).double())
    weights, _ = fit_softmax(task, penalty)
    first = replace(task, support=task.support[:1], labels=task.labels[:1])
    torch.testing.assert_close(fit_softmax(first, penalty)[0], weights[:1])
    exact = LogisticRegression(alpha=penalty * ways * shots / (1 + (ways == 2)), tol=1e-10)
    optimum = torch.from_numpy(exact.fit(first.support[0], first.labels[0]).coef_)
    if ways == 2:  # scikit-learn keeps only the difference of the two rows.
        optimum = torch.cat([-optimum, optimum]) / 2
    assert (weights[0] - optimum).norm() <= 0.011 * optimum.norm()


@pytest.mark.parametrize("name", ["finetune", "tim", "alpha-tim"])
def test_a_closed_form_gradient_is_that_of_the_stated_loss(name):
    method = make_method(name, (16,))
    task = make_task((16,), episodes=3, shots=3).map(lambda x: fslbench.unit(x.double()))
    task = replace(task, support=task.support[:, 2:], labels=task.labels[:, 2:])
    weights = task.class_means() + 0.1 * torch.randn(3, 5, 16)
    torch.testing.assert_close(method.quick_grad(task)(weights), by_autograd(method, task)(weights))


class Restated(FineTune):
    name = "restated"
    sign = 1

    def loss(self, weights, task):
        return self.sign * super().loss(weights, task)


class Reversed(Restated):
    name = "reversed"
    sign = -1


class Averaged(FineTune):
    name = "averaged"

    def loss(self, weights, task):
        return super().loss(weights, task).mean()


def test_a_variant_of_finetune_needs_only_its_loss(photos):
    options = {"tune_lr": 0.05, "tune_steps": 30}
    usual, restated, reverse = (
        small_run(method, photos, options=options) for method in ("finetune", Restated, Reversed)
    )
    assert restated.accuracy == pytest.approx(usual.accuracy, abs=1)
    assert reverse.accuracy < 20 < 50 < usual.accuracy
    with pytest.raises(fslbench.UserError, match="one value an episode"):
        small_run(Averaged, photos)
