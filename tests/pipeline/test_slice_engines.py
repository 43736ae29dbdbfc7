import numpy as np
import pytest
import SimpleITK as sitk
import torch

from benchmarks.accuracy import dice, read_study, score_lobes, score_tumour
from lobenode.dicom_io.ct_series import write_ct_series
from lobenode.pipeline.design import Design, Preset
from lobenode.pipeline.engine import load_engine
from lobenode.pipeline.slice_networks import SliceUNet
from lobenode.pipeline.training.expert_augmentation import augment
from lobenode.pipeline.training.jigsaw import jigsaw_sample
from tests import needs
from tests.peers import Node, archive, free_port, send

NAMES = ("residual-2d", "attention-2d")


def test_they_reach_their_targets_on_real_chests(study):
    folder = needs.real_data() / "dicom"
    residual, attention = (load_engine(name, "cpu") for name in NAMES)
    ct, reference = read_study(study("LIDC-IDRI-0001")), folder / "LIDC-IDRI-0001/lobes.nii.gz"
    assert score_lobes(residual.segment(ct).lobes, reference)["lung Dice"] >= 0.975
    assert score_lobes(attention.segment(ct).lobes, reference)["mean lobe Dice"] >= 0.90
    lobes = residual.segment(read_study(study("LUNG1-001"))).lobes
    assert score_tumour(lobes, folder / "LUNG1-001")["share of the tumour inside"] >= 0.7


@pytest.mark.parametrize("name", NAMES)
def test_neither_the_order_of_the_axes_nor_the_place_in_the_field_matters(name, chest):
    engine = load_engine(name, "cpu")
    found = sitk.GetArrayFromImage(engine.segment(chest[0]).lobes)
    moved = sitk.DICOMOrient(sitk.ConstantPad(chest[0], (60, 0, 0), (0, 50, 90), -1000), "SRA")
    lobes = engine.segment(moved).lobes
    again = sitk.Resample(lobes, chest[0], interpolator=sitk.sitkNearestNeighbor)
    assert min(dice(found == n, sitk.GetArrayFromImage(again) == n) for n in range(1, 6)) > 0.9


@pytest.mark.parametrize("name", NAMES)
def test_a_routed_study_gives_seg_and_sr_with_its_lobes_in_doubt(tmp_path, small_chest, name):
    write_ct_series(small_chest, tmp_path / "study", SeriesDescription="Chest")
    port = free_port()
    with archive(port) as received, Node(tmp_path, {"p": port}, pipeline={"engine": name}) as node:
        send(node.port, sorted((tmp_path / "study").iterdir()))
        [job] = node.settled_jobs(1)
        node.delivered()
    assert {"SEG", "SR"} <= {dataset.Modality for dataset in received}
    assert job.report.software.engine == name
    assert "fissure_unseen" in {finding.code for finding in job.report.quality.findings}


def test_the_paper_preset_has_resnet_34s_encoder():
    with torch.device("meta"):
        network = SliceUNet(Design(preset=Preset.PAPER).slice_layout("residual-2d"))
    assert sum(p.numel() for p in network.encoder.parameters()) == pytest.approx(21.28e6, rel=1e-3)


def test_a_jigsaws_answer_puts_it_together():
    torch.manual_seed(0)
    picture = torch.rand(2, 8, 8)
    puzzle, places = jigsaw_sample(lambda: (picture, picture))
    assert not torch.equal(puzzle, picture)
    for at, home in enumerate(places.tolist()):
        tile, own = (
            np.s_[:, n // 4 * 2 : n // 4 * 2 + 2, n % 4 * 2 : n % 4 * 2 + 2] for n in (at, home)
        )
        assert torch.equal(puzzle[tile], picture[own])


@pytest.mark.parametrize("seed", range(8))
def test_augmentation_moves_the_labels_with_the_image(seed):
    torch.manual_seed(seed)
    lung = torch.zeros(128, 128)
    lung[30:90, 20:55] = 1
    hu, moved = augment(torch.stack([-900 * lung, lung]))
    assert dice((hu < -450).numpy(), (moved > 0.5).numpy()) > 0.97
