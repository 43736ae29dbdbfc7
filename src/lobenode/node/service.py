"""Starts and stops the node's parts in the right order."""

import fcntl
import logging
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC
from functools import partial
from pathlib import Path

from alembic.util import CommandError
from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler
from sqlalchemy.orm import sessionmaker

from lobenode.node import database, migrations
from lobenode.node.config import Config, ConfigError
from lobenode.node.jobs import Jobs
from lobenode.node.listener import Listener
from lobenode.node.outbox import deliver_due
from lobenode.node.spool import Spool
from lobenode.node.worker import Worker

_TICK_SECONDS = 0.25


@contextmanager
def running_node(config: Config) -> Iterator[int]:
    """Yields the port that it listens on."""
    storage = config.storage.path
    with ExitStack() as stack:
        stack.enter_context(_claimed(storage))
        engine = database.connect(storage)
        stack.callback(engine.dispose)
        try:
            migrations.upgrade(engine)
        except CommandError:
            raise ConfigError(f"{storage} was written by a newer lobenode. Upgrade.") from None
        sessions, spool = sessionmaker(engine), Spool(storage)
        worker, stopping = Worker(config), threading.Event()
        stack.callback(worker.close)
        worker.warm_up()
        listener = Listener(config.listener, spool, sessions)

        jobs = Jobs(config, spool, sessions, worker, stopping)
        ticks = [jobs.queue_quiet_studies, jobs.run_queued]
        ticks += [
            partial(deliver_due, to, config, sessions, stopping) for to in config.destinations
        ]
        # A thread each, so that a long analysis or a dead destination holds up nothing else.
        scheduler = BackgroundScheduler(
            executors={"default": ThreadPoolExecutor(len(ticks))}, timezone=UTC
        )
        logging.getLogger("apscheduler").setLevel(logging.ERROR)  # it warns of each skipped tick
        for tick in ticks:
            scheduler.add_job(tick, "interval", seconds=_TICK_SECONDS, misfire_grace_time=None)
        scheduler.start()
        try:
            yield listener.port
        finally:
            stopping.set()
            listener.stop()
            worker.close()
            scheduler.shutdown()


@contextmanager
def _claimed(storage: Path) -> Iterator[None]:
    try:
        storage.mkdir(mode=0o700, parents=True, exist_ok=True)
        (storage / database.DATABASE_FILE).touch(mode=0o600)
        lock = (storage / "lock").open("w")
    except OSError as error:
        raise ConfigError(
            f"Cannot write to {storage}: {error.strerror}. Change storage.path or its owner."
        ) from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConfigError(f"Another lobenode is using {storage}. Stop it first.") from None
        yield
