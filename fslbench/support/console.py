"""Progress and warnings. All of it goes to stderr, so that stdout holds only results."""

import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Protocol

lazy from rich import progress as bars
lazy from rich.console import Console

SECONDS_BETWEEN_LOG_LINES = 20


class Advance(Protocol):
    def __call__(self, amount: int, note: str = "") -> None: ...


def printable(text: str, lines: bool = False) -> str:
    """Text without what steers a terminal or breaks XML and CSV. `lines` keeps line breaks."""
    kept = "(?!\n)" if lines else ""
    return re.sub(rf"{kept}[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]", " ", text)


def say(message: str) -> None:
    print(printable(message, lines=True), file=sys.stderr, flush=True)


def warn(message: str) -> None:
    say(f"Warning: {message}")


@contextmanager
def progress(title: str, total: int | None, done: int = 0) -> Iterator[Advance]:
    """A bar with the time left; in a log file, an occasional line instead."""
    console = Console(stderr=True)
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(),
        bars.TextColumn("{task.fields[note]}", markup=False),
    )
    live = console.is_terminal or console.is_jupyter
    with bars.Progress(
        *columns, console=console, transient=True, disable=not live, redirect_stdout=False
    ) as bar:
        task = bar.add_task(printable(title), total=total, completed=done, note="")
        last = time.monotonic()

        def advance(amount: int, note: str = "") -> None:
            nonlocal last
            bar.update(task, advance=amount, note=note)
            if not live and time.monotonic() - last >= SECONDS_BETWEEN_LOG_LINES:
                last = time.monotonic()
                state = bar.tasks[0]
                share = f"{state.percentage:.0f}%" if total else str(state.completed)
                if state.time_remaining:  # It is unknown after a long pause.
                    share += f", {timedelta(seconds=state.time_remaining)} left"
                say(f"{title}: {share} {note}".rstrip())

        yield advance
