"""Classifiers on the cached 512 features of CIFAR-FS's test images."""

from typing import Any

import numpy as np
import torch

from benchmarks.speed import common
from benchmarks.speed.common import Done, Work
from fslbench.data.episodes import sample, stream
from fslbench.engine.evaluation import answer
from fslbench.engine.fitting import Fitter
from fslbench.tensors.inputs import Features, make_task
from fslbench_metric.protonet import ProtoNet

TUNING: dict[str, Any] = {"centre": False, "tune_lr": 1e-4, "temperature": 10}
PEER_TUNING = {"feature_normalization": 2, "fine_tuning_lr": 1e-4, "temperature": 10}


def _trained(method: str, shots: int = 5, **options: Any) -> Fitter:
    fitted = common.fitter(method, "cifar100", "auto", shots=shots, options=options)
    fitted.fit()
    return fitted


def _features(fitted: Fitter) -> Features:
    return fitted.embedder.whole(fitted.benchmark.scored)


def _peer(name: str, count: int, **options: Any) -> Work:
    import easyfsl.methods

    fitted = _trained("centroid")
    features = common.InMemory(fitted, fitted.benchmark.scored, _features(fitted).values.cpu())
    model = getattr(easyfsl.methods, name)(**options)
    return lambda: common.easyfsl_evaluation(fitted, model, features, count)


def protonet() -> Work:
    fitted = _trained("centroid")
    method: Any = fitted.method
    method.options = method.options.model_copy(update={"sharpness": None})
    method.classify = ProtoNet.classify.__get__(method)
    return common.our_evaluation(fitted, 10_000, embed_first=True)


def peer_protonet() -> Work:
    return _peer("PrototypicalNetworks", 2000)


def _varying() -> tuple[Fitter, Features]:
    fitted = common.fitter("centroid", "cifar100", "auto", ways="2-20", shots="1-20")
    fitted.fit()
    return fitted, _features(fitted)


def variable() -> Work:
    fitted, features = _varying()

    def work() -> Done:
        episodes = fitted.benchmark.sampler.draw(600, stream("speed"))
        return Done(600, f"{answer(fitted.method, features, episodes).accuracies.mean():.1f}%")

    return work


def peer_variable() -> Work:
    """Its loop takes one shape, so its sampler is given each episode's."""
    from easyfsl.methods import SimpleShot
    from easyfsl.utils import evaluate_on_one_task

    (fitted, features), model = _varying(), SimpleShot()
    dataset = common.InMemory(fitted, fitted.benchmark.scored, features.values.cpu())
    loader = common.easyfsl_loader(dataset, fitted.benchmark.shape, 1)

    @torch.no_grad()
    def work() -> Done:
        accuracies, sampler = [], loader.batch_sampler
        for sizes in np.random.default_rng(0).integers((2, 1), 21, (600, 2)).tolist():
            sampler.n_way, sampler.n_shot = sizes
            ((*episode, _),) = loader
            right, total = evaluate_on_one_task(model, *(x.to(fitted.device) for x in episode))
            accuracies.append(100 * right / total)
        return Done(600, f"{np.mean(accuracies):.1f}%")

    return work


def tim() -> Work:
    fitted = _trained("tim", tune_steps=50, support_weight=1, **TUNING)  # Its logits are distances.
    return common.our_evaluation(fitted, 600, embed_first=True)


def peer_tim() -> Work:
    return _peer("TIM", 100, fine_tuning_steps=50, **PEER_TUNING)


def finetune() -> Work:
    fitted = _trained("finetune", tune_steps=200, **TUNING)
    return common.our_evaluation(fitted, 600, embed_first=True)


def peer_finetune() -> Work:
    return _peer("Finetune", 50, fine_tuning_steps=200, **PEER_TUNING)


def transductive_finetune() -> Work:
    fitted = _trained("transductive-finetune", **TUNING)
    return common.our_evaluation(fitted, 600, embed_first=True)


def peer_transductive_finetune() -> Work:
    return _peer("TransductiveFinetuning", 200, fine_tuning_steps=25, **PEER_TUNING)


def feat() -> Work:
    return common.our_evaluation(_trained("feat", steps=0), 5000, embed_first=True)


def peer_feat() -> Work:
    from easyfsl.modules import MultiHeadAttention

    return _peer("FEAT", 1000, attention_module=MultiHeadAttention(1, 512, 512, 512))


def d2gan() -> Work:
    return common.our_evaluation(_trained("d2gan", shots=1), 100, embed_first=True)


def peer_d2gan() -> Work:
    """The same generator, episodes and objective, an episode at a time."""
    from sklearn.linear_model import LogisticRegression
    from threadpoolctl import threadpool_limits

    # Its best set-up: otherwise NumPy's threads and torch's fight over the cores.
    threadpool_limits(1, "blas")
    fitted = _trained("d2gan", shots=1)
    method: Any = fitted.method
    features, fakes = _features(fitted), method.options.fakes
    episodes = sample(fitted.benchmark.scored, fitted.benchmark.shape, 100, stream("speed"))

    @torch.no_grad()
    def work() -> Done:
        right = []
        for index in range(len(episodes)):
            task = make_task(features, episodes[index : index + 1])
            prototypes = task.class_means()[0].repeat_interleave(fakes, 0) / method.size
            noise = torch.randn(len(prototypes), method.generator.noise, device=fitted.device)
            made = method.generator(prototypes, noise, method.floor) * method.size
            points = method.normalised(torch.cat([task.support[0], made])).cpu().numpy()
            labels = np.r_[episodes.labels[index], np.arange(task.ways).repeat(fakes)]
            classifier = LogisticRegression(alpha=method.options.penalty * len(labels))
            answers = classifier.fit(points, labels).predict(method.normalised(task.query[0]).cpu())
            right.append(answers == episodes.query_labels[index])
        return Done(len(episodes), f"{100 * np.mean(right):.1f}%")

    return work
