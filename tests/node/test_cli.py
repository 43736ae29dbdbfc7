import csv
import json
import shutil
import struct
from pathlib import Path

import pytest
import SimpleITK as sitk
from typer.testing import CliRunner

from lobenode.dicom_io.ct_series import write_ct_series
from lobenode.node.cli import app
from tests.peers import lobenode
from tests.series import block, write_block


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def declined(source, out):
    result = invoke("analyze", source, "--out", out)
    assert result.exit_code == 3, result.output
    assert not out.exists()
    return result.stderr


def test_the_demo_names_its_chest_as_generated_and_shows_what_came_back(tmp_path):
    run = lobenode("demo", cwd=tmp_path)
    assert run.returncode == 0, run.stderr
    for words in ("generated chest", "Lung lobes SEG v1", "Lung lobes PDF", "Right middle lobe"):
        assert words in run.stdout
    assert list(tmp_path.iterdir()) == []


def test_a_folder_a_zip_and_volumes_give_the_same_figures(tmp_path, study, chest):
    sources = [study(), shutil.make_archive(tmp_path / "study", "zip", study())]
    for name in ("ct.nii.gz", "ct.nrrd"):
        sources.append(tmp_path / name)
        sitk.WriteImage(sitk.Cast(sitk.DICOMOrient(chest[0], "RAS"), sitk.sitkFloat32), sources[-1])
    figures = []
    for source in sources:
        assert invoke("analyze", source, "--out", tmp_path / "out").exit_code == 0
        figures.append(json.loads((tmp_path / "out/report.json").read_text())["regions"])
    assert all(other == figures[0] for other in figures)
    assert list((tmp_path / "out/dicom").iterdir()) == [], "an earlier study's objects remain"


def test_an_empty_folder_and_text_files_are_declined(tmp_path):
    (source := tmp_path / "in").mkdir()
    assert "The folder is empty" in declined(source, tmp_path / "out")
    (source / "notes.txt").write_text("No CT here.")
    (source / "fake.dcm").write_text("Nor here. " * 50)
    assert "None of the files is a DICOM object" in declined(source, tmp_path / "out")


def test_the_tilted_head_is_declined(tmp_path, study):
    assert "No lungs" in declined(study("head-tilt"), tmp_path / "out")


@pytest.mark.parametrize("name", ["ct.nii", "ct.nii.gz", "ct.nrrd", "ct.zip"])
def test_a_truncated_file_is_declined(tmp_path, name):
    path = tmp_path / name
    if name.endswith("zip"):
        write_block(tmp_path / "ct")
        path = Path(shutil.make_archive(tmp_path / "ct", "zip", tmp_path / "ct"))
    else:
        sitk.WriteImage(block(), path)
    path.write_bytes(path.read_bytes()[:-2000])
    message = declined(path, tmp_path / "out")
    assert "not a whole" in message or "zip is damaged" in message


def test_a_nifti_without_an_orientation_is_declined(tmp_path):
    sitk.WriteImage(block(), path := tmp_path / "ct.nii")
    content = bytearray(path.read_bytes())
    struct.pack_into("hh", content, 252, 0, 0)
    path.write_bytes(content)
    assert "left cannot be told from right" in declined(path, tmp_path / "out")


def test_series_ranks_a_real_study(study):
    ranking = json.loads(invoke("series", study("LIDC-IDRI-0001"), "--json").stdout)
    first, *others = ranking["series"]
    assert (ranking["chosen"], first["files"], first["description"]) == (first["uid"], 133, None)
    assert [item["reason"].startswith("Not CT") for item in others] == [True] * 8


def test_series_with_nothing_to_choose_says_so_in_json(tmp_path):
    result = invoke("series", tmp_path, "--json")
    assert (result.exit_code, json.loads(result.stdout)) == (3, {"chosen": None, "series": []})


def test_a_description_is_shown_as_text(tmp_path):
    write_block(tmp_path, SeriesDescription="[/b]x\x1b[2J")
    output = invoke("series", tmp_path).stdout
    assert "[/b]x" in output
    assert "\x1b" not in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["serve", "--config", "absent.yaml"], "absent.yaml cannot be read"),
        (["status"], "No node has run"),
        (["analyze", "absent", "--out", "out"], "does not exist"),
        (["analyze", ".", "--out", "out", "--engine", "other"], "lobeprior"),
        (["train", "--data", ".", "--out", "out"], "manifest.json"),
    ],
)
def test_wrong_usage_exits_with_2(tmp_path, arguments, message):
    run = lobenode(*arguments, cwd=tmp_path)
    assert (run.returncode, message in run.stderr) == (2, True), run.stderr


def test_a_baseline_gives_the_change_unless_an_operation_lies_between(tmp_path, small_chest):
    patient = {"PatientID": "4711", "PatientBirthDate": "19600504", "PatientSex": "F"}
    for year in (2020, 2024):
        write_ct_series(small_chest, tmp_path / str(year), StudyDate=f"{year}0101", **patient)
    invoke("analyze", tmp_path / "2020", "--out", tmp_path / "then")
    changes = []
    for day in ("2019-06-01", "1.6.2022"):
        options = ["--out", tmp_path / "now", "--baseline", tmp_path / "then", "--operation", day]
        assert invoke("analyze", tmp_path / "2024", *options).exit_code == 0
        report = json.loads((tmp_path / "now/report.json").read_text())
        changes.append(report["regions"]["rul"]["volume_change_ml"])
    assert changes == [0, None]


def test_batch_survives_bad_cases_resumes_and_writes_no_formula(tmp_path, small_chest):
    cohort, out = tmp_path / "cohort", tmp_path / "out"
    write_ct_series(small_chest, cohort / "=1+1" / "deep", PatientID="@SUM(A1)")
    write_block(cohort / "block")
    (cohort / "empty").mkdir()
    (cohort / "cut.nii.gz").write_bytes(b"cut")
    sitk.WriteImage(small_chest, cohort / "volume.nrrd")
    run = lobenode("batch", cohort, "--out", out)
    assert (run.returncode, "3 declined, 2 done" in run.stdout) == (0, True), run.stderr
    with (out / "results.csv").open(encoding="utf-8-sig") as file:
        first, *declined, last = csv.DictReader(file)
    assert (first["case"], first["patient_id"]) == ("'=1+1", "'@SUM(A1)")
    assert float(first["lungs_mean_hu"]) == float(last["lungs_mean_hu"]) < -700
    assert all(row["reason"] and not row["lungs_volume_ml"] for row in declined)

    made = {path: path.stat().st_mtime_ns for path in out.glob("*/report.json")}
    sitk.WriteImage(small_chest, cohort / "cut.nii.gz")
    assert "2 declined, 3 done" in lobenode("batch", cohort, "--out", out).stdout
    assert made == {path: path.stat().st_mtime_ns for path in made}
