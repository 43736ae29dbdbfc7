"""Times reading a series beside SimpleITK, and writing the SEG beside dcmqi, in one run.

    python -m benchmarks.files [--slices 60 300 3000]

Each side goes from files to a volume, or from the CT's files and a label file to a SEG file.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import pydicom
import SimpleITK as sitk
from pydicom import uid

from benchmarks.studies import median_seconds, show, source_study, write_study
from lobenode.dicom_io.derived import Derivation, Equipment, SeriesLabel
from lobenode.dicom_io.headers import read_series
from lobenode.dicom_io.seg import build_seg
from lobenode.dicom_io.selection import Patterns, rank_series
from lobenode.dicom_io.volume import read_volume
from lobenode.node.logs import prepare_process
from lobenode.pipeline.anatomy import Lobe
from lobenode.pipeline.engine import load_engine
from lobenode.reports.coding import segment_of
from tests import needs

_MOST_COMPRESSED = 300


def stack_of(folder):
    return rank_series(read_series(sorted(folder.iterdir())), Patterns())[0].stack


def reading(name, folder, repeats):
    def theirs():
        return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))

    ours = median_seconds(lambda: read_volume(stack_of(folder)), repeats)
    show(name, ours, "SimpleITK", median_seconds(theirs, repeats))


def compressed(paths, folder):
    folder.mkdir()
    for path in paths:
        dataset = pydicom.dcmread(path)
        dataset.compress(uid.JPEG2000Lossless, generate_instance_uid=False)
        dataset.save_as(folder / path.name)
    return folder


def writing(lobes, folder, repeats):
    sitk.WriteImage(lobes, folder / "lobes.nrrd")
    segments = [segment_of(lobe) for lobe in Lobe]

    def ours():
        labels, stack = sitk.ReadImage(folder / "lobes.nrrd"), stack_of(folder / "study")
        equipment = Equipment(name="a", version="1", algorithm="a", algorithm_version="1")
        derivation = Derivation(stack.header, equipment)
        seg = build_seg(
            sitk.GetArrayViewFromImage(labels),
            segments,
            stack,
            derivation,
            series=SeriesLabel(1, "Lobes"),
            content_label="LOBES",
            notice="None",
        )
        (folder / "ours.dcm").write_bytes(derivation.encode("seg", seg).content)

    def coded(code):
        return {
            "CodeValue": code.value,
            "CodingSchemeDesignator": "SCT",
            "CodeMeaning": code.meaning,
        }

    described = [
        {
            "labelID": int(segment.value),
            "SegmentAlgorithmType": "MANUAL",
            "SegmentedPropertyCategoryCodeSequence": coded(segment.category),
            "SegmentedPropertyTypeCodeSequence": coded(segment.anatomy),
        }
        for segment in segments
    ]
    (folder / "meta.json").write_text(json.dumps({"segmentAttributes": [described]}))
    command = [needs.program("itkimage2segimage", "PyPI's dcmqi"), "--skip", "0"]
    command += ["--inputImageList", "lobes.nrrd", "--inputDICOMDirectory", "study"]
    command += ["--inputMetadata", "meta.json", "--outputDICOM", "theirs.dcm"]
    theirs = median_seconds(
        lambda: subprocess.run(command, cwd=folder, check=True, capture_output=True), repeats
    )
    show("Writing the SEG", median_seconds(ours, repeats), "dcmqi", theirs)
    frames = (pydicom.dcmread(folder / f"{side}.dcm").NumberOfFrames for side in ("ours", "theirs"))
    print("    with {} frames against {}".format(*frames))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slices", type=int, nargs="+", default=[60, 300, 3000])
    counts = parser.parse_args().slices
    prepare_process()
    source = source_study()
    for slices in counts:
        with tempfile.TemporaryDirectory() as name:
            folder, repeats = Path(name), 3 if slices <= _MOST_COMPRESSED else 1
            ct, paths = write_study(source, slices, folder / "study")
            print(f"{slices} slices")
            reading("Reading, uncompressed", folder / "study", repeats)
            if slices <= _MOST_COMPRESSED:
                reading("Reading, JPEG 2000", compressed(paths, folder / "j2k"), 1)
            writing(load_engine("lobeprior", "cpu").segment(ct).lobes, folder, repeats)


if __name__ == "__main__":
    main()
