"""Runs analyses in a warm child process, which can be killed when one overruns."""

import multiprocessing
import os
import signal
import threading
import traceback
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from lobenode.dicom_io.refusal import DeclinedError
from lobenode.node.config import Config, PipelineConfig
from lobenode.node.logs import quiet_libraries
from lobenode.pipeline.engine import Engine, load_engine


class WorkerError(Exception):
    """The analysis crashed, hung or ran out of memory. The message names no patient."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcome:
    report: dict[str, Any]
    fingerprint: str
    objects: dict[str, bytes]
    """By SOP instance UID."""


class Worker:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._lock = threading.Lock()
        self._closed = False
        self._child: tuple[ProcessPoolExecutor, int] | None = None

    def warm_up(self) -> None:
        """Raises EngineUnavailableError now rather than at the first study."""
        self._pool().submit(_warm_up, self._config.pipeline).result()

    def analyse(self, paths: list[Path]) -> Outcome:
        seconds = self._config.scheduler.job_timeout_seconds
        try:
            return self._pool().submit(_analyse, paths, self._config).result(seconds)
        except TimeoutError:
            problem = f"Not finished in {seconds:g} s. Raise scheduler.job_timeout_seconds."
        except BrokenProcessPool:
            problem = "The worker process died. Check that the machine has enough memory."
        except WorkerError as error:
            problem = str(error)
        self._kill()
        raise WorkerError(problem)

    def close(self) -> None:
        self._closed = True
        self._kill()

    def _pool(self) -> ProcessPoolExecutor:
        with self._lock:
            if self._closed:
                raise WorkerError("The node was stopped.")
            if self._child is None:
                pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start_child)
                self._child = pool, pool.submit(os.getpid).result()
            return self._child[0]

    def _kill(self) -> None:
        with self._lock:
            if self._child is not None:
                pool, pid = self._child
                for process in multiprocessing.active_children():
                    if process.pid == pid:
                        process.kill()
                pool.shutdown()
                self._child = None


def _start_child() -> None:
    quiet_libraries()
    for number in (signal.SIGINT, signal.SIGTERM):  # the parent decides when to stop
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_die_with_parent, daemon=True).start()


def _die_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


@cache
def _engine(pipeline: PipelineConfig) -> Engine:
    return load_engine(pipeline.engine, pipeline.device, pipeline.weights)


def _warm_up(pipeline: PipelineConfig) -> None:
    import lobenode.node.analysis  # noqa: F401

    _engine(pipeline)


def _analyse(paths: list[Path], config: Config) -> Outcome:
    from lobenode.node.analysis import Request, analyse_study

    request = Request(patterns=config.selection.patterns, engine=lambda: _engine(config.pipeline))
    try:
        results = analyse_study(paths, request)
    except DeclinedError:
        raise
    except OSError as error:
        raise WorkerError(f"The stored images cannot be read: {error.strerror}.") from None
    except Exception as error:
        # A library's own message may quote the patient's details.
        frame = traceback.extract_tb(error.__traceback__)[-1]
        raise WorkerError(
            f"{type(error).__name__} in {Path(frame.filename).name}, line {frame.lineno}. "
            "Run `lobenode analyze` on the study for the whole message."
        ) from None
    return Outcome(
        report=results.report.model_dump(mode="json"),
        fingerprint=results.fingerprint,
        objects={item.sop_instance_uid: item.content for item in results.objects},
    )
