"""Console output: tables on stdout, and progress on stderr (a bar on a terminal, otherwise plain lines)."""

import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.table import Table

from octseg.cli.rank import is_rank_zero
from octseg.core.runtime.progress import Progress, ProgressCallback

PRINT_INTERVAL_SECONDS = 10
METRIC_FORMATS = {"loss": "loss {:.3f}", "dice": "val Dice {:.3f}", "kept": "kept {:.0%}"}


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(title=title or None, title_justify="left", title_style="bold", box=None, pad_edge=False)
    for column_name in header:
        table.add_column(column_name, overflow="fold")
    for row in rows:
        table.add_row(*row)
    console = Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 200)
    with console.capture() as capture:
        console.print(table)
    print("\n".join(line.rstrip() for line in capture.get().splitlines()), end="\n\n")


@contextmanager
def show_progress() -> Iterator[ProgressCallback]:
    if not (is_rank_zero() and sys.stderr.isatty()):
        yield LineProgressPrinter() if is_rank_zero() else None
        return
    from rich import progress as rich_progress

    columns = (
        rich_progress.TextColumn("{task.description}"),
        rich_progress.BarColumn(bar_width=None),
        rich_progress.MofNCompleteColumn(),
        rich_progress.TimeRemainingColumn(compact=True),
        rich_progress.TextColumn("left  {task.fields[metrics]}"),
    )
    with rich_progress.Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4) as bar:

        def update_bar(progress: Progress) -> None:
            if not bar.tasks or bar.tasks[0].description != progress.task:
                for task_id in bar.task_ids:
                    bar.remove_task(task_id)
                bar.add_task(progress.task, total=progress.total, completed=progress.done, metrics="")
            bar.update(bar.task_ids[0], completed=progress.done, metrics=_format_metrics(progress))

        yield update_bar


class LineProgressPrinter:
    """Prints one line every `PRINT_INTERVAL_SECONDS`, and one at the end of a task that reports metrics."""

    def __init__(self) -> None:
        self._last_progress, self._last_time = Progress("", 0, 0), 0.0

    def __call__(self, progress: Progress) -> None:
        now = time.monotonic()
        if progress.task != self._last_progress.task:
            self._last_progress, self._last_time = progress, now
        elapsed_seconds = now - self._last_time
        if elapsed_seconds >= PRINT_INTERVAL_SECONDS or (progress.done == progress.total and progress.figures):
            # Use only the latest interval, because the step time differs between stages.
            step_seconds = elapsed_seconds / max(1, progress.done - self._last_progress.done)
            remaining_time = timedelta(seconds=round(step_seconds * (progress.total - progress.done)))
            metrics = _format_metrics(progress)
            line = f"{progress.task} {progress.done}/{progress.total}  {remaining_time} left  {metrics}"
            print(line.rstrip(), file=sys.stderr, flush=True)
            self._last_progress, self._last_time = progress, now


def _format_metrics(progress: Progress) -> str:
    metrics = progress.figures
    return "  ".join(template.format(metrics[name]) for name, template in METRIC_FORMATS.items() if name in metrics)
