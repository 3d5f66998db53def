from contextlib import nullcontext

import pytest

import fslbench
from fslbench.plugin.registry import Registry
from fslbench.runs import conformance
from samples import write_plugin

REGISTRY = Registry()
BUILT_IN = [
    pytest.param(name, marks=pytest.mark.skipif(bool(missing), reason=str(missing)))
    for name in REGISTRY.names("method")
    for missing in [REGISTRY.get("method", name).missing()]
]
# The other heads train nothing but a pretraining.
TRAINED_TWICE = ("d2gan", "meta-baseline")
FORGETFUL = """
    sign = -1
    def observe_base(self, features, labels):
        self.sign = 1
"""
BATCH_EMBEDDING = """
    def embed(self, images):
        return images.flatten(1) / images.std()
"""
FAULTS = [
    ("shapes", "nearest.mT", ""),
    ("finite logits", "nearest / 0", ""),
    ("determinism", "nearest + torch.randn_like(nearest)", ""),
    ("save and reload", "self.sign * nearest", FORGETFUL),
    ("query order", "nearest + torch.ones_like(nearest).cumsum(1).cumsum(2)", ""),
    ("other episodes", "nearest / task.support.std()", ""),
    ("no undeclared transduction", "nearest.log_softmax(1)", ""),
    ("no undeclared transduction", "nearest", BATCH_EMBEDDING),
]


@pytest.mark.parametrize("method", BUILT_IN)
def test_every_built_in_conforms(method, monkeypatch):
    kind = REGISTRY.get("method", method)
    if issubclass(kind, fslbench.FeatureMethod) and method not in TRAINED_TWICE:
        monkeypatch.setattr(conformance, "scratch_cache", nullcontext)
    assert fslbench.check(method)


@pytest.mark.parametrize(("check", "logits", "body"), FAULTS)
def test_each_fault_is_caught_by_its_check(check, logits, body, cli):
    reply = cli("check mine --plugin", write_plugin("p.py", logits, body=body))
    assert reply.status == 1
    failed = [line for line in reply.out.splitlines() if line.startswith("FAILED")]
    assert failed[0].startswith(f"FAILED  {check}: ")


def test_declared_transduction_passes_and_is_marked(cli):
    write_plugin("p.py", "nearest.log_softmax(1)", body="    transductive = True")
    assert cli("check mine --plugin p.py").status == 0
    assert fslbench.run("mine", plugins=["p.py"], episodes=5).transductive
    assert "mine †" in fslbench.table()
