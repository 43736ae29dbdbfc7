"""Series choice in 100 real chest studies.

In studies.csv, the descriptions and image counts are from the NCI Imaging Data Commons index
(`idc-index-data` 25.0.5; collections under CC BY 3.0 or 4.0). The other columns are model-labelled
from those: what each series probably is, and which would be right to analyse. The geometry is made
up from them here. Nothing but its description marks a MIP, an expiration or an abdomen.
"""

import csv
from itertools import groupby
from pathlib import Path

from pydicom import Dataset, uid

from lobenode.dicom_io.headers import Instance, Series
from lobenode.dicom_io.selection import Patterns, rank_series

ORIENTATIONS = {
    "scout": [1, 0, 0, 0, 0, -1],
    "coronal": [1, 0, 0, 0, 0, -1],
    "sagittal": [0, 1, 0, 0, 0, -1],
}
LENGTHS_MM = {"body": 640, "abdomen": 400, "part": 90, "tracker": 0, "spaced": 280}


def series(number, row):
    kind, traits, count = row["kind"], row["traits"].split(), int(row["images"])
    phases = 5 if kind == "phases" else 1
    step_mm = LENGTHS_MM.get(kind, 320) / (count / phases)
    thickness_mm = float(row["thickness_mm"] or {"mip": 8, "spaced": 1}.get(kind, 3))
    if row["thickness_mm"]:
        step_mm = min(max(step_mm, thickness_mm / 2), 1.5 * thickness_mm)
    orientation = ORIENTATIONS.get(kind, [1, 0, 0, 0, 1, 0])
    shared = Dataset()
    shared.update(
        {
            "SOPClassUID": uid.CTImageStorage,
            "StudyInstanceUID": "1.2",
            "SeriesInstanceUID": f"1.2.{number}",
            "SeriesNumber": number + 1,
            "SeriesDescription": row["description"],
            "FrameOfReferenceUID": "1.3",
            "ImageType": ["DERIVED" if "derived" in traits else "ORIGINAL", "PRIMARY", "AXIAL"],
            "ImageOrientationPatient": orientation,
            "SliceThickness": thickness_mm,
            "PixelSpacing": [0.7, 0.7],
            "Rows": 512,
            "Columns": 512,
            "PhotometricInterpretation": "MONOCHROME2",
            "RescaleSlope": 1,
            "RescaleIntercept": -1024,
            "ConvolutionKernel": "B70f" if "sharp" in traits else "B30f",
            "ContrastBolusAgent": "Iohexol" if "contrast" in traits else "",
        }
    )
    instances = []
    for n in range(count):
        header = Dataset(dict(shared.items()))
        header.SOPInstanceUID, header.InstanceNumber = f"1.2.{number}.{n}", n + 1
        position = [0, 0, -210 if kind == "abdomen" else 0]  # the apices are at 0
        position[{"coronal": 1, "sagittal": 0}.get(kind, 2)] -= round(
            n % (count // phases) * step_mm, 3
        )
        header.ImagePositionPatient = position
        instances.append(Instance(Path(), header))
    return Series(f"1.2.{number}", tuple(instances))


def test_at_least_97_of_100_are_right():
    with Path(__file__).with_name("studies.csv").open(encoding="utf-8") as file:
        studies = [
            list(rows) for _, rows in groupby(csv.DictReader(file), lambda row: row["study"])
        ]
    wrong = {}
    for rows in studies:
        best = rank_series([series(*pair) for pair in enumerate(rows)], Patterns())[0]
        row = rows[int(best.series.uid.split(".")[-1])]
        if not (best.stack and row["right"]):
            wrong[row["study"]] = row["description"]
    assert len(studies) == 100
    assert len(wrong) <= 3, str(wrong)
