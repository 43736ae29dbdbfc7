"""What `analyze` and `batch` leave in a study's folder."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from lobenode.node.output_style import Output

if TYPE_CHECKING:
    from lobenode.node.analysis import Results

REPORT = "report.json"

_NAMES = (
    REPORT,
    "report.pdf",
    "lobes.nii.gz",
    "airways.nii.gz",
    *(f"dicom/{output}.dcm" for output in Output),
)


def result_files(results: "Results") -> dict[str, bytes]:
    import SimpleITK as sitk

    files = {"report.pdf": results.document.pdf}
    with tempfile.TemporaryDirectory(prefix="lobenode-") as folder:
        for name, image in (("lobes.nii.gz", results.lobes), ("airways.nii.gz", results.airways)):
            if image is not None:
                sitk.WriteImage(image, Path(folder, name))
                files[name] = Path(folder, name).read_bytes()
    for objects in results.objects.values():
        files |= {f"dicom/{item.name}.dcm": item.content for item in objects}
    return files | {REPORT: (results.report.model_dump_json(indent=2) + "\n").encode()}


def write_files(files: Mapping[str, bytes], folder: Path) -> None:
    """report.json goes first and comes last, so that it never stands beside another's files."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in _NAMES:
        (folder / name).unlink(missing_ok=True)
    for name in sorted(files, key=REPORT.__eq__):
        (folder / name).parent.mkdir(exist_ok=True)
        partial = folder / f"{name}.partial"
        partial.write_bytes(files[name])
        partial.replace(folder / name)
