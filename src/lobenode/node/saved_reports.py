"""Finds the report of a study that `analyze` or the node has analysed."""

import re
from pathlib import Path

from pydantic import ValidationError

from lobenode.node.config import StorageConfig
from lobenode.node.config_section import ConfigError
from lobenode.reports.report import Region, Report

_MAX_BYTES = 2**20


def find_report(
    reference: str, *, folder: Path, storage: StorageConfig, actor: str | None = None
) -> Report:
    """By the path of a report.json or its folder, relative to `folder`, or by StudyInstanceUID."""
    path = folder / reference
    if not path.exists() and re.fullmatch(r"\d+(\.\d+)+", reference):
        from lobenode.node.administration import audit
        from lobenode.node.database import Action
        from lobenode.node.status import latest_report

        stored = latest_report(storage, reference)
        audit(storage, Action.VIEWED, [reference], "its figures, for a comparison", actor)
        return stored
    if path.is_dir():
        path /= "report.json"
    try:
        with path.open("rb") as file:
            report = Report.model_validate_json(file.read(_MAX_BYTES))
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}. `lobenode analyze` makes it.") from None
    except ValidationError:
        report = None
    if report is None or set(Region) - set(report.regions):
        raise ConfigError(f"{path} is not a report.json of lobenode's.")
    return report
