"""The node's state in figures, for the status page and /metrics. It names no patient."""

import datetime
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel
from sqlalchemy.orm import Session

from lobenode import __version__
from lobenode.node.config import Config
from lobenode.node.database import Delivery, Job, JobState, Study, now, utc
from lobenode.node.spool import Spool


class DestinationState(BaseModel):
    name: str
    waiting: int
    error: str | None
    last_delivery: datetime.datetime | None


class Overview(BaseModel):
    version: str = __version__
    model: str | None
    studies_arriving: int
    studies_stalled: dict[str, int]
    jobs: dict[str, int]
    oldest_queued_seconds: float
    destinations: list[DestinationState]
    disk_free_bytes: int
    disk_least_bytes: int


def read_overview(session: Session, config: Config, spool: Spool, model: str | None) -> Overview:
    def counts(column: Any, keys: list[str], *where: Any) -> dict[str, int]:
        rows = session.execute(sa.select(column, sa.func.count()).where(*where).group_by(column))
        return dict.fromkeys(keys, 0) | dict(rows.all())

    def destination(name: str, waiting: int) -> DestinationState:
        own = sa.select(Delivery).filter_by(destination=name).limit(1)
        failed = session.scalar(own.filter_by(delivered_at=None).where(Delivery.error.is_not(None)))
        done = own.where(Delivery.delivered_at.is_not(None)).order_by(Delivery.delivered_at.desc())
        last = session.scalar(done.with_only_columns(Delivery.delivered_at))
        return DestinationState(
            name=name,
            waiting=waiting,
            error=failed.error if failed else None,
            last_delivery=last and utc(last),
        )

    names = [to.name for to in config.destinations]
    waiting = counts(Delivery.destination, names, Delivery.delivered_at.is_(None))
    oldest = session.scalar(sa.select(sa.func.min(Job.queued_at)).filter_by(state="queued"))
    return Overview(
        model=model,
        studies_arriving=session.query(Study).filter_by(needs_job=True).count(),
        studies_stalled=counts(Study.stalled, ["held", "failed"], Study.stalled.is_not(None)),
        jobs=counts(Job.state, list(JobState)),
        oldest_queued_seconds=(now() - oldest).total_seconds() if oldest else 0,
        destinations=[destination(name, count) for name, count in waiting.items()],
        disk_free_bytes=spool.free_bytes(),
        disk_least_bytes=round(config.storage.min_free_gb * 1e9),
    )
