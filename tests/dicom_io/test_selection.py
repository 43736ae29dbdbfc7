import pytest

from lobenode.dicom_io.headers import read_series
from lobenode.dicom_io.refusal import DeclinedError
from lobenode.dicom_io.selection import AVOID, EXCLUDE, PREFER, Patterns, find_word, rank_series
from tests.series import write_block


@pytest.mark.parametrize(
    ("description", "patterns", "word"),
    [
        ("VOLUME PULMÃO", PREFER, "PULMAO"),
        ("PŁUCA 1.5  I70f  3", PREFER, "PLUCA"),
        ("Body_7_0_Ax_MIP_CE", EXCLUDE, "MIP"),
        ("PreMonitoring  9.6  B20s", EXCLUDE, "PreMonitoring"),
        ("ЛЁГКИЕ", PREFER, "ЛЕГКИЕ"),
        ("흉부 CT", PREFER, "흉부"),
        ("PARENCHYMAL", PREFER, None),
        ("lung, iDose (3)", EXCLUDE, None),
        ("Thorax Exp  2.0  B70f", AVOID, "Exp"),
        ("EXPERIMENTAL7", AVOID, None),
    ],
)
def test_patterns_match_whole_words(description, patterns, word):
    assert find_word(patterns, description) == word


def ranked(folder, *series):
    paths = []
    for number, (description, slices, slice_mm) in enumerate(series):
        attributes = {"SeriesDescription": description, "StudyInstanceUID": "1.2.3"}
        paths += write_block(folder / str(number), slices, slice_mm, **attributes)
    candidates = rank_series(read_series(paths), Patterns())
    return [item.series.text("SeriesDescription") for item in candidates if item.stack]


def test_descriptions_lead_and_geometry_has_the_last_word(tmp_path):
    assert ranked(
        tmp_path,
        ("Lung MIP", 90, 2.5),
        ("Lung spot", 45, 1),
        ("Thorax Exp", 110, 2),
        ("Thorax 5.0", 50, 5),
        ("", 110, 2),
        ("Thorax", 90, 2.5),
        ("Abd/Pel", 220, 1),
    ) == ["Thorax", "", "Thorax 5.0", "Thorax Exp", "Lung spot", "Abd/Pel"]


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        ({}, "2 studies"),
        ({"StudyInstanceUID": "1.2.3", "PatientID": "B"}, "disagree"),
        ({"StudyInstanceUID": "1.2.3", "PatientName": "Other"}, "on the PatientName"),
    ],
)
def test_mixed_studies_and_patients_are_declined(tmp_path, attributes, reason):
    paths = write_block(tmp_path / "a", StudyInstanceUID="1.2.3")
    paths += write_block(tmp_path / "b", **attributes)
    with pytest.raises(DeclinedError, match=reason):
        rank_series(read_series(paths), Patterns())


@pytest.mark.parametrize(
    ("description", "expiratory"),
    [
        ("Thorax in Exspiration", True),
        ("EXP LUNG", True),
        ("Thorax In/Exp", False),
        ("Insp + Exp", False),
    ],
)
def test_a_description_of_both_phases_is_not_expiratory(tmp_path, description, expiratory):
    study = read_series(write_block(tmp_path, SeriesDescription=description))
    assert rank_series(study, Patterns())[0].expiratory is expiratory
