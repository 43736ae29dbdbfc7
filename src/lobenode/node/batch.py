"""`lobenode batch`: a cohort, case by case, into a folder each and one table."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue

from lobenode.dicom_io.headers import read_header, text
from lobenode.dicom_io.refusal import DeclinedError
from lobenode.node import tasks
from lobenode.node.cluster import new_executor
from lobenode.node.config import Config
from lobenode.node.request import Context
from lobenode.node.result_files import REPORT, write_files
from lobenode.node.spool import digest
from lobenode.node.spreadsheet import write_csv
from lobenode.node.study_files import files_below, is_volume_file
from lobenode.node.worker import Executor, WorkerError
from lobenode.reports.figures import MEASUREMENTS
from lobenode.reports.report import Region, Report

TABLE = "results.csv"

_OUTCOME = "outcome.json"
_COLUMNS = ("case", "state", "reason", "patient_id", "study_uid", "study_date", "series_uid")


@dataclass(frozen=True, slots=True, kw_only=True)
class Case:
    name: str
    paths: tuple[Path, ...]

    @property
    def folder(self) -> str:
        """The name itself where that is a plain one."""
        plain = re.sub(r"[^\w.-]|^\.", "_", self.name)[:60]
        same = plain == self.name and plain != TABLE
        return plain if same else f"{plain}-{digest(ascii(self.name).encode())[:8]}"


def find_cases(cohort: Path, out: Path) -> list[Case]:
    """Each zip, volume file and DICOM study at any depth; and each first-level folder of none."""
    cases, studies = [], defaultdict(list)
    files = (p for p in files_below(cohort) if not p.resolve().is_relative_to(out.resolve()))
    for path in files:
        if is_volume_file(path) or path.suffix.lower() == ".zip":
            cases.append(Case(name=path.relative_to(cohort).as_posix(), paths=(path,)))
            continue
        try:
            with path.open("rb") as file:
                header = read_header(file)
        except (OSError, DeclinedError):
            continue
        if header is not None:
            top, *below = path.relative_to(cohort).parts
            key = (top if below else "", text(header, "StudyInstanceUID"))
            studies[key].append(path)
    tops = Counter(top for top, _ in studies)
    for (top, study_uid), paths in studies.items():
        name = top if top and tops[top] == 1 else f"{top}/{study_uid}".lstrip("/")
        cases.append(Case(name=name, paths=tuple(paths)))
    used = {case.paths[0].relative_to(cohort).parts[0] for case in cases}
    for folder in cohort.iterdir():
        if (
            folder.is_dir()
            and folder.name not in used
            and not out.resolve().is_relative_to(folder.resolve())
        ):
            cases.append(Case(name=folder.name, paths=()))
    return sorted(cases, key=lambda case: case.name)


def run_batch(
    cases: Sequence[Case],
    out: Path,
    config: Config,
    context: Context,
    on_case: Callable[[Case, str], None],
) -> None:
    """A case is run again only if it failed, or if its files or the settings have changed."""
    idle: SimpleQueue[Executor] = SimpleQueue()
    executors = [new_executor(config.workers) for _ in range(config.workers.jobs)]
    for executor in executors:
        idle.put(executor)
    listed = [(p.id, p.sex, p.height_cm, p.operation_dates) for p in context.listed.values()]
    settings = [config.pipeline, config.selection, config.reports, sorted(map(ascii, listed))]

    def run(case: Case) -> None:
        folder = out / case.folder
        stamps = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in case.paths]
        stamp = digest(ascii([stamps, settings]).encode())
        outcome = _outcome(folder)
        if outcome.get("stamp") != stamp or outcome["state"] == "failed":
            (folder / _OUTCOME).unlink(missing_ok=True)
            executor = idle.get()
            try:
                files, outcome = _analyse(case, executor, config, context)
            finally:
                idle.put(executor)
            write_files(files, folder)
            (folder / _OUTCOME).write_text(json.dumps(outcome | {"stamp": stamp}))
        on_case(case, outcome["state"])

    pool = ThreadPoolExecutor(len(executors))
    try:
        list(pool.map(run, cases))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for executor in executors:
            executor.close()
        pool.shutdown()
        _write_table(cases, out)


def _analyse(
    case: Case, executor: Executor, config: Config, context: Context
) -> tuple[dict[str, bytes], dict[str, str]]:
    try:
        if not case.paths:
            raise DeclinedError("The folder holds no DICOM, zip, NIfTI or NRRD file.")
        seconds = config.scheduler.job_timeout_seconds
        files = executor.run(
            tasks.analyse_case, case.paths, config.pipeline, context, seconds=seconds
        )
    except DeclinedError as error:
        return {}, {"state": "declined", "reason": str(error)}
    except (WorkerError, OSError) as error:
        return {}, {"state": "failed", "reason": str(error)}
    return files, {"state": "done"}


def _outcome(folder: Path) -> dict[str, str]:
    try:
        outcome: dict[str, str] = json.loads((folder / _OUTCOME).read_bytes())
    except (FileNotFoundError, ValueError):
        return {"state": "not run"}
    return (
        {"state": "not run"}
        if outcome["state"] == "done" and not (folder / REPORT).exists()
        else outcome
    )


def _write_table(cases: Sequence[Case], out: Path) -> None:
    rows = list(_rows(cases, out))
    figures = (f"{region}_{key}" for region in Region for key in MEASUREMENTS)
    filled = [name for name in figures if any(row.get(name) is not None for row in rows)]
    out.mkdir(parents=True, exist_ok=True)
    write_csv(out / TABLE, [*_COLUMNS, "verdict", "findings", *filled], rows)


def _rows(cases: Sequence[Case], out: Path) -> Iterator[dict[str, object]]:
    for case in cases:
        outcome = _outcome(out / case.folder)
        row: dict[str, object] = {"case": case.name, **outcome}
        if outcome["state"] == "done":
            report = Report.model_validate_json((out / case.folder / REPORT).read_bytes())
            row |= {
                "patient_id": report.patient.id,
                "study_uid": report.study.uid,
                "study_date": report.study.date,
                "series_uid": report.series.uid,
                "verdict": report.quality.verdict,
                "findings": " ".join(dict.fromkeys(f.code for f in report.quality.findings)),
            }
            for region, figures in report.regions.items():
                row |= {f"{region}_{key}": value for key, value in figures}
        yield row
