"""config.yaml: its keys, their defaults, and errors that say what to change."""

import re
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

import yaml
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    Tag,
    ValidationError,
    field_validator,
    model_validator,
)

from lobenode.dicom_io import selection
from lobenode.node.config_section import (
    AeTitle,
    AnyCase,
    ConfigError,
    Name,
    RelativePath,
    Seconds,
    Secret,
    Section,
)
from lobenode.node.destinations import DicomDestination, Source, Tls, WebDestination, is_loopback
from lobenode.pipeline.engine import DeviceName, Engine, EngineName, load_engine
from lobenode.reports.matching import Criteria

_MAX_BYTES = 2**20
_PATIENCE_IN_QUIET_PERIODS = 4


def _pattern(value: str) -> str:
    try:
        matches_anything = selection.compile_pattern(value).search("")
    except re.error as error:
        raise ValueError(
            f"'{value}' is not a regular expression ({error}); a plain word needs no wildcard"
        ) from None
    if matches_anything:
        raise ValueError(f"'{value}' matches an empty description; give a word")
    return value


Pattern = Annotated[str, AfterValidator(_pattern)]
Network = Annotated[
    IPv4Network | IPv6Network, BeforeValidator(lambda text: ip_network(text, False))
]
Destination = DicomDestination | WebDestination


class ListenerConfig(Section):
    ae_title: AeTitle = "LOBENODE"
    host: Name = "127.0.0.1"
    port: int = Field(default=11112, ge=0, le=65535)
    allowed_callers: tuple[AeTitle, ...] = ()
    allowed_addresses: tuple[Network, ...] = ()
    max_associations: int = Field(default=32, ge=1, le=1000)
    max_object_mb: int = Field(default=2048, ge=1, le=2048)
    idle_seconds: Seconds = 120
    tls: Tls | None = None

    @model_validator(mode="after")
    def _no_strangers(self) -> Self:
        if not is_loopback(self.host) and not self.allowed_callers:
            raise ValueError(
                f"{self.host} is open to the network, so allowed_callers must list the AE titles "
                "that may send"
            )
        if self.tls and not self.tls.mutual:
            raise ValueError("tls needs certificate, key, and trusted to check the senders by")
        return self


class StorageConfig(Section):
    path: RelativePath = Path("lobenode-data")
    keep_days: float = Field(default=7, ge=0, le=36_500)
    min_free_gb: float = Field(default=2, ge=0, allow_inf_nan=False)
    database_url: str | None = None
    database_password: Secret | None = None

    @field_validator("database_url")
    @classmethod
    def _postgresql(cls, url: str | None) -> str | None:
        if url and not re.match(r"postgres(ql)?(\+\w+)?://", url):
            raise ValueError("give postgresql://USER@HOST/DATABASE, or nothing for SQLite")
        if url and urlsplit(url).port == 0:
            raise ValueError("the port cannot be 0")
        return url


class SchedulerConfig(Section):
    quiet_seconds: Seconds = 30
    patience_seconds: Seconds | None = None
    job_timeout_seconds: Seconds = 600
    retry_seconds: Seconds = 5

    @property
    def patience(self) -> float:
        return self.patience_seconds or _PATIENCE_IN_QUIET_PERIODS * self.quiet_seconds


