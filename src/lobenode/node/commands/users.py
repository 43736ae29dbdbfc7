"""The commands for the console's accounts."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lobenode.node import terminal
from lobenode.node.commands.options import ConfigFile, exit_status, node_config
from lobenode.node.roles import Role

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

app = typer.Typer(no_args_is_help=True, help="Say who may use the web console.")


@app.command()
def add(
    name: str,
    role: Annotated[Role, typer.Option()] = Role.CLINICIAN,
    config_file: ConfigFile = None,
) -> None:
    """Add a user. The password is asked for, or read from a pipe."""
    from lobenode.node import accounts, administration

    password_hash = _new_password()
    with _transaction(config_file) as session:
        accounts.add_user(session, name, role, password_hash, administration.shell_user())
    terminal.say(f"Added the {role} {accounts.plain_name(name)}.")


@app.command()
def password(name: str, config_file: ConfigFile = None) -> None:
    """Set a user's password, which also logs them out."""
    from lobenode.node import accounts, administration

    password_hash = _new_password()
    with _transaction(config_file) as session:
        accounts.set_password(session, name, password_hash, administration.shell_user())
    terminal.say("The password is changed.")


@app.command()
def remove(name: str, config_file: ConfigFile = None) -> None:
    """Remove a user, and log them out."""
    from lobenode.node import accounts, administration

    with _transaction(config_file) as session:
        accounts.remove_user(session, name, administration.shell_user())
    terminal.say(f"Removed {name}.")


@app.command("list")
def list_users(config_file: ConfigFile = None) -> None:
    """List the users and their roles."""
    from lobenode.node import accounts

    with _transaction(config_file) as session:
        lines = [f"{name}  {role}" for name, role in accounts.users(session)]
    terminal.say("\n".join(lines) or "There are no users.")


def _new_password() -> str:
    from lobenode.node.accounts import hashed

    with exit_status():
        if sys.stdin.isatty():
            return hashed(typer.prompt("Password", hide_input=True, confirmation_prompt=True))
        return hashed(sys.stdin.readline().rstrip("\r\n"))


@contextmanager
def _transaction(config_file: Path | None) -> Iterator["Session"]:
    from lobenode.node import claiming, database

    with exit_status():
        storage = node_config(config_file).storage
        if not database.exists(storage):  # so that users can be added before the first start
            with claiming.claimed(storage):
                pass
        with database.opened(storage, writing=True) as sessions, sessions.begin() as session:
            yield session
