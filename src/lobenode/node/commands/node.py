"""Commands that run the node, or work beside it."""

import logging
import signal
import sys
import threading
from typing import Annotated

import typer

from lobenode.node import logs, terminal
from lobenode.node.commands.options import FAILED, AsJson, ConfigFile, exit_status, node_config

log = logging.getLogger(__name__)

Limit = Annotated[int, typer.Option(min=1, max=10**6, help="How many of the latest to list.")]


def serve(config_file: ConfigFile = None) -> None:
    """Run the node, with ./config.yaml unless another file is given."""
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    from lobenode.node.service import running_node

    logs.start_logging()
    with exit_status():
        config = node_config(config_file)
        with running_node(config) as node:
            log.info(
                "%s is listening on %s:%d, storing in %s, and sending to %s.",
                config.listener.ae_title,
                config.listener.host,
                node.port,
                config.storage.path.absolute(),
                ", ".join(to.name for to in config.destinations) or "no destination",
            )
            if node.console_url and config.console.private:
                log.info("The console is at %s.", node.console_url)
            stop.wait()
    log.info("Stopped.")


def check(config_file: ConfigFile = None) -> None:
    """Test the config, disk, database, model and every destination, and say what to fix."""
    from lobenode.node.checking import run_checks

    sound = True
    with exit_status():
        for name, passed, finding in run_checks(node_config(config_file)):
            terminal.say(f"{'ok ' if passed else 'FIX'}  {name}: {finding}")
            sound &= passed
    if not sound:
        sys.exit(FAILED)


def status(config_file: ConfigFile = None, limit: Limit = 20, as_json: AsJson = False) -> None:
    """List the node's latest jobs and their deliveries."""
    from lobenode.node import administration
    from lobenode.node.database import Action
    from lobenode.node.status import read_status

    with exit_status():
        storage = node_config(config_file).storage
        found = read_status(storage, limit)
        if as_json and (shown := [job.study_uid for job in found.jobs if job.report]):
            administration.audit(storage, Action.VIEWED, shown, "its report, by status --json")
    if as_json:
        print(found.model_dump_json(indent=2))
    else:
        terminal.show_status(found)


def retry(
    jobs: Annotated[
        list[int] | None, typer.Argument(metavar="[JOB]...", min=1, max=2**31 - 1)
    ] = None,
    resend: Annotated[
        bool, typer.Option("--resend", help="Send these jobs' results again instead.")
    ] = False,
    config_file: ConfigFile = None,
) -> None:
    """Analyse these jobs' studies again, or all that failed; and send now what is waiting."""
    from lobenode.node import administration

    if resend and not jobs:
        raise typer.BadParameter("name the jobs.", param_hint="--resend")
    with exit_status():
        for line in administration.retry(node_config(config_file), jobs or [], resend=resend):
            terminal.say(line)


def pull(
    accession: Annotated[str | None, typer.Argument(metavar="[ACCESSION]")] = None,
    study_uid: Annotated[str | None, typer.Option(metavar="UID", help="Instead.")] = None,
    source: Annotated[
        str | None, typer.Option("--from", metavar="NAME", help="Default: the first archive.")
    ] = None,
    get: Annotated[bool, typer.Option("--get", help="By C-GET instead of C-MOVE.")] = False,
    config_file: ConfigFile = None,
) -> None:
    """Fetch a past study from an archive, by its accession number, for the node to analyse."""
    from lobenode.node import administration

    if (accession is None) == (study_uid is None):
        raise typer.BadParameter("give either an accession number or --study-uid.")
    keyword, value = (
        ("AccessionNumber", accession) if accession else ("StudyInstanceUID", study_uid)
    )
    with exit_status():
        pulled = administration.pull(
            node_config(config_file), source, keyword, value or "", get=get
        )
    for uid, came, lost in pulled:
        terminal.say(f"Study {uid}: {came} objects came{f', and {lost} did not' if lost else ''}.")
    if any(lost for *_, lost in pulled):
        sys.exit(FAILED)


def forget(
    study_uid: Annotated[str, typer.Argument(metavar="STUDY_UID")], config_file: ConfigFile = None
) -> None:
    """Delete a study's images, results and figures from the node. The PACS keeps its own."""
    from lobenode.node import administration

    with exit_status():
        count = administration.forget(node_config(config_file).storage, study_uid)
    terminal.say(f"Deleted {count} files and the figures of study {study_uid}.")


def audit(
    study_uid: Annotated[str | None, typer.Argument(metavar="[STUDY_UID]")] = None,
    config_file: ConfigFile = None,
    limit: Limit = 100,
    as_json: AsJson = False,
) -> None:
    """List what came, went, was viewed and was deleted."""
    from lobenode.node import administration

    with exit_status():
        entries = administration.read_audit(node_config(config_file).storage, study_uid, limit)
    for entry in entries:
        if as_json:
            print(entry.model_dump_json())
        else:
            facts = filter(None, (entry.action, entry.study_uid, entry.actor, entry.detail))
            terminal.say(f"{entry.at.astimezone():%Y-%m-%d %H:%M:%S}  {'  '.join(facts)}")
