"""Find the masks to measure, and resolve the name, `dataset.toml` and scan of each."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from octseg.configs.options import validate_options
from octseg.configs.sources import read_toml
from octseg.core.data.description import DatasetDescription, read_description
from octseg.core.data.file_names import Stem, fold_name
from octseg.core.data.index.layout import MASK_DIRECTORY_PATTERN, find_directory_pairs
from octseg.core.data.index.pairing import (
    AUXILIARY_DIRECTORIES,
    ImageLookup,
    filter_label_files,
    get_label_suffixes,
    get_stem,
)
from octseg.core.data.labels.files import is_single_image
from octseg.core.data.scans.images import find_files
from octseg.core.data.scans.readers import ReaderRegistry
from octseg.errors import OctsegError

log = logging.getLogger("octseg")
TABLE_NAME, MAPS_DIRECTORY_NAME = "measurements.csv", "maps"
"""The outputs of `measure`."""
DESCRIPTION_SEARCH_DEPTH = 4
"""The number of directories that are searched for a `dataset.toml`, from the mask's directory upward."""


@dataclass(frozen=True)
class MeasurementJob:
    path: Path
    """A file, or a directory of B-scans."""
    name: str
    files: tuple[Path, ...]
    description: DatasetDescription
    input_directory: Path | None = None
    """None for a file that was passed directly. Jobs with the same value have the same classes."""
    scan_path: Path | None = None


class JobFinder:
    def __init__(self, readers: ReaderRegistry, description_path: Path | None, volumes: bool | None) -> None:
        self.readers, self.volumes, self.label_suffixes = readers, volumes, get_label_suffixes(readers)
        self.explicit_description = _read_explicit_description(description_path) if description_path else None
        self._description_cache: dict[Path, DatasetDescription] = {}

    def find_jobs(self, input_paths: Sequence[Path], scans_path: Path | None) -> list[MeasurementJob]:
        for path in [*input_paths, *([scans_path] if scans_path else [])]:
            if not path.exists():
                raise OctsegError(f"No such file or directory: {path}.")
        jobs = list({job.path.resolve(): job for path in input_paths for job in self._create_jobs(path)}.values())
        if not jobs:
            raise OctsegError("'masks' is empty. Pass at least one mask file or directory of masks.")
        return _disambiguate_names(self._assign_scans(jobs, scans_path) if scans_path else jobs)

    def _create_jobs(self, path: Path) -> Iterator[MeasurementJob]:
        if not path.is_dir():
            name = get_stem(path, path.parent, self.label_suffixes)[0]
            description = self._find_description(path.parent)
            yield MeasurementJob(path, name if name.strip(".") else path.name, (path,), description)
            return
        files_by_volume: dict[Path, list[Path]] = {}
        for file, stem in self._find_masks(path).items():
            description = self._find_description(file.parent)
            is_declared_volume = description.volumes and not re.fullmatch(
                MASK_DIRECTORY_PATTERN, file.parent.resolve().name.lower()
            )
            if (is_declared_volume if self.volumes is None else self.volumes) and is_single_image(file):
                files_by_volume.setdefault(file.parent, []).append(file)
            else:
                yield MeasurementJob(file, "/".join(stem), (file,), description, path)
        for directory, files in files_by_volume.items():
            name = "/".join(directory.relative_to(path).parts) or path.resolve().name
            yield MeasurementJob(directory, name, tuple(files), self._find_description(directory), path)

    def _find_masks(self, directory: Path) -> dict[Path, Stem]:
        """Return each mask's stem. Exclude dataset images, auxiliary prediction files and previous measurements."""
        files = find_files(directory, self.label_suffixes)
        excluded_directories = [file.with_name(MAPS_DIRECTORY_NAME) for file in files if file.name == TABLE_NAME]
        with suppress(OctsegError):
            excluded_directories += [pair.images for pair in find_directory_pairs(directory) if pair.masks]
        files = [file for file in files if not any(map(file.is_relative_to, excluded_directories))]
        stems = {
            file: get_stem(file, directory, self.label_suffixes) for file in filter_label_files(files, self.readers)
        }
        if not stems:
            raise OctsegError(f"{directory} contains no mask files ({', '.join(dict.fromkeys(self.label_suffixes))}).")
        all_stems = set(stems.values())
        return {file: stem for file, stem in stems.items() if not _is_auxiliary_file(stem, all_stems)}

    def _find_description(self, mask_directory: Path) -> DatasetDescription:
        if self.explicit_description:
            return self.explicit_description
        mask_directory = mask_directory.resolve()
        for directory in [mask_directory, *mask_directory.parents][:DESCRIPTION_SEARCH_DEPTH]:
            if directory not in self._description_cache:
                self._description_cache[directory] = read_description(directory)
                if self._description_cache[directory].model_fields_set:
                    log.info("Using the dataset description in %s.", directory)
            if self._description_cache[directory].model_fields_set:
                return self._description_cache[directory]
        return DatasetDescription()

    def _assign_scans(self, jobs: list[MeasurementJob], scans_path: Path) -> list[MeasurementJob]:
        """Set each job's `scan_path`: to `scans_path` if that is a file, otherwise to the scan with the job's name."""
        if not scans_path.is_dir():
            return [replace(job, scan_path=scans_path) for job in jobs]
        lookup = ImageLookup(
            {get_stem(file, scans_path, self.readers.by_suffix): file for file in self.readers.find_scans(scans_path)}
        )
        paired_jobs = []
        for job in jobs:
            stem = tuple(job.name.split("/"))
            scan_path = None
            if image_stem := lookup.find_image(stem):
                scan_path = lookup.paths_by_stem[image_stem]
            elif directory_stem := lookup.find_directory(stem):
                scan_path = scans_path.joinpath(*directory_stem)
            elif len(jobs) == 1 and (job.path.is_dir() or job.name == scans_path.resolve().name):
                scan_path = scans_path
            else:
                log.warning("--scans %s contains no scan whose name matches %s.", scans_path, job.path)
            paired_jobs.append(replace(job, scan_path=scan_path))
        return paired_jobs


def _is_auxiliary_file(stem: Stem, all_stems: set[Stem]) -> bool:
    """Return whether `predict` wrote `stem` for a mask in `all_stems`. Its output directory may be at any depth."""
    return any(
        part in AUXILIARY_DIRECTORIES and stem[:index] + stem[index + 1 :] in all_stems
        for index, part in enumerate(stem[:-1])
    )


def _read_explicit_description(path: Path) -> DatasetDescription:
    if path.is_file() and path.name.lower() != "dataset.toml":
        return validate_options(DatasetDescription, read_toml(path))
    description = read_description(path.parent if path.is_file() else path)
    if not description.model_fields_set:
        raise OctsegError(f"--dataset {path} must be a non-empty dataset.toml, or a directory that contains one.")
    return description


def _disambiguate_names(jobs: list[MeasurementJob]) -> list[MeasurementJob]:
    """Rename jobs with duplicate names to their paths relative to their common directory, including the suffixes."""
    paths_by_name: dict[str, list[Path]] = {}
    for job in jobs:
        paths_by_name.setdefault(fold_name(job.name), []).append(job.path.resolve())

    def get_unique_name(job: MeasurementJob) -> str:
        if len(paths := paths_by_name[fold_name(job.name)]) == 1:
            return job.name
        return job.path.resolve().relative_to(os.path.commonpath([path.parent for path in paths])).as_posix()

    return [replace(job, name=get_unique_name(job)) for job in jobs]
