from datetime import date

import pytest

from lobenode.reports.change import with_change
from lobenode.reports.report import Region, Report

PATIENT = {"id": "4711", "birth_date": "1960-05-04", "sex": "female"}


def report(year, volume_ml=4000, patient=(), series=(), verdict="pass"):
    figures = {"volume_ml": volume_ml, "mean_hu": -850 + year - 2020, "laa950_percent": 3}
    return Report.model_validate(
        {
            "software": {"version": "1", "engine": "test", "weights": "1"},
            "patient": PATIENT | dict(patient),
            "study": {"uid": f"1.{year}", "date": f"{year}-01-01"},
            "series": {"slices": 300, "thickness_mm": 1, "kernel": "B30f", **dict(series)},
            "quality": {"findings": [{"code": "any", "verdict": verdict, "message": ""}]},
            "regions": dict.fromkeys(Region, figures),
        }
    )


def test_the_change_is_since_the_latest_sound_earlier_scan():
    earlier = [report(2020), report(2022, 4100), report(2023, verdict="fail"), report(2026)]
    found = with_change(report(2025), earlier, [date(2021, 1, 1)])
    lobe = found.regions["rml"]
    assert found.baseline.date == date(2022, 1, 1)
    assert (lobe.volume_change_ml, lobe.mean_hu_change, lobe.laa950_change_points) == (-100, 3, 0)


@pytest.mark.parametrize(
    "patient", [{"id": "4712"}, {"issuer": "OTHER"}, {"birth_date": "1960-04-05"}, {"sex": "male"}]
)
def test_another_patient_is_no_baseline(patient):
    assert with_change(report(2025), [report(2020, patient=patient)], []).baseline is None


@pytest.mark.parametrize(
    "patient",
    [
        *(
            {"id": text}
            for text in (None, "0", "000000", "Anonymous", "ANON0001", "unknown", "-", "12345")
        ),
        *({"birth_date": day} for day in (None, "1900-01-01", "9999-12-31")),
        {"sex": None},
    ],
    ids=str,
)
def test_empty_and_placeholder_values_never_link(patient):
    now, then = (report(year, patient=patient) for year in (2025, 2020))
    assert with_change(now, [then], []).baseline is None


def test_a_scan_from_before_an_operation_is_no_baseline():
    found = with_change(report(2025), [report(2020)], [date(2024, 6, 1)])
    assert (found.baseline, found.regions["lungs"].volume_change_ml) == (None, None)
    assert "before an operation" in found.quality.findings[-1].message


@pytest.mark.parametrize(
    "earlier",
    [
        {"volume_ml": 4500},
        *(
            {"series": {key: value}}
            for key, value in (
                ("kernel", "B45f"),
                ("thickness_mm", 2),
                ("contrast", True),
                ("kvp", 100),
                ("scanner", "X"),
                ("tube_current_ma", 30),
            )
        ),
    ],
    ids=str,
)
def test_another_protocol_or_breath_withholds_the_change_in_density_only(earlier):
    lungs = with_change(report(2025), [report(2020, **earlier)], []).regions["lungs"]
    assert (lungs.mean_hu_change, lungs.laa950_change_points) == (None, None)
    assert lungs.volume_change_ml == 4000 - earlier.get("volume_ml", 4000)
