"""Progress callbacks for long-running jobs. Text messages use the `octseg` logger instead."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Progress:
    """A progress update: `done` of the `total` units of `task` are complete."""

    task: str
    done: int
    total: int
    figures: Mapping[str, float] = field(default_factory=dict)
    """The latest metrics: `loss`, `kept` and `dice` during training."""


type ProgressCallback = Callable[[Progress], None] | None


def track_progress[T](items: Iterable[T], total: int, task: str, progress: ProgressCallback) -> Iterator[T]:
    for item_count, item in enumerate(items, 1):
        if progress:
            progress(Progress(task, item_count, total))
        yield item
