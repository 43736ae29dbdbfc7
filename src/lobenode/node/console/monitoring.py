"""/health and /metrics. They need no login, and hold nothing about a patient."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import sqlalchemy as sa
from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, REGISTRY, generate_latest
from prometheus_client.core import GaugeMetricFamily

from lobenode.node.console.access import node_of
from lobenode.node.database import Study
from lobenode.node.overview import Overview, read_overview

router = APIRouter(include_in_schema=False)


@router.get("/health")
def health(request: Request) -> Response:
    """Down when something stops the node from taking studies."""
    node, problems = node_of(request), []
    if node.spool.free_bytes() < node.config.storage.min_free_gb * 1e9:
        problems.append("The disk has less free than storage.min_free_gb.")
    try:
        with node.reader() as session:
            session.scalar(sa.select(Study.id).limit(1))
    except sa.exc.SQLAlchemyError:
        problems.append("The database does not answer.")
    body = {"status": "down" if problems else "ok", "problems": problems}
    return JSONResponse(body, 503 if problems else 200)


@router.get("/metrics")
def metrics(request: Request) -> Response:
    node = node_of(request)
    with node.reader() as session:
        gauges = _Gauges(read_overview(session, node.config, node.spool, node.model))
    content = generate_latest(REGISTRY) + generate_latest(gauges)
    return Response(content, media_type=CONTENT_TYPE_LATEST)


@dataclass(frozen=True, slots=True)
class _Gauges:
    overview: Overview

    def collect(self) -> Iterator[GaugeMetricFamily]:
        seen = self.overview
        waiting = {to.name: to.waiting for to in seen.destinations}
        yield _family("jobs", "Jobs by state.", "state", seen.jobs)
        yield _family(
            "studies_stalled", "Studies that need the administrator.", "state", seen.studies_stalled
        )
        yield _family("outbox_objects", "Objects not yet delivered.", "destination", waiting)
        age = seen.oldest_queued_seconds
        yield GaugeMetricFamily(
            "lobenode_oldest_queued_seconds", "Age of the oldest queued job.", age
        )
        yield GaugeMetricFamily("lobenode_disk_free_bytes", "In storage.", seen.disk_free_bytes)


def _family(name: str, meaning: str, label: str, values: Mapping[str, int]) -> GaugeMetricFamily:
    gauge = GaugeMetricFamily(f"lobenode_{name}", meaning, labels=[label])
    for key, value in values.items():
        gauge.add_metric([key], value)
    return gauge
