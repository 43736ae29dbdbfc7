"""The console of a running node, by HTTP and in Chromium."""

import io
import json
import os
import re
import shutil
import ssl
import subprocess
import zipfile

import httpx2 as httpx
import numpy as np
import pytest
import SimpleITK as sitk
from fastapi.testclient import TestClient
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from lobenode.dicom_io.ct_series import write_ct_series
from lobenode.node.config import Config
from lobenode.node.console import access, server
from lobenode.reports.coding import COLOURS
from tests import needs, servers
from tests.peers import HOST, LOBENODE, Node, archive, free_port, lobenode, send, wait_for
from tests.servers import PASSWORD, add_user
from tests.servers import console_client as client

pytestmark = pytest.mark.xdist_group("console")

MARKUP = '<img src=x onerror="document.title=1">'
PATIENT = {
    "SpecificCharacterSet": "ISO_IR 192",
    "PatientName": f"Zoë{MARKUP}^Secret",
    "PatientID": "SECRET42",
    "PatientBirthDate": "19700203",
    "PatientSex": "F",
    "AccessionNumber": "ACC9",
    "StudyDescription": "<b>Secret</b> chest",
    "StudyInstanceUID": "1.2.3.42",
}
SIZE = ("sex=F", "age=40", "height=170")
ADMINISTRATORS = ("/status", "/run", "/resend")


def settled(http, number, jobs=1):
    def study():
        found = http.get(f"/api/studies/{number}").json()
        return found["settled"] and len(found["jobs"]) >= jobs and found

    return wait_for(study)


@pytest.fixture(scope="module")
def site(tmp_path_factory, small_chest):
    """A node that has analysed study 1, and what its PACS has received."""
    folder, port = tmp_path_factory.mktemp("console"), free_port()
    thick = sitk.BinShrink(small_chest, (1, 1, 2))
    paths = write_ct_series(small_chest, folder / "a", SeriesDescription="Chest", **PATIENT)
    paths += write_ct_series(
        thick, folder / "b", SeriesDescription=MARKUP, SeriesNumber=2, **PATIENT
    )
    node = Node(folder, {"pacs": port})
    add_user(node, "Admin", "administrator")
    with archive(port, pixels=False) as received, node:
        add_user(node, "coordinator", "clinician")
        send(node.port, paths)
        node.settled_jobs(1)
        node.delivered()
        yield node, received


@pytest.fixture
def node(site):
    return site[0]


def routes():
    """Each method and path, with the study and the list entry that are there."""
    parts = (
        server.node_api,
        server.study_api,
        server.matching_api,
        server.pages,
        server.matching_pages,
    )
    values = {"number": 1, "plane": "axial", "index": 50}
    found = [
        (method, route.path.format(**values))
        for part in parts
        for route in part.router.routes
        for method in route.methods
    ]
    return [*found, ("GET", "/api/openapi.json"), ("GET", "/health"), ("GET", "/metrics")]


