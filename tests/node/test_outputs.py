"""What `analyze` writes, read back by other people's programs."""

import json
import subprocess

import highdicom
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from benchmarks.accuracy import on_grid
from lobenode.dicom_io.ct_series import write_ct_series
from lobenode.reports.report import NOTICE, Region
from tests import needs
from tests.peers import lobenode

PATIENT = ["--sex", "F", "--age", "60", "--height", "1,65", "--fev1", "2"]


@pytest.fixture(scope="module", params=["generated", "generated, prone", "LIDC-IDRI-0001"])
def out(request, tmp_path_factory, study, chest):
    folder = tmp_path_factory.mktemp("out")
    if request.param.endswith("prone"):
        source = folder / "source"
        write_ct_series(sitk.DICOMOrient(chest[0], "RAI"), source)
    else:
        source = study(request.param)
    run = lobenode("analyze", source, "--out", folder, *PATIENT)
    assert run.returncode == 0, run.stderr
    return folder


def run(name, package, *arguments):
    command = [needs.program(name, package), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return done.stdout + done.stderr


def regions(out):
    figures = json.loads((out / "report.json").read_text())["regions"]
    return {region.label: figures[region] for region in Region}


@pytest.mark.parametrize(("name", "iod"), [("seg", "Segmentation"), ("sr", "ComprehensiveSR")])
def test_dciodvfy_finds_no_error(out, name, iod):
    lines = run("dciodvfy", "Debian's dicom3tools", out / f"dicom/{name}.dcm").splitlines()
    assert iod in lines
    assert [line for line in lines if "Error" in line] == []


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
