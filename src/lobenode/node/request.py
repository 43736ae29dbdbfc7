"""What an analysis is told, besides the images."""

import datetime
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from lobenode.dicom_io.reference import Reference
from lobenode.dicom_io.selection import Candidate, Patterns
from lobenode.node.config import Config
from lobenode.node.output_style import OutputStyle
from lobenode.pipeline.engine import Engine
from lobenode.reports.matching import Person
from lobenode.reports.report import Finding, Patient, Report


class IncompleteError(Exception):
    """What has come so far is poor, and the request allows waiting for more."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Context:
    """Plain values only, so that it can go to another process."""

    patterns: Patterns = field(default_factory=Patterns)
    styles: Sequence[OutputStyle] = (OutputStyle(),)
    severity_score: bool = False
    patient: Patient = field(default_factory=Patient)
    """What the user states; it wins over the waiting list and the header."""
    listed: Mapping[str, Person] = field(default_factory=dict)
    """The waiting list, by patient ID."""
    earlier: Sequence[Report] = ()
    """Possible baselines."""
    operations: Sequence[datetime.date] = ()
    labels: Path | None = None
    """A corrected outline."""
    version: int | None = None
    replaces: Sequence[Reference] = ()
    """Without a version, both are taken from our earlier results among the study's files."""
    remarks: Sequence[Finding] = ()
    may_wait: bool = False
    series_uid: str | None = None
    """To analyse, if it is there, whatever its rank."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    engine: Callable[[], Engine]
    """Called only once there is something to segment, since loading torch takes seconds."""
    second_reader: Callable[[], Engine | None] = lambda: None
    context: Context = field(default_factory=Context)
    on_stage: Callable[[str], None] = lambda stage: None
    on_ranking: Callable[[Sequence[Candidate]], None] = lambda candidates: None
    slices: bool = False
    """Whether to make the console's copy of the lungs."""


def configured_context(config: Config, context: Context | None = None) -> Context:
    """Adds what the settings say. The waiting list is read anew, since it changes daily."""
    from lobenode.node.waiting_list import listed_patients

    styles = [to.style for to in config.destinations[:1]] or [OutputStyle()]
    context = context or Context(styles=styles)
    return replace(
        context,
        patterns=config.selection.patterns,
        severity_score=config.reports.severity_score,
        listed=listed_patients(config.matching.waiting_list) or context.listed,
    )
