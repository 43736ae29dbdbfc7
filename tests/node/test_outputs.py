"""What `analyze` writes, read back by other people's programs."""

import json
import subprocess
from functools import partial

import highdicom
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from benchmarks import rewrites
from benchmarks.accuracy import on_grid
from lobenode.reports.figures import MEASUREMENTS
from lobenode.reports.report import NOTICE, Region
from tests import needs
from tests.peers import lobenode

REWRITES = {
    "prone": partial(rewrites.oriented, "RAI"),
    "tilted": rewrites.tilted,
    "enhanced": rewrites.enhanced,
}
CONFIG = """
reports: {severity_score: true}
destinations:
  - {name: a, ae_title: A, host: 127.0.0.1, port: 1, outputs: [seg, sr, pdf, image, density-seg]}
"""
IODS = {
    "seg": "Segmentation",
    "sr": "ComprehensiveSR",
    "pdf": "EncapsulatedPDF",
    "image": "SCImage",
    "density-seg": "Segmentation",
}
PATIENT = ["--sex", "F", "--age", "60", "--height", "1,65", "--fev1", "2"]


@pytest.fixture(
    scope="module",
    params=["generated, prone", "generated, tilted", "generated, enhanced", "LIDC-IDRI-0001"],
)
def out(request, tmp_path_factory, study, chest):
    folder = tmp_path_factory.mktemp("out")
    if request.param.startswith("generated"):
        ct = sitk.Image(chest[0])
        ct[150:168, 100:118, 80:94], ct[55:70, 100:115, 80:92] = -600, -980  # two density ranges
        REWRITES[request.param.split()[1]](ct, folder / "source")
    else:
        (folder / "source").symlink_to(study(request.param))
    (folder / "config.yaml").write_text(CONFIG)
    run = lobenode(
        "analyze", "source", "--out", ".", "--config", "config.yaml", *PATIENT, cwd=folder
    )
    assert run.returncode == 0, run.stderr
    return folder


