"""The input and output paths of `predict`, resolved and validated before any file is written."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from octseg.core.data.description import DatasetDescription, read_description
from octseg.core.data.index.layout import is_image_directory
from octseg.core.data.index.pairing import BOUNDARIES_DIRECTORY, SOURCES_DIRECTORY, UNCERTAINTY_DIRECTORY, index_by_stem
from octseg.core.data.problems import Problems
from octseg.core.data.scans.images import IMAGE_SUFFIXES, PICTURE_SUFFIXES
from octseg.core.data.scans.readers import ReaderRegistry, match_suffix
from octseg.core.runtime.storage import require_absent
from octseg.errors import OctsegError, join_truncated

PNG_SUFFIX, NIFTI_SUFFIX = ".png", ".nii.gz"
MASK_SUBDIRECTORY = ""
"""Empty, because masks are written directly to the output directory."""
LARGE_FILE_BYTES = 2**23
DATASET_SEARCH_DEPTH = 4
"""The number of path levels, starting with the input itself, that are searched for its dataset's image directory."""


@dataclass(frozen=True)
class PredictionJob:
    input_path: Path
    """A scan file, or a directory of B-scans."""
    stem: str
    description: DatasetDescription

    @property
    def is_image(self) -> bool:
        return self.input_path.name.lower().endswith(IMAGE_SUFFIXES)

    @property
    def is_large(self) -> bool:
        """Whether only a few such inputs should be in memory at once."""
        return not self.is_image or self.input_path.stat().st_size >= LARGE_FILE_BYTES

    @property
    def possible_suffixes(self) -> list[str]:
        """The suffixes that the mask may have. For most formats, the actual one is only known after reading."""
        return [PNG_SUFFIX] if self.input_path.name.lower().endswith(PICTURE_SUFFIXES) else [PNG_SUFFIX, NIFTI_SUFFIX]


@dataclass(frozen=True)
class OutputLayout:
    directory: Path
    save_uncertainty: bool
    save_boundaries: bool
    save_scans: bool
    overwrite: bool

    def get_paths(self, stem: str, suffix: str) -> dict[str, Path]:
        """Return a scan's output paths, keyed by subdirectory."""
        suffixes = {MASK_SUBDIRECTORY: suffix}
        if self.save_uncertainty:
            suffixes[UNCERTAINTY_DIRECTORY] = suffix
        if self.save_scans:
            suffixes[SOURCES_DIRECTORY] = suffix
        if self.save_boundaries:
            suffixes[BOUNDARIES_DIRECTORY] = ".csv"
        return {
            subdirectory: self.directory / subdirectory / f"{stem}{file_suffix}"
            for subdirectory, file_suffix in suffixes.items()
        }

    def require_no_conflicts(self, jobs: Sequence[PredictionJob]) -> None:
        """Raise if an output of `jobs` would replace an input, or any existing file unless `overwrite` is set."""
        planned_paths = (self.get_paths(job.stem, suffix) for job in jobs for suffix in job.possible_suffixes)
        existing_paths = [path for paths in planned_paths for path in paths.values() if path.exists()]
        if not existing_paths:
            return
        if conflicts := {path.resolve() for path in existing_paths} & {job.input_path.resolve() for job in jobs}:
            raise OctsegError(
                f"The masks would overwrite the input scans ({join_truncated(sorted(conflicts))}). Change --out."
            )
        require_absent(existing_paths, self.overwrite)


def find_jobs(
    input_paths: Sequence[Path], output_directory: Path, readers: ReaderRegistry, volumes: bool | None
) -> list[PredictionJob]:
    """Return one job per scan file or directory of B-scans, each with a unique stem in `output_directory`."""
    if output_directory.is_file():
        raise OctsegError(f"--out {output_directory} is a file. Specify a directory.")
    job_by_stem: dict[str, PredictionJob] = {}
    for path in input_paths:
        if not path.exists():
            raise OctsegError(f"There is no file or directory {path}.")
        if path.is_dir() and output_directory.resolve().is_relative_to(path.resolve()):
            raise OctsegError(
                f"--out {output_directory} is inside the input directory {path}, so masks would be read as scans. "
                "Change --out."
            )
        for job in _find_directory_jobs(path, readers, volumes) if path.is_dir() else [_build_file_job(path, readers)]:
            existing_job = job_by_stem.setdefault(job.stem, job)
            if existing_job is not job and not existing_job.input_path.samefile(job.input_path):
                raise OctsegError(
                    f"{existing_job.input_path} and {job.input_path} would both be written to "
                    f"{output_directory / job.stem}. Specify their common parent directory instead."
                )
    return list(job_by_stem.values())


def _build_file_job(path: Path, readers: ReaderRegistry) -> PredictionJob:
    suffix = match_suffix(path, readers.by_suffix) or path.suffix
    return PredictionJob(path, path.name[: len(path.name) - len(suffix)], _find_dataset_description(path))


def _find_directory_jobs(directory: Path, readers: ReaderRegistry, volumes: bool | None) -> Iterator[PredictionJob]:
    description, problems = _find_dataset_description(directory), Problems()
    files = index_by_stem(readers.find_scans(directory), directory, readers.by_suffix, problems)
    problems.raise_if_any()
    if not files:
        raise OctsegError(f"{directory} contains no scans ({', '.join(readers.by_suffix)}).")
    volume_stems: dict[Path, str] = {}
    for stem_parts, file in files.items():
        is_in_volume = volumes if volumes is not None else description.volumes and not is_image_directory(file.parent)
        if is_in_volume and file.name.lower().endswith((*IMAGE_SUFFIXES, ".dcm", ".dicom")):
            volume_stems[file.parent] = "/".join(stem_parts[:-1]) or directory.resolve().name
        else:
            yield PredictionJob(file, "/".join(stem_parts), description)
    for volume_directory, stem in volume_stems.items():
        yield PredictionJob(volume_directory, stem, description)


def _find_dataset_description(path: Path) -> DatasetDescription:
    """Read `dataset.toml` from the directory of `path`, or else from the dataset whose image directory contains it."""
    path = path.absolute()
    ancestors = [path, *path.parents][:DATASET_SEARCH_DEPTH]
    dataset_roots = [ancestor.parent for ancestor in ancestors if is_image_directory(ancestor)]
    for directory in [path if path.is_dir() else path.parent, *dataset_roots]:
        if (description := read_description(directory)) != DatasetDescription():
            return description
    return DatasetDescription()
