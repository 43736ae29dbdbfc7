"""Predicted total lung capacity from sex, age and height."""

import math
from enum import StrEnum

import numpy as np


class Sex(StrEnum):
    MALE = "male"
    FEMALE = "female"


class Equation(StrEnum):
    GLI = "gli"
    ECSC = "ecsc"

    @property
    def label(self) -> str:
        return "GLI 2021" if self is Equation.GLI else "ERS/ECSC 1993"


class NoPredictionError(Exception):
    """The person lies outside the equation's range, or a value is missing."""


# Hall et al., Eur Respir J 2021;57:2000289. Rows: age, then Mspline and Sspline, men and women.
_SPLINES = np.array(
    [
        [5, -0.0911, -0.1709, 0.0944, 0.1552],
        [7, -0.0780, -0.1193, 0.0824, 0.1373],
        [10, -0.0553, -0.0645, 0.0646, 0.1105],
        [13, -0.0147, -0.0184, 0.0473, 0.0844],
        [16, 0.0294, 0.0182, 0.0311, 0.0595],
        [20, 0.0656, 0.0464, 0.0114, 0.0288],
        [25, 0.0753, 0.0590, -0.0102, -0.0048],
        [30, 0.0647, 0.0592, -0.0276, -0.0323],
        [35, 0.0481, 0.0529, -0.0402, -0.0526],
        [40, 0.0319, 0.0427, -0.0469, -0.0639],
        [50, 0.0056, 0.0141, -0.0387, -0.0542],
        [60, -0.0208, -0.0233, -0.0003, -0.0034],
        [70, -0.0515, -0.0644, 0.0618, 0.0758],
        [80, -0.0825, -0.1037, 0.1390, 0.1643],
    ]
)
_GLI_MEDIAN = {Sex.MALE: (-10.5861, 0.1433, 2.3155), Sex.FEMALE: (-10.1128, 0.1062, 2.2259)}
_GLI_SPREAD = {
    Sex.MALE: (-2.0616143, -0.0008534, 0.9337),
    Sex.FEMALE: (-2.0999321, 0.0001564, 0.4636),
}
_ECSC = {Sex.MALE: (7.99, -7.08, 155, 195), Sex.FEMALE: (6.60, -5.79, 145, 180)}


def predicted_tlc_l(
    equation: Equation, sex: Sex | None, age_years: float | None, height_cm: float | None
) -> float:
    if sex is None or age_years is None or height_cm is None:
        given = {"sex": sex, "age": age_years, "height": height_cm}
        missing = " or ".join(name for name, value in given.items() if value is None)
        raise NoPredictionError(f"No {missing} is given.")
    if equation is Equation.ECSC:
        slope, intercept, shortest, tallest = _ECSC[sex]
        _require(18 <= age_years < 71, f"{equation.label} covers ages 18 to 70, not {age_years:g}.")
        _require(
            shortest <= height_cm <= tallest,
            f"{equation.label} covers {shortest} to {tallest} cm in a {sex}, not {height_cm:g}.",
        )
        return slope * height_cm / 100 + intercept
    _require(5 <= age_years <= 80, f"{equation.label} covers ages 5 to 80, not {age_years:g}.")
    # GLI states no range of heights. This one only catches inches and slips of the hand.
    least_cm = np.interp(age_years, (5, 16), (80, 120))
    most_cm = np.interp(age_years, (5, 14), (140, 220))
    _require(
        least_cm <= height_cm <= most_cm,
        f"A height of {height_cm:g} cm at age {age_years:g} is implausible. Give it in cm or m.",
    )
    intercept, per_age, per_height = _GLI_MEDIAN[sex]
    spline = _spline(age_years, 1 if sex is Sex.MALE else 2)
    return math.exp(
        intercept + per_age * math.log(age_years) + per_height * math.log(height_cm) + spline
    )


def gli_lower_limit_l(sex: Sex, age_years: float, height_cm: float) -> float:
    """The 5th percentile."""
    median = predicted_tlc_l(Equation.GLI, sex, age_years, height_cm)
    intercept, per_age, skew = _GLI_SPREAD[sex]
    spread = math.exp(
        intercept + per_age * age_years + _spline(age_years, 3 if sex is Sex.MALE else 4)
    )
    return median * math.pow(1 - 1.645 * skew * spread, 1 / skew)


def _spline(age_years: float, column: int) -> float:
    return float(np.interp(age_years, _SPLINES[:, 0], _SPLINES[:, column]))


def _require(condition: bool | np.bool_, problem: str) -> None:
    if not condition:
        raise NoPredictionError(problem)
