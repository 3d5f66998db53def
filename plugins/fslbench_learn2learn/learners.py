"""Each learner is learn2learn's own, driven through its `clone` and `adapt`."""

import contextlib
import io
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn

import fslbench
from fslbench_metagan import Maml, Response


class PeerMaml(Maml):
    """learn2learn's MAML."""

    name = "l2l-maml"

    def build(self) -> None:
        super().build()
        # It imports gym, which prints an unrelated notice.
        with contextlib.redirect_stderr(io.StringIO()):
            import learn2learn
        self.learner = self.wrap(learn2learn, self.options.inner_lr, self.options.first_order)

    def wrap(self, l2l: Any, rate: float, first_order: bool) -> Any:
        return l2l.algorithms.MAML(self.network, rate, first_order)

    def adapt_and_answer(self, task: fslbench.Task, images: Tensor) -> Response:
        answers = []
        for queries, *practice in zip(images, *self.practice(task), strict=True):
            with torch.enable_grad():
                learner = self.learner.clone()
                network = partial(learner, ways=task.ways)
                for _ in range(self.step_count):
                    learner.adapt(self.inner_loss(network, *practice))
            answers.append(network(queries))
        return Response(*(torch.stack(values) for values in zip(*answers, strict=True)))

    @classmethod
    def missing(cls) -> str | None:
        if find_spec("learn2learn"):
            return None
        return "needs learn2learn. Install it with: python -m fslbench_learn2learn.install"


class MetaSgd(PeerMaml):
    """learn2learn's Meta-SGD, which also learns each weight's inner rate (Li et al. 2017)."""

    name = "l2l-meta-sgd"

    def wrap(self, l2l: Any, rate: float, first_order: bool) -> Any:
        return l2l.algorithms.MetaSGD(self.network, rate, first_order)

    def parameter_groups(self, parameters: list[nn.Parameter]) -> list[dict[str, Any]]:
        # Long features go with inner rates so small that a full outer step would swamp them.
        rates = dict.fromkeys(self.learner.lrs)
        others, slow = super().parameter_groups([each for each in parameters if each not in rates])
        return [others, slow | {"params": [*slow["params"], *rates]}]


class MetaCurvature(PeerMaml):
    """learn2learn's Meta-Curvature, which learns to transform gradients (Park and Oliva 2019)."""

    name = "l2l-meta-curvature"

    def wrap(self, l2l: Any, rate: float, first_order: bool) -> Any:
        self.network.to(memory_format=torch.contiguous_format)  # Its transform calls `view`.
        transform = l2l.optim.transforms.MetaCurvatureTransform
        return l2l.algorithms.GBML(self.network, transform, rate, first_order=first_order)
