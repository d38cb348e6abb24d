"""Time training steps on an idle CPU and beside one busy process: `python -m benchmarks.contention`."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.timing import run_in_subprocess
from benchmarks.trainer import time_octseg, write_scans
from benchmarks.workloads import FROM_SCRATCH, Workload

WORKLOAD = Workload("supervised", "slim-unet", (96, 256), 4, (3, 3), (3, 3), FROM_SCRATCH)
SECONDS = 8.0


def time_thread_settings(data: Path) -> str:
    """Return the step times with the default thread count, with one thread, and with one thread per CPU."""
    cells = []
    for thread_count in (None, 1, os.process_cpu_count()):
        os.environ.pop("OMP_NUM_THREADS", None)
        if thread_count:
            os.environ["OMP_NUM_THREADS"] = str(thread_count)
        timing = run_in_subprocess(time_octseg, WORKLOAD, "cpu", time.time(), SECONDS, data, {})
        cells.append(f"OMP_NUM_THREADS={thread_count or 'unset'}: {1000 * timing.step:.0f} ms")
    return ", ".join(cells)


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        data = write_scans(Path(directory), WORKLOAD.size, WORKLOAD.classes, 6, 6)
        print("Idle:", time_thread_settings(data))
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy_process:
            try:
                print("Busy:", time_thread_settings(data))
            finally:
                busy_process.kill()


if __name__ == "__main__":
    main()
