"""Other people's servers, each started on loopback by the test that needs it."""

import glob
import json
import os
import shutil
import subprocess
import sys
import tempfile
import urllib.request
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx2 as httpx

from tests import needs
from tests.peers import HOST, LOBENODE, answers, free_port, wait_for

opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

PASSWORD = "correct horse battery"


def fetch(url, body=None, headers=()):
    with opener.open(urllib.request.Request(url, body, dict(headers)), timeout=300) as response:
        return response.read()


@contextmanager
def running(command, **options):
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.terminate()


class Orthanc:
    def __init__(self, folder, plugins=(), **settings):
        self._program = needs.program("Orthanc", "Debian's orthanc")
        self._folder, self.port, self.http_port = folder, free_port(), free_port()
        self.url = f"http://{HOST}:{self.http_port}"
        paths = [f"/usr/share/orthanc/plugins/libOrthanc{name}.so" for name in plugins]
        self._settings = {
            "Plugins": [needs.file(path, "Debian's plugin") for path in paths],
            **settings,
        }

    @contextmanager
    def running(self, node_port):
        config, log = self._folder / "orthanc.json", self._folder / "orthanc.log"
        settings = {
            "StorageDirectory": str(self._folder / "orthanc"),
            "HttpPort": self.http_port,
            "RemoteAccessAllowed": False,
            "DicomAet": "PACS",
            "DicomPort": self.port,
            "DicomModalities": {"lobenode": ["LOBENODE", HOST, node_port]},
            **self._settings,
        }
        config.write_text(json.dumps(settings))
        log.unlink(missing_ok=True)
        with running([self._program, f"--logfile={log}", config], env={"TCP_NODELAY": "1"}):
            wait_for(lambda: log.exists() and "Orthanc has started" in log.read_text(), 60)
            yield self

    def call(self, path, body=None):
        headers = {"Content-Type": "application/octet-stream"}
        return json.loads(fetch(self.url + path, body, headers))

    def upload(self, paths):
        [study] = {self.call("/instances", path.read_bytes())["ParentStudy"] for path in paths}
        return study

    def our_series(self):
        tags = (series["MainDicomTags"] for series in self.call("/series?expand"))
        return sorted(own["Modality"] for own in tags if own.get("Manufacturer") == "lobenode")


@contextmanager
def postgresql():
    """Yields a function that makes an empty database and gives its URL."""
    found = sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb"))
    programs = Path(found[-1] if found else needs.program("initdb", "Debian's postgresql")).parent
    user = {"user": "postgres"} if os.geteuid() == 0 else {}  # it refuses to run as root
    port, names = free_port(), (f"db{number}" for number in range(10**6))
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, "postgres")
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "cwd": folder, **user}
        subprocess.run(
            [programs / "initdb", "-N", "-E", "UTF8", "-U", "test", "-A", "trust", "data"],
            check=True,
            **quiet,
        )
        address = ["-h", HOST, "-p", str(port)]

        def new_database():
            name = next(names)
            subprocess.run([programs / "createdb", *address, "-U", "test", name], check=True)
            return f"postgresql://test@{HOST}:{port}/{name}"

        with running(
            [programs / "postgres", "-D", "data", *address, "-k", folder], **quiet
        ) as server:
            wait_for(
                lambda: subprocess.run([programs / "pg_isready", "-q", *address]).returncode == 0
            )
            yield new_database
            server.send_signal(2)  # a fast shutdown, which waits for no client


@contextmanager
def dask_cluster(folder, workers=2, certificates=None):
    """Yields its address and the workers' processes."""
    port, dask = free_port(), [Path(sys.executable).with_name("dask")]
    tls = []
    if certificates:
        tls = ["--tls-ca-file", certificates / "ca.pem", "--tls-cert", certificates / "peer.pem"]
        tls += ["--tls-key", certificates / "peer.key"]
    address = f"{'tls' if tls else 'tcp'}://{HOST}:{port}"
    common = ["--host", HOST, "--no-dashboard", "--dashboard-address", f"{HOST}:0", *tls]
    with ExitStack() as stack:
        log = stack.enter_context((folder / "dask.log").open("w"))
        stack.enter_context(running([*dask, "scheduler", "--port", port, *common], stderr=log))
        wait_for(lambda: answers(port))
        command = [*dask, "worker", address, "--nthreads", 1, "--no-nanny", *common]
        command += ["--local-directory", folder]
        processes = [stack.enter_context(running(command, stderr=log)) for _ in range(workers)]
        wait_for(lambda: (folder / "dask.log").read_text().count("Registered to") >= workers)
        yield address, processes


def make_certificates(folder):
    """ca.pem, which vouches for node and peer but not for stranger."""
    openssl = needs.program("openssl", "Debian's openssl")
    for name in ("ca", "node", "peer", "stranger"):
        command = [openssl, "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={name}"]
        command += ["-keyout", f"{name}.key", "-out", f"{name}.pem"]
        if name != "ca":
            command += [
                "-addext",
                f"subjectAltName=IP:{HOST}",
                "-addext",
                "basicConstraints=CA:FALSE",
            ]
        if name in ("node", "peer"):
            command += ["-CA", "ca.pem", "-CAkey", "ca.key"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder


def add_user(node, name, role):
    command = [*LOBENODE, "user", "add", name, "--role", role, "--config", node.config]
    subprocess.run(command, input=f"{PASSWORD}\n", text=True, check=True, capture_output=True)


def console_client(node, name=None):
    http = httpx.Client(base_url=f"http://{HOST}:{node.http_port}", trust_env=False, timeout=120)
    if name:
        token = http.post("/api/login", json={"name": name, "password": PASSWORD}).json()["token"]
        http.headers["Authorization"] = f"Bearer {token}"
    return http
