"""Lists the cases of a table, or of a folder with one subfolder for each."""

import csv
import io
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lobenode.node.config_section import ConfigError

_MAX_BYTES = 20 * 2**20
_SEPARATORS = ",;\t"
_NAME_COLUMNS = ("case", "image_id")  # the second is the TotalSegmentator dataset's
_HEADINGS = re.compile(
    rf"^(.*[,;\t])?[ \"]*({'|'.join(_NAME_COLUMNS)})[ \"]*([,;\t]|$)", re.I | re.M
)
_TABLES = ("cases.csv", "meta.csv")
_VOLUMES = (".nii.gz", ".nii", ".nrrd")
_OUTLINES = (*_VOLUMES, ".dcm", "")


@dataclass(frozen=True, slots=True, kw_only=True)
class Case:
    name: str
    ct: Sequence[Path]
    """A volume file; or a study's folder, zip or files."""
    reference: Path | None = None
    tumour: Path | str | None = None
    """A mask, or the name of an ROI of the reference, that belongs to the nearest lung."""
    columns: Mapping[str, str] = field(default_factory=dict)


def list_cases(source: Path, split: str | None = None) -> list[Case]:
    """With `split`, and a column of that name, only the cases that have that value."""
    if (table := table_of(source)) is None:
        names = sorted(p.name for p in source.iterdir() if p.is_dir() and p.name[0] != ".")
        return [_case(source, {"case": name}) for name in names]
    rows = _rows(table)
    if split and "split" in rows[0]:
        splits = sorted({row["split"].lower() for row in rows})
        if not (rows := [row for row in rows if row["split"].lower() == split.lower()]):
            raise ConfigError(f"{table} has no split '{split}', only {', '.join(splits[:9])}.")
    return [_case(table.parent, row) for row in rows]


def table_of(source: Path) -> Path | None:
    return source if source.is_file() else _first(source, _TABLES, ("",))


def mask_of(case: Case, folder: Path) -> Path | None:
    """CASE.nii.gz and the like, or what `batch` or TotalSegmentator leaves in the folder CASE."""
    own = _first(folder / case.name, ("lobes", "segmentations"), _OUTLINES)
    return own or _first(folder, (case.name,), _OUTLINES)


def _case(root: Path, row: Mapping[str, str]) -> Case:
    def given(column: str) -> Path | None:
        return root / row[column].replace("\\", "/") if row.get(column) else None

    folder = root / row["case"]
    tumour = given("tumour") or _first(folder, ("tumour",), _VOLUMES)
    ct = given("ct") or _first(folder, ("ct",), (*_VOLUMES, ".zip", "")) or folder
    found = _first(folder, ("lobes", "lungs", "reference", "segmentations"), _OUTLINES)
    return Case(
        name=row["case"],
        ct=[ct],
        reference=given("reference") or found,
        tumour=row["tumour"] if tumour and not tumour.exists() else tumour,
        columns={k: v for k, v in row.items() if k not in ("case", "ct", "reference", "tumour")},
    )


def _first(folder: Path, stems: Sequence[str], suffixes: Sequence[str]) -> Path | None:
    paths = (folder / f"{stem}{suffix}" for stem in stems for suffix in suffixes)
    return next(filter(Path.exists, paths), None)


def _rows(table: Path) -> list[dict[str, str]]:
    if table.stat().st_size > _MAX_BYTES:
        raise ConfigError(f"{table} is over 20 MiB, too large for a table of cases.")
    try:
        content = table.read_text(encoding="utf-8-sig")
        content = content[found.start() if (found := _HEADINGS.search(content)) else 0 :]
        separator = max(_SEPARATORS, key=content.partition("\n")[0].count)
        reader = csv.reader(io.StringIO(content), delimiter=separator, skipinitialspace=True)
        lines = [[cell.strip() for cell in line] for line in reader if any(map(str.strip, line))]
    except (UnicodeDecodeError, csv.Error):
        raise ConfigError(f"{table} cannot be read. Save it as CSV UTF-8.") from None
    spellings = dict.fromkeys(_NAME_COLUMNS, "case") | {"tumor": "tumour"}
    headings = [spellings.get(cell.lower(), cell.lower()) for cell in lines[0]] if lines else []
    if "case" not in headings or len(lines) < 2:
        raise ConfigError(
            f"{table} needs a row of headings with a column `case`, and rows below it."
        )
    if any(any(line[len(headings) :]) for line in lines):
        raise ConfigError(f"{table} has a row with more cells than headings. Check its quotes.")
    rows = [
        {key: cell for key, cell in zip(headings, line + [""] * len(headings), strict=False) if key}
        for line in lines[1:]
    ]
    for kind, names in (("column", filter(None, headings)), ("case", [r["case"] for r in rows])):
        [(name, count)] = Counter(names).most_common(1)
        if count > 1:
            raise ConfigError(f"{table} has the {kind} '{name}' {count} times. Keep one.")
    if not all(row["case"] for row in rows):
        raise ConfigError(f"{table} has a row without a case name.")
    return rows
