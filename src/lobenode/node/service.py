"""Starts and stops the node's parts in the right order."""

import fcntl
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC
from functools import partial

import sqlalchemy as sa
from alembic.util import CommandError
from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler
from sqlalchemy.orm import sessionmaker

from lobenode.node import database, migrations, tasks
from lobenode.node.cluster import new_executor
from lobenode.node.config import Config, StorageConfig
from lobenode.node.config_section import ConfigError
from lobenode.node.destinations import WebDestination
from lobenode.node.jobs import Jobs
from lobenode.node.listener import Listener
from lobenode.node.monitoring import monitoring
from lobenode.node.outbox import deliver_due
from lobenode.node.retention import delete_expired
from lobenode.node.spool import Spool

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.25
_RETENTION_TICK_SECONDS = 2
_PAUSE_AFTER_ERROR_SECONDS = 5
_WARM_UP_SECONDS = 300


@contextmanager
def running_node(config: Config) -> Iterator[int]:
    """Yields the port that it listens on."""
    for to in config.destinations:  # so that a missing secret or certificate shows now
        to.peer() if isinstance(to, WebDestination) else to.peer(config.listener.ae_title)
    with ExitStack() as stack:
        sessions = sessionmaker(stack.enter_context(_claimed(config.storage)))
        spool, stopping = Spool(config.storage.path), threading.Event()
        spool.remove_leftovers()
        executors = [new_executor(config.workers) for _ in range(config.workers.jobs)]
        for executor in executors:
            stack.callback(executor.close)
            if not config.workers.dask_address:
                executor.run(tasks.warm_up, [], config.pipeline, seconds=_WARM_UP_SECONDS)
        reader = database.connect(config.storage, writing=False)
        stack.callback(reader.dispose)
        stack.enter_context(monitoring(config, spool, sessionmaker(reader)))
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
            yield listener.port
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


@contextmanager
def _claimed(storage: StorageConfig) -> Iterator[sa.Engine]:
    """The folder and the database, up to date and for this node alone."""
    with ExitStack() as stack:
        try:
            storage.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not storage.database_url:
                (storage.path / database.DATABASE_FILE).touch(mode=0o600)
            (storage.path / "lock").touch(mode=0o600)
            lock = stack.enter_context((storage.path / "lock").open("w"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConfigError(f"Another lobenode is using {storage.path}. Stop it first.") from None
        except OSError as error:
            raise ConfigError(
                f"Cannot write to {storage.path}: {error.strerror}. Change it or its owner."
            ) from None
        engine = database.connect(storage)
        stack.callback(engine.dispose)
        try:
            if storage.database_url:
                holder = stack.enter_context(engine.connect())
                if not holder.scalar(sa.select(sa.func.pg_try_advisory_lock(database.NODE_LOCK))):
                    raise ConfigError("Another lobenode is using the database. Stop it first.")
                holder.commit()
            migrations.upgrade(engine)
        except sa.exc.OperationalError as error:
            raise database.unreachable(error) from None
        except CommandError:
            raise ConfigError("The database was written by a newer lobenode. Upgrade.") from None
        yield engine
