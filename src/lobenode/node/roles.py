"""What a console user may do. Importing this does not import the database."""

from enum import StrEnum


class Role(StrEnum):
    CLINICIAN = "clinician"
    """Sees studies, brings in a donor's, and keeps and matches the waiting list."""
    ADMINISTRATOR = "administrator"
    """Also runs studies again, sends results, and sees the node's status."""
