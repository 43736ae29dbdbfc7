from dataclasses import replace
from types import SimpleNamespace

import pytest
import SimpleITK as sitk

from lobenode.node.analysis import analyse_volume
from lobenode.node.request import Request
from lobenode.node.second_reader import second_opinion
from lobenode.pipeline.anatomy import Segmentation, Side
from lobenode.pipeline.engine import load_engine
from lobenode.reports.second_reading import SecondOpinion


def knowing(lobes):
    return SimpleNamespace(name="given", version="1", segment=lambda ct: Segmentation(lobes=lobes))


def without_left_top(lobes, share):
    labels = sitk.GetArrayFromImage(lobes)
    left = (labels == 1) | (labels == 2)
    labels[left & (left.cumsum().reshape(left.shape) > (1 - share) * left.sum())] = 0
    smaller = sitk.GetImageFromArray(labels)
    smaller.CopyInformation(lobes)
    return smaller


@pytest.mark.parametrize(
    ("share", "verdicts"),
    [(0.049, []), (0.051, ["review"]), (0.149, ["review"]), (0.151, ["fail"])],
)
def test_a_difference_in_one_lung_sets_the_verdict(chest, analysis, share, verdicts):
    ct, lobes = chest
    request = replace(
        analysis,
        engine=lambda: knowing(lobes),
        second_reader=lambda: knowing(without_left_top(lobes, share)),
    )
    report = analyse_volume(ct, request).report
    assert [f.verdict for f in report.quality.findings if f.code == "readers_disagree"] == verdicts
    assert report.software.second_reader == "given"
    assert report.regions["right_lung"].volume_ml
    assert (report.regions["left_lung"].volume_ml is None) == (verdicts == ["fail"])


def test_a_lung_that_only_the_second_reader_finds_fails(chest):
    ct, lobes = chest
    request = Request(
        engine=lambda: knowing(without_left_top(lobes, 1)), second_reader=lambda: knowing(lobes)
    )
    assert analyse_volume(ct, request).report.quality.verdict == "fail"


@pytest.mark.parametrize(
    ("theirs", "difference"), [((3000, None), 0), ((2000, None), 0), ((3000, 0), 0.5)]
)
def test_an_effusion_is_no_difference_from_an_engine_that_cannot_tell_it(theirs, difference):
    opinion = SecondOpinion(engine="other", volumes_ml={Side.LEFT: theirs})
    assert opinion.difference(Side.LEFT, 2000, 1000) == difference


def test_the_quick_way_gives_the_volumes_of_the_full_one(chest):
    reader = load_engine("residual-2d", "cpu")
    quick = second_opinion(reader, chest[0])
    full = second_opinion(knowing(reader.segment(chest[0]).lobes), chest[0])
    for side in Side:
        assert quick.volumes_ml[side][0] == pytest.approx(full.volumes_ml[side][0], rel=0.01)
