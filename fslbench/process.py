"""Settings for a whole process. Only the command line and its workers make them."""

import ctypes
import os
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def tune_allocator() -> None:
    """Keep large activations in the heap: faulting in fresh pages costs as much as the maths.

    Call this before torch is imported.
    """
    if platform.system() != "Linux":
        return
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):  # musl has none.
        mallopt(M_MMAP_THRESHOLD, 2**28)
        mallopt(M_TRIM_THRESHOLD, 2**30)
