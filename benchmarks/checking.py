"""Time `octseg check` on B-scans of 496x512, all with a mask: `python -m benchmarks.checking [SCANS]`."""

import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

from benchmarks.trainer import write_scans

DISTINCT_COUNT = 100
"""The remaining files are hard links to these, which are faster to create and take as long to decode."""

if __name__ == "__main__":
    scan_count = int(sys.argv[1]) if sys.argv[1:] else 10_000
    with tempfile.TemporaryDirectory() as temporary_directory:
        data = write_scans(Path(temporary_directory, "data"), (496, 512), 9, DISTINCT_COUNT, 0)
        for index, subdirectory in product(range(DISTINCT_COUNT, scan_count), ("images", "masks")):
            (data / subdirectory / f"{index}.png").hardlink_to(data / subdirectory / f"{index % DISTINCT_COUNT}.png")
        start_time = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "octseg", "check", data], cwd=temporary_directory, check=True, capture_output=True
        )
        print(f"{scan_count:,} labeled B-scans: {time.perf_counter() - start_time:.1f} s")
