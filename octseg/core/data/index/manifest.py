"""Read a manifest: a CSV file with the column `image`, and optionally `mask`, `patient`, `split` and `bscan`."""

import csv
import io
import logging
import re
from difflib import get_close_matches
from os.path import exists, isfile  # pathlib raises on a name that is too long
from pathlib import Path, PureWindowsPath

from octseg.core.data.entries import SPLITS, Entry
from octseg.core.data.file_names import fold_name
from octseg.core.data.problems import Problems
from octseg.core.data.scans.images import PICTURE_SUFFIXES
from octseg.errors import OctsegError, join_truncated

log = logging.getLogger("octseg")
COLUMNS = ("image", "mask", "patient", "split", "bscan")
COLUMN_SYNONYM_PATTERNS = {
    "mask": r"^(labels?|seg(mentation)?|annotation|gt)([ _]?(path|file))?$",
    "patient": r"subject|participant|person|^(pid|mrn|pat|case)([ _]?(id|no|number))?$",
    "split": r"^(sub)?set$|partition",
}


def is_manifest(path: Path) -> bool:
    try:
        _read_table(path, errors="replace")
    except OctsegError:
        return False
    return True


def read_manifest(path: Path, problems: Problems) -> list[Entry]:
    header, rows = _read_table(path)
    _validate_header(path, header, [cells for _, cells in rows])
    if unused_columns := [column for column in header if column and column not in COLUMNS]:
        log.info("These columns of %s are not used: %s.", path, join_truncated(unused_columns))
    resolver = _PathResolver(path.parent)
    entries = []
    first_lines: dict[tuple[Path, int | None], int] = {}
    for line, cells in rows:
        if [cell.lower() for cell in cells] == header:  # concatenated tables repeat the header
            continue
        try:
            entry = _parse_row(header, cells, resolver)
        except OctsegError as error:
            problems.add_problem(f"{path}, line {line}: {error}.")
            continue
        first_line = first_lines.setdefault((entry.image, entry.bscan if entry.is_single_bscan else None), line)
        if first_line == line:
            entries.append(entry)
        else:
            problems.add_problem(f"{path}, line {line}: {entry.name} is already on line {first_line}.")
    return entries


def _parse_row(header: list[str], cells: list[str], resolver: _PathResolver) -> Entry:
    """Convert `cells` to an entry. Error messages are clauses, which the caller prefixes with the file and line."""
    row = dict.fromkeys(COLUMNS, "") | dict(zip(header, cells, strict=False))
    image_name, mask_name = resolver.resolve_path(row["image"]), resolver.resolve_path(row["mask"])
    if not image_name:
        raise OctsegError("the 'image' cell is empty")
    if any(cells[len(header) :]):
        raise OctsegError("there are more cells than columns")
    image = resolver.directory / image_name
    mask = resolver.directory / mask_name if mask_name else None
    if not exists(image):  # noqa: PTH110
        raise OctsegError(f"there is no file {image}")
    if mask and not isfile(mask):  # noqa: PTH113
        raise OctsegError(f"there is no file {mask}")
    split = row["split"].lower()
    if split and split not in SPLITS:
        raise OctsegError(f"the split '{row['split']}' is not train, val or test")
    # For a 2-D image, or a row without a mask, `bscan` is only informational and is ignored.
    bscan = row["bscan"].removesuffix(".0") if mask and not image_name.lower().endswith(PICTURE_SUFFIXES) else ""
    if not re.fullmatch("[0-9]{0,6}", bscan):
        raise OctsegError(f"the bscan '{bscan}' is not an integer index, counted from 0")
    return Entry(
        image_name, image, mask, row["patient"] or None, SPLITS.get(split), int(bscan or 0), is_single_bscan=bool(bscan)
    )


class _PathResolver:
    """Resolves paths written on another system: backslashes, a drive, or a different case or Unicode normalization."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.child_names: dict[Path, dict[str, list[str]]] = {}
        """The children of each visited directory, by their case-folded name."""
        self.original_prefix: str | None = None
        """The case-folded path of `directory` on the system that wrote the manifest."""

    def resolve_path(self, raw_path: str) -> str:
        name = raw_path.replace("\\", "/")
        if not name or exists(self.directory / name):  # noqa: PTH110
            return name
        components = name.split("/")
        if not PureWindowsPath(raw_path).drive:
            return self._resolve_components(components) or name
        for start in range(1, len(components)):  # the first path that resolves fixes the prefix for all later paths
            prefix = fold_name("/".join(components[:start]))
            if self.original_prefix in (None, prefix) and (resolved := self._resolve_components(components[start:])):
                self.original_prefix = prefix
                return resolved
        return name

    def _resolve_components(self, components: list[str]) -> str | None:
        path = self.directory
        for component in components:
            if path not in self.child_names:
                self.child_names[path] = {".": ["."], "..": [".."]}
                for child in path.iterdir() if path.is_dir() else ():
                    self.child_names[path].setdefault(fold_name(child.name), []).append(child.name)
            if len(names := self.child_names[path].get(fold_name(component), [])) != 1:
                return None
            path /= names[0]
        return path.relative_to(self.directory).as_posix()


def _read_table(path: Path, errors: str = "strict") -> tuple[list[str], list[tuple[int, list[str]]]]:
    """Return the header (the first row with an `image` cell), and (line number, cells) of the non-blank rows below."""
    try:
        text = path.read_text("utf-8-sig", errors)
        for delimiter in ",;\t":
            reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            rows = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
            for _, cells in rows:
                if "image" in (header := [cell.lower() for cell in cells]):
                    return header, [row for row in rows if any(row[1])]
    except (OSError, UnicodeError, csv.Error) as error:
        raise OctsegError(f"Cannot read {path} as a manifest. Save it as CSV UTF-8. ({error})") from error
    raise OctsegError(f"{path} has no 'image' column. A manifest's columns are {', '.join(COLUMNS)}.")


def _validate_header(path: Path, header: list[str], rows: list[list[str]]) -> None:
    """Reject duplicate columns, and extra columns that resemble a missing one of `COLUMNS`.

    Other extra columns are allowed. Ignoring a misnamed `patient` or `split` column would leak data between splits.
    """
    for index, column in enumerate(header):
        if column in COLUMNS:
            if header.count(column) > 1:
                raise OctsegError(f"{path} has two '{column}' columns.")
            continue
        values = {cells[index].lower() for cells in rows if index < len(cells)} - {""}
        for name in _find_similar_columns(column, values):
            if name not in header:
                raise OctsegError(f"{path} has a column '{column}' but no '{name}'. Rename it, or add '{name}'.")


def _find_similar_columns(column: str, values: set[str]) -> list[str]:
    """Return the names in `COLUMNS` that the extra `column` resembles by its name or its `values`."""
    candidates = [name for name in COLUMNS if name != "bscan"]
    names = [name for name in candidates if name in column] or get_close_matches(column, candidates, 1, 0.75)
    names += [name for name, pattern in COLUMN_SYNONYM_PATTERNS.items() if re.search(pattern, column)]
    if values and values <= SPLITS.keys():
        names.append("split")
    return names
