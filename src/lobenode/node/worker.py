"""Runs tasks in a warm child process, which can be killed when one overruns.

It is a plain subprocess, since Dask's workers are daemons and may not use multiprocessing.
"""

import os
import signal
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Protocol, TypeVar

from lobenode.dicom_io.refusal import DeclinedError, FailedError
from lobenode.node.logs import prepare_process
from lobenode.node.request import IncompleteError
from lobenode.pipeline.engine import EngineUnavailableError

Value = TypeVar("Value")

_EXPECTED = (DeclinedError, IncompleteError, EngineUnavailableError)


class WorkerError(FailedError):
    """The task crashed, hung or ran out of memory. The message names no patient."""


class UnavailableError(FailedError):
    """The task could not be tried, through no fault of its own."""


class Executor(Protocol):
    def run(
        self, task: Callable[..., Value], paths: Sequence[Path], *arguments: Any, seconds: float
    ) -> Value:
        """Calls task(paths, *arguments) elsewhere."""

    def close(self) -> None: ...


class Worker:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._closed = False
        self._child: tuple[subprocess.Popen[bytes], Connection] | None = None

    def run(
        self, task: Callable[..., Value], paths: Sequence[Path], *arguments: Any, seconds: float
    ) -> Value:
        pipe = self._started()
        try:
            pipe.send((task, (paths, *arguments)))
            if pipe.poll(seconds):
                outcome = pipe.recv()
            else:
                outcome = WorkerError(
                    f"Not finished in {seconds:g} s. Raise scheduler.job_timeout_seconds."
                )
        except (EOFError, OSError):
            outcome = WorkerError("The worker process died. Check that there is enough memory.")
        if isinstance(outcome, WorkerError):
            self._kill()
            pipe.close()
            raise UnavailableError("The node was stopped.") if self._closed else outcome
        if isinstance(outcome, Exception):
            raise outcome
        return outcome  # type: ignore[no-any-return]

    def close(self) -> None:
        self._closed = True
        self._kill()

    def _started(self) -> Connection:
        with self._lock:
            if self._closed:
                raise UnavailableError("The node was stopped.")
            if self._child is None or self._child[0].poll() is not None:
                ours, theirs = socket.socketpair()
                with theirs:
                    # -P, so that no file in the working folder can stand in for a module.
                    code = f"from {__name__} import serve; serve({theirs.fileno()})"
                    process = subprocess.Popen(
                        [sys.executable, "-P", "-c", code],
                        stdin=subprocess.PIPE,
                        pass_fds=[theirs.fileno()],
                    )
                self._child = process, Connection(ours.detach())
            return self._child[1]

    def _kill(self) -> None:
        with self._lock:
            if self._child is not None:
                with self._child[0] as process:
                    process.kill()
                self._child = None


def serve(handle: int) -> None:
    prepare_process()
    for number in (signal.SIGINT, signal.SIGTERM):  # the parent decides when to stop
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    os.nice(5)  # receiving comes first
    with suppress(OSError):  # and when memory runs out, the kernel should take this process
        Path("/proc/self/oom_score_adj").write_text("800")
    with Connection(handle) as pipe, suppress(EOFError, ConnectionError):
        while True:
            pipe.send(_outcome(*pipe.recv()))


def _outcome(task: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    try:
        return task(*arguments)
    except _EXPECTED as error:
        return type(error)(*error.args)
    except ChildProcessError as error:
        return WorkerError(str(error))
    except OSError as error:
        return WorkerError(f"The images cannot be read: {error.strerror}.")
    except Exception as error:
        # A library's own message may quote the patient's details.
        frame = traceback.extract_tb(error.__traceback__)[-1]
        return WorkerError(
            f"{type(error).__name__} in {Path(frame.filename).name}, line {frame.lineno}. "
            "Run `lobenode analyze` on the study for the whole message."
        )


def _die_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)
