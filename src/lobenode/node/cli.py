"""The `lobenode` command. Each command imports what it needs, so that the light ones are quick."""

import gc
import json
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lobenode import __version__
from lobenode.dicom_io.refusal import DeclinedError
from lobenode.node import logs, terminal, typed_values
from lobenode.node.study_files import is_volume_file, study_files
from lobenode.pipeline.engine import DeviceName, EngineName, EngineUnavailableError
from lobenode.reports.predicted_tlc import Equation, NoPredictionError, Sex
from lobenode.reports.report import Patient

if TYPE_CHECKING:
    from lobenode.node.config import Config

FAILED, WRONG_USAGE, DECLINED = 1, 2, 3

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

Input = Annotated[Path, typer.Argument(exists=True, metavar="INPUT", show_default=False)]
ConfigFile = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="Settings; see config.yaml.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def _typed(parse: Callable[[str], object], metavar: str, help: str | None = None) -> Any:
    """An option whose parser's own message is shown."""

    def parser(text: str) -> object:
        try:
            return parse(text)
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None

    return typer.Option(parser=parser, metavar=metavar, help=help)


SexOption = Annotated[Sex | None, _typed(typed_values.sex, "F|M")]
AgeOption = Annotated[float | None, _typed(typed_values.age_years, "YEARS")]
HeightOption = Annotated[float | None, _typed(typed_values.height_cm, "CM", "In cm or m.")]
ScanOption = Annotated[
    str | None,
    typer.Option(metavar="SCAN", help="A report.json, its folder, or a routed study's UID."),
]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"lobenode {__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print it and exit.")
    ] = False,
) -> None:
    """Segments the lung lobes in chest CT and reports their volumes. Not a medical device."""
    logs.quiet_libraries()
    gc.set_threshold(200_000)  # DICOM objects come by the million, and torch makes each scan slow


@app.command()
def demo(study: Annotated[Path | None, typer.Argument(exists=True)] = None) -> None:
    """Route a study (by default a generated chest) through the node and a small PACS."""
    from lobenode.dicom_io.ct_series import write_ct_series
    from lobenode.node.demo import round_trip
    from lobenode.pipeline.phantom import generated_chest

    with _exit_status(), tempfile.TemporaryDirectory(prefix="lobenode-") as temporary:
        folder = Path(temporary)
        if study is None:
            terminal.say("The study is a generated chest: no patient's, and no proof of accuracy.")
            study = folder / "study"
            write_ct_series(generated_chest()[0], study, SeriesDescription="Generated chest")
        with study_files(study) as paths, terminal.progress() as on_stage:
            trip = round_trip(paths, folder / "node", on_stage)
    terminal.say(f"The PACS sent {trip.sent} objects, and received:")
    for dataset in trip.returned:
        terminal.say(f"  {dataset.Modality:3} {dataset.SeriesDescription}")
    terminal.show_report(trip.report)


@app.command()
def serve(config_file: ConfigFile = None) -> None:
    """Run the node, with ./config.yaml unless another file is given."""
    from lobenode.node.service import running_node

    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    logs.start_logging()
    with _exit_status():
        config = _node_config(config_file)
        with running_node(config) as port:
            listener = config.listener
            names = ", ".join(destination.name for destination in config.destinations)
            terminal.say(
                f"{listener.ae_title} is listening on {listener.host}:{port}, storing in "
                f"{config.storage.path.absolute()}, and sending to {names or 'no destination'}."
            )
            stop.wait()


@app.command()
def analyze(
    source: Input,
    out: Annotated[Path, typer.Option(metavar="DIR", file_okay=False, help="For the results.")],
    engine: EngineName | None = None,
    device: DeviceName | None = None,
    sex: SexOption = None,
    age: AgeOption = None,
    height: HeightOption = None,
    fev1: Annotated[float | None, _typed(typed_values.litres, "LITRES", "As measured.")] = None,
    config_file: ConfigFile = None,
) -> None:
    """Analyse one study: a DICOM folder, a zip, or a NIfTI or NRRD volume."""
    from lobenode.node.analysis import Request, analyse_study, analyse_volume
    from lobenode.node.volume_files import read_volume_file, write_results
    from lobenode.pipeline.engine import load_engine

    with _exit_status(), terminal.progress() as on_stage:
        config = _config(config_file)
        pipeline = config.pipeline
        chosen = (engine or pipeline.engine, device or pipeline.device, pipeline.weights)
        request = Request(
            patterns=config.selection.patterns,
            engine=cache(lambda: load_engine(*chosen)),
            on_stage=on_stage,
            patient=Patient(sex=sex, age_years=age, height_cm=height, fev1_l=fev1),
        )
        if is_volume_file(source):
            results = analyse_volume(read_volume_file(source), request)
        else:
            with study_files(source) as paths:
                results = analyse_study(paths, request)
        write_results(results, out)
    terminal.show_report(results.report)
    terminal.say(f"Results are in {out}")


@app.command()
def series(source: Input, as_json: AsJson = False, config_file: ConfigFile = None) -> None:
    """Rank a study's series from their headers, with the reason for each."""
    from lobenode.dicom_io.headers import read_series
    from lobenode.dicom_io.selection import rank_series

    candidates = []
    with _exit_status():
        patterns = _config(config_file).selection.patterns
        try:
            with study_files(source) as paths:
                candidates = rank_series(read_series(paths), patterns)
        finally:
            chosen = next((item.series.uid for item in candidates if item.stack), None)
            if as_json:
                listed = [item.summary() for item in candidates]
                print(json.dumps({"chosen": chosen, "series": listed}, indent=2))
            elif candidates:
                terminal.show_series(candidates)
        if chosen is None:
            raise DeclinedError("No series can be analysed.")


