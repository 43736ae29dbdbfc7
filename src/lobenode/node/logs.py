"""Logs that name jobs, never patients."""

import logging
import warnings


def quiet_libraries() -> None:
    """The DICOM libraries quote odd values, names and birth dates included, in their warnings."""
    for library in ("pydicom", "pynetdicom", "highdicom"):
        logger = logging.getLogger(library)
        logger.setLevel(logging.CRITICAL + 1)
        warnings.filterwarnings("ignore", module=library)


def start_logging() -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("lobenode").setLevel(logging.INFO)