def test_a_coordinator_finds_a_study_lists_the_patient_and_ranks_a_donor(node):
    program = needs.program("chromium", "Debian's chromium")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program, args=["--no-sandbox"]).new_page()
        fetched, errors = [], []
        page.on("request", lambda request: fetched.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(url := f"http://{HOST}:{node.http_port}/")
        page.get_by_label("Name").fill("coordinator")
        page.get_by_label("Password").fill(PASSWORD)
        page.get_by_role("button", name="Log in").click()
        page.get_by_label("Search").fill("secret zoe")
        page.get_by_role("button", name="Search").click()
        expect(page.locator("tbody")).to_contain_text("<b>Secret</b> chest")
        page.get_by_role("link", name=f"Zoë{MARKUP}, Secret").click()
        expect(page.locator("h1")).to_contain_text(MARKUP)
        assert page.locator("img").count() == 3

        for figure in page.locator("figure").all():
            image = figure.locator("img")
            before, index = image.screenshot(), int(figure.locator("input").input_value())
            image.hover()
            for _ in range(5):
                page.mouse.wheel(0, 100)
            expect(image).to_have_attribute("src", re.compile(f"/{index + 5}$"))
            expect(image).to_have_js_property("complete", True)
            assert image.screenshot() != before

        page.get_by_role("link", name="Put on the waiting list").click()
        page.get_by_label("Height").fill("16")
        page.get_by_label("Blood group").select_option("O")
        page.get_by_label("Diagnosis").fill(MARKUP)
        page.get_by_role("button", name="Save").click()
        expect(page.get_by_role("alert")).to_contain_text("'16' is implausible")
        page.get_by_label("Height").fill("1,68")
        page.get_by_role("button", name="Save").click()
        rows = "ID;Born;Sex;Height;ABO;Active\nB;1980-01-02;M;181;A pos;yes\nC;1.2.1975;M;180;;no"
        listed = {"name": "list.csv", "mimeType": "text/csv", "buffer": rows.encode()}
        page.locator("[type=file]").set_input_files(listed)
        page.get_by_role("button", name="Preview").click()
        expect(page.locator("main")).to_contain_text("2 new, 1 absent")
        page.get_by_role("button", name="Import").click()

        page.get_by_role("link", name="Size match").click()
        page.get_by_label("Donor's sex").select_option("male")
        page.get_by_label("Age").fill("41")
        page.get_by_label("Height").fill("178")
        page.get_by_label("Blood group").select_option("A")
        page.get_by_role("button", name="Rank").click()
        expect(page.locator("tbody tr")).to_have_count(2)
        shown = page.locator("tbody tr").all_inner_texts()
        ratios, tlc = (
            page.locator(".ratio").all_inner_texts(),
            page.locator("#donor-tlc").inner_text(),
        )
    assert (errors, [link for link in fetched if not link.startswith(url)]) == ([], [])

    donor = ("--donor-sex=M", "--donor-age=41", "--donor-height=178", "--donor-blood-group=A")
    match = json.loads(node.command("match", *donor, "--json").stdout)
    first, second = match["candidates"]
    assert (first["id"], second["id"]) == ("B", "SECRET42")
    assert float(tlc) == match["donor"]["predicted_tlc_l"]
    assert list(map(float, ratios)) == [
        c["grafts"][0]["predicted_tlc_ratio"] for c in (first, second)
    ]
    assert ["mismatch" in row for row in shown] == [False, True]
    assert MARKUP in shown[1]
    assert f"{second['scan']['left_cavity_ml']:.0f}" in shown[1]
    asked = {"sex": "M", "age": 41, "height": 178, "blood_group": "A"}
    assert client(node, "coordinator").get("/api/match", params=asked).json() == match
    trail = node.command("audit").stdout
    for words in ("logged in", "1.2.3.42  console user coordinator  its slices", "entry 1 saved"):
        assert words in trail
    assert "SECRET" not in (trail + node.log.read_text()).upper()


def test_no_route_gives_patient_data_without_a_login_or_to_the_wrong_role(node):
    stranger, forger, clinician = client(node), client(node), client(node, "coordinator")
    forger.cookies[access.COOKIE] = "made up"
    assert len(routes()) > 40
    for method, path in routes():
        for http in (stranger, forger):
            response = http.request(method, path)
            assert "SECRET" not in response.text.upper()
            if path not in access.OPEN_PATHS:
                refused = response.headers.get("Location", "").startswith("/login")
                assert refused or response.status_code == 401, path
        if path.endswith(ADMINISTRATORS):
            response = clinician.request(method, path, json={})
            assert (response.status_code, "SECRET" in response.text.upper()) == (403, False), path
    assert client(node, "admin").get("/status").status_code == 200


def test_a_form_without_its_token_or_from_another_site_changes_nothing(node):
    browser = client(node)
    entered = browser.post("/login?back=//evil", data={"name": "admin", "password": PASSWORD})
    assert entered.headers["Location"] == "/studies"
    assert "httponly" in entered.headers["Set-Cookie"].lower()
    for method, path in routes():
        if method != "GET" and path not in access.OPEN_PATHS:
            assert browser.request(method, path, data={"csrf": "x"}).status_code == 403, path
    [csrf] = set(re.findall(r'name="csrf" value="(.+?)"', browser.get("/studies").text))
    abroad = {"Sec-Fetch-Site": "cross-site"}
    assert browser.post("/logout", data={"csrf": csrf}, headers=abroad).status_code == 403
    cookie = dict(browser.cookies)
    browser.post("/logout", data={"csrf": csrf})
    browser.cookies.update(cookie)
    assert browser.get("/api/studies").status_code == 401


def test_guessing_is_throttled_and_a_removed_user_is_out_at_once(node):
    add_user(node, "locum", "clinician")
    locum, stranger = client(node, "locum"), client(node)
    tries = [{"name": "locum", "password": word} for word in (*"abcde", PASSWORD)]
    codes = [stranger.post("/api/login", json=one).status_code for one in tries]
    assert codes == [401] * 5 + [429]
    assert locum.get("/api/studies").status_code == 200
    assert node.command("user", "remove", "locum").returncode == 0
    assert locum.get("/api/studies").status_code == 401
    assert stranger.post("/login", content=b"x" * 70_000).status_code == 413


def test_the_slices_have_the_right_lung_on_the_left_and_the_head_at_the_top(node):
    http = client(node, "coordinator")
    counts = http.get("/api/studies/1").json()["views"]["slices"]

    def centres(plane, share):
        path = f"/api/studies/1/slices/{plane}/{round(share * counts[plane])}"
        tinted, plain = (
            np.asarray(Image.open(io.BytesIO(http.get(path, params={"lobes": on}).content)), float)
            for on in (True, False)
        )
        tints = (tinted - 0.78 * plain) / 0.22
        places = (np.argwhere(np.abs(tints - rgb).max(-1) < 20) for rgb in COLOURS.values())
        return [np.median(found, 0) if len(found) > 1000 else None for found in places]

    lul, lll, rul, _, rll = centres("coronal", 0.6)
    assert (rul[1] < lul[1], rll[1] < lll[1], lul[0] < lll[0]) == (True, True, True)
    lul, lll, rul, rml, rll = centres("sagittal", 0.25)
    assert (lul, lll, rul[0] < rml[0], rml[1] < rll[1]) == (None, None, True, True)
    lul, lll, _, _, rll = centres("axial", 0.5)
    assert (rll[1] < lll[1], lul[0] < lll[0]) == (True, True)
    assert http.get(f"/api/studies/1/slices/axial/{counts['axial']}").status_code == 404
    assert http.get("/api/studies/1/report.pdf").content.startswith(b"%PDF")


def test_an_administrator_resends_and_runs_on_another_series(site):
    node, received = site
    http, count = client(node, "admin"), len(received)
    assert http.post("/api/studies/1/resend").status_code == 200
    wait_for(lambda: len(received) == count + 4)
    before = http.get("/api/studies/1").json()
    assert {"segmenting", "writing"} <= set(before["jobs"][0]["seconds"])
    thin, thick = (series["uid"] for series in before["series"])
    assert http.post("/api/studies/1/run", json={"series_uid": "9.9"}).status_code == 400
    for jobs, (asked, used) in enumerate([(thick, thick), ("", thin)], len(before["jobs"]) + 1):
        http.post("/api/studies/1/run", json={"series_uid": asked})
        assert settled(http, 1, jobs)["report"]["series"]["uid"] == used
    node.delivered()


def test_an_upload_goes_to_no_pacs_until_the_pacs_routes_it(site, tmp_path, small_chest):
    node, received = site
    http, count = client(node, "coordinator"), len(received)
    paths = write_ct_series(small_chest, tmp_path / "ct", PatientSex="M", PatientAge="040Y")
    zipped = shutil.make_archive(tmp_path / "donor", "zip", tmp_path / "ct")
    with open(zipped, "rb") as file:
        [number] = http.post("/api/studies/upload", files={"file": file}).json()
    study = settled(http, number)
    assert (study["urgent"], study["jobs"][0]["deliveries"], len(received)) == (True, [], count)
    donor = http.get("/api/match", params={"study": number, "height": 180}).json()["donor"]
    assert (donor["sex"], donor["age_years"], donor["id"]) == ("male", 40, "GENERATED")
    send(node.port, paths)
    wait_for(lambda: len(received) == count + 4)
    assert " v1 " in received[-1].SeriesDescription

    more = write_ct_series(small_chest, tmp_path / "more", StudyInstanceUID=study["uid"])
    with open(shutil.make_archive(tmp_path / "more", "zip", more[0].parent), "rb") as file:
        assert "go to the PACS" in http.post("/api/studies/upload", files={"file": file}).text
    with zipfile.ZipFile(notes := io.BytesIO(), "w") as packed:
        packed.writestr("../notes.txt", "no images")
    for content, cause in ((notes.getvalue(), "None of the files"), (b"junk", "zip is damaged")):
        response = http.post("/api/studies/upload", files={"file": ("a.zip", content)})
        assert (response.status_code, cause in response.json()["detail"]) == (400, True)

    assert node.command("forget", study["uid"]).returncode == 0
    assert http.get("/api/studies", params={"q": "generated"}).json()["studies"] == []
    assert http.get(f"/api/studies/{number}/report.pdf").status_code == 404


def test_over_tls_a_study_is_pulled_at_top_priority(
    tmp_path, small_chest, certificates, database_url
):
    orthanc = servers.Orthanc(tmp_path)
    node = Node(
        tmp_path,
        {},
        database_url,
        sources=[{"name": "pacs", "ae_title": "PACS", "host": HOST, "port": orthanc.port}],
        scheduler={"quiet_seconds": 600},
        console={
            "tls": {
                k: str(certificates / f"node.{e}")
                for k, e in (("certificate", "pem"), ("key", "key"))
            }
        },
    )
    add_user(node, "a", "clinician")
    with orthanc.running(node.port), node:
        send(orthanc.port, write_ct_series(small_chest, tmp_path / "ct", **PATIENT), called="PACS")
        trust = ssl.create_default_context(cafile=certificates / "ca.pem")
        url = f"https://{HOST}:{node.http_port}"
        http = httpx.Client(base_url=url, verify=trust, trust_env=False, timeout=120)
        assert (
            "Secure"
            in http.post("/login", data={"name": "a", "password": PASSWORD}).headers["Set-Cookie"]
        )
        http.headers["Authorization"] = f"Bearer {http.cookies[access.COOKIE]}"
        entry = {"id": "SECRET42", "birth_date": "1970-02-03", "sex": "F", "height_cm": 168}
        assert http.post("/api/list", json=entry).status_code == 200
        assert http.post("/api/studies/pull", json={"accession_number": "*"}).status_code == 400
        [number] = http.post("/api/studies/pull", json={"accession_number": "ACC9"}).json()
        assert settled(http, number)["report"]["patient"]["height_cm"] == 168
        for words, count in (("ZOE acc9", 1), ("1.2.3.42", 1), ("%", 0), ("q\0q", 0)):
            assert len(http.get("/api/studies", params={"q": words}).json()["studies"]) == count
        assert "cavities" in http.get("/match?sex=F&age=30&height=170").text


def test_off_loopback_without_tls_only_health_and_metrics_are_served():
    config = Config(console={"host": "0.0.0.0"})
    node = access.Node(config=config, spool=None, writer=None, reader=None, logins=None, model=None)
    http = TestClient(server.console_app(node))
    for method, path in set(routes()) - {("GET", "/health"), ("GET", "/metrics")}:
        assert "needs console.tls" in http.request(method, path).text, path


def test_the_demos_way_in_works_once():
    command = [*LOBENODE, "demo", "--keep"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo:
        try:
            link = next(line.strip() for line in demo.stdout if line.startswith("http"))
            for words in ("GENERATED, CHEST", "That link has been used"):
                with httpx.Client(trust_env=False, follow_redirects=True) as http:
                    assert words in http.get(link).text
        finally:
            demo.terminate()
    assert demo.returncode == 0


def test_an_administrator_sends_an_uploads_results(site, tmp_path, small_chest):
    node, received = site
    http, count = client(node, "admin"), len(received)
    write_ct_series(small_chest, tmp_path / "ct")
    with open(shutil.make_archive(tmp_path / "donor", "zip", tmp_path / "ct"), "rb") as file:
        [number] = http.post("/api/studies/upload", files={"file": file}).json()
    assert settled(http, number)["withheld"]
    http.post(f"/api/studies/{number}/resend")
    wait_for(lambda: len(received) == count + 4)
    assert not settled(http, number)["withheld"]


def test_the_light_commands_do_not_import_torch(node, study):
    sizes = [f"--{who}-{what}" for who in ("donor", "recipient") for what in SIZE]
    commands = [
        ["--help"],
        ["series", study()],
        ["match", *sizes],
        ["status", "--config", node.config],
    ]
    for command in commands:
        run = lobenode(*command, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
        imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
        assert (run.returncode, "typer" in imported, "torch" in imported) == (0, True, False)