class WorkersConfig(Section):
    jobs: int = Field(default=1, ge=1, le=256)
    dask_address: Name | None = None
    tls: Tls | None = None

    @model_validator(mode="before")
    @classmethod
    def _busy_cluster(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("dask_address") and not given.get("jobs"):
            return given | {"jobs": 4}
        return given

    @model_validator(mode="after")
    def _encrypted(self) -> Self:
        address = self.dask_address or "127.0.0.1"
        parts = urlsplit(address if "://" in address else f"tcp://{address}")
        secure = parts.scheme == "tls" and self.tls is not None and self.tls.mutual
        if not secure and (
            parts.scheme != "tcp" or self.tls or not is_loopback(parts.hostname or "")
        ):
            raise ValueError(
                "off loopback, Dask needs a tls:// address, and tls with certificate, key, trusted"
            )
        return self


class ConsoleTls(Section):
    certificate: RelativePath
    key: RelativePath


class ConsoleConfig(Section):
    host: Name = "127.0.0.1"
    port: int = Field(default=8112, ge=0, le=65535)
    tls: ConsoleTls | None = None

    @property
    def private(self) -> bool:
        """Whether passwords and patients' data may pass."""
        return self.tls is not None or is_loopback(self.host)


class ReportsConfig(Section):
    severity_score: bool = False


class Route(Section):
    calling_ae_title: AeTitle | None = None
    description: Pattern | None = None
    priority: int = Field(default=0, ge=-1000, le=1000)
    destinations: tuple[Name, ...] = ()


class SelectionConfig(Section):
    prefer: tuple[Pattern, ...] = selection.PREFER
    avoid: tuple[Pattern, ...] = selection.AVOID
    exclude: tuple[Pattern, ...] = selection.EXCLUDE

    @property
    def patterns(self) -> selection.Patterns:
        return selection.Patterns(prefer=self.prefer, avoid=self.avoid, exclude=self.exclude)


class PipelineConfig(Section):
    engine: Annotated[EngineName, AnyCase] = "lobeprior"
    device: Annotated[DeviceName, AnyCase] = "auto"
    weights: RelativePath | None = None
    models: RelativePath | None = None
    second_reader: Annotated[EngineName | Literal["none"], AnyCase] = "residual-2d"

    def load(self) -> Engine:
        return load_engine(self.engine, self.device, self.weights, self.models)

    def load_second_reader(self) -> Engine | None:
        """With the bundled weights, so that it also checks a site's own."""
        same = self.second_reader == self.engine and self.weights is None
        if self.second_reader == "none" or same:
            return None
        return load_engine(self.second_reader, self.device, None, self.models)

    def overridden(self, engine: EngineName | None, device: DeviceName | None) -> Self:
        return self.model_copy(
            update={"engine": engine or self.engine, "device": device or self.device}
        )


class MatchingConfig(Section, Criteria):
    waiting_list: RelativePath | None = Field(default=None, exclude=True)


def _kind_of_destination(given: Any) -> str:
    web = "url" in given if isinstance(given, dict) else isinstance(given, WebDestination)
    return "[web]" if web else "[dicom]"


class Config(Section):
    listener: ListenerConfig = ListenerConfig()
    storage: StorageConfig = Field(default_factory=dict)  # type: ignore[assignment]
    scheduler: SchedulerConfig = SchedulerConfig()
    selection: SelectionConfig = SelectionConfig()
    pipeline: PipelineConfig = PipelineConfig()
    workers: WorkersConfig = WorkersConfig()
    reports: ReportsConfig = ReportsConfig()
    matching: MatchingConfig = MatchingConfig()
    console: ConsoleConfig = ConsoleConfig()
    routes: tuple[Route, ...] = ()
    sources: tuple[Source, ...] = ()
    destinations: tuple[
        Annotated[
            Annotated[DicomDestination, Tag("[dicom]")] | Annotated[WebDestination, Tag("[web]")],
            Discriminator(_kind_of_destination),
        ],
        ...,
    ] = ()

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        names = [destination.name for destination in self.destinations]
        if len(set(names)) < len(names):
            raise ValueError("two destinations have the same name")
        if unknown := {name for route in self.routes for name in route.destinations} - set(names):
            raise ValueError(f"a route names '{min(unknown)}', which is not under destinations")
        return self


class _Loader(yaml.BaseLoader):
    """Leaves every value as text, so that the AE titles NO and 0104 stay what was typed."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(None, None, f"'{key.value}' is repeated", key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def load_config(path: Path) -> Config:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise ConfigError(f"{path} is over 1 MiB, so it is no config file.")
        with path.open("rb") as file:
            settings = yaml.load(file, _Loader) or {}
        return Config.model_validate(settings, context={"folder": path.absolute().parent})
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}.") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid YAML in UTF-8: {error}") from None
    except ValidationError as error:
        problems = (
            f"  {'.'.join(str(key) for key in item['loc'] if str(key)[0] != '[') or 'top level'}: "
            + item["msg"]
            .removeprefix("Value error, ")
            .replace("a valid tuple", "a list, as [a, b]")
            for item in error.errors()
        )
        raise ConfigError("\n".join([f"{path} cannot be used:", *problems])) from None
