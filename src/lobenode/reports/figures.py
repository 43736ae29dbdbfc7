"""Every measurement, declared once: its key in the JSON, its DICOM code, unit and precision."""

from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, ValidationInfo, field_validator

PRIVATE_SCHEME = "99LOBENODE"


@dataclass(frozen=True, slots=True)
class Measurement:
    meaning: str
    unit: str
    """In UCUM."""
    decimals: int
    code: str
    scheme: str = PRIVATE_SCHEME


_HU = "[hnsf'U]"

Figure = float | None


class Figures(BaseModel):
    """None is a figure that is withheld or does not apply, or a part that is absent."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    volume_ml: Annotated[Figure, Measurement("Volume", "cm3", 1, "118565006", "SCT")] = None
    mean_hu: Annotated[
        Figure, Measurement("Mean Attenuation Coefficient", _HU, 1, "112181", "DCM")
    ] = None
    share_percent: Annotated[Figure, Measurement("Share of both lungs", "%", 1, "share")] = None
    aerated_volume_ml: Annotated[
        Figure, Measurement("Volume below -100 HU", "cm3", 1, "aerated")
    ] = None
    functional_volume_ml: Annotated[
        Figure, Measurement("Volume from -950 to -500 HU", "cm3", 1, "functional")
    ] = None
    mass_g: Annotated[Figure, Measurement("Mass", "g", 1, "118538004", "SCT")] = None
    laa950_percent: Annotated[Figure, Measurement("Share below -950 HU", "%", 2, "laa950")] = None
    laa910_percent: Annotated[Figure, Measurement("Share below -910 HU", "%", 2, "laa910")] = None
    perc15_hu: Annotated[Figure, Measurement("15th percentile of density", _HU, 0, "perc15")] = None
    haa_percent: Annotated[Figure, Measurement("Share from -600 to -250 HU", "%", 2, "haa")] = None
    ground_glass_percent: Annotated[
        Figure, Measurement("Opacity from -750 to -401 HU", "%", 2, "opacity750")
    ] = None
    consolidation_percent: Annotated[
        Figure, Measurement("Opacity of -400 HU and above", "%", 2, "opacity400")
    ] = None
    severity_score: Annotated[
        Figure, Measurement("Opacity score, 0 to 5 a lobe", "1", 0, "severity")
    ] = None
    heterogeneity_points: Annotated[
        Figure, Measurement("Upper minus lower lobe, share below -950 HU", "%", 2, "heterogeneity")
    ] = None
    oblique_fissure_percent: Annotated[
        Figure, Measurement("Oblique fissure, share visible", "%", 0, "oblique")
    ] = None
    horizontal_fissure_percent: Annotated[
        Figure, Measurement("Horizontal fissure, share visible", "%", 0, "horizontal")
    ] = None
    height_mm: Annotated[Figure, Measurement("Craniocaudal extent", "mm", 0, "height")] = None
    width_mm: Annotated[Figure, Measurement("Left-right extent", "mm", 0, "width")] = None
    confidence: Annotated[Figure, Measurement("Mean label probability", "1", 2, "confidence")] = (
        None
    )
    predicted_tlc_gli_l: Annotated[
        Figure, Measurement("Predicted TLC, GLI 2021", "L", 2, "ptlc-gli")
    ] = None
    tlc_lower_limit_gli_l: Annotated[
        Figure, Measurement("Lower limit of normal TLC, GLI 2021", "L", 2, "lln-gli")
    ] = None
    predicted_tlc_ecsc_l: Annotated[
        Figure, Measurement("Predicted TLC, ERS/ECSC 1993", "L", 2, "ptlc-ecsc")
    ] = None
    ct_to_predicted_tlc_ratio: Annotated[
        Figure, Measurement("CT volume over predicted TLC, GLI 2021", "{ratio}", 2, "ct-ptlc")
    ] = None
    fev1_after_lobectomy_l: Annotated[
        Figure, Measurement("Predicted FEV1 without this lobe", "L", 2, "ppofev1")
    ] = None
    expiratory_volume_ml: Annotated[
        Figure, Measurement("Volume in expiration", "cm3", 1, "exp-volume")
    ] = None
    expiratory_shrinkage_percent: Annotated[
        Figure, Measurement("Volume lost in expiration", "%", 1, "exp-shrinkage")
    ] = None
    expiratory_laa856_percent: Annotated[
        Figure, Measurement("Share below -856 HU in expiration", "%", 2, "laa856")
    ] = None
    expiratory_density_ratio: Annotated[
        Figure, Measurement("Mean HU, expiration over inspiration", "{ratio}", 3, "exp-ratio")
    ] = None
    prm_emphysema_percent: Annotated[
        Figure, Measurement("PRM: in below -950, out below -856 HU", "%", 1, "prm-950")
    ] = None
    prm_small_airway_percent: Annotated[
        Figure, Measurement("PRM: in -950 to -810, out below -856 HU", "%", 1, "prm-810")
    ] = None
    volume_change_ml: Annotated[
        Figure, Measurement("Change in volume", "cm3", 1, "change-volume")
    ] = None
    mean_hu_change: Annotated[
        Figure, Measurement("Change in mean density", _HU, 1, "change-mean")
    ] = None
    laa950_change_points: Annotated[
        Figure, Measurement("Change in share below -950 HU", "%", 2, "change-laa950")
    ] = None
    perc15_change_hu: Annotated[
        Figure, Measurement("Change in 15th percentile", _HU, 0, "change-perc15")
    ] = None

    @field_validator("*")
    @classmethod
    def _rounded(cls, value: Figure, info: ValidationInfo) -> Figure:
        decimals = MEASUREMENTS[str(info.field_name)].decimals
        return None if value is None else round(value, decimals) + 0.0  # never -0.0

    def including(self, **figures: Figure) -> Self:
        return self.model_validate(dict(self) | figures)


MEASUREMENTS: dict[str, Measurement] = {
    name: field.metadata[0] for name, field in Figures.model_fields.items()
}
