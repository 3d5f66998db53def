"""Learning curves."""

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fslbench.figures.accuracy import legend
from fslbench.figures.style import fitted, look, panels
from fslbench.reporting.layout import Table
from fslbench.results.record import History
from fslbench.results.titles import dataset_name
from fslbench.support.errors import UserError


def curves(canvas: Figure, table: Table) -> None:
    """Validation accuracy and training loss by step, with a line for each training."""
    # By panel, then by points: what several methods or shot counts share is drawn once.
    stages: dict[str, dict[str, tuple[str, History]]] = {}
    for column, scores in table.scores.items():
        for row, run in ((score.row, run) for score in scores for run in score.pool.records):
            for number, stage in enumerate(run.stages):
                name = table.row_names.legend(row)
                if number == 0 and run.pretraining:
                    name = f"{run.backbone}, {run.pretraining}"
                panel = f"{dataset_name(column.dataset, column.split)}: {stage.name}"
                stages.setdefault(panel, {}).setdefault(repr(stage.points), (name, stage))
    if not stages:
        raise UserError("None of these runs trained anything, so they have no learning curves.")
    drawn = {name: None for each in stages.values() for name, _ in each.values()}
    names = list({**dict.fromkeys(legend(table).values()), **drawn})  # as in the other figures
    shown = {number: name for number, name in enumerate(names) if name in drawn}
    grid = panels(canvas, len(stages), shown, columns=2, inches=1.6)
    for (title, trainings), (accuracy, loss) in zip(stages.items(), grid, strict=True):
        for name, stage in trainings.values():
            steps, style = [point.step for point in stage.points], look(names.index(name))
            accuracy.plot(steps, [point.accuracy for point in stage.points], ms=2, **style)
            loss.plot(steps, [point.loss for point in stage.points], ms=2, **style)
        accuracy.set_title(fitted(title), loc="left")
        for axes, label in ((accuracy, "Validation (%)"), (loss, "Training loss")):
            axes.set(xlabel="Step", ylabel=label)
            axes.xaxis.set_major_locator(MaxNLocator(3, steps=[1, 5, 10], integer=True))
