"""What every part of config.yaml has in common."""

import difflib
import os
import re
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    model_validator,
)


class ConfigError(Exception):
    """The settings cannot be used as they are."""


def _ae_title(value: str) -> str:
    if not re.fullmatch(r"[ -\[\]-~]{1,16}", value):
        raise ValueError("an AE title has 1 to 16 ASCII characters and no backslash")
    return value


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("folder", ""), path.expanduser())


def _any_case(value: Any) -> Any:
    return value.strip().lower().replace("_", "-") if isinstance(value, str) else value


AnyCase = BeforeValidator(_any_case)
AeTitle = Annotated[str, AfterValidator(_ae_title)]
Name = Annotated[str, Field(min_length=1, max_length=255)]
Seconds = Annotated[float, Field(gt=0, le=86_400)]
RelativePath = Annotated[Path, AfterValidator(_beside_config)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, str_strip_whitespace=True, validate_default=True)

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


class Secret(Section):
    """Where a secret is kept, so that the config file can be shared."""

    env: Name | None = None
    file: RelativePath | None = None

    @model_validator(mode="before")
    @classmethod
    def _not_inline(cls, given: Any) -> Any:
        if isinstance(given, str):
            raise ValueError("a secret does not belong here; give {env: NAME} or {file: PATH}")
        return given

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if (self.env is None) == (self.file is None):
            raise ValueError("give either env or file")
        return self

    def read(self) -> str:
        try:
            value = self.file.read_text("utf-8-sig") if self.file else os.environ[self.env or ""]
        except KeyError:
            raise ConfigError(f"The environment variable {self.env} is not set.") from None
        except (OSError, UnicodeDecodeError):
            raise ConfigError(f"{self.file} cannot be read as text.") from None
        return value.strip()
