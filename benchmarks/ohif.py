"""Routes a study through Orthanc and the node, and opens the result in OHIF in headless Chromium.

    npm pack @ohif/app && tar xf ohif-app-*.tgz
    python -m benchmarks.ohif package/dist picture.png [STUDY]

Needs Debian's chromium, orthanc and orthanc-dicomweb. Fails unless lobes are drawn on their sides.
"""

import argparse
import io
import json
import tempfile
import threading
import urllib.error
import urllib.request
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import sync_playwright

from lobenode.dicom_io.ct_series import write_ct_series
from lobenode.pipeline.phantom import generated_chest
from lobenode.reports.coding import COLOURS
from tests import needs
from tests.peers import HOST, Node
from tests.servers import Orthanc, opener

_ROOT = "/dicom-web"
_CONFIG = {
    "routerBasename": "/",
    "extensions": [],
    "modes": [],
    "showStudyList": True,
    "disableConfirmationPrompts": True,
    "investigationalUseDialog": {"option": "never"},
    "defaultDataSourceName": "orthanc",
    "dataSources": [
        {
            "namespace": "@ohif/extension-default.dataSourcesModule.dicomweb",
            "sourceName": "orthanc",
            "configuration": {
                "qidoRoot": _ROOT,
                "wadoRoot": _ROOT,
                "imageRendering": "wadors",
                "enableStudyLazyLoad": True,
                "omitQuotationForMultipartRequest": True,
                "bulkDataURI": {"enabled": True},
            },
        }
    ],
}
_CHROMIUM = [
    "--no-sandbox",
    "--enable-unsafe-swiftshader",
    "--disable-background-networking",
    "--disable-component-update",
    f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {HOST}",
]


class Site(SimpleHTTPRequestHandler):
    """OHIF's files, and Orthanc's DICOMweb under the same origin."""

    orthanc_url = ""

    def do_GET(self):
        if self.path.startswith(_ROOT):
            headers = {key: self.headers[key] for key in ("Accept", "Host")}
            try:
                with opener.open(
                    urllib.request.Request(self.orthanc_url + self.path, None, headers)
                ) as r:
                    self.answer(r.headers["Content-Type"], r.read())
            except urllib.error.HTTPError as error:
                self.send_error(error.code)
        elif self.path == "/app-config.js":
            self.answer("text/javascript", f"window.config = {json.dumps(_CONFIG)}".encode())
        else:
            self.path = "/index.html" if self.path.startswith("/viewer") else self.path
            super().do_GET()

    def answer(self, kind, body):
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def screenshot(url):
    with sync_playwright() as playwright:
        program = needs.program("chromium", "Debian's chromium")
        page = playwright.chromium.launch(executable_path=program, args=_CHROMIUM).new_page(
            viewport={"width": 1400, "height": 820}
        )
        page.add_init_script("localStorage.setItem('shownTours', '[\"basicViewerTour\"]')")
        page.set_default_timeout(60_000)
        page.goto(url)
        page.get_by_text("Lung lobes SEG").first.dblclick()
        page.wait_for_timeout(12_000)
        page.locator("[data-cy=panelSegmentation-btn]").click()
        page.get_by_text("Right middle lobe").first.click()  # jumps to a slice through both lungs
        page.wait_for_timeout(4000)
        return page.screenshot()


def sides_drawn(png):
    """For each lobe whose outline's colour is in the viewport, the side of the patient it is on."""
    pixels = np.asarray(Image.open(io.BytesIO(png)).convert("RGB"), int)[130:750, 310:1090]
    columns = {
        lobe: np.nonzero(np.abs(pixels - rgb).max(2) < 12)[1] for lobe, rgb in COLOURS.items()
    }
    return {
        lobe: "left" if x.mean() > 390 else "right" for lobe, x in columns.items() if len(x) > 100
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ohif", type=Path)
    parser.add_argument("picture", type=Path)
    parser.add_argument("study", type=Path, nargs="?", help="default: the generated chest")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        window = {"WindowCenter": -500, "WindowWidth": 1500, "SeriesDescription": "Generated chest"}
        paths = (
            arguments.study.rglob("*.dcm")
            if arguments.study
            else write_ct_series(generated_chest()[0], folder / "ct", **window)
        )
        orthanc = Orthanc(folder, ["DicomWeb"])
        with Node(folder, {"pacs": orthanc.port}) as node, orthanc.running(node.port):
            orthanc.call("/modalities/lobenode/store", orthanc.upload(paths).encode())
            [job] = node.settled_jobs(1)
            node.delivered()
            Site.orthanc_url = orthanc.url
            with ThreadingHTTPServer((HOST, 0), partial(Site, directory=arguments.ohif)) as site:
                threading.Thread(target=site.serve_forever, daemon=True).start()
                png = screenshot(
                    f"http://{HOST}:{site.server_port}/viewer?StudyInstanceUIDs={job.study_uid}"
                )
    arguments.picture.write_bytes(png)
    sides = sides_drawn(png)
    assert len(sides) >= 4, sides
    assert all(side == lobe.side for lobe, side in sides.items()), sides


if __name__ == "__main__":
    main()
