"""A site's own cases as training data: labelled by its references, or by a teacher."""

import random
import re
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import SimpleITK as sitk
import torch

from lobenode.dicom_io.refusal import DeclinedError
from lobenode.dicom_io.selection import Patterns
from lobenode.dicom_io.stack import image_axes
from lobenode.node.batch import find_cases
from lobenode.node.cases.listing import Case, list_cases, table_of
from lobenode.node.cases.outlines import MOST_UNOUTLINED_ML, read_reference, unoutlined_ml
from lobenode.node.cases.scans import read_scan
from lobenode.node.cases.trained_on import record_run, scan_hash
from lobenode.node.config_section import ConfigError
from lobenode.node.spool import digest
from lobenode.pipeline.engine import Engine
from lobenode.pipeline.outline import Detail, Outline
from lobenode.pipeline.training.chest import Chest
from lobenode.pipeline.training.given_labels import given_chest
from lobenode.pipeline.training.lung_shapes import lung_shapes
from lobenode.pipeline.training.packing import PackedCorpus

CACHE = "labelled-scans.cache"
"""Below the folder of weights; it holds patients' CT until the run has ended."""

_KEPT_ASIDE = re.compile(r"(^|/)(test(ing)?|val(idation)?|imagesTs)(/|$)", re.IGNORECASE)


def site_corpus(
    data: Path,
    out: Path,
    *,
    helper: Engine,
    teacher: Engine | None,
    patterns: Patterns,
    most: int,
    start: Path,
    say: Callable[[str], None],
) -> PackedCorpus:
    """`helper` adds the airways and the pleural space, which references lack."""
    cases, cache = _cases(data, out), out / CACHE
    if not cases:
        raise ConfigError(f"{data} holds no cases, and no manifest.json.")
    cache.mkdir(mode=0o700, parents=True, exist_ok=True)
    chests: list[Chest] = []
    stamps = [str(start.resolve())]
    for case in random.Random(0).sample(cases, len(cases)):
        path = cache / f"{_stamp(case, helper, teacher)}.pt"
        try:
            if not path.exists():
                chest = _labelled(case, helper, teacher, patterns)
                torch.save(asdict(chest), path.with_suffix(".partial"))
                path.with_suffix(".partial").replace(path)
        except (DeclinedError, OSError) as error:
            say(f"{case.name} is left out. {error}")
            continue
        chest = Chest(**torch.load(path))
        # Scans of other parts of the body teach what is no lung, but a few are enough.
        if chest.lungs.any() or sum(not other.lungs.any() for other in chests) < most // 10:
            chests.append(chest)
            stamps.append(path.stem)
        if len(chests) == most:
            break
    if not any(chest.lungs.any() for chest in chests):
        raise DeclinedError("No case has labelled lungs. For scans without labels, give --teacher.")
    record_run(out, start, [chest.name for chest in chests], digest(ascii(stamps).encode()))
    say(f"Learning from {len(chests)} of {len(cases)} cases.")
    shapes = [
        shape
        for chest in chests
        if chest.whole and chest.lobes is not None
        for shape in lung_shapes(chest.lobes, chest.grid)
    ]
    return PackedCorpus(chests=chests, shapes=shapes, reshapings={}, mean_lobes=None)


def _cases(data: Path, out: Path) -> list[Case]:
    """A folder without a table or any reference is read as `batch` reads it."""
    cases = [case for case in list_cases(data, "train") if case.ct[0].resolve() != out.resolve()]
    if table_of(data) or any(case.reference for case in cases):
        return cases
    return [
        Case(name=case.name, ct=case.paths)
        for case in find_cases(data, out)
        if not _KEPT_ASIDE.search(case.name)
    ]


def _labelled(case: Case, helper: Engine, teacher: Engine | None, patterns: Patterns) -> Chest:
    scan = read_scan(case, patterns)
    if sitk.GetArrayViewFromImage(scan.ct).min() > -500:
        raise DeclinedError("It holds no air, so it is not a CT in Hounsfield units.")
    if case.reference is None and teacher is not None:
        outline = Outline(teacher.segment(scan.ct).lobes, Detail.LOBES)
    else:
        outline = read_reference(case, scan)
    if outline.detail is Detail.LUNGS:
        raise DeclinedError("Its reference does not tell the left lung from the right.")
    found = helper.segment(scan.ct)
    if (
        case.reference
        and (ml := unoutlined_ml(scan.ct, found.lobes, outline.labels)) > MOST_UNOUTLINED_ML
    ):
        raise DeclinedError(f"Its reference leaves out {ml:.0f} mL of aerated lung.")
    slice_mm = scan.ct.GetSpacing()[image_axes(scan.ct.GetDirection())[2]]
    return given_chest(scan_hash(scan.ct), scan.ct, outline, found, slice_mm)


def _stamp(case: Case, helper: Engine, teacher: Engine | None) -> str:
    """Changes with the case's files, so that a corrected label is read again."""
    sources = [p for p in (*case.ct, case.reference, case.tumour) if isinstance(p, Path)]
    files = [file for p in sources for file in (p, *sorted(p.rglob("*"))) if file.is_file()]
    stamps = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    labellers = [helper.version, teacher and (teacher.name, teacher.version)]
    return digest(ascii([case.name, str(case.tumour), stamps, labellers]).encode())[:24]
