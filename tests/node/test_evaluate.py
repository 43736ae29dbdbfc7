import csv
from contextlib import nullcontext

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.path import Path as Polygon

from benchmarks.accuracy import dice, on_grid
from lobenode.dicom_io.headers import read_series
from lobenode.dicom_io.refusal import DeclinedError
from lobenode.dicom_io.rtstruct import filled
from lobenode.dicom_io.selection import Patterns
from lobenode.node.cases.evaluating import Evaluation, Method
from lobenode.node.cases.listing import Case, list_cases
from lobenode.node.cases.outlines import read_outline, read_reference
from lobenode.node.cases.scans import CaseScan, read_scan
from lobenode.node.config_section import ConfigError
from lobenode.node.volume_files import read_volume_file
from lobenode.pipeline.anatomy import TOTALSEGMENTATOR_LOBES
from lobenode.pipeline.outline import Detail
from tests import needs
from tests.peers import lobenode


@pytest.fixture(scope="module")
def tiny(chest):
    return [sitk.Shrink(image, (1, 1, 3)) for image in chest]


def scores(out):
    with (out / "scores.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_masks_are_scored_grouped_tested_and_drawn(tmp_path, tiny):
    ct, lobes = tiny
    for folder in ("exact", "thin"):
        (tmp_path / folder).mkdir()
    sitk.WriteImage(ct, tmp_path / "ct.nii")
    sitk.WriteImage(sitk.DICOMOrient(lobes, "RAI"), tmp_path / "lobes.nii")
    rows = ["Our cases, 2026", "", "Case;CT;Reference;Severity;Pathology"]
    for number in range(8):
        name = f"=<b>{number}"
        pathology = "$mass$, <i>effusion" if number < 4 else "<i>effusion"
        rows.append(f"{name};ct.nii;lobes.nii;{['mild', 'Severe'][number % 2]};{pathology}")
        sitk.WriteImage(lobes, tmp_path / "exact" / f"{name}.nii.gz")
        sides = sitk.ChangeLabel(lobes, {1: 2, 3: 1, 4: 1, 5: 1})
        sides[:, :, : 10 + number + 12 * (number % 2)] = 0
        sitk.WriteImage(sides, tmp_path / "thin" / f"{name}.nrrd")
    (tmp_path / "cases.csv").write_text("\r\n".join([*rows, "lost;nowhere.nii;lobes.nii;mild;"]))

    masks = [f"--masks={tmp_path / name}" for name in ("exact", "thin")]
    run = lobenode("evaluate", tmp_path / "cases.csv", "--out", tmp_path / "out", *masks)
    assert run.returncode == 0, run.stderr
    found = scores(tmp_path / "out")
    assert {row["dice"] for row in found if row["method"] == "exact"} == {"1.0"}
    thin = [row for row in found if row["method"] == "thin"]
    assert {row["region"] for row in thin} == {"lungs", "left_lung", "right_lung"}
    assert all(-2 < float(row["volumetric_similarity"]) < 0 for row in thin)
    assert (found[0]["case"], found[1]["severity"]) == ("'=<b>0", "mild")
    assert "nowhere.nii is not there" in found[-1]["problem"]
    assert "8 of 9 cases were scored" in run.stdout

    page = (tmp_path / "out/evaluation.html").read_text()
    assert "<b>" not in page
    assert "<i>" not in page
    assert "<td>exact less thin</td><td>8</td><td>+0." in page
    for words in ("0.0078", "Mann-Whitney", "0.029", "Benjamini-Yekutieli", "Too few cases"):
        assert words in page
    assert page.count('src="data:image/png') == page.count("src=") == 3 + 2 * 5


def test_an_engine_scored_against_its_own_seg_is_exact(tmp_path, study):
    assert lobenode("analyze", study(), "--out", tmp_path / "a").returncode == 0
    (tmp_path / "cases.csv").write_text(f"case,ct,reference\na,{study()},a/dicom/seg.dcm")
    options = ("--engine", "lobeprior", "--masks", tmp_path, "--out", tmp_path / "out")
    run = lobenode("evaluate", tmp_path / "cases.csv", *options)
    assert run.returncode == 0, run.stderr
    assert [row["dice"] for row in scores(tmp_path / "out")] == ["1.0"] * 16


def test_an_rtstruct_gives_the_masks_that_came_with_it(study):
    folder, given = study("LUNG1-001"), needs.real_data() / "dicom/LUNG1-001"
    series = read_series(folder.rglob("*.dcm"))
    [structures] = [s.instances[0].path for s in series if s.text("Modality") == "RTSTRUCT"]
    case = Case(name="a", ct=[folder], reference=structures, tumour="gtv-1")
    outline = read_reference(case, read_scan(case, Patterns()))
    found = sitk.GetArrayFromImage(outline.labels)
    lungs, tumour = (on_grid(given / f"{n}.nii.gz", outline.labels) for n in ("lungs", "tumour"))
    assert outline.detail is Detail.SIDES
    assert dice(found == 3, lungs == 1) > 0.98
    assert dice(found == 1, (lungs == 2) | (tumour > 0)) > 0.98


@given(st.integers(0, 10**6))
def test_a_contour_holds_the_pixels_that_matplotlib_finds_in_it(seed):
    random = np.random.default_rng(seed)
    points = 8 + random.uniform(2, 12, 9) * np.exp(1j * np.linspace(0, 6, 9))
    corners = np.stack([points.real, points.imag], 1)
    inside = Polygon(corners).contains_points(np.indices((15, 18))[::-1].reshape(2, -1).T)
    assert np.array_equal(filled(corners, 15, 18).ravel(), inside)


@pytest.mark.parametrize(
    ("numbers", "detail"),
    [
        ([1, 2, 3, 4, 5], Detail.LOBES),
        ([10, 11, 12, 13, 14], Detail.LOBES),
        ([1, 1, 2, 2, 2], Detail.SIDES),
        ([2, 2, 1, 1, 1], Detail.SIDES),
        ([255] * 5, Detail.LUNGS),
        ([4, 5, 1, 2, 3], "do not lie where"),
        ([2, 1, 5, 4, 3], "do not lie where"),
        ([1, 2, 3, 5, 4], "do not lie where"),
        ([1, 1, 1, 2, 1], "covers both lungs"),
        ([10, 11, 20, 21, 22], "not known"),
        ([13, 14, 15, 16, 17], "not known"),
        ([7, 8, 4, 5, 6], "not known"),
    ],
)
def test_a_numbering_is_understood_or_refused(tmp_path, tiny, numbers, detail):
    ct, lobes = tiny
    sitk.WriteImage(sitk.ChangeLabel(lobes, dict(enumerate(numbers, 1))), tmp_path / "a.nii")
    if isinstance(detail, str):
        with pytest.raises(DeclinedError, match=detail):
            read_outline(tmp_path / "a.nii", CaseScan(ct))
        return
    outline = read_outline(tmp_path / "a.nii", CaseScan(ct))
    wanted = {Detail.LOBES: [1, 2, 3, 4, 5], Detail.SIDES: [1, 1, 3, 3, 3]}.get(detail, [1] * 5)
    expected = np.array([0, *wanted])[sitk.GetArrayFromImage(lobes)]
    assert outline.detail is detail
    assert np.array_equal(sitk.GetArrayFromImage(outline.labels), expected)


def write_totalsegmentator_dataset(folder, ct, lobes):
    (folder / "s0001/segmentations").mkdir(parents=True)
    sitk.WriteImage(sitk.DICOMOrient(ct, "RAS"), folder / "s0001/ct.nii.gz")
    for lobe, (_, name) in TOTALSEGMENTATOR_LOBES.items():
        mask = sitk.DICOMOrient(lobes == int(lobe), "RAS")
        sitk.WriteImage(mask, folder / f"s0001/segmentations/{name}.nii.gz")
    meta = "\ufeffimage_id;age;split\ns0001;50;train\ns0002;60;test\n"
    (folder / "meta.csv").write_text(meta, encoding="utf-8")


def test_the_totalsegmentator_dataset_is_read_as_it_is(tmp_path, tiny):
    write_totalsegmentator_dataset(tmp_path, *tiny)
    [case] = list_cases(tmp_path, "train")
    outline = read_reference(case, read_scan(case, Patterns()))
    found = sitk.GetArrayFromImage(sitk.DICOMOrient(outline.labels, "LPS"))
    assert np.array_equal(found, sitk.GetArrayFromImage(tiny[1]))


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("name,ct\na,b", "column `case`"),
        ("case\na\na", "'a' 2 times"),
        ("case,pathology\na,mass,effusion", "more cells"),
        ("", "column `case`"),
    ],
)
def test_an_unclear_table_is_refused_with_the_cause(tmp_path, table, cause):
    (tmp_path / "cases.csv").write_text(table)
    with pytest.raises(ConfigError, match=cause):
        list_cases(tmp_path)


