"""`lobenode check`: tries each thing that the node depends on, and says what to fix."""

import os
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain

import SimpleITK as sitk
import sqlalchemy as sa
from pydicom import uid
from pynetdicom.presentation import PresentationContext

from lobenode.dicom_io.peer import PeerError
from lobenode.dicom_io.seg_format import SEG_CLASSES, SegType
from lobenode.dicom_io.sending import commitment_context, storage_context
from lobenode.node import database
from lobenode.node.cluster import Cluster
from lobenode.node.config import Config
from lobenode.node.config_section import ConfigError
from lobenode.node.database import Delivery
from lobenode.node.destinations import DicomDestination, Source, WebDestination
from lobenode.node.output_style import Output
from lobenode.node.request import configured_context
from lobenode.node.worker import UnavailableError
from lobenode.pipeline.engine import EngineUnavailableError

_PROBLEMS = (ConfigError, EngineUnavailableError, PeerError, UnavailableError)
_CLASSES = {
    Output.SR: uid.ComprehensiveSRStorage,
    Output.PDF: uid.EncapsulatedPDFStorage,
    Output.IMAGE: uid.SecondaryCaptureImageStorage,
}


def run_checks(config: Config) -> Iterator[tuple[str, bool, str]]:
    """Each check's name, whether it passed, and what it found."""
    checks: dict[str, Callable[[], str]] = {
        "config": partial(_settings, config),
        "disk": partial(_disk, config),
        "database": partial(_database, config),
        "model": partial(_model, config),
    }
    if config.workers.dask_address:
        checks["cluster"] = partial(_cluster, config)
    checks |= {f"destination {to.name}": partial(_peer, to, config) for to in config.destinations}
    checks |= {f"source {source.name}": partial(_peer, source, config) for source in config.sources}
    for name, check in checks.items():
        try:
            yield name, True, check()
        except _PROBLEMS as error:
            yield name, False, str(error)


def _settings(config: Config) -> str:
    listener = config.listener
    if listener.tls:
        listener.tls.context(server=True)
    from lobenode.node.console.server import tls_context

    tls_context(config.console)
    listed = len(configured_context(config).listed)
    waiting = f"; {listed} on the waiting list" if listed else ""
    secured = "with" if listener.tls else "without"
    return f"{listener.ae_title} on {listener.host}:{listener.port}, {secured} TLS{waiting}."


def _disk(config: Config) -> str:
    storage = config.storage
    path = storage.path.absolute()
    nearest = next(folder for folder in chain([path], path.parents) if folder.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise ConfigError(f"Cannot write to {nearest}. Change storage.path or its owner.")
    free_gb = shutil.disk_usage(nearest).free / 1e9
    if free_gb < storage.min_free_gb:
        raise ConfigError(
            f"{free_gb:.1f} GB is free, less than storage.min_free_gb, so images would be refused. "
            "Free some space, or lower storage.keep_days."
        )
    return f"{free_gb:.0f} GB is free in {path}."


def _database(config: Config) -> str:
    storage = config.storage
    if not (storage.database_url or (storage.path / database.DATABASE_FILE).exists()):
        return "SQLite; it is made at the first start."
    engine = database.connect(storage, writing=False)
    try:
        with engine.connect() as connection:
            names = set()
            if sa.inspect(connection).has_table("delivery"):
                waiting = sa.select(Delivery.destination).filter_by(delivered_at=None).distinct()
                names = set(connection.scalars(waiting))
    except sa.exc.OperationalError as error:
        raise database.unreachable(error) from None
    finally:
        engine.dispose()
    if lost := names - {to.name for to in config.destinations}:
        raise ConfigError(
            f"Results wait for {', '.join(sorted(lost))}, which is no longer under destinations. "
            "Put that name back, or `lobenode forget` their studies."
        )
    return f"{engine.dialect.name} answers."


def _model(config: Config) -> str:
    from lobenode.pipeline.phantom import generated_chest

    pipeline = config.pipeline
    engine = pipeline.load()
    ct, lobes = generated_chest()
    found, true = map(sitk.GetArrayFromImage, (engine.segment(ct).lobes, lobes))
    if (share := (found == true)[true > 0].mean()) < 0.8:
        raise ConfigError(f"Only {share:.0%} of a generated chest is right. Check the weights.")
    reader = pipeline.load_second_reader()
    second = f" The second reader is {reader.name}, weights {reader.version}." if reader else ""
    return f"{engine.name}, weights {engine.version}, finds the lobes of a generated chest.{second}"


def _cluster(config: Config) -> str:
    cluster = Cluster(config.workers)
    try:
        if not (count := cluster.worker_count()):
            raise ConfigError("The Dask scheduler has no workers. Start `dask worker`.")
    finally:
        cluster.close()
    return f"Dask workers: {count}."


def storage_contexts(to: DicomDestination) -> list[PresentationContext]:
    """All that the outbox will propose there."""
    kinds = {(_CLASSES[key], uid.ExplicitVRLittleEndian) for key in to.outputs & set(_CLASSES)}
    if to.outputs - set(_CLASSES):
        kinds.add((SEG_CLASSES[to.seg.type is SegType.LABELMAP], to.seg.transfer_syntax.uid))
    contexts = [storage_context(*kind) for kind in sorted(kinds)]
    return contexts + [commitment_context()] * to.storage_commitment


def _peer(to: Source | WebDestination, config: Config) -> str:
    if isinstance(to, WebDestination):
        to.peer().require_answer()
        return f"{to.url} answers."
    contexts = storage_contexts(to) if isinstance(to, DicomDestination) else []
    if refusals := to.peer(config.listener.ae_title).refusals(contexts):
        raise PeerError(" ".join(refusals))
    return f"{to.ae_title} answers{', and accepts all that it will be sent' if contexts else ''}."
