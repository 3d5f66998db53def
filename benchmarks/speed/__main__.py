"""Runs each side of each row in a process of its own, and prints the table."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Annotated, Any

import typer
from tabulate import tabulate

import fslbench
from benchmarks.speed.rows import ROWS
from fslbench.console import say

HEADINGS = ["Work", "Peer", "Peer's rate", "Ours", "Ratio", "With our process settings", "Target"]
HEADINGS += ["Peak MB, peer / ours", "Result, peer / ours"]


def measure(function: str, repeats: int, tuned: bool) -> dict[str, Any]:
    say(f"Timing {function}{' with the process settings of fslbench' * tuned}")
    command = [sys.executable, "-m", "benchmarks.speed.side", function, str(repeats), str(tuned)]
    return json.loads(subprocess.check_output(command).splitlines()[-1])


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
    lines, measured = [], {}
    for name in rows or [*ROWS, "start-up"]:
        if name == "start-up":
            lines += start_up(repeats)
            continue
        row = ROWS[name]
        if row.ours not in measured:
            measured[row.ours] = measure(row.ours, repeats, tuned=True)
        ours = measured[row.ours]
        peer, tuned = (measure(row.peer, repeats, tuned) for tuned in (False, True))
        rates = [
            f"{side['rate']:,.{int(side['rate'] < 100)}f} {row.unit}/s" for side in (peer, ours)
        ]
        ratios = [f"{ours['rate'] / side['rate']:.1f}×" for side in (peer, tuned)]
        memory = f"{peer['megabytes']:,} / {ours['megabytes']:,}"
        result = f"{peer['result']} / {ours['result']}"
        lines.append([row.title, row.peer_name, *rates, *ratios, f"{row.target}×", memory, result])
    print(tabulate(lines, HEADINGS, "github"))


typer.run(main)
