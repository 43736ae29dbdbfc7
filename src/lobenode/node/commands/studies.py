"""Commands that work on files."""

import json
import signal
import sys
import tempfile
import threading
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Annotated

import typer

from lobenode.dicom_io.refusal import DeclinedError
from lobenode.node import terminal, typed_values
from lobenode.node.commands.options import (
    FAILED,
    AgeOption,
    AsJson,
    ConfigFile,
    HeightOption,
    Input,
    Out,
    ScanOption,
    SexOption,
    exit_status,
    given_config,
    typed,
)
from lobenode.node.study_files import study_files
from lobenode.pipeline.engine import DeviceName, EngineName
from lobenode.reports.report import Patient


def demo(
    study: Annotated[Path | None, typer.Argument(exists=True)] = None,
    keep: Annotated[
        bool, typer.Option("--keep", help="Leave it running, with its console.")
    ] = False,
) -> None:
    """Route a study (by default a generated chest) through the node and a small PACS."""
    from lobenode.dicom_io.ct_series import write_ct_series
    from lobenode.node.demo import round_trip
    from lobenode.pipeline.phantom import generated_chest

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the folder is removed
    with exit_status(), ExitStack() as running:
        folder = Path(running.enter_context(tempfile.TemporaryDirectory(prefix="lobenode-")))
        if study is None:
            terminal.say("The study is a generated chest: no patient's, and no proof of accuracy.")
            study = folder / "study"
            write_ct_series(generated_chest()[0], study, SeriesDescription="Generated chest")
        with study_files(study) as paths, terminal.progress() as on_stage:
            trip = running.enter_context(round_trip(paths, folder / "node", on_stage))
        terminal.say(f"The PACS sent {trip.sent} objects, and received:")
        for dataset in trip.returned:
            terminal.say(f"  {dataset.Modality:3} {dataset.SeriesDescription}")
        terminal.show_report(trip.report)
        if keep:
            way_in = f"{trip.node.console_url}/enter?token={trip.node.logins.invite()}"
            terminal.say(f"\nThis link opens the console, once:\n{way_in}")
            terminal.say("Ctrl-C stops the demo, and deletes all that it stored.")
            with suppress(KeyboardInterrupt):
                threading.Event().wait()


def analyze(
    source: Input,
    out: Out,
    engine: EngineName | None = None,
    device: DeviceName | None = None,
    sex: SexOption = None,
    age: AgeOption = None,
    height: HeightOption = None,
    fev1: Annotated[float | None, typed(typed_values.litres, "LITRES", "As measured.")] = None,
    labels: Annotated[
        Path | None,
        typer.Option(
            exists=True, dir_okay=False, metavar="FILE", help="A corrected SEG, NIfTI or NRRD."
        ),
    ] = None,
    baseline: ScanOption = None,
    operation: Annotated[
        date | None, typed(typed_values.day, "DATE", "Of an operation on the lungs.")
    ] = None,
    config_file: ConfigFile = None,
) -> None:
    """Analyse one study: a DICOM folder, a zip, or a NIfTI or NRRD volume."""
    from lobenode.node import tasks
    from lobenode.node.request import configured_context
    from lobenode.node.result_files import result_files, write_files
    from lobenode.node.saved_reports import find_report

    with exit_status(), terminal.progress() as on_stage:
        config = given_config(config_file)
        context = replace(
            configured_context(config),
            patient=Patient(sex=sex, age_years=age, height_cm=height, fev1_l=fev1),
            labels=labels,
            earlier=[find_report(baseline, folder=Path(), storage=config.storage)]
            if baseline
            else [],
            operations=[operation] if operation else [],
        )
        request = tasks.request_for(config.pipeline.overridden(engine, device), context)
        results = tasks.analyse_sources([source], replace(request, on_stage=on_stage))
        write_files(result_files(results), out)
    terminal.show_report(results.report)
    terminal.say(f"Results are in {out}")


def batch(
    folder: Annotated[Path, typer.Argument(exists=True, file_okay=False, metavar="FOLDER")],
    out: Out,
    engine: EngineName | None = None,
    device: DeviceName | None = None,
    config_file: ConfigFile = None,
) -> None:
    """Analyse a cohort into one CSV. Run it again with the same --out to resume."""
    from lobenode.node.batch import TABLE, Case, find_cases, run_batch
    from lobenode.node.request import configured_context

    if folder.resolve().is_relative_to(out.resolve()):
        raise typer.BadParameter(
            "it must not be, or hold, the cohort's folder.", param_hint="--out"
        )
    states: Counter[str] = Counter()
    with exit_status():
        config = given_config(config_file)
        config = config.model_copy(update={"pipeline": config.pipeline.overridden(engine, device)})
        if not (cases := find_cases(folder, out)):
            raise DeclinedError("The folder holds no DICOM study, zip, NIfTI or NRRD file.")
        with terminal.progress_bar(len(cases)) as advance:

            def on_case(case: Case, state: str) -> None:
                states[state] += 1
                advance(state)

            run_batch(cases, out, config, configured_context(config), on_case)
    counts = ", ".join(f"{count} {state}" for state, count in sorted(states.items()))
    terminal.say(f"{counts}. The table is {out / TABLE}")
    if states["failed"]:
        sys.exit(FAILED)


def series(source: Input, as_json: AsJson = False, config_file: ConfigFile = None) -> None:
    """Rank a study's series from their headers, with the reason for each."""
    from lobenode.dicom_io.headers import read_series
    from lobenode.dicom_io.selection import rank_series

    candidates = []
    with exit_status():
        patterns = given_config(config_file).selection.patterns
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
