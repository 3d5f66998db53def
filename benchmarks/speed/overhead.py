"""What a cheap run in a sweep spends outside its work: `python -m benchmarks.speed.overhead`.

It scores `logreg` on CIFAR-FS. The first run, which reads the data, is taken off.
"""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import typer

import fslbench
from fslbench.process import tune_allocator

RUNS = 30


def seconds_outside(penalties: range, source: str | None, folder: Path) -> float:
    suite, dataset = folder / "suite.toml", f", source = '{source}'" if source else ""
    suite.write_text(
        f"methods = 'logreg'\ndatasets = [{{ name = 'cifar100'{dataset} }}]\n"
        f"options = {{ penalty = {[each / 1000 for each in penalties]} }}"
    )
    known = {path.stem for path in folder.glob("*.json")}
    started = time.perf_counter()
    records = [each.record for each in fslbench.sweep(suite, results=folder) if each.record]
    work = sum(record.seconds["episodes"] for record in records if record.id not in known)
    return time.perf_counter() - started - work


def main(source: str | None = None) -> None:
    tune_allocator()
    with TemporaryDirectory() as folder:
        seconds_outside(range(5, 6), source, Path(folder))  # Trains and embeds, if need be.
        for kind in ("new", "stored"):
            one = seconds_outside(range(9, 10), source, Path(folder))
            many = seconds_outside(range(10, 11 + RUNS), source, Path(folder))
            print(f"A {kind} run: {(many - one) / RUNS:.3f} s, and the first {one:.2f} s")


typer.run(main)
