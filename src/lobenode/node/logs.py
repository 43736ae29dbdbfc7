"""Logs that name jobs, never patients."""

import gc
import json
import logging
import sys
import traceback
import warnings
from datetime import UTC, datetime
from pathlib import Path


def prepare_process() -> None:
    # The DICOM libraries quote odd values, names and birth dates included, in their warnings.
    for library in ("pydicom", "pynetdicom", "highdicom"):
        logging.getLogger(library).setLevel(logging.CRITICAL + 1)
        warnings.filterwarnings("ignore", module=library)
    gc.set_threshold(200_000)  # DICOM objects come by the million, and torch makes each scan slow


def start_logging() -> None:
    """Lines for a person at a terminal, and JSON for everything else."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Lines() if sys.stderr.isatty() else _Json())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("lobenode").setLevel(logging.INFO)


def _message(record: logging.LogRecord) -> str:
    """Of an exception, only its kind and place: its own words may quote a patient's details."""
    message = record.getMessage().strip()
    if record.exc_info and (error := record.exc_info[1]) and error.__traceback__:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        message += f" ({type(error).__name__} in {Path(frame.filename).name}, line {frame.lineno})"
    return message


class _Lines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"{self.formatTime(record)} {record.levelname} {_message(record)}"


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level = record.levelname.lower()
        return json.dumps({"time": time, "level": level, "message": _message(record)})
