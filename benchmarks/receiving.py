"""Times durable receiving from DCMTK's storescu, beside Debian's Orthanc, in one run.

    python -m benchmarks.receiving [--slices 60 300 3000]

Orthanc has its defaults, which sync each file. All parties have TCP_NODELAY. Each time is the
median of three studies that the receiver has not seen, or of one of over 300 slices.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
from pathlib import Path

from benchmarks.studies import median_seconds, show, source_study, write_study
from tests import needs, servers
from tests.peers import HOST, Node, wait_for


def seconds_to_send(folder, port, called):
    command = [needs.program("storescu", "Debian's dcmtk"), "-aec", called, "+sd", HOST, str(port)]
    environment = os.environ | {"TCP_NODELAY": "1"}
    os.sync()
    return median_seconds(
        lambda: subprocess.run([*command, folder], env=environment, check=True), 1
    )


def measure(source, slices, folder):
    studies = [folder / str(number) for number in range(3 if slices <= 300 else 1)]
    for study in studies:
        write_study(source, slices, study)
    for name in ("idle", "busy"):
        (folder / name).mkdir()
    node = Node(folder / "idle", {}, scheduler={"quiet_seconds": 3600})
    with servers.Orthanc(folder).running(1) as orthanc, node:
        peers = [(orthanc.port, "PACS"), (node.port, "LOBENODE")]
        times = [[seconds_to_send(study, *peer) for peer in peers] for study in studies]
    theirs, idle = map(statistics.median, zip(*times, strict=True))
    print(f"{slices} slices: {slices / idle:.0f} a second")
    show("Receiving", idle, "Orthanc", theirs)

    # Enough of a backlog that the worker is still busy when the last image has come.
    backlog = [folder / f"backlog {number}" for number in range(4 + slices // 500)]
    with Node(folder / "busy", {}, scheduler={"quiet_seconds": 3600}) as node:
        for study in backlog:
            write_study(source, 100, study)
            seconds_to_send(study, node.port, "LOBENODE")
    with Node(folder / "busy", {}, scheduler={"quiet_seconds": 2}) as node:

        def analysing():
            return any(job.state == "running" for job in node.status().jobs)

        wait_for(analysing)
        busy = seconds_to_send(studies[0], node.port, "LOBENODE")
        assert analysing(), "the backlog ran out"
    show("Receiving while analysing", busy, "idle", idle)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slices", type=int, nargs="+", default=[60, 300, 3000])
    counts = parser.parse_args().slices
    source = source_study()
    for slices in counts:
        with tempfile.TemporaryDirectory() as folder:
            measure(source, slices, Path(folder))


if __name__ == "__main__":
    main()
