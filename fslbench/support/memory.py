"""How much memory a request may ask for."""

from pathlib import Path

import psutil

CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def available_memory() -> int:
    """Bytes, within the limits of the machine, of a container and of `ulimit -v`."""
    process, limits = psutil.Process(), [psutil.virtual_memory().available]
    if CONTAINER_LIMIT.is_file() and (limit := CONTAINER_LIMIT.read_text().strip()).isdigit():
        limits.append(int(limit) - process.memory_info().rss)
    if psutil.LINUX and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        limits.append(cap - process.memory_info().vms)
    return max(0, min(limits))


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"
