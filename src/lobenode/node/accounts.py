"""Who may use the console."""

import re
import secrets
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import argon2
import sqlalchemy as sa
from sqlalchemy.orm import Session

from lobenode.node.config_section import ConfigError
from lobenode.node.database import Account, Action, Event
from lobenode.node.roles import Role

_SHORTEST_PASSWORD, _LONGEST_PASSWORD = 12, 256
_HASHER = argon2.PasswordHasher()


@dataclass(frozen=True, slots=True, kw_only=True)
class User:
    name: str
    role: Role
    password_hash: str | None
    """None for the demo's visitor, who has no account."""

    @property
    def actor(self) -> str:
        return f"console user {self.name}"


def find_user(session: Session, name: str) -> User | None:
    if (account := _account(session, name)) is None:
        return None
    return User(name=account.name, role=Role(account.role), password_hash=account.password_hash)


def users(session: Session) -> list[tuple[str, str]]:
    return [(a.name, a.role) for a in session.scalars(sa.select(Account).order_by(Account.name))]


def is_password(user: User | None, password: str) -> bool:
    """Takes as long for a name that nobody has."""
    with suppress(argon2.exceptions.VerificationError):
        stored = user.password_hash if user else None
        return _HASHER.verify(stored or _decoy(), password.encode(errors="replace"))
    return False


def hashed(password: str) -> str:
    if not _SHORTEST_PASSWORD <= len(password) <= _LONGEST_PASSWORD:
        raise ConfigError(f"A password has {_SHORTEST_PASSWORD} to {_LONGEST_PASSWORD} characters.")
    return _HASHER.hash(password.encode(errors="replace"))


def add_user(session: Session, name: str, role: Role, password_hash: str, actor: str) -> None:
    if not is_name(name):
        raise ConfigError("A name has 1 to 64 letters, digits, dots, hyphens or @, and no space.")
    if _account(session, name):
        raise ConfigError(f"There is a user {name} already. See `lobenode user password`.")
    session.add(Account(name=plain_name(name), role=role, password_hash=password_hash))
    session.add(Event(action=Action.CHANGED, actor=actor, detail=f"added {role} {name}"))


def set_password(session: Session, name: str, password_hash: str, actor: str) -> None:
    _existing(session, name).password_hash = password_hash
    session.add(Event(action=Action.CHANGED, actor=actor, detail=f"the password of {name}"))


def remove_user(session: Session, name: str, actor: str) -> None:
    session.delete(_existing(session, name))
    session.add(Event(action=Action.CHANGED, actor=actor, detail=f"removed user {name}"))


def plain_name(typed: str) -> str:
    return typed.strip().casefold()


def is_name(typed: str) -> bool:
    return bool(re.fullmatch(r"[\w.@-]{1,64}", plain_name(typed)))


def _account(session: Session, name: str) -> Account | None:
    own = sa.select(Account).filter_by(name=plain_name(name))
    return session.scalar(own) if is_name(name) else None


def _existing(session: Session, name: str) -> Account:
    if (account := _account(session, name)) is None:
        raise ConfigError(f"There is no user {name}. See `lobenode user list`.")
    return account


@cache
def _decoy() -> str:
    return _HASHER.hash(secrets.token_bytes())
