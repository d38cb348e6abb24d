"""Sizes of the thread pools for file I/O. Decoding, hashing and encoding all release the GIL."""

import os

WORKER_COUNT = min(os.process_cpu_count() or 1, 8)
BUFFER_SIZE = 4 * WORKER_COUNT
"""The `buffersize` of `Executor.map` for B-scans. It bounds the pending results, and so the memory."""
VOLUME_BUFFER_SIZE = 1
"""The `buffersize` for whole volumes, which keeps at most two of them pending."""
