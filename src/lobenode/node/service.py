"""Starts and stops the node's parts in the right order."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC
from functools import partial

import sqlalchemy as sa
from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler
from sqlalchemy.orm import sessionmaker

from lobenode.node import database, tasks
from lobenode.node.claiming import claimed
from lobenode.node.cluster import new_executor
from lobenode.node.config import Config
from lobenode.node.console import access, server
from lobenode.node.console.logins import Logins
from lobenode.node.destinations import WebDestination
from lobenode.node.jobs import Jobs
from lobenode.node.listener import Listener
from lobenode.node.outbox import deliver_due
from lobenode.node.retention import delete_expired
from lobenode.node.spool import Spool

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.25
_RETENTION_TICK_SECONDS = 2
_PAUSE_AFTER_ERROR_SECONDS = 5
_WARM_UP_SECONDS = 300


@dataclass(frozen=True, slots=True, kw_only=True)
class RunningNode:
    port: int
    console_url: str | None
    logins: Logins


@contextmanager
def running_node(config: Config) -> Iterator[RunningNode]:
    for to in config.destinations:  # so that a missing secret or certificate shows now
        to.peer() if isinstance(to, WebDestination) else to.peer(config.listener.ae_title)
    with ExitStack() as stack:
        sessions = sessionmaker(stack.enter_context(claimed(config.storage)))
        spool, stopping = Spool(config.storage.path), threading.Event()
        spool.remove_leftovers()
        executors = [new_executor(config.workers) for _ in range(config.workers.jobs)]
        model = None
        for executor in executors:
            stack.callback(executor.close)
            if not config.workers.dask_address:
                model = executor.run(tasks.warm_up, [], config.pipeline, seconds=_WARM_UP_SECONDS)
        reading = database.connect(config.storage, writing=False)
        stack.callback(reading.dispose)
        logins = Logins(sessions, reader := sessionmaker(reading))
        console = access.Node(
            config=config, spool=spool, writer=sessions, reader=reader, logins=logins, model=model
        )
        console_url = stack.enter_context(server.serving(console))
        listener = Listener(config, spool, sessions)

        jobs = Jobs(config, spool, sessions, stopping)
        often = [jobs.queue_quiet_studies, *(partial(jobs.run_queued, e) for e in executors)]
        often += [
            partial(deliver_due, to, config, sessions, stopping) for to in config.destinations
        ]
        ticks = dict.fromkeys(often, _TICK_SECONDS)
        ticks[partial(delete_expired, config.storage, spool, sessions)] = _RETENTION_TICK_SECONDS
        # A thread each, so that a long analysis or a dead destination holds up nothing else.
        scheduler = BackgroundScheduler(
            executors={"default": ThreadPoolExecutor(len(ticks))}, timezone=UTC
        )
        logging.getLogger("apscheduler").setLevel(logging.ERROR)  # it warns of each skipped tick
        for tick, seconds in ticks.items():
            scheduler.add_job(
                _guarded, "interval", (tick, stopping), seconds=seconds, misfire_grace_time=None
            )
        scheduler.start()
        try:
            yield RunningNode(port=listener.port, console_url=console_url, logins=logins)
        finally:
            stopping.set()
            listener.stop()
            for executor in executors:
                executor.close()
            scheduler.shutdown()


def _guarded(tick: Callable[[], None], stopping: threading.Event) -> None:
    """A database or disk that is away is waited for."""
    try:
        tick()
    except (sa.exc.SQLAlchemyError, OSError) as error:
        log.error("Waiting for the database or the disk: %s", str(error).splitlines()[0])
        stopping.wait(_PAUSE_AFTER_ERROR_SECONDS)
