"""Settings for a whole process. Only the command line and its workers make them."""

import ctypes
import os
import platform
import threading
import time

lazy import psutil

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def tune_allocator() -> None:
    """Keep large activations in the heap: faulting in fresh pages costs as much as the maths."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


def end_with(parent: int) -> None:
    """End this worker when its parent does, even by `kill -9`, which lets it clean up nothing."""

    def watch(starter: int) -> None:
        while os.getppid() == starter and psutil.pid_exists(parent):
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, args=[os.getppid()], daemon=True).start()
