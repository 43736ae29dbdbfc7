# SPDX-License-Identifier: AGPL-3.0-or-later
"""An Orthanc Python plugin that forwards stable chest CT studies to the modality `lobenode`."""

import json
import queue
import re
import threading

import orthanc

CHEST = re.compile(r"chest|thora|torax|lung|pulm|poumon|polmon|hrct|ctpa|\bcap\b", re.IGNORECASE)
DESCRIPTIONS = ("StudyDescription", "SeriesDescription", "BodyPartExamined", "ProtocolName")
SENT = 4242  # the metadata number that marks an instance as forwarded
PENDING = 4242  # the global property that lists the studies still to be tried, over restarts
RETRY_SECONDS = 60

studies = queue.SimpleQueue()


def get(path):
    return json.loads(orthanc.RestApiGet(path))


def forward(study):
    """Sends what has not been sent, since a study can become stable many times."""
    series = [(s["MainDicomTags"], s["Instances"]) for s in get(f"/studies/{study}/series")]
    tags = [get(f"/studies/{study}")["MainDicomTags"], *(own for own, _ in series)]
    words = " ".join(own.get(key, "") for own in tags for key in DESCRIPTIONS).replace("_", " ")
    if not (CHEST.search(words) and any(own.get("Modality") == "CT" for own in tags)):
        return
    node = get("/modalities/lobenode/configuration")["AET"]
    new = [
        instance
        for own, instances in series
        if own.get("Modality") in ("CT", "SEG")
        for instance in instances
        if not is_settled(instance, node)
    ]
    if new:
        orthanc.RestApiPost("/modalities/lobenode/store", json.dumps({"Resources": new}))
    for instance in new:
        orthanc.RestApiPut(f"/instances/{instance}/metadata/{SENT}", b"1")


def is_settled(instance, node):
    metadata = get(f"/instances/{instance}/metadata?expand")
    return str(SENT) in metadata or metadata.get("RemoteAET") == node


def work():
    pending = set(json.loads(orthanc.GetGlobalProperty(PENDING, "[]")))
    for study in pending:
        studies.put(study)
    while True:
        try:
            if (study := studies.get(timeout=RETRY_SECONDS)) is None:
                return
            due = {study}
        except queue.Empty:
            due = set(pending)
        for study in due:
            orthanc.SetGlobalProperty(PENDING, json.dumps([*(pending := pending | {study})]))
            try:
                forward(study)
            except Exception:
                if study in get("/studies"):
                    orthanc.LogWarning(f"Study {study} has not reached lobenode yet.")
                    continue
            orthanc.SetGlobalProperty(PENDING, json.dumps([*(pending := pending - {study})]))


def on_change(change, level, resource):
    """Only enqueues: calling the REST API from here can deadlock Orthanc."""
    if change == orthanc.ChangeType.STABLE_STUDY:
        studies.put(resource)
    elif change == orthanc.ChangeType.ORTHANC_STARTED:
        threading.Thread(target=work, daemon=True).start()
    elif change == orthanc.ChangeType.ORTHANC_STOPPED:
        studies.put(None)


orthanc.RegisterOnChangeCallback(on_change)
