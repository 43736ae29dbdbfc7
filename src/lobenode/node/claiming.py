"""Takes the storage folder and the database for one process, and brings them up to date."""

import fcntl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import sqlalchemy as sa
from alembic.util import CommandError

from lobenode.node import database, migrations
from lobenode.node.config import StorageConfig
from lobenode.node.config_section import ConfigError


@contextmanager
def claimed(storage: StorageConfig) -> Iterator[sa.Engine]:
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
