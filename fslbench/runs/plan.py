"""Resolves a request: its classes, data and options, and from them its specification."""

from dataclasses import fields, replace
from functools import cached_property
from typing import Any

from fslbench.backbones.base import Precomputed
from fslbench.data.benchmark import Benchmark
from fslbench.data.parts import check_names
from fslbench.methods.blueprint import Blueprint
from fslbench.methods.feature_method import FeatureMethod
from fslbench.methods.options import Context, Options, Setting, as_recorded
from fslbench.methods.pretraining import PretrainingOptions
from fslbench.plugin.registry import Registry
from fslbench.runs import choices
from fslbench.specs.request import Request
from fslbench.specs.sizes import ALL
from fslbench.specs.spec import AS_REQUESTED, Spec
from fslbench.support.errors import Skipped, UserError
from fslbench.support.fingerprint import PROTOCOL_VERSION, digest, file_id
from fslbench.support.memo import shared
from fslbench.tensors.devices import choose_device, has_fast_bfloat16
from fslbench.tensors.inputs import input_shape


class Plan:
    """Building one decodes the data and refuses what can't run. It builds no network."""

    def __init__(self, request: Request, to_run: bool = True) -> None:
        self.request = request
        self.registry = shared("plugins", request.plugins, lambda: Registry(request.plugins))
        self.method = choices.find_method(request, self.registry)
        self.device = choose_device(request.device)
        pretraining = choices.method_pretraining(self.method, request, self.registry)
        if to_run:
            choices.check_installed(self.method, pretraining)
        self.backbone = choices.method_backbone(self.method, request, self.registry)
        choices.split_options(self.method, pretraining, request.options)  # before any decoding
        if request.shots == 0 and not self.method.uses_names:
            raise Skipped(f"{self.method.name} uses no class names, so it needs at least one shot.")
        self.benchmark = Benchmark.of(request, self.registry, self.backbone)
        if self.benchmark.data.store.holds_features and self.backbone:
            if request.backbone or request.weights:
                raise UserError(
                    "This dataset already holds features, so it takes no --backbone or --weights."
                )
            self.backbone = Precomputed
        frozen = self.backbone is not None and self.backbone.frozen
        if self.backbone and (reason := self.method.unsuited_to(self.backbone)):
            raise Skipped(f"{self.method.name} {reason}")
        if self.method.uses_names:
            check_names(self.benchmark.scored.names, self.benchmark.scored.prompt)
        if frozen and request.pretraining:
            raise UserError("Frozen features are not pretrained here. Drop --pretraining.")
        self.pretraining = None if frozen else pretraining
        if issubclass(self.method, FeatureMethod) and (
            reason := self.method.misnamed_on(self.pretraining.name if self.pretraining else None)
        ):
            raise Skipped(f"This run would not be {self.method.name}: {reason}")
        self.setting = self._setting()
        recipe = choices.recipe_values(self.method, pretraining, request.recipe, self.setting)
        self._recipe = choices.split_options(self.method, pretraining, recipe)
        self._chosen = choices.split_options(self.method, pretraining, recipe | request.options)

    @cached_property
    def spec(self) -> Spec:
        request, benchmark = self.request, self.benchmark
        data, target = benchmark.data, benchmark.target
        options, defaults = self._flat(*self._chosen), self._flat(*self._recipe)
        usual_backbone = choices.default_backbone(self.method, request.recipe)
        pretraining = self.pretraining.name if self.pretraining else None
        source_size, size = benchmark.source_size, benchmark.preprocessing.size
        largest = min(size, target.dataset.native_size or size)
        return Spec(
            **request.model_dump(include=set(AS_REQUESTED) - {"method"}),
            method=self.method.name,
            display_name=self.method.display_name,
            tuning=request.tuning,
            options=options,
            overrides={key: value for key, value in options.items() if value != defaults[key]},
            backbone=self.backbone.name if self.backbone else "none",
            checkpoint=request.weights.name if request.weights else None,
            checkpoint_id=file_id(request.weights.expanduser()) if request.weights else None,
            default_backbone=request.backbone in (None, usual_backbone),
            pretraining=pretraining,
            default_pretraining=pretraining
            in (None, getattr(self.method, "default_pretraining", None)),
            outside_data=data.store.holds_features or getattr(self.backbone, "outside_data", False),
            dataset=data.dataset.name,
            split=benchmark.split_of(data),
            **dict(benchmark.origin_of(data)),
            target=None if target is data else benchmark.origin_of(target),
            default_episodes=benchmark.count == benchmark.sampler.usual_count,
            classes=len(benchmark.scored.classes),
            grouped=benchmark.scored.groups is not None,
            cross_validated=benchmark.sampler.cross_validates,
            names_id=digest(benchmark.scored.names, benchmark.scored.prompt)
            if self.method.uses_names
            else None,
            own_data=target.dataset.own,
            source_size=source_size,
            pixel_range=target.store.pixel_range,
            enlarged=source_size is not None and source_size < largest,
            partial=data.partial or target.partial,
            generated=data.dataset.generated or target.dataset.generated,
            protocol=benchmark.departures,
            protocol_version=PROTOCOL_VERSION,
            image_size=None if data.store.holds_features else benchmark.preprocessing.size,
            data_id=digest(data.fingerprint, target.fingerprint),
            preprocessing_id=benchmark.preprocessing_id,
            episodes_id=benchmark.episodes_id,
        )

    @cached_property
    def blueprint(self) -> Blueprint:
        options, recipe = self._chosen[0], self._recipe[0]
        return Blueprint.of(self.method, options, self._context, self.backbone, recipe)

    @cached_property
    def pretraining_blueprint(self) -> Blueprint | None:
        """It holds nothing of the method's, and only the seed that the pretraining uses."""
        if self.pretraining is None:
            return None
        options = self._chosen[1]
        if not isinstance(options, PretrainingOptions):
            raise UserError(f"The options of {self.pretraining.name} must be PretrainingOptions.")
        seed = self.request.seed if options.seed is None else options.seed
        options = options.model_copy(update={"seed": seed})
        context = replace(self._context, seed=seed)
        return Blueprint.of(self.pretraining, options, context, self.backbone)

    @property
    def _context(self) -> Context:
        return Context(**{each.name: getattr(self.setting, each.name) for each in fields(Context)})

    def _flat(self, own: Options, of_pretraining: Options | None) -> dict[str, Any]:
        """Options as `--set` names them. Without a pretraining, only those of its that were set."""
        theirs = choices.prefixed(as_recorded(of_pretraining)) if of_pretraining else {}
        used = {k: v for k, v in theirs.items() if self.pretraining or k in self.request.options}
        return used | as_recorded(own)

    def _setting(self) -> Setting:
        request, benchmark, train = self.request, self.benchmark, self.benchmark.train
        shape, fewest = benchmark.shape, int(min(train.counts, default=0))
        semi_supervised = benchmark.unlabelled is not None
        # One tiny class is refused by name, instead of quietly shrinking every episode.
        needed = (
            0 if semi_supervised else shape.shots + (1 if request.ways == ALL else shape.queries)
        )
        return Setting(
            shape=input_shape(train, benchmark.preprocessing),
            characters=benchmark.data.dataset.characters,
            mean=benchmark.preprocessing.mean,
            std=benchmark.preprocessing.std,
            train_classes=len(train.classes),
            train_images=len(train),
            semi_supervised=semi_supervised,
            seed=request.seed,
            mixed_precision=request.protocol.precision == "auto" and has_fast_bfloat16(self.device),
            ways=shape.ways,
            shots=max(1, shape.shots),
            images_per_class=max(fewest, min(needed, int(max(train.counts, default=0)))),
        )
