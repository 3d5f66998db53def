"""What a CPU can show of CUDA graphs: a step is one fixed list of operations on fixed tensors."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import fslbench
from fslbench.engine.loop import Loop
from fslbench.methods import feeds
from fslbench.plugin.registry import Registry
from fslbench.runs.experiment import Experiment
from fslbench.specs.request import make_request
from fslbench.tensors import graphs
from fslbench_meta_learning import batching
from fslbench_metric.protonet import ProtoNet

aten = torch.ops.aten
WAIT_FOR_THE_DEVICE = (aten._local_scalar_dense, aten.nonzero, aten.equal, aten.masked_select)
REPLAYABLE = [
    name
    for registry in [Registry()]
    for name in registry.names("method")
    if registry.get("method", name).replayable
]


class Tape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        if func.namespace == "aten" and (not func.is_view or func is aten.lift_fresh.default):
            self.calls.append((func, args, kwargs or {}, result))
        return result


class TapedGraph:
    """Replays operations without their Python, into the tensors that they first filled."""

    replays = 0

    def __init__(self, device):
        pass

    def run(self, function):
        return function()

    def record(self, function):
        with Tape() as self.tape:
            result = function()
        used = {func.overloadpacket for func, *_ in self.tape.calls}
        assert not used & {*WAIT_FOR_THE_DEVICE, aten.lift_fresh}
        return result

    @torch.no_grad()
    def replay(self):
        TapedGraph.replays += 1
        for func, args, kwargs, result in self.tape.calls:
            for old, new in zip(*map(tree_leaves, (result, func(*args, **kwargs))), strict=True):
                if old is not new and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


@pytest.fixture
def like_a_gpu(monkeypatch):
    monkeypatch.setitem(feeds.VALUES_DRAWN_AT_ONCE, "cpu", 2**25)
    monkeypatch.setattr(batching, "MOST_PIXELS_FOR_VMAP", 10**9)
    monkeypatch.setattr(TapedGraph, "replays", 0)


def loop_of(method, photos, device="cpu", steps=6, protocol=(), **changes):
    settings = {"recipe": "smoke", "queries": 3, "protocol": {"image_size": 16, **dict(protocol)}}
    request = make_request(method=method, dataset=photos, device=device, **settings | changes)
    fitter = Experiment(request).fitter
    fitter = fitter if fitter.stages else fitter.pretrainer
    stage, embedder = replace(fitter.stages[0], steps=steps), fitter.embedder
    train, hidden = fitter.benchmark.train, fitter.benchmark.unlabelled
    embedder.show_base(train)
    inputs = embedder.whole if stage.on_features else embedder.images
    data = feeds.TrainingData(train, inputs(train), False, hidden, hidden and inputs(hidden))
    stage = replace(stage, schedule=lambda step: 1 / (step + 1))
    return Loop(stage, fitter.method, data, None, 0, Path("0.checkpoint"))


def trained(*arguments, **changes):
    loop = loop_of(*arguments, **changes)
    return loop.run().points[-1].loss, loop.method.state_dict()


PRETRAININGS = ("cosine", "rotation", "supervised")


def variant(name):
    if name in PRETRAININGS:
        halved = {"pretrain_halved": 0.5, "pretrain_turned": 0.5, "pretrain_batch": 8}
        sizes = {"steps": 10, "protocol": {"image_size": 32}}
        return "centroid", {"pretraining": name, "options": halved, **sizes}
    options = {"tasks": 2, "train_ways": 2, "train_queries": 1, "augment": 1}
    protocol = {"labelled": 0.5, "labelled_level": "task"} if name == "metagan-rn" else {}
    return name, {"options": options, "protocol": protocol}


@pytest.mark.parametrize("name", [*REPLAYABLE, *PRETRAININGS])
def test_a_replayed_training_equals_a_plain_one(name, photos, like_a_gpu, monkeypatch):
    method, changes = variant(name)
    plain = trained(method, photos, **changes)
    monkeypatch.setitem(graphs.GRAPHS, "cpu", TapedGraph)
    torch.testing.assert_close(trained(method, photos, **changes), plain, rtol=0, atol=0)
    assert TapedGraph.replays >= 2


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("name", [*REPLAYABLE, *PRETRAININGS])
def test_a_cuda_graph_gives_the_plain_loss(name, photos, monkeypatch, capsys):
    method, changes = variant(name)
    replayed, _ = trained(method, photos, "cuda", **changes)
    assert "without a CUDA graph" not in capsys.readouterr().err
    monkeypatch.delitem(graphs.GRAPHS, "cuda")
    assert replayed == pytest.approx(trained(method, photos, "cuda", **changes)[0], rel=0.05)


def test_a_subclass_is_not_replayed_unless_it_says_so(photos, monkeypatch, like_a_gpu):
    class Mine(ProtoNet):
        name = "mine"

    monkeypatch.setitem(graphs.GRAPHS, "cpu", TapedGraph)
    trained(Mine, photos, options={"optimizer": "adam"})
    assert TapedGraph.replays == 0


def test_training_goes_on_where_a_graph_fails(photos, monkeypatch, capsys):
    class Failing(TapedGraph):
        def record(self, function):
            raise RuntimeError("operation not permitted when stream is capturing")

    plain = trained("protonet", photos)
    monkeypatch.setitem(graphs.GRAPHS, "cpu", Failing)
    torch.testing.assert_close(trained("protonet", photos), plain)
    assert "without a CUDA graph: operation not permitted" in capsys.readouterr().err


def test_a_step_launches_far_fewer_operations_than_plain_pytorch(photos, like_a_gpu, monkeypatch):
    from benchmarks.speed.common import plain_network

    class Silent(TapedGraph):
        def replay(self):
            pass

    def operations(steps):
        loop = loop_of("protonet", photos, steps=steps, options={"optimizer": "adam"})
        with Tape() as tape:
            loop.run()
        return [func.overloadpacket for func, *_ in tape.calls], loop

    monkeypatch.setitem(graphs.GRAPHS, "cpu", Silent)
    (fewer, _), (more, loop) = operations(10), operations(20)
    network = plain_network(loop.method.backbone, torch.nn.Flatten())
    (task,) = loop.stage.feed.draw(loop.data, 0, 0, 1)
    with Tape() as plain:  # without its optimiser and its drawing
        task = task.embedded(network)
        task.cross_entropy(-torch.cdist(task.query, task.support).square()).backward()
    assert (len(more) - len(fewer)) / 10 < len(plain.calls) / 2
    waits = [sum(each in WAIT_FOR_THE_DEVICE for each in used) for used in (fewer, more)]
    assert waits[1] - waits[0] == 1  # for the mean loss of ten steps


@pytest.mark.parametrize("feed", [fslbench.Episodic(3, 1, 2, 2), fslbench.Batches(12, turned=0.5)])
def test_steps_drawn_together_are_those_drawn_singly(feed, photos, monkeypatch):
    data = loop_of("protonet", photos).data
    singly = [vars(each) for each in feed.draw(data, 0, 3, 9)]
    monkeypatch.setitem(feeds.VALUES_DRAWN_AT_ONCE, "cpu", 2**16)
    for alone, together in zip(singly, feed.draw(data, 0, 3, 9), strict=True):
        for name, value in vars(together).items():
            assert value.equal(alone[name]) if torch.is_tensor(value) else value == alone[name]
