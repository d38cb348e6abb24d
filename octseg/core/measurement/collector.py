"""Read the segmentations of all jobs. Masks are deferred until the classes of their whole group are resolved."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

from octseg.core.data.description import DatasetDescription
from octseg.core.data.entries import Entry
from octseg.core.data.labels.class_discovery import find_classes
from octseg.core.data.labels.classes import ClassMap
from octseg.core.data.labels.label_schema import LabelSchema, read_label_schema
from octseg.core.data.labels.sparse import filter_labeled_masks
from octseg.core.data.labels.statistics import MaskStatistics, compute_label_statistics, resolve_layer_names
from octseg.core.data.scans.readers import ReaderRegistry
from octseg.core.measurement.inputs import MeasurementJob
from octseg.core.measurement.layer_detection import build_label_schema
from octseg.core.measurement.segmentation import Segmentation, read_segmentations
from octseg.core.runtime.progress import ProgressCallback, track_progress
from octseg.errors import OctsegError

type LoadedSegmentation = tuple[MeasurementJob, Segmentation, LabelSchema | None]
"""The label schema is None for a segmentation that consists of boundaries."""


@dataclass
class _JobGroup:
    """Jobs whose masks have one label schema."""

    stored_schema: LabelSchema | None
    jobs: list[MeasurementJob] = field(default_factory=list)
    statistics: list[MaskStatistics] = field(default_factory=list)


class SegmentationCollector:
    def __init__(self, readers: ReaderRegistry, explicit_description: DatasetDescription | None) -> None:
        """The classes and layers of `explicit_description` override those stored in predictions."""
        self.readers, self.explicit_description = readers, explicit_description
        self.failures: dict[Path, str] = {}
        self._jobs_by_path: dict[Path, MeasurementJob] = {}
        self._read_cached = lru_cache(1)(
            lambda path, declared_codes: read_segmentations(self._jobs_by_path[path], readers, declared_codes)
        )

    @contextmanager
    def record_failures(self, *jobs: MeasurementJob) -> Iterator[None]:
        """Suppress an `OctsegError` raised in the block, and store its message in `failures` for each of `jobs`."""
        try:
            yield
        except OctsegError as error:
            self.failures |= {job.path: str(error) for job in jobs}

    def load_segmentations(
        self, jobs: Sequence[MeasurementJob], progress: ProgressCallback
    ) -> Iterator[LoadedSegmentation]:
        """Yield the boundary segmentations as they are read, and then the masks, group by group."""
        self._jobs_by_path = {job.path: job for job in jobs}
        groups: dict[object, _JobGroup] = {}
        for job in track_progress(jobs, len(jobs), "Reading", progress):
            with self.record_failures(job):
                overrides_classes = self.explicit_description and self.explicit_description.classes
                stored_schema = None if overrides_classes else read_label_schema(job.files[0])
                statistics = []
                if not stored_schema:
                    segmentations = self._read_job(job, None)
                    if not segmentations[0].labels:
                        yield from ((job, segmentation, None) for segmentation in segmentations)
                        continue
                    statistics = compute_label_statistics(
                        segmentations[0].labels, Entry(job.name, job.path, job.path), job.description.declared_codes
                    )
                is_slicer_file = job.path.name.lower().endswith(".seg.nrrd")
                group_key = stored_schema, job.input_directory, repr(job.description), is_slicer_file
                group = groups.setdefault(group_key, _JobGroup(stored_schema))
                group.jobs.append(job)
                group.statistics += statistics
        for group in groups.values():
            with self.record_failures(*group.jobs):
                yield from self._load_group(group, progress)

    def _load_group(self, group: _JobGroup, progress: ProgressCallback) -> Iterator[LoadedSegmentation]:
        description, stored_schema = group.jobs[0].description, group.stored_schema
        classes = stored_schema.classes if stored_schema else find_classes(group.statistics, description)
        labeled_keys = {
            (mask.path, mask.bscan) for mask in filter_labeled_masks(group.statistics, classes, description)
        }
        label_schema = self._resolve_label_schema(group, classes)
        for job in track_progress(group.jobs, len(group.jobs), "Measuring", progress):
            with self.record_failures(job):
                segmentation = self._read_job(job, stored_schema)[0]
                assert segmentation.labels
                masks = {
                    index: mask
                    for index, mask in segmentation.labels.bscans.items()
                    if stored_schema or (job.path, index) in labeled_keys
                }
                yield job, replace(segmentation, labels=replace(segmentation.labels, bscans=masks)), label_schema

    def _resolve_label_schema(self, group: _JobGroup, classes: ClassMap) -> LabelSchema:
        """Resolve the layers by precedence: `explicit_description`, the stored schema, the nearest `dataset.toml`."""
        description, stored_schema = group.jobs[0].description, group.stored_schema
        if not stored_schema:
            declared_layers = resolve_layer_names(group.statistics, description)
        elif stored_schema.layers and not (self.explicit_description and description.layers):
            return stored_schema
        elif self.explicit_description or set(description.layers) <= set(classes.names):
            declared_layers = description.layers
        else:  # the nearest dataset.toml describes a different dataset
            declared_layers = ()
        return build_label_schema(
            classes, declared_layers, group.jobs, lambda job: self._read_job(job, stored_schema)[0]
        )

    def _read_job(self, job: MeasurementJob, stored_schema: LabelSchema | None) -> list[Segmentation]:
        declared_codes = stored_schema.classes.index_by_code if stored_schema else job.description.declared_codes
        return self._read_cached(job.path, tuple(declared_codes))
