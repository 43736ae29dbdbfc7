"""What the commands print. Text from files and peers is shown as text, never as markup."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from lobenode.reports.report import Region, Report

if TYPE_CHECKING:
    from lobenode.dicom_io.selection import Candidate
    from lobenode.node.status import Status


def say(message: str, *, error: bool = False) -> None:
    Console(stderr=error).print(_plain(message), soft_wrap=True)


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """A spinner on a terminal; elsewhere, a line for each new kind of stage."""
    console = Console(stderr=True)
    if console.is_terminal:
        with console.status("") as status:
            yield lambda stage: status.update(_plain(stage))
        return
    previous = [""]

    def show(stage: str) -> None:
        kind = "".join(filter(str.isalpha, stage))
        if kind != previous[0]:
            previous[0] = kind
            say(stage, error=True)

    yield show


@contextmanager
def progress_bar(total: int) -> Iterator[Callable[[str], None]]:
    """A bar on a terminal; elsewhere, a line for each step."""
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=total)

        def advance(remark: str) -> None:
            bar.advance(task)
            if not console.is_terminal:
                say(f"{bar.tasks[0].completed:.0f} of {total}: {remark}", error=True)

        yield advance


def show_report(report: Report) -> None:
    columns = {
        "volume_ml": ("Volume, mL", 0),
        "share_percent": ("Share, %", 1),
        "mean_hu": ("Mean, HU", 0),
        "laa950_percent": ("LAA-950, %", 1),
    }
    findings = report.quality.findings
    headings = (
        title + "*" * any(key in f.figures for f in findings) for key, (title, _) in columns.items()
    )
    table = Table("Region", *(Column(title, justify="right") for title in headings), box=None)
    for region in Region:
        figures = dict(report.regions[region])
        cells = (
            "-" if figures[k] is None else f"{figures[k]:.{n}f}" for k, (_, n) in columns.items()
        )
        table.add_row(region.label + "*" * any(region in f.regions for f in findings), *cells)
    Console().print(table)
    if litres := report.regions[Region.LUNGS].predicted_tlc_gli_l:
        say(f"Predicted TLC (GLI 2021): {litres:.2f} L")
    for region in Region:
        if litres := report.regions[region].fev1_after_lobectomy_l:
            say(f"Predicted FEV1 without the {region.label.lower()}: {litres:.2f} L")
    say(f"Quality: {report.quality.verdict}")
    for finding in findings:
        say(f"  {'*' if finding.regions or finding.figures else '-'} {finding.message}")
    if report.revision.corrected:
        say(report.revision.outline)
    say(report.notice)


def show_series(candidates: Sequence["Candidate"]) -> None:
    table = Table("Rank", "Series", "Description", "Files", "Reason", box=None)
    for rank, candidate in enumerate(candidates, 1):
        series = candidate.series
        cells = (
            "-" if candidate.stack is None else "chosen" if rank == 1 else str(rank),
            series.text("SeriesNumber"),
            series.text("SeriesDescription"),
            str(len(series.instances)),
            candidate.reason,
        )
        table.add_row(*map(_plain, cells))
    Console().print(table)


def show_status(status: "Status") -> None:
    say(
        f"Studies arriving: {status.studies_arriving}. "
        f"Objects waiting to be sent: {status.objects_undelivered}."
    )
    for study_uid, state in status.studies_stalled.items():
        remedy = (
            "Correct it, or `lobenode forget` it" if state == "held" else "See `lobenode retry`"
        )
        say(f"NEEDS ATTENTION: study {study_uid} is {state}. {remedy}.")
    for job in status.jobs:
        verdict = f", quality: {job.report.quality.verdict}" if job.report else ""
        say(f"\nJob {job.id}, {job.queued_at.astimezone():%Y-%m-%d %H:%M}: {job.state}{verdict}")
        lines = [f"Study {job.study_uid}", *(job.reason or "").splitlines()]
        for item in job.deliveries:
            waiting = f"waiting after {item.attempts} tries. {item.error or ''}"
            outcome = f"delivered. {item.error or ''}" if item.delivered else waiting
            lines.append(f"{item.destination}: {outcome}")
        for line in lines:
            say(f"  {line}")


def _plain(words: str) -> Text:
    return Text("".join(c if c.isprintable() or c == "\n" else " " for c in words))
