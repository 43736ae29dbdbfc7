"""The console: its accounts, the waiting list, and what it shows of a study."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from lobenode.node.study_labels import study_labels
from lobenode.reports.report import Report

revision = "3"
down_revision = "2"


def upgrade() -> None:
    labels: list[sa.Column[Any]] = [
        sa.Column("patient_id", sa.String, index=True),
        sa.Column("patient_name", sa.String),
        sa.Column("accession_number", sa.String),
        sa.Column("date", sa.Date),
        sa.Column("description", sa.String),
        sa.Column("search", sa.String),
        sa.Column("verdict", sa.String),
    ]
    flags = [
        sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false())
        for name in ("urgent", "uploaded", "withheld")
    ]
    for column in (*labels, *flags, sa.Column("series_uid", sa.String)):
        op.add_column("study", column)
    op.create_index("ix_study_last_arrival", "study", ["last_arrival"])
    for name, kind in (("series", sa.JSON()), ("seconds", sa.JSON()), ("views", sa.JSON())):
        op.add_column("job", sa.Column(name, kind))
    op.create_table(
        "account",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("name", sa.String, nullable=False, unique=True),
        sa.Column("password_hash", sa.String, nullable=False),
        sa.Column("role", sa.String, nullable=False),
    )
    op.create_table(
        "listing",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("patient_id", sa.String, nullable=False, unique=True),
        sa.Column("entry", sa.JSON, nullable=False),
        sqlite_autoincrement=True,
    )

    job = sa.table("job", sa.column("id"), sa.column("study_id"), sa.column("report", sa.JSON))
    study = sa.table("study", sa.column("id"), *(sa.column(c.name, c.type) for c in labels))
    reports = sa.select(job.c.study_id, job.c.report).where(job.c.report.is_not(None))
    for study_id, stored in op.get_bind().execute(reports.order_by(job.c.id)):
        report = Report.model_validate(stored)
        known = study_labels(report.patient, report.study, None)
        op.execute(
            study.update()
            .where(study.c.id == study_id)
            .values(**known, verdict=report.quality.verdict.value)
        )
