import json

import SimpleITK as sitk

from benchmarks.accuracy import dice
from lobenode.pipeline.engine import load_engine
from lobenode.pipeline.training import corpus
from tests import needs
from tests.peers import lobenode


def test_only_the_training_split_is_read():
    data = needs.real_data()
    manifest = {case["id"]: case for case in json.loads((data / "manifest.json").read_text())}
    used = [manifest[case.name] for case in corpus.training_cases(data)]
    assert len(used) == 31
    assert all(case["split"] == "train" and "NC" not in case["licence"] for case in used)
    assert corpus.training_maps(data)[-1].name == "s0941.nii.gz"


def test_train_makes_labels_and_weights_that_the_engine_loads(tmp_path, chest, engine):
    data, out = tmp_path / "data", tmp_path / "weights"
    for folder in ("volumes/a", "lobe-maps"):
        (data / folder).mkdir(parents=True)
    sitk.WriteImage(chest[0], data / "volumes/a/ct.nii.gz")
    sitk.WriteImage(chest[1], data / "lobe-maps/s0001.nii.gz")
    case = {"lung_cover": "whole", "source_slice_mm": 2}
    manifest = [
        {"id": name, "split": split, "files": [f"volumes/{name}/ct.nii.gz"], **case}
        for name, split in (("a", "train"), ("never-opened", "test"))
    ]
    (data / "manifest.json").write_text(json.dumps(manifest))

    run = lobenode("train", "--data", data, "--out", out, "--length", "0.0005")
    assert run.returncode == 0, run.stderr
    assert load_engine("lobeprior", "cpu", out).version != engine.version

    [case] = corpus.training_cases(data)
    true = corpus.read_fine(data / "lobe-maps/s0001.nii.gz") > 0.5
    assert dice(corpus.labelled_chest(case).lungs.numpy(), true.numpy()) > 0.95
