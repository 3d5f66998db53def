import json

import pytest
from pydantic import Field

import fslbench
from fslbench.methods.options import description, options_class
from fslbench.plugin.registry import Registry
from fslbench.runs.plan import Plan
from fslbench.specs.request import RECIPES, make_request
from fslbench_metric.metric_learner import MetricLearner
from samples import small_run

REGISTRY = Registry()
SHIPPED = [
    REGISTRY.get(kind, n) for kind in ("method", "pretraining") for n in REGISTRY.names(kind)
]


def values(method, photos, key):
    """An option in `smoke`, `fast` and `paper`."""
    common = {"method": method, "dataset": photos, "queries": 3, "protocol": {"image_size": 32}}
    return [Plan(make_request(recipe=recipe, **common)).spec.options[key] for recipe in RECIPES]


def test_a_subclasss_recipes_hold_on_top_of_its_bases(photos):
    class Mine(MetricLearner):
        name = "mine"
        recipes = {"fast": {"steps": 7}, "paper": lambda setting: {"steps": setting.ways + 4}}

    assert values(Mine, photos, "steps") == [5, 7, 9]
    assert values(Mine, photos, "train_shots") == [1, 3, 1]


def test_they_hold_below_a_class_that_overrides_recipe(photos):
    class Computed(fslbench.EpisodicMethod):
        name = "computed"

        @classmethod
        def recipe(cls, name, setting):
            return {"steps": 100 * setting.shots, "tasks": 2}

    class Mine(Computed):
        recipes = {"paper": {"steps": 9}}

    assert values(Mine, photos, "steps") == [100, 100, 9]
    assert values(Mine, photos, "tasks") == [2, 2, 2]


def test_a_subclasss_default_is_its_fast_recipe(photos):
    class Short(fslbench.EpisodicOptions):
        steps: int = 7

    class Mine(MetricLearner):
        name = "mine"
        options: Short

    class Heir(Mine):
        options: Short
        recipes = {"fast": {"steps": 8}}

    class Last(Heir):
        options: Short

    assert values(Mine, photos, "steps") == [5, 7, 20_000]
    assert values(Last, photos, "steps") == [5, 8, 20_000]


def test_a_head_may_choose_its_pretrainings_options(photos):
    class Options(fslbench.FeatureOptions):
        pretrain_steps: int = Field(3)

    class Mine(fslbench.FeatureMethod):
        name = "mine"
        options: Options
        recipes = {"paper": {"pretrain_lr": 0.5}}

        def classify(self, task):
            return fslbench.cosines(task.query, task.class_means())

    assert values(Mine, photos, "pretrain_lr") == [0.05, 0.2, 0.5]
    assert values(Mine, photos, "pretrain_steps") == [10, 3, 100]
    assert small_run(Mine, photos, recipe="fast").stages[0].steps == 3


def test_a_heads_recipe_for_its_own_pretraining_does_not_bind_another(photos):
    class Mine(REGISTRY.get("method", "centroid")):
        default_pretraining = "cosine"
        recipes = {"smoke": {"pretrain_temperature": 5}}

    assert values(Mine, photos, "pretrain_temperature") == [5, 10, 10]
    assert "pretrain_temperature" not in small_run(Mine, photos, pretraining="supervised").options


def test_a_misspelt_recipe_is_refused(photos):
    class Mine(fslbench.EpisodicMethod):
        name = "mine"
        recipes = {"papers": {"steps": 9}}

    with pytest.raises(fslbench.UserError, match="recipe of Mine 'papers'. Did you mean 'paper'"):
        small_run(Mine, photos)


@pytest.mark.parametrize("method", ["protonet", "baseline++"])
def test_list_shows_the_values_that_a_run_gets(method, photos, cli):
    flags = (
        f"--dataset {photos} --recipe smoke --shots 2 --queries 3 --protocol image_size=32 --json"
    )
    listed = json.loads(cli(f"list methods {method} {flags}").out)
    record = json.loads(cli(f"run --method {method} --episodes 2 {flags}").out)
    assert {entry["name"]: json.loads(entry["default"]) for entry in listed} == record["options"]


def test_list_shows_citations_and_descriptions(cli):
    assert "squared distance (Snell et al. 2017)." in cli("list methods").out
    text = cli("list pretrainings cosine").out
    assert "Chen et al. 2019, A Closer Look" in text
    assert "pretrain_temperature 10.0 The factor on the cosines" in " ".join(text.split())


@pytest.mark.parametrize("plugin", SHIPPED, ids=lambda plugin: plugin.name)
def test_every_shipped_method_has_a_citation_and_describes_its_options(plugin):
    options = options_class(plugin)
    assert plugin.citation.year > 2000
    assert [name for name in options.model_fields if not description(options, name)] == []


def test_baseline_plus_plus_does_not_centre_its_features(photos):
    """That cost it 4.5 points at 1-shot on CIFAR-FS's validation classes."""
    assert small_run("baseline++", photos).options["centre"] is False
