"""Reads a case's CT: of a DICOM study, the series that its reference is drawn on."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import SimpleITK as sitk
from pydicom import uid

from lobenode.dicom_io.headers import Instance, read_series
from lobenode.dicom_io.refusal import DeclinedError
from lobenode.dicom_io.regridding import regular_volume
from lobenode.dicom_io.rtstruct import contoured_images
from lobenode.dicom_io.seg_format import SEG_CLASSES
from lobenode.dicom_io.seg_reading import referenced_instances
from lobenode.dicom_io.selection import Patterns, rank_series
from lobenode.dicom_io.stack import Stack
from lobenode.dicom_io.volume import read_volume
from lobenode.node.cases.listing import Case
from lobenode.node.study_files import is_volume_file, study_files
from lobenode.node.volume_files import read_volume_file


@dataclass(frozen=True, slots=True)
class CaseScan:
    ct: sitk.Image
    """On a regular grid."""
    stack: Stack | None = None


def read_scan(case: Case, patterns: Patterns) -> CaseScan:
    if missing := [path for path in (*case.ct, case.reference) if path and not path.exists()]:
        raise DeclinedError(f"{missing[0]} is not there.")
    if case.ct and is_volume_file(case.ct[0]):
        return CaseScan(read_volume_file(case.ct[0]))
    with ExitStack() as opened:
        paths = [path for source in case.ct for path in opened.enter_context(study_files(source))]
        candidates = rank_series(read_series(paths), patterns)
        if not (stacks := [stack for candidate in candidates for stack in candidate.stacks]):
            raise DeclinedError(f"No series can be analysed. {candidates[0].reason}")
        drawn = case.reference and dicom_outline(case.reference)
        named = images_of(drawn) if drawn else set()
        stack = max(stacks, key=lambda s: len(named & {item.uid for item in s.slices}))
        ct, stack = read_volume(stack)
    return CaseScan(regular_volume(ct, stack), stack)


def dicom_outline(path: Path) -> Instance | None:
    """None for a volume file, or a folder of them."""
    if path.is_dir() or is_volume_file(path):
        return None
    [outline] = read_series([path])[0].instances
    if outline.header.SOPClassUID not in (*SEG_CLASSES, uid.RTStructureSetStorage):
        raise DeclinedError(f"{path.name} is no DICOM Segmentation, RTSTRUCT, NIfTI or NRRD file.")
    return outline


def images_of(outline: Instance) -> set[str]:
    return referenced_instances(outline.header) | contoured_images(outline.header)
