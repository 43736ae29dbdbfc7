import pytest

from lobenode.reports.predicted_tlc import (
    Equation,
    NoPredictionError,
    Sex,
    gli_lower_limit_l,
    predicted_tlc_l,
)

GLI, ECSC = Equation
MALE, FEMALE = Sex


@pytest.mark.parametrize(
    ("person", "ecsc", "gli", "lower_limit"),
    [
        ((MALE, 40, 180), 7.302, 7.379, 5.965),
        ((FEMALE, 60, 165), 5.100, 5.281, 4.268),
        ((FEMALE, 25, 160), 4.770, 4.879, 3.949),
        ((MALE, 10, 140), None, 3.099, 2.418),
    ],
)
def test_worked_values(person, ecsc, gli, lower_limit):
    assert predicted_tlc_l(GLI, *person) == pytest.approx(gli, abs=0.002)
    assert gli_lower_limit_l(*person) == pytest.approx(lower_limit, abs=0.002)
    if ecsc:
        assert predicted_tlc_l(ECSC, *person) == pytest.approx(ecsc, abs=0.002)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ((ECSC, MALE, 10, 140), "ages 18 to 70"),
        ((ECSC, FEMALE, 40, 185), "145 to 180 cm"),
        ((GLI, MALE, 81, 170), "ages 5 to 80"),
        ((GLI, MALE, 4, 100), "ages 5 to 80"),
        ((GLI, MALE, 40, 71), "implausible"),
        ((GLI, MALE, 6, 175), "implausible"),
        ((GLI, None, 40, None), "No sex or height"),
    ],
)
def test_nothing_is_predicted_outside_an_equations_range(arguments, reason):
    with pytest.raises(NoPredictionError, match=reason):
        predicted_tlc_l(*arguments)
