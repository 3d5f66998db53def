"""What the generator draws."""

from collections.abc import Sequence

import torch
lazy from matplotlib.figure import Figure
lazy from torchvision.utils import make_grid

import fslbench

EPISODES, MOST_SUPPORT_IMAGES, FAKES = 4, 10, 10


class GeneratedImages(fslbench.Figure):
    """The support images of a few tasks, beside the images generated for each."""

    name = "metagan-images"
    methods = ("metagan-rn", "metagan-maml")

    def draw(self, canvas: Figure, runs: Sequence[fslbench.Record]) -> None:
        runs = list({run.model_id: run for run in runs if run.options["generator"]}.values())
        if not runs:
            raise fslbench.UserError("These runs have their generator switched off.")
        canvas.set_size_inches(9, 2.9 * len(runs))
        for run, panel in zip(runs, canvas.subfigures(len(runs), squeeze=False)[:, 0], strict=True):
            groups = self._images(run)
            widths = [images.shape[1] for images in groups.values()]
            for (title, images), axes in zip(
                groups.items(), panel.subplots(1, 2, width_ratios=widths), strict=True
            ):
                sheet = make_grid(images.flatten(0, 1), images.shape[1], pad_value=0.7)
                axes.imshow(sheet.permute(1, 2, 0).clamp(0, 1).numpy())
                axes.set_title(title)
                axes.axis("off")
            changed = "".join(f", {k}={v}" for k, v in (run.overrides | run.protocol).items())
            panel.suptitle(
                f"{run.method} on {run.dataset} ({run.recipe}{changed}): a task in each row"
            )

    @torch.no_grad()
    def _images(self, run: fslbench.Record) -> dict[str, torch.Tensor]:
        """Pixels from 0 to 1, [episodes, count, channels, size, size]."""
        model = self.model(run)
        generator = model.method.get_submodule("generator")
        task, _ = model.task(min(EPISODES, run.episodes), embedded=False)
        images = {
            "Support": task.support[:, :MOST_SUPPORT_IMAGES],
            "Generated": generator(task, FAKES),
        }
        mean, std = generator.get_buffer("mean"), generator.get_buffer("std")
        return {title: values * std + mean for title, values in images.items()}
