import gc
from dataclasses import replace

import pytest
import torch

import fslbench
from fslbench.engine.loop import Loop
from fslbench.methods.blueprint import Blueprint
from fslbench_metagan import losses
from fslbench_metric.relation_head import RelationHead
from samples import make_method, make_task, small_run, write

CHARACTER = (1, 28, 28)
FAMILY = ["maml", "relationnet", "metagan-maml", "metagan-rn"]
GANS = FAMILY[2:]


def test_the_real_terms_add_up_to_the_cross_entropy_with_a_fake_class():
    logits, labels = 3 * torch.randn(12, 5), torch.arange(12) % 5
    cross_entropy, extended = (
        torch.nn.functional.cross_entropy,
        torch.nn.functional.pad(logits, (0, 1)),
    )
    total = cross_entropy(logits, labels) + losses.judged_real(logits)
    torch.testing.assert_close(total, cross_entropy(extended, labels))
    torch.testing.assert_close(losses.judged_fake(logits), cross_entropy(extended, labels * 0 + 5))


def test_the_relation_module_scores_concatenated_pairs():
    head, classes, images = RelationHead((4, 6, 6), 8).eval(), *torch.randn(2, 1, 3, 4, 6, 6)
    weight = torch.cat([head.of_class.weight, head.of_image.weight], dim=1)
    pairs = torch.stack([torch.cat([mean, image]) for image in images[0] for mean in classes[0]])
    related = head.blocks(torch.nn.functional.conv2d(pairs, weight, padding=1))
    torch.testing.assert_close(head(classes, images), head.score(related.flatten(1)).view(1, 3, 3))


@pytest.mark.parametrize("name", ["maml", "metagan-maml"])
@pytest.mark.parametrize("batch_statistics", [False, True])
def test_the_meta_gradient_matches_finite_differences(name, batch_statistics):
    method = make_method(name, inner_steps=2, batch_statistics=batch_statistics).double().train()
    task, parameters = (
        make_task(CHARACTER).map(torch.Tensor.double),
        list(method.network.parameters()),
    )
    direction = [torch.randn_like(parameter) for parameter in parameters]

    def loss_after(step):
        with torch.no_grad():
            torch._foreach_add_(parameters, direction, alpha=step)
        torch.manual_seed(0)
        return method.loss(replace(task))

    gradients = torch.autograd.grad(loss_after(0), parameters)
    derivative = sum(
        (gradient * part).sum() for gradient, part in zip(gradients, direction, strict=True)
    )
    assert (loss_after(1e-9) - loss_after(-2e-9)).item() / 2e-9 == pytest.approx(
        derivative.item(), rel=1e-4
    )


@pytest.mark.parametrize("name", ["maml", "metagan-maml"])
@pytest.mark.parametrize(("recipe", "scale"), [("fast", 0.025), ("paper", 1)])
def test_only_the_head_of_the_fast_maml_learns_slowly(name, recipe, scale):
    method = make_method(name, recipe=recipe)
    update = method.stages()[0].updates[0]
    groups = update.optimizer(update.parameters).param_groups
    rates = {parameter: group["lr"] for group in groups for parameter in group["params"]}
    assert rates.keys() == set(update.parameters)
    assert rates.pop(method.network.head.weight) == pytest.approx(scale * method.options.lr)
    assert set(rates.values()) == {method.options.lr}


@pytest.mark.parametrize("name", GANS)
def test_each_loss_trains_only_its_own_network(name):
    method = make_method(name).train()
    learner, generator = method.stages()[0].updates
    assert set(generator.parameters) == set(method.generator.parameters())
    assert set(learner.parameters) == set(method.parameters()) - set(generator.parameters)
    learner.loss(make_task(CHARACTER)).backward()
    assert all(parameter.grad is None for parameter in generator.parameters)
    assert all(parameter.grad is not None for parameter in learner.parameters)


@pytest.mark.parametrize("name", GANS)
def test_the_loop_keeps_the_generators_loss_from_the_learner(
    name, photos, monkeypatch, empty_cache
):
    from fslbench_metagan.adversarial import MetaGan

    def nothing(method, task):
        return 0 * next(method.backbone.parameters()).sum()

    monkeypatch.setattr(MetaGan, "discriminator_loss", nothing)
    trained = fslbench.load_model(small_run(name, photos), device="cpu").method
    blueprint = Blueprint.of(
        type(trained), trained.options, trained.context, type(trained.backbone)
    )
    fresh = dict(blueprint.new_method().named_parameters())
    moved = {key for key, value in trained.named_parameters() if not value.equal(fresh[key])}
    assert moved
    assert all(key.startswith("generator.") for key in moved)


