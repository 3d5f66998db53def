"""All that a method is made from. Nothing else reaches it, so this is what its keys hold."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from torch import Tensor

from fslbench.backbones.base import Backbone
from fslbench.methods.method import Method
from fslbench.methods.options import Context, Options
from fslbench.support.errors import UserError
from fslbench.support.fingerprint import content_digest, digest
from fslbench.support.sources import source_digest
from fslbench.tensors.devices import seeded
from fslbench.tensors.weights import restore


@dataclass(frozen=True)
class Blueprint:
    """Makes any number of equal instances of a method, or of a pretraining."""

    method: type[Method]
    options: Options
    training_options: Options  # with the `test_options` as the recipe has them
    context: Context
    backbone: type[Backbone] | None
    backbone_source_id: str
    source_id: str  # of the method and the backbone: their code, and the files that they read
    pretrained: Mapping[str, Tensor] | None = None  # the backbone's weights

    @classmethod
    def of(
        cls,
        method: type[Method],
        options: Options,
        context: Context,
        backbone: type[Backbone] | None,
        recipe: Options | None = None,
    ) -> Self:
        unset = {name: value for name, value in recipe or () if name in method.test_options}
        of_backbone = digest(_source_id(backbone), backbone.weights_id) if backbone else ""
        paths = [value for _, value in options if isinstance(value, Path) and value.is_file()]
        source_id = digest(_source_id(method), of_backbone, list(map(content_digest, paths)))
        return cls(
            method,
            options,
            options.model_copy(update=unset),
            context,
            backbone,
            of_backbone,
            source_id,
        )

    @property
    def key(self) -> list[Any]:
        """Everything but the weights, which are hashed once an instance has them."""
        return [self.source_id, self.options.model_dump(mode="json"), asdict(self.context)]

    def new_backbone(self) -> Backbone | None:
        if self.backbone is None:
            return None
        # Seeded apart, so that all methods start from the same weights.
        with seeded("backbone", self.context.seed):
            backbone = self.backbone(self.context.shape, self.context.mixed_precision)
        if self.pretrained is not None:
            restore(backbone, self.pretrained)
        return backbone

    def new_method(self) -> Method:
        return self.method(self.options, self.context, self.new_backbone())


def _source_id(plugin: type[Method] | type[Backbone]) -> str:
    contents = []
    for named in (vars(base).get("input_files", ()) for base in plugin.__mro__):
        if not isinstance(named, list | tuple):
            raise UserError(f"The input_files of {plugin.name} must be a list of paths.")
        for file in (Path(each).expanduser() for each in named):
            if not file.exists():
                raise UserError(f"{file}, one of the input_files of {plugin.name}, does not exist.")
            contents.append(content_digest(file))
    return digest(plugin.name, source_digest(plugin), contents)
