"""/health and /metrics. Neither holds anything about a patient."""

import json
import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import sqlalchemy as sa
from prometheus_client import CONTENT_TYPE_LATEST, REGISTRY, CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily

from lobenode.node.config import Config
from lobenode.node.config_section import ConfigError
from lobenode.node.database import Delivery, Job, JobState, Sessions, Study, now
from lobenode.node.spool import Spool

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True, eq=False)
class _Gauges:
    config: Config
    spool: Spool
    sessions: Sessions

    def collect(self) -> Iterator[GaugeMetricFamily]:
        def family(
            name: str, meaning: str, label: str, values: dict[str, Any]
        ) -> GaugeMetricFamily:
            gauge = GaugeMetricFamily(f"lobenode_{name}", meaning, labels=[label])
            for key, value in values.items():
                gauge.add_metric([key], value)
            return gauge

        def counts(column: Any, keys: list[str], *where: Any) -> dict[str, int]:
            rows = session.execute(
                sa.select(column, sa.func.count()).where(*where).group_by(column)
            )
            return dict.fromkeys(keys, 0) | dict(rows.all())

        with self.sessions() as session:
            yield family("jobs", "Jobs by state.", "state", counts(Job.state, list(JobState)))
            stalled = counts(Study.stalled, ["held", "failed"], Study.stalled.is_not(None))
            yield family(
                "studies_stalled", "Studies that need the administrator.", "state", stalled
            )
            names = [to.name for to in self.config.destinations]
            waiting = counts(Delivery.destination, names, Delivery.delivered_at.is_(None))
            yield family("outbox_objects", "Objects not yet delivered.", "destination", waiting)
            oldest = session.scalar(sa.select(sa.func.min(Job.queued_at)).filter_by(state="queued"))
        age = (now() - oldest).total_seconds() if oldest else 0
        yield GaugeMetricFamily(
            "lobenode_oldest_queued_seconds", "Age of the oldest queued job.", age
        )
        yield GaugeMetricFamily("lobenode_disk_free_bytes", "In storage.", self.spool.free_bytes())

    def problems(self) -> list[str]:
        """Those that stop the node from taking studies."""
        problems = []
        if self.spool.free_bytes() < self.config.storage.min_free_gb * 1e9:
            problems.append("The disk has less free than storage.min_free_gb.")
        try:
            with self.sessions() as session:
                session.scalar(sa.select(Study.id).limit(1))
        except sa.exc.SQLAlchemyError:
            problems.append("The database does not answer.")
        return problems


@contextmanager
def monitoring(config: Config, spool: Spool, sessions: Sessions) -> Iterator[None]:
    gauges, registry = _Gauges(config, spool, sessions), CollectorRegistry()
    registry.register(gauges)

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            if self.path == "/health":
                problems = gauges.problems()
                body = json.dumps({"status": "down" if problems else "ok", "problems": problems})
                status = HTTPStatus.SERVICE_UNAVAILABLE if problems else HTTPStatus.OK
                self._answer(status, "application/json", body.encode())
            elif self.path == "/metrics":
                content = generate_latest(REGISTRY) + generate_latest(registry)
                self._answer(HTTPStatus.OK, CONTENT_TYPE_LATEST, content)
            else:
                self.send_error(HTTPStatus.NOT_FOUND)

        def _answer(self, status: HTTPStatus, kind: str, body: bytes) -> None:
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: Any) -> None:
            pass

    console = config.console
    try:
        server = ThreadingHTTPServer((console.host, console.port), Handler)
    except OSError as error:
        problem = f"Cannot serve on {console.host}:{console.port}: {error.strerror}."
        if console.model_fields_set:
            raise ConfigError(f"{problem} Change console.host or console.port.") from None
        log.warning("%s There is no /health or /metrics until console.port is set.", problem)
        yield
        return
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
