from functools import cache

import pydicom
import pytest
import SimpleITK as sitk
from hypothesis import settings
from pynetdicom import _config

from benchmarks.accuracy import read_study, unpack_study
from lobenode.dicom_io.ct_series import write_ct_series
from lobenode.node.request import Context, Request
from lobenode.pipeline.engine import load_engine
from lobenode.pipeline.phantom import generated_chest
from tests import needs, servers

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
    """A request for the figures alone."""
    return Request(engine=lambda: engine, context=Context(styles=()))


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
            write_ct_series(
                chest[0],
                folder,
                PatientName="Sesame^Open",
                PatientID="SECRET42",
                SeriesDescription="Chest",
            )
            return folder
        needs.real_data()
        return unpack_study(name, folder)

    return folder_of


@pytest.fixture(scope="session")
def real_chest(study):
    """At half its matrix, which is still finer than the engine works at."""
    return sitk.BinShrink(read_study(study("LIDC-IDRI-0001")), (2, 2, 1))


@pytest.fixture(scope="session")
def small_chest(chest):
    """Quick to send."""
    return sitk.BinShrink(chest[0], (1, 1, 2))[:, :, 3:-3]


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return servers.make_certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="session")
def new_postgresql_database():
    with servers.postgresql() as new_database:
        yield new_database


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request):
    if request.param == "sqlite":
        return None
    return request.getfixturevalue("new_postgresql_database")()