def test_a_lung_that_a_mask_misses_counts_and_one_that_the_reference_omits_does_not(tmp_path, tiny):
    ct, lobes = tiny
    for name, reference, mask in (
        ("missed", lobes, lobes > 2),
        ("omitted", lobes * (lobes > 2), lobes),
    ):
        (tmp_path / name).mkdir()
        for path, image in ((f"{name}/ct", ct), (f"{name}/lobes", reference), (name, mask)):
            sitk.WriteImage(image, tmp_path / f"{path}.nii")
    method = Method(
        description="", outline=lambda case, scan: read_outline(tmp_path / f"{case.name}.nii", scan)
    )
    evaluation = Evaluation(cases=list_cases(tmp_path), methods={"tool": method})
    for case in evaluation.cases:
        evaluation.add(case, Patterns())
    assert [item.values.get("grade") for item in evaluation.scores] == [None, 1, 3]
    assert [case for case, _, _ in evaluation.problems] == ["omitted"]


@pytest.mark.parametrize(("skew", "read"), [(5e-4, True), (0.3, False)])
def test_axes_that_rounding_has_skewed_are_read_and_a_shear_is_refused(tmp_path, skew, read):
    affine = np.diag([1.5, 1.5, 1.5, 1])
    affine[1, 2] = skew
    nibabel.save(nibabel.Nifti1Image(np.zeros((40,) * 3, np.int16), affine), tmp_path / "a.nii")
    with nullcontext() if read else pytest.raises(DeclinedError, match="sheared"):
        assert read_volume_file(tmp_path / "a.nii").GetSpacing() == pytest.approx((1.5,) * 3)