def run(name, package, *arguments):
    command = [needs.program(name, package), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return done.stdout + done.stderr


def regions(out):
    figures = json.loads((out / "report.json").read_text())["regions"]
    return {region.label: figures[region] for region in Region}


@pytest.mark.parametrize(("name", "iod"), IODS.items())
def test_dciodvfy_finds_no_error(out, name, iod):
    lines = run("dciodvfy", "Debian's dicom3tools", out / f"dicom/{name}.dcm").splitlines()
    assert iod in lines
    assert [line for line in lines if "Error" in line] == []


def test_dcentvfy_finds_source_and_results_consistent(out):
    sources = [
        path
        for path in (out / "source").rglob("*.dcm")
        if pydicom.dcmread(path, stop_before_pixels=True).Modality == "CT"
    ]
    words = run("dcentvfy", "Debian's dicom3tools", *sources[:3], *(out / "dicom").iterdir())
    assert [line for line in words.splitlines() if "Error" in line] == []


def test_the_seg_has_the_lobes_where_the_label_map_has_them(out):
    seg, lobes = pydicom.dcmread(out / "dicom/seg.dcm"), sitk.ReadImage(out / "lobes.nii.gz")
    [shared] = seg.SharedFunctionalGroupsSequence
    axes = np.reshape(shared.PlaneOrientationSequence[0].ImageOrientationPatient, (2, 3))[::-1]
    steps = axes * np.array(shared.PixelMeasuresSequence[0].PixelSpacing)[:, None]
    agreeing = []
    for groups, frame in zip(seg.PerFrameFunctionalGroupsSequence, seg.pixel_array, strict=True):
        points = (
            groups.PlanePositionSequence[0].ImagePositionPatient + np.argwhere(frame)[::200] @ steps
        )
        number = groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber
        agreeing += [
            lobes[lobes.TransformPhysicalPointToIndex(point)] == number for point in points
        ]
    assert (len(agreeing) > 1000, np.mean(agreeing) > 0.995) == (True, True)


def test_the_pdf_prints_every_figure_of_the_json_in_its_place(out):
    assert pydicom.dcmread(out / "dicom/pdf.dcm").EncapsulatedDocument.startswith(
        (out / "report.pdf").read_bytes()
    )
    words = run("pdftotext", "Debian's poppler-utils", "-layout", out / "report.pdf", "-")
    assert (words.count("\f"), words.count(NOTICE), words.count("Scan date")) == (2, 2, 2)
    found = regions(out)
    lobes = [
        found[f"{side} {part}"]
        for side, parts in (
            ("Right", ("upper lobe", "middle lobe", "lower lobe", "lung")),
            ("Left", ("upper lobe", "lower lobe", "lung")),
        )
        for part in parts
    ]
    lobes.append(found["Both lungs"])
    cavities = [
        found["Right pleural cavity"],
        found["Left pleural cavity"],
        dict.fromkeys(MEASUREMENTS),
    ]
    rows = [line.split() for line in words.splitlines()]

    def printed(key, columns):
        cells = [
            "\N{EN DASH}" if c[key] is None else f"{c[key]:.{MEASUREMENTS[key].decimals}f}"
            for c in columns
        ]
        return any(row[-len(cells) :] == cells for row in rows)

    assert printed("volume_ml", cavities)
    given = [key for key in MEASUREMENTS if any(column[key] is not None for column in lobes)]
    assert len(given) > 18
    assert [
        key
        for key in given
        if not (printed(key, lobes) or printed(key, [lobes[n] for n in (3, 6, 7)]))
    ] == []


def test_the_density_seg_has_the_volumes_of_the_report(out):
    seg, lungs = highdicom.seg.segread(out / "dicom/density-seg.dcm"), regions(out)["Both lungs"]
    lung_voxels = np.count_nonzero(pydicom.dcmread(out / "dicom/seg.dcm").pixel_array)
    keys = {
        "opacity750": "ground_glass_percent",
        "opacity400": "consolidation_percent",
        "laa950": "laa950_percent",
    }
    counts = seg.pixel_array.reshape(len(seg.SegmentSequence), -1).sum(1)
    for segment, count in zip(seg.SegmentSequence, counts, strict=True):
        key = keys[segment.SegmentedPropertyTypeCodeSequence[0].CodeValue]
        assert 100 * count / lung_voxels == pytest.approx(lungs[key], abs=0.006)


@pytest.mark.parametrize("out", ["generated, prone", "LIDC-IDRI-0001"], indirect=True)
def test_dcmqi_gives_back_the_label_map(out, tmp_path):
    options = ["--outputDirectory", tmp_path, "--outputType", "nrrd", "--mergeSegments"]
    run("segimage2itkimage", "PyPI's dcmqi", "--inputDICOM", out / "dicom/seg.dcm", *options)
    [path] = tmp_path.glob("*.nrrd")
    lobes = sitk.ReadImage(out / "lobes.nii.gz")
    assert sitk.ReadImage(path).GetSize() == lobes.GetSize()
    assert np.array_equal(on_grid(path, lobes), sitk.GetArrayFromImage(lobes))

    [segments] = json.loads((tmp_path / "meta.json").read_text())["segmentAttributes"]
    assert {
        item["labelID"]: (
            item["SegmentedPropertyTypeCodeSequence"]["CodeValue"],
            item.get("SegmentedPropertyTypeModifierCodeSequence", {}).get("CodeMeaning"),
        )
        for item in segments
    } == {
        1: ("45653009", "Left"),
        2: ("90572001", "Left"),
        3: ("45653009", "Right"),
        4: ("72481006", None),
        5: ("90572001", "Right"),
    }
    assert len({tuple(item["recommendedDisplayRGBValue"]) for item in segments}) == 5


def test_dcmqi_gives_back_the_figures(out, tmp_path):
    path = tmp_path / "sr.json"
    run(
        "tid1500reader",
        "PyPI's dcmqi",
        "--inputDICOM",
        out / "dicom/sr.dcm",
        "--outputMetadata",
        path,
    )
    groups = json.loads(path.read_text())["Measurements"]
    found = {
        g["TrackingIdentifier"]: [float(i["value"]) for i in g["measurementItems"]] for g in groups
    }
    assert found == {
        label: [value for value in figures.values() if value is not None]
        for label, figures in regions(out).items()
    }
    assert all(found.values())


def test_each_lobe_group_is_tied_to_its_segment(out):
    seg = pydicom.dcmread(out / "dicom/seg.dcm", stop_before_pixels=True)
    content = highdicom.sr.srread(out / "dicom/sr.dcm").content
    groups = content.get_volumetric_roi_measurement_groups(
        referenced_sop_instance_uid=seg.SOPInstanceUID
    )
    assert [
        (g.referenced_segment.referenced_segment_numbers[0], g.tracking_identifier, g.tracking_uid)
        for g in groups
    ] == [(s.SegmentNumber, s.SegmentLabel, s.TrackingUID) for s in seg.SegmentSequence]
    assert len(groups) == 5


def test_dcmtk_reads_the_sr_and_every_result_has_the_notice(out):
    assert NOTICE in run("dsrdump", "Debian's dcmtk", "+Pl", out / "dicom/sr.dcm")
    assert pydicom.dcmread(out / "dicom/seg.dcm").ContentDescription == NOTICE
    assert json.loads((out / "report.json").read_text())["notice"] == NOTICE


def test_the_stated_height_and_fev1_give_predictions(out):
    figures = regions(out)
    lungs, lobe = figures["Both lungs"], figures["Left lower lobe"]
    assert (lungs["predicted_tlc_gli_l"], lungs["predicted_tlc_ecsc_l"]) == (5.28, 5.1)
    assert lungs["ct_to_predicted_tlc_ratio"] == pytest.approx(lungs["volume_ml"] / 5281, abs=0.006)
    lost = lobe["functional_volume_ml"] / lungs["functional_volume_ml"]
    assert lobe["fev1_after_lobectomy_l"] == pytest.approx(2 * (1 - lost), abs=0.006)