@pytest.mark.parametrize("name", GANS)
def test_fakes_take_the_real_statistics_and_never_move_them(name):
    method, task = make_method(name).train(), make_task(CHARACTER)
    logits = method.respond(replace(task), torch.cat([task.query, 9 + task.query], dim=1)).logits
    real, copies, _ = logits.split(task.query.shape[1], dim=1)
    torch.testing.assert_close(copies, real, atol=1e-4, rtol=1e-4)
    torch.manual_seed(0)
    with_fakes = method.respond(replace(task), 9 + task.query).logits[:, :15]
    torch.manual_seed(0)
    torch.testing.assert_close(
        with_fakes, method.respond(replace(task)).logits, atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize("name", GANS)
def test_the_control_is_the_same_network_without_the_generator(name, photos):
    full, control = (make_method(name, generator=switch).state_dict() for switch in (True, False))
    assert control.keys() == {key for key in full if not key.startswith("generator.")}
    assert all(value.equal(full[key]) for key, value in control.items())
    assert small_run(name, photos, options={"generator": False}).overrides == {"generator": False}


@pytest.mark.parametrize("name", [*FAMILY, "protonet"])
def test_a_query_is_answered_alike_alone_and_among_others_or_noise(name):
    method, task = make_method(name).eval(), make_task(CHARACTER)

    def first_answer(query):
        with torch.no_grad():
            return method.classify(replace(task, query=query).embedded(method.embed))[:, 0]

    noise = torch.cat([task.query[:, :1], 50 * torch.randn_like(task.query)], dim=1)
    for query in (task.query[:, :1], noise):
        torch.testing.assert_close(
            first_answer(query), first_answer(task.query), atol=1e-4, rtol=1e-4
        )


@pytest.mark.parametrize("name", FAMILY)
@pytest.mark.parametrize(
    ("recipe", "shape"), [("fast", (3, 16, 16)), ("fast", (3, 84, 84)), ("paper", (3, 45, 45))]
)
def test_every_image_size_trains(name, recipe, shape):
    narrow = {"generator_width": 4, "fakes": 2} if name in GANS else {}
    method = make_method(name, shape, recipe, **narrow).train()
    for update in method.stages()[0].updates:
        loss = update.loss(make_task(shape, episodes=1, ways=2, queries=1))
        assert all(part.isfinite().all() for part in torch.autograd.grad(loss, update.parameters))


@pytest.mark.parametrize("name", FAMILY)
def test_the_paper_recipe_is_recorded_as_transductive(name):
    options = {"steps": 1, "tasks": 1, "train_queries": 1}
    assert fslbench.run(name, recipe="paper", episodes=2, queries=2, options=options).transductive
    assert ") †" in fslbench.table()
    assert "† Transductive" in fslbench.table()


def test_live_tensors_stay_flat_over_200_meta_steps(photos, monkeypatch, empty_cache):
    counts, select = [], Loop._select

    def counting(loop):
        select(loop)
        counts.append(sum(type(thing) is torch.Tensor for thing in gc.get_objects()))

    monkeypatch.setattr(Loop, "_select", counting)
    options = {"steps": 200, "tasks": 1, "train_ways": 2, "train_queries": 1}
    small_run("maml", photos, options=options, protocol={"image_size": 16})
    assert len(counts) == 2
    assert counts[-1] <= counts[0]


SPY = """
import fslbench

class Spy(fslbench.EpisodicMethod):
    name = "spy"
    seen = []

    def classify(self, task):
        return -fslbench.squared_distances(task.query, task.class_means())

    def loss(self, task):
        self.seen.append(task)
        return super().loss(task)

    def stages(self):
        (stage,) = super().stages()
        return [fslbench.Stage("spy", 40, self.options.feed(unlabelled=2), stage.updates)]

@fslbench.hookimpl
def fslbench_methods():
    return [Spy]
"""


@pytest.mark.parametrize(("level", "relation"), [("sample", "same"), ("task", "other")])
def test_the_harness_hides_labels_from_any_plugin(level, relation, photos):
    from fslbench.plugin.registry import Registry

    spy = Registry([write("spy.py", SPY)]).get("method", "spy")
    protocol = {"image_size": 16, "labelled": 0.5, "labelled_level": level}
    record = small_run(spy, photos, protocol=protocol)

    def distinct(*names):
        batches = [getattr(task, name)[0] for task in spy.seen for name in names]
        return {image.cpu().numpy().tobytes() for batch in batches for image in batch}

    labelled, unlabelled = distinct("support", "query"), distinct("unlabelled")
    assert (len(labelled), len(unlabelled), len(labelled & unlabelled)) == (40, 40, 0)
    assert spy.seen[0].unlabelled_classes == relation
    assert record.episodes_id == small_run("protonet", photos).episodes_id


@pytest.mark.parametrize("name", GANS)
@pytest.mark.parametrize("level", ["sample", "task"])
def test_unlabelled_images_reach_the_gan_and_not_its_control(name, level, photos):
    protocol = {"image_size": 16, "labelled": 0.5, "labelled_level": level}
    method = fslbench.load_model(small_run(name, photos, protocol=protocol), device="cpu").method
    assert method.stages()[0].feed.unlabelled > 0
    assert make_method(name, generator=False).stages()[0].feed.unlabelled == 0
    task = make_task((3, 16, 16))
    images = torch.randn(2, 10, 3, 16, 16, requires_grad=True)
    kind = "same" if level == "sample" else "other"
    method.train().discriminator_loss(
        replace(task, unlabelled=images, unlabelled_classes=kind)
    ).backward()
    assert images.grad.flatten(2).any(2).all()


def test_the_figure_of_generated_images(photos):
    small_run("metagan-rn", photos)
    assert "Generated" in fslbench.plot("metagan-images", output="a.svg").read_text()
