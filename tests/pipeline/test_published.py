"""The published engines, through their own packages."""

import functools
import http.server
import shutil
import threading

import pytest
import SimpleITK as sitk

from benchmarks.accuracy import dice
from lobenode.dicom_io.ct_series import write_ct_series
from lobenode.pipeline.anatomy import Lobe, Side
from lobenode.pipeline.engine import EngineUnavailableError, load_engine
from lobenode.pipeline.published import models
from tests import published_weights
from tests.peers import HOST, Node, archive, free_port, lobenode, send

pytestmark = pytest.mark.xdist_group("published")


@pytest.fixture(autouse=True)
def _importable_torchvision(tmp_path, monkeypatch):
    """nnU-Net imports it and uses none of its operators, which do not load beside a CPU torch."""
    skip = "import sys; sys.modules['torchvision._meta_registrations'] = sys"
    (tmp_path / "startup").mkdir()
    (tmp_path / "startup/sitecustomize.py").write_text(skip)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "startup"))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fetched")
    published_weights.write_lungmask(folder)
    published_weights.write_totalsegmentator(folder)
    return folder


@pytest.fixture(scope="module")
def installed(tmp_path_factory, source):
    config = tmp_path_factory.mktemp("site") / "config.yaml"
    config.write_text("pipeline: {models: models}")
    for name in ("lungmask", "totalsegmentator"):
        run = lobenode("models", "install", name, "--from", source, "--config", config)
        assert run.returncode == 0, run.stderr
        assert ("is not the published file" in run.stdout) == (name == "lungmask")
    return config.parent / "models"


@pytest.fixture(scope="module")
def painted(chest):
    """With the true lobes, pressed to a few slices, since lungmask takes a second for each."""
    images = published_weights.painted_chest(chest[1], slices=10)
    for image in images:
        image.SetSpacing((*image.GetSpacing()[:2], 7.5))
    return images


@pytest.mark.parametrize(
    ("name", "orientation"),
    [("lungmask-ltrclobes", "RAI"), ("lungmask-r231", "RPS"), ("totalsegmentator", "ARI")],
)
def test_each_label_comes_back_as_its_lobe_and_in_its_place(installed, painted, name, orientation):
    ct, true = (sitk.DICOMOrient(image, orientation) for image in painted)
    lobes = load_engine(name, "cpu", models=installed).segment(ct).lobes
    assert (lobes.GetOrigin(), lobes.GetDirection()) == (ct.GetOrigin(), ct.GetDirection())
    found, true = map(sitk.GetArrayFromImage, (lobes, true))
    if name == "lungmask-r231":
        assert set(found.flat) == {0, *Lobe}
        parts = [side.lobes for side in Side]
    else:
        parts = [(lobe,) for lobe in Lobe]
    for part in parts:
        assert dice(*((a >= part[0]) & (a <= part[-1]) for a in (found, true))) > 0.7, part


@pytest.mark.parametrize("name", ["lungmask", "totalsegmentator"])
def test_a_routed_study_gives_seg_and_sr(tmp_path, installed, painted, name):
    write_ct_series(painted[0], tmp_path / "study", SeriesDescription="Chest")
    port = free_port()
    pipeline = {"engine": name, "models": str(installed), "second_reader": "none"}
    with archive(port) as received, Node(tmp_path, {"pacs": port}, pipeline=pipeline) as node:
        send(node.port, sorted((tmp_path / "study").iterdir()))
        [job] = node.settled_jobs(1)
        assert job.report, job.reason
        node.delivered()
    assert job.report.software.weights == models.verified_version(name, installed)
    by_kind = {dataset.Modality: dataset for dataset in received}
    assert "SR" in by_kind
    assert [item.SegmentAlgorithmName for item in by_kind["SEG"].SegmentSequence] == [name] * 5


def test_weights_that_are_absent_or_changed_are_not_used(tmp_path, source):
    with pytest.raises(EngineUnavailableError, match="lobenode models install totalsegmentator"):
        load_engine("totalsegmentator", "cpu", models=tmp_path)
    models.install("totalsegmentator", tmp_path, source, print)
    next(tmp_path.rglob("plans.json")).write_text("{}")
    with pytest.raises(EngineUnavailableError, match="have changed"):
        load_engine("totalsegmentator", "cpu", models=tmp_path)


def test_downloads_are_unpacked_and_checked_and_a_failure_keeps_what_was_there(
    tmp_path, monkeypatch, source, installed
):
    for dataset in models.DATASETS:
        shutil.make_archive(tmp_path / dataset, "zip", source, dataset)
    (tmp_path / models.R231).write_bytes(b"cut short")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer((HOST, 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://{HOST}:{server.server_port}"
        monkeypatch.setattr(models, "RELEASES", dict.fromkeys(models.RELEASES, url))
        version = models.install("totalsegmentator", tmp_path / "models", None, print)
        before = models.verified_version("lungmask", installed)
        with pytest.raises(EngineUnavailableError, match="came damaged"):
            models.install("lungmask", installed, None, print)
        server.shutdown()
    assert version == models.verified_version("totalsegmentator", installed)
    assert models.verified_version("lungmask", installed) == before
