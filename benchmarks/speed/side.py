"""Times one side. Its function prepares, and returns the work as a callable."""

import json
import resource
import statistics
import sys
import time
from importlib import import_module

from fslbench.process import tune_allocator


def main(name: str, repeats: int, tuned: bool) -> None:
    if tuned:
        tune_allocator()
    module, function = name.split(".")
    work = getattr(import_module(f"benchmarks.speed.{module}"), function)()
    rates = []
    for _ in range(repeats):
        started = time.perf_counter()
        units, result = work()
        rates.append(units / (time.perf_counter() - started))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # kB on Linux, bytes on macOS
    megabytes = peak // (2**20 if sys.platform == "darwin" else 2**10)
    print(json.dumps({"rate": statistics.median(rates), "result": result, "megabytes": megabytes}))


main(sys.argv[1], int(sys.argv[2]), sys.argv[3] == "True")