@app.command()
def match(
    donor: ScanOption = None,
    donor_sex: SexOption = None,
    donor_age: AgeOption = None,
    donor_height: HeightOption = None,
    recipient: ScanOption = None,
    recipient_sex: SexOption = None,
    recipient_age: AgeOption = None,
    recipient_height: HeightOption = None,
    waiting_list: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, metavar="FILE", help="CSV or xlsx.")
    ] = None,
    equation: Equation | None = None,
    as_json: AsJson = False,
    config_file: ConfigFile = None,
) -> None:
    """Match a donor's lung size with one recipient or a waiting list."""
    from lobenode.node.match_display import show_match
    from lobenode.node.saved_reports import find_report
    from lobenode.node.waiting_list import read_waiting_list
    from lobenode.reports import matching

    if (waiting_list is not None) == any(
        (recipient, recipient_sex, recipient_age, recipient_height)
    ):
        raise typer.BadParameter("give either --waiting-list, or a recipient.")
    with _exit_status():
        config = _node_config(config_file)
        find = partial(find_report, storage=config.storage.path)

        def person(
            role: str, scan: str | None, sex: Sex | None, age: float | None, height: float | None
        ) -> matching.Person:
            report = find(scan, folder=Path()) if scan else None
            name = (report.patient.id if report else None) or role
            return matching.Person(id=name, sex=sex, age_years=age, height_cm=height, report=report)

        if waiting_list is None:
            recipients = [
                person("Recipient", recipient, recipient_sex, recipient_age, recipient_height)
            ]
        else:
            beside_list = partial(find, folder=waiting_list.parent)
            recipients = read_waiting_list(waiting_list, beside_list, date.today())
        criteria = config.matching.model_copy(update={"equation": equation} if equation else {})
        found = matching.match(
            person("Donor", donor, donor_sex, donor_age, donor_height), recipients, criteria
        )
    if as_json:
        print(found.model_dump_json(indent=2))
    else:
        show_match(found)
    if not any(candidate.rank for candidate in found.candidates):
        sys.exit(DECLINED)


@app.command()
def status(
    config_file: ConfigFile = None,
    limit: Annotated[int, typer.Option(min=1, max=10**6, help="How many jobs to list.")] = 20,
    as_json: AsJson = False,
) -> None:
    """List the node's latest jobs and their deliveries."""
    from lobenode.node.status import read_status

    with _exit_status():
        found = read_status(_node_config(config_file).storage.path, limit)
    if as_json:
        print(found.model_dump_json(indent=2))
    else:
        terminal.show_status(found)


@app.command()
def train(
    data: Annotated[
        Path, typer.Option(envvar="LOBENODE_DATA", exists=True, file_okay=False, metavar="DIR")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="For weights and checkpoints.")],
    only: Annotated[list[str] | None, typer.Option(metavar="PART", help="Default: all.")] = None,
    minutes: Annotated[float | None, typer.Option(min=0, help="Pause after this long.")] = None,
    length: Annotated[float, typer.Option(min=0, help="A factor on the number of steps.")] = 1.0,
    device: DeviceName = "auto",
) -> None:
    """Make the weights. Run it again with the same --out to resume."""
    from lobenode.pipeline.engine import find_device
    from lobenode.pipeline.training.loop import OutOfTimeError
    from lobenode.pipeline.training.recipe import PARTS, Training

    if set(only or ()) - set(PARTS):
        raise typer.BadParameter(f"the parts are {', '.join(PARTS)}.", param_hint="--only")
    if not (data / "manifest.json").is_file():
        raise typer.BadParameter("the folder has no manifest.json.", param_hint="--data")
    with _exit_status(), terminal.progress() as on_stage:
        on_stage("Preparing the training data")
        training = Training(
            data=data,
            out=out,
            device=find_device(device),
            length=length,
            deadline=float("inf") if minutes is None else time.monotonic() + 60 * minutes,
            on_step=lambda lesson, step, loss: on_stage(
                f"Lesson '{lesson.name}': step {step} of {lesson.steps}, loss {loss:.4f}"
            ),
        )
        try:
            training.run(only or PARTS)
        except OutOfTimeError as error:
            terminal.say(f"{error} Run the same command to go on.")
            return
    terminal.say(f"Weights are in {out}. Set pipeline.weights to that folder to use them.")


def _config(path: Path | None) -> "Config":
    from lobenode.node.config import Config, load_config

    return Config() if path is None else load_config(path)


def _node_config(path: Path | None) -> "Config":
    here = Path("config.yaml")
    return _config(here if path is None and here.exists() else path)


@contextmanager
def _exit_status() -> Iterator[None]:
    from lobenode.node.config import ConfigError
    from lobenode.node.worker import WorkerError

    try:
        yield
    except DeclinedError as error:
        terminal.say(f"Declined. {error}", error=True)
        sys.exit(DECLINED)
    except (ConfigError, EngineUnavailableError, NoPredictionError) as error:
        terminal.say(str(error), error=True)
        sys.exit(WRONG_USAGE)
    except (WorkerError, OSError) as error:
        terminal.say(f"Failed. {error}", error=True)
        sys.exit(FAILED)
