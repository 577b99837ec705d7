"""Settings of the garbage collector and of malloc, for a process that allocates large batches of short-lived data."""

import gc

_MAX_MMAP_THRESHOLD_BYTES = 30 << 20


def tune_memory(gc_threshold: int) -> None:
    """Call after startup. The objects so far, mostly those of libraries, are never traversed again."""
    gc.freeze()
    gc.set_threshold(gc_threshold)
    # Freeing a block this large raises glibc's mmap threshold, so batch buffers are reused, not remapped.
    bytes(_MAX_MMAP_THRESHOLD_BYTES)
