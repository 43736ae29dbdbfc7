from functools import cache

import pydicom
import pytest
from hypothesis import settings
from pynetdicom import _config

from benchmarks.accuracy import unpack_study
from lobenode.dicom_io.ct_series import write_ct_series
from lobenode.dicom_io.selection import Patterns
from lobenode.node.analysis import Request
from lobenode.pipeline.engine import load_engine
from lobenode.pipeline.phantom import generated_chest
from tests import needs

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")
pydicom.config.settings.writing_validation_mode = pydicom.config.IGNORE  # tests write bad values


@pytest.fixture(autouse=True)
def _restore_pynetdicom(monkeypatch):
    monkeypatch.setattr(_config, "UNRESTRICTED_STORAGE_SERVICE", False)


@pytest.fixture(scope="session")
def engine():
    return load_engine("lobeprior", "cpu")


@pytest.fixture(scope="session")
def analysis(engine):
    return Request(patterns=Patterns(), engine=lambda: engine)


@pytest.fixture(scope="session")
def chest():
    """The generated CT and its true lobes."""
    return generated_chest()


@pytest.fixture(scope="session")
def study(tmp_path_factory, chest):
    """Gives the folder of the generated study, or of a real one, by name. Not to be changed."""

    @cache
    def folder_of(name="generated"):
        folder = tmp_path_factory.mktemp("study")
        if name == "generated":
            write_ct_series(chest[0], folder, PatientName="Sesame^Open", PatientID="SECRET42")
            return folder
        needs.real_data()
        return unpack_study(name, folder)

    return folder_of
