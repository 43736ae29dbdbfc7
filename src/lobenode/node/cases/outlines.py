"""Reads anybody's labels onto a case's CT, and works out what their numbers and names mean."""

import re
from collections.abc import Mapping
from pathlib import Path

import edt
import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from lobenode.dicom_io.headers import Instance
from lobenode.dicom_io.refusal import DeclinedError
from lobenode.dicom_io.regridding import regular_labels
from lobenode.dicom_io.rtstruct import read_roi, roi_names
from lobenode.dicom_io.seg_format import SEG_CLASSES
from lobenode.dicom_io.seg_reading import SegmentCodes, read_seg, segment_codes
from lobenode.dicom_io.stack import Stack
from lobenode.dicom_io.volume import with_geometry
from lobenode.node.cases.listing import Case
from lobenode.node.cases.scans import CaseScan, dicom_outline, images_of
from lobenode.node.volume_files import placed_labels, read_volume_file
from lobenode.pipeline.anatomy import TOTALSEGMENTATOR_LOBES, Lobe, Side
from lobenode.pipeline.outline import Detail, Outline, centres_mm
from lobenode.reports.coding import lobes_coded, lungs_coded
from lobenode.reports.observing import left_out_ml

Meaning = tuple[Detail, int]

MOST_UNOUTLINED_ML = 300

_SIDES_APART_MM = 50
_WIDEST_LUNG_MM = 140  # of its middle four fifths
_MANY_ORGANS = 20
_NUMBERING = "1 left upper, 2 left lower, 3 right upper, 4 right middle and 5 right lower"
_WORDS = {"l": "left", "lt": "left", "r": "right", "rt": "right", "lungs": "lung"}
_WORDS |= {"superior": "upper", "inferior": "lower", "total": "", "both": "", "of": "", "lobe": ""}
_NAMES: dict[frozenset[str], Meaning] = {
    frozenset({"lung"}): (Detail.LUNGS, 1),
    **{frozenset({"lung", side}): (Detail.SIDES, side.lobes[0]) for side in Side},
    **{frozenset({lobe.name.lower()}): (Detail.LOBES, lobe) for lobe in Lobe},
    **{
        frozenset(name.split("_")) - {"lung", "lobe"}: (Detail.LOBES, lobe)
        for lobe, (_, name) in TOTALSEGMENTATOR_LOBES.items()
    },
    frozenset({"middle"}): (Detail.LOBES, Lobe.RML),
}


def read_reference(case: Case, scan: CaseScan) -> Outline:
    if case.reference is None:
        raise DeclinedError("It has no reference.")
    outline = read_outline(case.reference, scan)
    if case.tumour is None:
        return outline
    if isinstance(case.tumour, Path):
        tumour = placed_labels(read_volume_file(case.tumour) > 0, scan.ct)
    else:
        tumour = _named_roi(case.reference, case.tumour, scan)
    return Outline(_with_nearest(outline.labels, tumour), outline.detail)


def read_outline(path: Path, scan: CaseScan) -> Outline:
    if path.is_dir():
        return _from_folder(path, scan.ct)
    if (drawn := dicom_outline(path)) is None:
        return _from_numbers(read_volume_file(path), scan.ct)
    stack = _stack_of(drawn, scan)
    if drawn.header.SOPClassUID in SEG_CLASSES:
        meanings = {item.number: _coded(item) for item in segment_codes(drawn.header)}
        detail, values = _finest(meanings, path)
        labels = read_seg(drawn, values, stack)
    else:
        meanings = {number: _named(name) for number, name in roi_names(drawn.header).items()}
        detail, values = _finest(meanings, path)
        if len(set(values.values())) < len(values):
            raise DeclinedError(f"{path.name} outlines one part of the lungs twice. Keep one.")
        labels = np.zeros(stack.size[::-1], np.uint8)
        for number, value in values.items():
            labels[read_roi(drawn.header, number, stack)] = value
    return Outline(_regular(labels, stack), detail)


def _from_folder(folder: Path, ct: sitk.Image) -> Outline:
    """One mask for each lobe, as TotalSegmentator and its dataset have them."""
    labels = sitk.Image(ct.GetSize(), sitk.sitkUInt8)
    labels.CopyInformation(ct)
    for lobe, (_, name) in TOTALSEGMENTATOR_LOBES.items():
        if not (path := folder / f"{name}.nii.gz").exists():
            raise DeclinedError(f"{folder} has no {path.name}.")
        labels = sitk.Maximum(labels, placed_labels(read_volume_file(path) > 0, ct) * int(lobe))
    return Outline(labels, Detail.LOBES)


def _from_numbers(given: sitk.Image, ct: sitk.Image) -> Outline:
    given = sitk.Clamp(given, sitk.sitkUInt16)
    centres = centres_mm(given)
    theirs = {number: int(lobe) for lobe, (number, _) in TOTALSEGMENTATOR_LOBES.items()}
    apart = len(centres) == 2 and np.ptp([x for x, _, _ in centres.values()]) > _SIDES_APART_MM
    shared = len(centres.keys() & theirs.keys())
    if shared > 1 and (shared in (len(centres), len(Lobe)) or len(centres) > _MANY_ORGANS):
        detail, numbers = Detail.LOBES, theirs
    elif len(centres) == 1:
        detail, numbers = Detail.LUNGS, dict.fromkeys(centres, 1)
    elif apart:  # tools number the sides either way round
        right, left = sorted(centres, key=lambda number: centres[number][0])
        detail, numbers = Detail.SIDES, {left: int(Lobe.LUL), right: int(Lobe.RUL)}
    elif max(centres, default=0) <= max(Lobe):
        detail, numbers = Detail.LOBES, {number: number for number in centres}
    else:
        raise DeclinedError(f"The labels' numbers are not known. Make them {_NUMBERING}.")
    renumbered = sitk.ChangeLabel(given, dict.fromkeys(centres, 0) | numbers)
    labels = placed_labels(sitk.Clamp(renumbered, sitk.sitkUInt8), ct)
    if detail is not Detail.LUNGS and len(centres) == 2:
        _require_no_lesion(labels)
    if detail is Detail.LOBES:
        _require_lobes_in_order(labels)
    return Outline(labels, detail)


