"""The one waiting list in force: the config's file if it names one, and else the console's."""

import datetime
from functools import partial
from pathlib import Path

from lobenode.node.config import Config
from lobenode.node.config_section import ConfigError
from lobenode.node.saved_reports import find_report
from lobenode.node.waiting_list import read_waiting_list
from lobenode.reports.matching import Person


def recipients(config: Config, path: Path | None = None, actor: str | None = None) -> list[Person]:
    """With their scans. `path` is a file to use instead."""
    if path := path or config.matching.waiting_list:
        find = partial(find_report, folder=path.parent, storage=config.storage, actor=actor)
        try:
            return read_waiting_list(path, find, datetime.date.today())
        except OSError as error:
            raise ConfigError(f"{path} cannot be read: {error.strerror}.") from None
    from lobenode.node import database, kept_list

    with database.opened(config.storage, writing=False) as sessions, sessions() as session:
        people = [entry.person() for entry in kept_list.entries(session).values()]
        return kept_list.with_scans(session, people)
