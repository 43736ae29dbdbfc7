import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from lobenode.evaluation.metrics import compare, grade


@given(st.integers(0, 10**6), st.tuples(*[st.floats(0.4, 5)] * 3))
def test_every_metric_agrees_with_simpleitk_on_anisotropic_masks(seed, spacing_mm):
    fields = ndimage.gaussian_filter(
        np.random.default_rng(seed).normal(size=(2, 14, 20, 24)), (0, 2, 2, 2)
    )
    masks = [np.pad(field > np.quantile(field, 0.7), 2) for field in (fields[0], fields.sum(0))]
    found, true = images = [sitk.GetImageFromArray(mask.view(np.uint8)) for mask in masks]
    for image in images:
        image.SetSpacing(spacing_mm[::-1])
    overlap, hausdorff = sitk.LabelOverlapMeasuresImageFilter(), sitk.HausdorffDistanceImageFilter()
    overlap.Execute(found, true)
    hausdorff.Execute(found, true)
    surfaces = [sitk.BinaryContour(image, fullyConnected=False) for image in images]
    between_mm = [
        sitk.GetArrayFromImage(
            sitk.SignedMaurerDistanceMap(other, squaredDistance=False, useImageSpacing=True)
        ).clip(min=0)[sitk.GetArrayFromImage(own) > 0]
        for own, other in (surfaces, surfaces[::-1])
    ]
    assert compare(*masks, spacing_mm) == pytest.approx(
        {
            "volume_ml": masks[0].sum() * np.prod(spacing_mm) / 1000,
            "reference_ml": masks[1].sum() * np.prod(spacing_mm) / 1000,
            "dice": overlap.GetDiceCoefficient(),
            "volumetric_similarity": overlap.GetVolumeSimilarity(),
            "hausdorff_mm": hausdorff.GetHausdorffDistance(),
            "average_hausdorff_mm": hausdorff.GetAverageHausdorffDistance(),
            "hausdorff95_mm": max(np.percentile(mm, 95) for mm in between_mm),
            "mean_surface_distance_mm": np.concatenate(between_mm).mean(),
        },
        rel=1e-4,
    )


def test_a_missed_structure_scores_nothing_and_an_absent_one_is_not_scored():
    there, empty = np.ones((2, 2, 2), bool), np.zeros((2, 2, 2), bool)
    assert compare(empty, there, (5, 5, 5)) == {
        "volume_ml": 0,
        "reference_ml": 1,
        "dice": 0,
        "volumetric_similarity": -2,
    }
    assert "dice" not in compare(empty, empty, (1, 1, 1))


def test_the_grade_follows_the_volume_error():
    assert [grade(ml, 1000) for ml in (951, 1049, 1050, 850, 849, 1151)] == [3, 3, 2, 2, 1, 1]
