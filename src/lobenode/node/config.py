"""config.yaml: its keys, their defaults, and errors that say what to change."""

import difflib
import ipaddress
import re
from pathlib import Path
from typing import Annotated, Any, Self

import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from lobenode.dicom_io import selection
from lobenode.pipeline.engine import DeviceName, EngineName
from lobenode.reports.matching import Criteria

_MAX_BYTES = 2**20


class ConfigError(Exception):
    """The settings cannot be used as they are."""


def _ae_title(value: str) -> str:
    if not re.fullmatch(r"[ -\[\]-~]{1,16}", value):
        raise ValueError("an AE title has 1 to 16 ASCII characters and no backslash")
    return value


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


AeTitle = Annotated[str, AfterValidator(_ae_title)]
Pattern = Annotated[str, AfterValidator(_pattern)]
Name = Annotated[str, Field(min_length=1, max_length=255)]
Seconds = Annotated[float, Field(gt=0, le=86_400)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, str_strip_whitespace=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for key in given:
            if key not in cls.model_fields:
                [nearest] = difflib.get_close_matches(str(key).lower(), cls.model_fields, 1, 0)
                raise ValueError(f"unknown key '{key}'; the nearest known one is '{nearest}'")
        # A key with nothing after it, as when its lines are commented out, keeps its default.
        return {key: value for key, value in given.items() if value not in ("", "~", "null")}


class ListenerConfig(Section):
    ae_title: AeTitle = "LOBENODE"
    host: Name = "127.0.0.1"
    port: int = Field(default=11112, ge=0, le=65535)
    allowed_callers: tuple[AeTitle, ...] = ()
    max_associations: int = Field(default=32, ge=1, le=1000)

    @model_validator(mode="after")
    def _no_strangers(self) -> Self:
        try:
            loopback = ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            loopback = self.host == "localhost"
        if not loopback and not self.allowed_callers:
            raise ValueError(
                f"{self.host} is open to the network, so allowed_callers must list the AE titles "
                "that may send"
            )
        return self


class StorageConfig(Section):
    path: Path = Path("lobenode-data")


class SchedulerConfig(Section):
    quiet_seconds: Seconds = 30
    job_timeout_seconds: Seconds = 600
    retry_seconds: Seconds = 5


class SelectionConfig(Section):
    prefer: tuple[Pattern, ...] = selection.PREFER
    avoid: tuple[Pattern, ...] = selection.AVOID
    exclude: tuple[Pattern, ...] = selection.EXCLUDE

    @property
    def patterns(self) -> selection.Patterns:
        return selection.Patterns(prefer=self.prefer, avoid=self.avoid, exclude=self.exclude)


class PipelineConfig(Section):
    engine: EngineName = "lobeprior"
    device: DeviceName = "auto"
    weights: Path | None = None


class MatchingConfig(Section, Criteria):
    pass


class Destination(Section):
    name: Name
    ae_title: AeTitle
    host: Name
    port: int = Field(ge=1, le=65535)
    timeout_seconds: Seconds = 60


class Config(Section):
    listener: ListenerConfig = ListenerConfig()
    storage: StorageConfig = StorageConfig()
    scheduler: SchedulerConfig = SchedulerConfig()
    selection: SelectionConfig = SelectionConfig()
    pipeline: PipelineConfig = PipelineConfig()
    matching: MatchingConfig = MatchingConfig()
    destinations: tuple[Destination, ...] = ()

    @field_validator("destinations")
    @classmethod
    def _distinct(cls, destinations: tuple[Destination, ...]) -> tuple[Destination, ...]:
        if len({destination.name for destination in destinations}) < len(destinations):
            raise ValueError("two destinations have the same name")
        return destinations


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
            config = Config.model_validate(yaml.load(file, _Loader) or {})
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}.") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid YAML in UTF-8: {error}") from None
    except ValidationError as error:
        problems = (
            f"  {'.'.join(map(str, item['loc'])) or 'top level'}: "
            + item["msg"]
            .removeprefix("Value error, ")
            .replace("a valid tuple", "a list, as [a, b]")
            for item in error.errors()
        )
        raise ConfigError("\n".join([f"{path} cannot be used:", *problems])) from None

    folder = path.absolute().parent
    weights = config.pipeline.weights and folder / config.pipeline.weights.expanduser()
    return config.model_copy(
        update={
            "storage": StorageConfig(path=folder / config.storage.path.expanduser()),
            "pipeline": config.pipeline.model_copy(update={"weights": weights}),
        }
    )
