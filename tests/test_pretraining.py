import json

import pytest
import torch

import fslbench
from fslbench import UserError
from samples import SMALL_FLAGS, small_run, write


class NoisyOptions(fslbench.PretrainingOptions):
    noise: float = 0.1


class Noisy(fslbench.Pretraining):
    name = "noisy"
    options: NoisyOptions

    def build(self):
        self.backbone.network.append(torch.nn.Dropout(0.1))
        self.scale = torch.nn.Parameter(torch.tensor(1.0))

    def logits(self, images):
        return self.scale * super().logits(images + self.options.noise * torch.randn_like(images))


class Widened(fslbench.Pretraining):
    name = "widened"

    def build(self):
        self.backbone.network.append(torch.nn.Conv2d(512, 512, 1))


def test_any_head_runs_on_any_pretraining_and_each_is_trained_once(photos, trainings):
    backbones = {
        (record.pretraining, record.backbone_id)
        for pretraining in (None, "supervised", "cosine", Noisy)
        for method in ("centroid", "logreg")
        for record in [small_run(method, photos, pretraining=pretraining)]
    }
    assert sorted(name for name, _ in backbones) == ["cosine", "noisy", "supervised"]
    assert len({weights for _, weights in backbones}) == 3
    assert ("cosine", small_run("baseline++", photos).backbone_id) in backbones
    assert trainings == ["pretraining"] * 3
    record = small_run("svm", photos, pretraining=Noisy, options={"pretrain_noise": "2"})
    assert (record.overrides, len(trainings)) == ({"pretrain_noise": 2}, 4)


def test_tables_show_the_pretraining_where_rows_differ_in_it(photos):
    small_run("centroid", photos)
    small_run("protonet", photos)
    assert "Pretraining" not in fslbench.table()
    small_run("centroid", photos, pretraining="cosine")
    lines = fslbench.table(format="markdown").split("\n\n")[0].splitlines()
    column = [line.split("|")[3].strip() for line in lines[:1] + lines[2:]]
    assert column == ["Pretraining", "cosine", "supervised", ""]
    assert r"\begin{tabular}{@{}lccc@{}}" in fslbench.table(format="latex")
    (found,) = fslbench.compare("centroid:pretraining=cosine", "centroid:pretraining=supervised")
    assert (found.first, found.second) == (
        "centroid (image_size=16) [small, cosine, smoke]",
        "centroid (image_size=16) [small, smoke]",
    )


def test_a_suite_names_a_pretraining_and_finds_only_its_runs(photos):
    small_run("centroid", photos)
    common = f"datasets = '{photos}'\nrecipe = 'smoke'\nqueries = 3\nepisodes = 20\n"
    common += "protocol = { image_size = 16 }\n"
    cosine = write("a.toml", common + "methods = { name = 'centroid', pretraining = 'cosine' }")
    fslbench.sweep(cosine)
    suites = {"cosine": cosine, "supervised": write("b.toml", common + "methods = 'centroid'")}
    for name, suite in suites.items():
        cells = json.loads(fslbench.table(suite=suite, format="json"))
        assert [cell["pretraining"] for cell in cells] == [name]
    assert "pretraining cosine" in fslbench.table(suite=cosine)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--method svm --pretraining cosin", "Did you mean 'cosine'"),
        ("--method protonet --pretraining cosine", "Drop --pretraining"),
        ("--method svm --set pretrain_step=3", "Did you mean 'pretrain_steps'"),
        ("--method svm --set pretrain_temperature=3", "Unknown svm option"),
        ("--method svm --set pretrain_lr=-1", "pretrain_lr='-1'"),
    ],
)
def test_mistakes_are_explained(flags, message, photos, cli):
    reply = cli(f"run {flags} {SMALL_FLAGS} --dataset", photos)
    assert reply.status == 2
    assert message in reply.err


def test_a_pretraining_hands_on_only_weights(photos, trainings):
    with pytest.raises(UserError, match="widened changes the backbone's layers"):
        small_run("centroid", photos, pretraining=Widened)
    with pytest.raises(UserError, match="Noisy is a pretraining"):
        small_run(Noisy, photos)
    assert not trainings
