"""The commands of `python -m benchmarks`."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from benchmarks import pool, prediction, scoring
from benchmarks.timing import Timing, run_in_subprocess, time_command
from benchmarks.trainer import time_octseg, write_scans
from benchmarks.workloads import Workload, build_workloads
from octseg.configs.sources import parse_assignments

seconds_option = click.option(
    "--seconds", default=10.0, help="Time at least this long, and at least three blocks of steps."
)


def _describe_hardware() -> tuple[str, str]:
    import torch

    from octseg.core.runtime.device import select_hardware

    hardware = select_hardware()
    name = torch.cuda.get_device_name() if hardware.device.type == "cuda" else f"{torch.get_num_threads()} threads"
    return (
        hardware.device.type,
        f"torch {torch.__version__}, {hardware.device.type} ({name}), octseg in {hardware.precision_name}",
    )


def _time_plain(workload: Workload, device: str, launch_time: float, seconds: float) -> Timing:
    from benchmarks.plain import time_plain

    return time_plain(workload, device, launch_time, seconds)


@contextmanager
def _prepare_benchmark() -> Iterator[tuple[str, Path]]:
    device, description = run_in_subprocess(_describe_hardware)
    click.echo(description + "\n")
    with tempfile.TemporaryDirectory() as temporary_directory:
        yield device, Path(temporary_directory)


def _print_row(*cells: object) -> None:
    click.echo(f"| {' | '.join(map(str, cells))} |")


def _print_header(*names: str) -> None:
    _print_row(*names)
    click.echo("|---" * len(names) + "|")


@click.group()
def main() -> None:
    """Time octseg beside plain PyTorch, each in a separate process, and print Markdown tables."""


@main.command("train")
@click.argument("names", nargs=-1, type=click.Choice([*build_workloads(), "all"]))
@click.option("--set", "assignments", multiple=True, help="A setting for octseg, such as compile=true.")
@seconds_option
def benchmark_training(names: tuple[str, ...], assignments: tuple[str, ...], seconds: float) -> None:
    """Time the training steps of the workloads in NAMES, by default A, B and C."""
    settings = parse_assignments(assignments)
    with _prepare_benchmark() as (device, temporary_directory):
        _print_header(
            "Workload", "Plain ms", "octseg ms", "Ratio", "Start s (plain / octseg)", "Peak GB (plain / octseg)"
        )
        for name in build_workloads() if "all" in names else names or "ABC":
            workload = build_workloads()[name]
            count = 2 * workload.get_batch_size(device)[1]
            data = write_scans(temporary_directory / name, workload.size, workload.classes, count, count)
            plain = run_in_subprocess(_time_plain, workload, device, time.time(), seconds)
            optimized = run_in_subprocess(time_octseg, workload, device, time.time(), seconds, data, settings)
            _print_row(
                name,
                f"{1000 * plain.step:.1f}",
                f"{1000 * optimized.step:.1f}",
                f"{plain.step / optimized.step:.2f}",
                f"{plain.start:.0f} / {optimized.start:.0f}",
                f"{plain.memory / 1e9:.1f} / {optimized.memory / 1e9:.1f}",
            )


@main.command("predict")
@click.option("--scans", type=int, help="B-scans of 496x512.  [default: 300 on a CPU, 10,000 on a GPU]")
def benchmark_prediction(scans: int | None) -> None:
    """Time prediction with the default backbone, including file I/O."""
    with _prepare_benchmark() as (device, temporary_directory):
        scans = scans or (300 if device == "cpu" else 10_000)
        data = write_scans(temporary_directory / "data", (496, 512), 4, 4, scans - 4)
        run = run_in_subprocess(prediction.make_model, data, temporary_directory / "run", device)
        plain = run_in_subprocess(prediction.time_plain, run, data / "images", temporary_directory / "plain", device)
        optimized = run_in_subprocess(
            prediction.time_octseg, run, data / "images", temporary_directory / "optimized", device
        )
        command = time_command("predict", run, data / "images", "--out", temporary_directory / "command").wall
        _print_header("B-scans", "Plain per s", "octseg per s", "Ratio", "The command, imports included, per s")
        _print_row(
            scans,
            f"{scans / plain:.1f}",
            f"{scans / optimized:.1f}",
            f"{plain / optimized:.2f}",
            f"{scans / command:.1f}",
        )


@main.command("evaluate")
@click.option("--scans", default=[10, 100], multiple=True, help="Masks of 496x512 with 9 classes.")
def benchmark_evaluation(scans: tuple[int, ...]) -> None:
    """Time the evaluation of a directory of masks, beside a loop over MONAI's Dice, HD95 and ASSD."""
    with _prepare_benchmark() as (_, temporary_directory):
        _print_header("B-scans", "MONAI s", "octseg s", "Ratio", "The command, imports included, s")
        for count in scans:
            data, masks = scoring.write_masks(temporary_directory / str(count), count)
            plain, optimized = (
                run_in_subprocess(timer, data, masks) for timer in (scoring.time_plain, scoring.time_octseg)
            )
            command = time_command("evaluate", "--predictions", masks, "--data", data).wall
            _print_row(count, f"{plain:.1f}", f"{optimized:.1f}", f"{plain / optimized:.1f}", f"{command:.1f}")


@main.command("pool")
@click.option("--scans", default=100_000, help="Unlabeled B-scans of the large pool. Each takes about 90 kB of disk.")
@seconds_option
def benchmark_pool(scans: int, seconds: float) -> None:
    """Time a small unlabeled pool, and a large one with a cold and a warm cache."""
    with _prepare_benchmark() as (device, temporary_directory):
        os.environ["OCTSEG_CACHE"] = str(temporary_directory / "cache")
        small, large = (write_scans(temporary_directory / str(n), pool.FILE_SIZE, 4, 16, n) for n in (100, scans))
        _print_header("Unlabeled B-scans", "First step after s", "Step ms", "Anonymous GB")
        for name, data in (("100", small), (f"{scans:,}, first read", large), (f"{scans:,}, cached", large)):
            timing = run_in_subprocess(pool.time_pool, data, device, time.time(), seconds)
            _print_row(name, f"{timing.start:.0f}", f"{1000 * timing.step:.1f}", f"{timing.anonymous / 1e9:.2f}")
