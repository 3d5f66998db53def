"""Runs each side of each row in a process of its own, and prints the table."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from subprocess import PIPE
from typing import Annotated, Any

import typer
from tabulate import tabulate

import fslbench
from benchmarks.speed.rows import ROWS, Row
from fslbench.support.console import say
from fslbench.support.files import replacing

HEADINGS = ["Work", "Peer", "Peer's rate", "Ours", "Ratio", "Target"]
HEADINGS += ["Peak MB, peer / ours", "Result, peer / ours"]


def measure(row: Row, repeats: int) -> list[dict[str, Any]]:
    """Ours and the peer. They take turns, so that a drifting machine treats them alike."""
    say(f"Timing {row.ours} against {row.peer}")
    with ExitStack() as stack:
        sides: list[Any] = []
        for function in (row.ours, row.peer):
            command = [sys.executable, "-m", "benchmarks.speed.side", function]
            side = subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True, bufsize=1)
            sides.append(stack.enter_context(side))
        if not all(side.stdout.readline() for side in sides):
            sys.exit(f"{row.ours} or {row.peer} failed.")

        def one_round(side: Any) -> dict[str, Any]:
            side.stdin.write("\n")
            return json.loads(side.stdout.readline())

        rounds = [list(map(one_round, sides)) for _ in range(repeats if row.unit else 1)]
    return [
        own[-1] | {"rate": statistics.median(each["rate"] for each in own)}
        for own in zip(*rounds, strict=True)
    ]


def start_up(repeats: int) -> list[list[str]]:
    def seconds(*arguments: str) -> float:
        times = []
        for _ in range(2 * repeats + 1):
            started = time.perf_counter()
            subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
            times.append(time.perf_counter() - started)
        return statistics.median(times)

    with tempfile.TemporaryDirectory() as results:
        fslbench.sweep("quick", recipe="smoke", results=results)
        peer = seconds("-c", "import torch")
        ours = {
            "`fslbench --help`": seconds("-m", "fslbench", "--help"),
            "`fslbench table`": seconds("-m", "fslbench", "table", "--results", results),
        }
    return [
        [name, "`import torch`", f"{peer:.2f} s", f"{own:.2f} s", f"{peer / own:.1f}×", "2×"]
        for name, own in ours.items()
    ]


def compared(row: Row, repeats: int) -> list[list[str]]:
    ours, peer = measure(row, repeats)

    def rate(side: dict[str, Any]) -> str:
        if row.unit:
            return f"{side['rate']:,.{int(side['rate'] < 100)}f} {row.unit}/s"
        return f"{'' if side['reached'] else 'over '}{side['seconds']:.0f} s"

    ratio = f"{'' if peer['reached'] else 'over '}{ours['rate'] / peer['rate']:.1f}×"
    rates = [rate(peer), rate(ours), ratio if ours["reached"] else "goal missed", f"{row.target}×"]
    memory = f"{peer['megabytes']:,} / {ours['megabytes']:,}"
    return [[row.title, row.peer_name, *rates, memory, f"{peer['result']} / {ours['result']}"]]


def main(
    rows: Annotated[list[str] | None, typer.Argument(help=f"{', '.join(ROWS)}, start-up")] = None,
    source: Annotated[list[str] | None, typer.Option(metavar="DATASET=PATH")] = None,
    repeats: int = 3,
    keep: Annotated[Path | None, typer.Option(help="A folder of finished rows, to resume")] = None,
) -> None:
    """Without a --source, a dataset comes from its remembered copy or is downloaded."""
    os.environ["FSLBENCH_SPEED_SOURCES"] = json.dumps(dict(s.split("=", 1) for s in source or ()))
    os.environ["TQDM_DISABLE"] = "1"  # EasyFSL's progress bars would bury the table.
    lines = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in rows or [*ROWS, "start-up"]:
            if not (file := Path(keep or scratch, f"{name}.json")).exists():
                done = start_up(repeats) if name == "start-up" else compared(ROWS[name], repeats)
                with replacing(file) as draft:
                    draft.write_text(json.dumps(done))
            lines += json.loads(file.read_text())
    print(tabulate(lines, HEADINGS, "github"))


typer.run(main)
