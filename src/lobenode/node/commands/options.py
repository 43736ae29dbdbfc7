"""Options that several commands have, and the exit status of all."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lobenode.dicom_io.refusal import DeclinedError, FailedError
from lobenode.node import terminal, typed_values
from lobenode.node.config_section import ConfigError
from lobenode.pipeline.engine import ENGINE_NAMES, EngineName, EngineUnavailableError
from lobenode.reports.predicted_tlc import NoPredictionError, Sex

if TYPE_CHECKING:
    from lobenode.node.config import Config

FAILED, WRONG_USAGE, DECLINED = 1, 2, 3

Input = Annotated[Path, typer.Argument(exists=True, metavar="INPUT", show_default=False)]
ConfigFile = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="Settings; see config.yaml.")
]
Out = Annotated[Path, typer.Option(metavar="DIR", file_okay=False, help="For the results.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def typed(parse: Callable[[str], object], metavar: str, help: str | None = None) -> Any:
    """An option whose parser's own message is shown."""

    def parser(text: str) -> object:
        try:
            return parse(text)
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None

    return typer.Option(parser=parser, metavar=metavar, help=help)


SexOption = Annotated[Sex | None, typed(typed_values.sex, "F|M")]
AgeOption = Annotated[float | None, typed(typed_values.age_years, "YEARS")]
HeightOption = Annotated[float | None, typed(typed_values.height_cm, "CM", "In cm or m.")]
ScanOption = Annotated[
    str | None,
    typer.Option(metavar="SCAN", help="A report.json, its folder, or a routed study's UID."),
]


def engine_name(typed: str) -> EngineName:
    for name in ENGINE_NAMES:
        if name == typed.strip().lower():
            return name
    raise ConfigError(f"'{typed}' is no engine. They are {', '.join(ENGINE_NAMES)}.")


def given_config(path: Path | None) -> "Config":
    from lobenode.node.config import Config, load_config

    return Config() if path is None else load_config(path)


def node_config(path: Path | None) -> "Config":
    here = Path("config.yaml")
    return given_config(here if path is None and here.exists() else path)


@contextmanager
def exit_status() -> Iterator[None]:
    try:
        yield
    except DeclinedError as error:
        terminal.say(f"Declined. {error}", error=True)
        sys.exit(DECLINED)
    except (ConfigError, EngineUnavailableError, NoPredictionError) as error:
        terminal.say(str(error), error=True)
        sys.exit(WRONG_USAGE)
    except (FailedError, OSError) as error:
        terminal.say(f"Failed. {error}", error=True)
        sys.exit(FAILED)
