"""Routes, versions, baselines, retention and the audit trail."""

from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    added: dict[str, list[sa.Column[Any]]] = {
        "study": [
            sa.Column("priority", sa.Integer),
            sa.Column("destinations", sa.JSON),
            sa.Column("patient_key", sa.String),
            sa.Column("stalled", sa.String, index=True),
            sa.Column(
                "has_files", sa.Boolean, nullable=False, server_default=sa.true(), index=True
            ),
        ],
        "instance": [
            sa.Column("image_digest", sa.String, index=True),
            sa.Column("patient_digest", sa.String),
        ],
        "job": [
            sa.Column("not_before", sa.DateTime),
            sa.Column("finished_at", sa.DateTime),
            sa.Column("version", sa.Integer),
            sa.Column("patient_key", sa.String, index=True),
            sa.Column("scan_key", sa.String, index=True),
        ],
        "result": [sa.Column("sop_class_uid", sa.String), sa.Column("series_uid", sa.String)],
    }
    for table, columns in added.items():
        for column in columns:
            op.add_column(table, column)
    op.create_index("ix_result_sop_instance_uid", "result", ["sop_instance_uid"])
    op.create_table(
        "event",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("at", sa.DateTime, nullable=False),
        sa.Column("action", sa.String, nullable=False),
        sa.Column("study_uid", sa.String, index=True),
        sa.Column("actor", sa.String, nullable=False),
        sa.Column("detail", sa.String),
    )
    op.execute(
        "UPDATE job SET version = (SELECT count(*) FROM job AS other WHERE other.state = 'done' "
        "AND other.study_id = job.study_id AND other.id <= job.id) WHERE state = 'done'"
    )
    # Schema 1 promised to delete nothing, so the time that images are kept starts now.
    op.execute(
        sa.table("job", sa.column("state"), sa.column("finished_at", sa.DateTime))
        .update()
        .where(sa.column("state").not_in(["queued", "running"]))
        .values(finished_at=datetime.now(UTC).replace(tzinfo=None))
    )
    op.execute(
        "UPDATE study SET stalled = 'failed' WHERE 'failed' = (SELECT state FROM job "
        "WHERE study_id = study.id ORDER BY id DESC LIMIT 1)"
    )