def _require_no_lesion(labels: sitk.Image) -> None:
    """Of two labels, one may be both lungs and the other something in them."""
    upright = sitk.DICOMOrient(labels, "LPS")
    voxels, x_mm = sitk.GetArrayViewFromImage(upright), upright.GetSpacing()[0]
    for value in centres_mm(labels):
        columns = np.count_nonzero(voxels == value, (0, 1))
        low, high = np.searchsorted(columns.cumsum() / columns.sum(), (0.1, 0.9))
        if (high - low) * x_mm > _WIDEST_LUNG_MM:
            raise DeclinedError("One of two labels covers both lungs. Give the lungs alone.")


def _require_lobes_in_order(labels: sitk.Image) -> None:
    centres = centres_mm(labels)
    left, right = ([centres[n] for n in side.lobes if n in centres] for side in Side)
    crossed = left and right and min(c[0] for c in left) < max(c[0] for c in right)
    upturned = any(len(lobes) > 1 and lobes[0][2] < lobes[-1][2] for lobes in (left, right))
    middle, lower = (centres.get(lobe) for lobe in (Lobe.RML, Lobe.RLL))
    if crossed or upturned or (middle and lower and middle[1] > lower[1]):
        raise DeclinedError(f"The lobes do not lie where their numbers say: {_NUMBERING}.")


def _coded(segment: SegmentCodes) -> Meaning | None:
    if len(lobes := lobes_coded(segment.kind, segment.modifiers)) == 1:
        return Detail.LOBES, lobes[0]
    if len(sides := lungs_coded(segment.kind, segment.modifiers)) == 1:
        return Detail.SIDES, sides[0].lobes[0]
    return _named(segment.label) or ((Detail.LUNGS, 1) if sides else None)


def _named(name: str) -> Meaning | None:
    """Lung_L, LeftLung, Lt lung, RUL, lung_upper_lobe_left and the like; not Lungs-GTV."""
    spelt = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", name)
    words = {_WORDS.get(word, word) for word in map(str.lower, spelt)} - {""}
    return _NAMES.get(frozenset(words)) or _NAMES.get(frozenset(words - {"lung"}))


def _finest(meanings: Mapping[int, Meaning | None], path: Path) -> tuple[Detail, dict[int, int]]:
    known = {number: meaning for number, meaning in meanings.items() if meaning}
    if not known:
        raise DeclinedError(f"Nothing in {path.name} is coded or named as a lung or a lobe.")
    lobes = {value for detail, value in known.values() if detail is Detail.LOBES}
    details = {detail for detail, _ in known.values()}
    if len(details) > 1 and len(lobes) < len(Lobe):  # as when only the lobe to be treated is drawn
        details.discard(Detail.LOBES)
    finest = max(details)
    return finest, {n: int(value) for n, (detail, value) in known.items() if detail is finest}


def _stack_of(drawn: Instance, scan: CaseScan) -> Stack:
    if scan.stack is None:
        raise DeclinedError("A SEG or RTSTRUCT belongs to DICOM images. Give the study as the CT.")
    named = images_of(drawn)
    if named and not named & {item.uid for item in scan.stack.slices}:
        raise DeclinedError(f"{drawn.path.name} is drawn on other images than this CT's.")
    return scan.stack


def _regular(labels: NDArray[np.uint8], stack: Stack) -> sitk.Image:
    return regular_labels(with_geometry(sitk.GetImageFromArray(labels), stack), stack)


def _named_roi(reference: Path, name: str, scan: CaseScan) -> sitk.Image:
    drawn = dicom_outline(reference)
    names = roi_names(drawn.header) if drawn else {}
    numbers = [number for number, own in names.items() if own.lower() == name.lower()]
    if drawn is None or not numbers:
        raise DeclinedError(f"The tumour '{name}' is neither a file nor an ROI of the reference.")
    stack = _stack_of(drawn, scan)
    return _regular(read_roi(drawn.header, numbers[0], stack).view(np.uint8), stack)


def with_sides_of(reference: Outline, lungs: Outline) -> Outline:
    """Gives each voxel of a mask without sides to the reference's nearer lung."""
    nearest = _with_nearest(reference.at(Detail.SIDES), lungs.labels)
    return Outline(sitk.Mask(nearest, lungs.labels), Detail.SIDES)


def unoutlined_ml(ct: sitk.Image, found: sitk.Image, outline: sitk.Image) -> float:
    """Of the aerated lung in `found`, what the outline leaves out."""
    return left_out_ml(ct, found, outline, tuple(Lobe))[0]


def _with_nearest(lungs: sitk.Image, mask: sitk.Image) -> sitk.Image:
    labels = sitk.GetArrayFromImage(lungs)
    added = (sitk.GetArrayViewFromImage(mask) > 0) & (labels == 0)
    values = list(centres_mm(lungs))
    if values and added.any():
        spacing_mm = lungs.GetSpacing()[::-1]
        away_mm = [edt.edt(labels != value, anisotropy=spacing_mm)[added] for value in values]
        labels[added] = np.take(values, np.argmin(away_mm, 0))
    image = sitk.GetImageFromArray(labels)
    image.CopyInformation(lungs)
    return image
