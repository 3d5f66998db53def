"""Times one side, a round for each line of input. Its function returns the work to be timed."""

import json
import resource
import sys
import time
from contextlib import redirect_stdout
from importlib import import_module

from fslbench.process import tune_allocator


def main(name: str) -> None:
    tune_allocator()  # The peer gets the command line's settings too.
    module, function = name.split(".")
    with redirect_stdout(sys.stderr):
        work = getattr(import_module(f"benchmarks.speed.{module}"), function)()
    print("ready", flush=True)
    for _ in sys.stdin:
        started = time.perf_counter()
        with redirect_stdout(sys.stderr):
            done = work()
        rate = done.units / (done.seconds or time.perf_counter() - started)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # kB on Linux, bytes on macOS
        megabytes = peak // (2**20 if sys.platform == "darwin" else 2**10)
        print(json.dumps(done._asdict() | {"rate": rate, "megabytes": megabytes}), flush=True)


main(sys.argv[1])
