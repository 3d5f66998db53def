"""Runs each side of each row in a process of its own, and prints the table."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from subprocess import PIPE
from typing import Annotated, Any

import typer
from tabulate import tabulate

import fslbench
from benchmarks.speed.rows import ROWS, Row
from fslbench.support.console import say

HEADINGS = ["Work", "Peer", "Peer's rate", "Ours", "Ratio", "With our process settings", "Target"]
HEADINGS += ["Peak MB, peer / ours", "Result, peer / ours"]


def measure(row: Row, repeats: int) -> list[dict[str, Any]]:
    """Ours, the peer, and the peer with our process settings.

    They take turns, so that a machine whose speed drifts treats them alike.
    """
    say(f"Timing {row.ours} against {row.peer}")
    with ExitStack() as stack:
        sides: list[Any] = []
        for function, tuned in ((row.ours, True), (row.peer, False), (row.peer, True)):
            command = [sys.executable, "-m", "benchmarks.speed.side", function, str(tuned)]
            side = subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True, bufsize=1)
            sides.append(stack.enter_context(side))
        if not all(side.stdout.readline() for side in sides):
            sys.exit(f"{row.ours} or {row.peer} failed.")

        def one_round(side: Any) -> dict[str, Any]:
            side.stdin.write("\n")
            return json.loads(side.stdout.readline())

        rounds = [list(map(one_round, sides)) for _ in range(repeats)]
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
        [name, "`import torch`", f"{peer:.2f} s", f"{own:.2f} s", f"{peer / own:.1f}×", "", "2×"]
        for name, own in ours.items()
    ]


def main(
    rows: Annotated[list[str] | None, typer.Argument(help=f"{', '.join(ROWS)}, start-up")] = None,
    source: Annotated[list[str] | None, typer.Option(metavar="DATASET=PATH")] = None,
    repeats: int = 3,
) -> None:
    """Without a --source, a dataset comes from its remembered copy or is downloaded."""
    os.environ["FSLBENCH_SPEED_SOURCES"] = json.dumps(dict(s.split("=", 1) for s in source or ()))
    os.environ["TQDM_DISABLE"] = "1"  # EasyFSL's progress bars would bury the table.
    lines = []
    for name in rows or [*ROWS, "start-up"]:
        if name == "start-up":
            lines += start_up(repeats)
            continue
        row = ROWS[name]
        ours, peer, tuned = measure(row, repeats)
        rates = [
            f"{side['rate']:,.{int(side['rate'] < 100)}f} {row.unit}/s" for side in (peer, ours)
        ]
        ratios = [f"{ours['rate'] / side['rate']:.1f}×" for side in (peer, tuned)]
        memory = f"{peer['megabytes']:,} / {ours['megabytes']:,}"
        result = f"{peer['result']} / {ours['result']}"
        lines.append([row.title, row.peer_name, *rates, *ratios, f"{row.target}×", memory, result])
    print(tabulate(lines, HEADINGS, "github"))


typer.run(main)
