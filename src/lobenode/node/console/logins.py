"""Who is logged in, and how often a password may be tried. A restart forgets both."""

import secrets
import threading
import time
from collections import deque
from dataclasses import dataclass, field

from lobenode.node import accounts
from lobenode.node.accounts import User
from lobenode.node.database import Action, Event, Sessions
from lobenode.node.list_import import Change
from lobenode.node.roles import Role

_IDLE_SECONDS, _LONGEST_SECONDS = 3600, 12 * 3600
_INVITATION_SECONDS = 3600
_WINDOW_SECONDS = 900
# A stranger at one address must not be able to lock a coordinator out at another.
_MOST_FAILURES = {"name at address": 5, "address": 30, "name": 100}


class ThrottledError(Exception):
    pass


@dataclass(slots=True, kw_only=True)
class Login:
    user: User
    token: str = field(default_factory=secrets.token_urlsafe)
    csrf: str = field(default_factory=secrets.token_urlsafe)
    began: float = field(default_factory=time.monotonic)
    last_seen: float = field(default_factory=time.monotonic)
    slices_audited: set[int] = field(default_factory=set)
    previewed: tuple[str, list[Change]] | None = None
    """An import that waits to be confirmed, and its key."""

    @property
    def expired(self) -> bool:
        clock = time.monotonic()
        return clock - self.last_seen > _IDLE_SECONDS or clock - self.began > _LONGEST_SECONDS


class Logins:
    def __init__(self, writer: Sessions, reader: Sessions) -> None:
        self._writer, self._reader = writer, reader
        self._lock, self._hashing = threading.Lock(), threading.Semaphore(2)
        self._logins: dict[str, Login] = {}
        self._invitations: dict[str, float] = {}
        self._failures: deque[tuple[float, str, str]] = deque()

    def log_in(self, name: str, password: str, address: str) -> Login | None:
        attempt = self._attempt(accounts.plain_name(name), address)
        with self._reader() as session:
            user = accounts.find_user(session, name)
        with self._hashing:  # each takes 64 MB
            right = accounts.is_password(user, password)
        if user and right:
            with self._lock:
                self._failures = deque(f for f in self._failures if f[1:] != attempt[1:])
            return self._begin(user, address)
        # What was typed for a name that nobody has may be a password.
        self._record(Action.REJECTED, user.actor if user else "a stranger", f"login from {address}")
        return None

    def invite(self) -> str:
        """A token that logs one visitor in, once."""
        token = secrets.token_urlsafe()
        self._invitations[token] = time.monotonic() + _INVITATION_SECONDS
        return token

    def accept(self, token: str, address: str) -> Login | None:
        if self._invitations.pop(token, 0) < time.monotonic():
            return None
        return self._begin(User(name="demo", role=Role.ADMINISTRATOR, password_hash=None), address)

    def find(self, token: str) -> Login | None:
        if (login := self._logins.get(token)) is None or login.expired:
            return None
        if login.user.password_hash is not None:
            with self._reader() as session:
                if accounts.find_user(session, login.user.name) != login.user:
                    return None
        login.last_seen = time.monotonic()
        return login

    def log_out(self, login: Login) -> None:
        with self._lock:
            self._logins.pop(login.token, None)

    def _attempt(self, name: str, address: str) -> tuple[float, str, str]:
        """It counts as a failure from the start, so that many at once gain nothing."""
        with self._lock:
            while self._failures and self._failures[0][0] < time.monotonic() - _WINDOW_SECONDS:
                self._failures.popleft()
            counts = {
                "name at address": sum(f[1:] == (name, address) for f in self._failures),
                "address": sum(f[2] == address for f in self._failures),
                "name": sum(f[1] == name for f in self._failures),
            }
            if any(counts[key] >= most for key, most in _MOST_FAILURES.items()):
                raise ThrottledError("Too many wrong passwords. Try again in 15 minutes.")
            self._failures.append(attempt := (time.monotonic(), name, address))
            return attempt

    def _begin(self, user: User, address: str) -> Login:
        self._record(Action.LOGGED_IN, user.actor, f"from {address}")
        login = Login(user=user)
        with self._lock:
            self._logins = {key: old for key, old in self._logins.items() if not old.expired}
            self._logins[login.token] = login
        return login

    def _record(self, action: Action, actor: str, detail: str) -> None:
        with self._writer.begin() as session:
            session.add(Event(action=action, actor=actor, detail=detail))
