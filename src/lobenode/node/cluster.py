"""Runs tasks on a Dask cluster. Files travel as bytes, so its workers share no disk or database."""

import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from lobenode.node.config import WorkersConfig
from lobenode.node.config_section import ConfigError
from lobenode.node.worker import Executor, UnavailableError, Value, Worker, WorkerError

_NO_WORKERS_SECONDS = 30
_SUFFIXES = (".nii.gz", ".nii", ".nrrd", ".zip")
_idle: SimpleQueue[Worker] = SimpleQueue()
"""On a Dask worker: the warm children that no task is using."""


def new_executor(config: WorkersConfig) -> Executor:
    return Cluster(config) if config.dask_address else Worker()


class Cluster:
    def __init__(self, config: WorkersConfig) -> None:
        try:
            import distributed  # noqa: F401
        except ImportError:
            raise ConfigError('A Dask cluster needs `pip install "lobenode[dask]"`.') from None
        if config.tls:
            config.tls.context()
        self._config, self._closed = config, threading.Event()
        self._client: Any = None

    def run(
        self, task: Callable[..., Value], paths: Sequence[Path], *arguments: Any, seconds: float
    ) -> Value:
        from distributed import KilledWorker

        # Only the suffix goes along, since a file may be named after its patient.
        files = tuple(
            (next((s for s in _SUFFIXES if path.name.lower().endswith(s)), ""), path.read_bytes())
            for path in paths
        )
        client = self._connected()
        try:
            future = client.submit(_Shipped(task, files, arguments, seconds), pure=False)
            del files
            staffed_at = time.monotonic()
            while not future.done():
                if (unchecked := time.monotonic() - staffed_at) > 2 and client.nthreads():
                    staffed_at = time.monotonic()
                elif unchecked > _NO_WORKERS_SECONDS:
                    raise UnavailableError("The Dask scheduler has no workers.")
                if self._closed.wait(0.1) or client.status != "running":
                    raise UnavailableError("The Dask scheduler was lost.")
            succeeded, outcome = future.result()
        except KilledWorker:
            raise WorkerError("Several Dask workers died of it. Check their memory.") from None
        except UnavailableError:
            self._disconnect()
            raise
        except Exception as error:  # the task's own errors come as values
            self._disconnect()
            raise UnavailableError(
                f"The Dask cluster failed ({type(error).__name__}). Check that its workers have "
                "this version of lobenode."
            ) from None
        if not succeeded:
            raise outcome
        return outcome  # type: ignore[no-any-return]

    def worker_count(self) -> int:
        return len(self._connected().nthreads())

    def close(self) -> None:
        self._closed.set()
        self._disconnect()

    def _connected(self) -> Any:
        import dask
        from distributed import Client, Security

        if self._closed.is_set():
            raise UnavailableError("The node was stopped.")
        if self._client is None or self._client.status != "running":
            self._disconnect()
            dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"})
            tls, security = self._config.tls, None
            if tls:
                security = Security(
                    tls_ca_file=str(tls.trusted),
                    tls_client_cert=str(tls.certificate),
                    tls_client_key=str(tls.key),
                    require_encryption=True,
                )
            address = self._config.dask_address
            try:
                self._client = Client(address, security=security, timeout=10, set_as_default=False)
            except OSError:
                raise UnavailableError(f"No Dask scheduler answers at {address}.") from None
        return self._client

    def _disconnect(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            with suppress(Exception):
                client.close(timeout=2)


class _Shipped:
    """One opaque callable, so that Dask neither searches its arguments nor logs them."""

    def __init__(
        self,
        task: Callable[..., Any],
        files: Sequence[tuple[str, bytes]],
        arguments: Sequence[Any],
        seconds: float,
    ) -> None:
        self._call = task, files, arguments, seconds

    def __call__(self) -> tuple[bool, Any]:
        """Dask cannot kill a running task, so the deadline's child runs inside its worker."""
        task, files, arguments, seconds = self._call
        try:
            child = _idle.get_nowait()
        except Empty:
            child = Worker()
        try:
            with tempfile.TemporaryDirectory(prefix="lobenode-", dir=_scratch()) as folder:
                paths = [Path(folder, f"{n}{suffix}") for n, (suffix, _) in enumerate(files)]
                for path, (_, content) in zip(paths, files, strict=True):
                    path.write_bytes(content)
                return True, child.run(task, paths, *arguments, seconds=seconds)
        except OSError as error:
            return False, WorkerError(f"A Dask worker could not write its files: {error.strerror}.")
        except Exception as error:
            return False, error
        finally:
            _idle.put(child)


def _scratch() -> str:
    """Dask clears it at its next start, should this worker be killed."""
    from distributed import get_worker

    return str(get_worker().local_directory)
