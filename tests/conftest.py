import os
import shutil
import tarfile
from pathlib import Path

import pytest
from hypothesis import settings

from expunge.demo.faces import draw_people
from tests.harness import Harness
from tests.servers import postgres_server, unavailable

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

TEST_DATA = os.environ.get("EXPUNGE_TEST_DATA")
# No test may reach a deployment that the shell happens to point at.
for name in [name for name in os.environ if name.startswith("EXPUNGE_") and name != "EXPUNGE_TEST_DATA"]:
    del os.environ[name]


@pytest.fixture(scope="session")
def postgres():
    with postgres_server() as server:
        yield server


@pytest.fixture(scope="session")
def faces(tmp_path_factory):
    """person-000 to 011 are trained on, and person-012 to 021 are strangers."""
    folder = tmp_path_factory.mktemp("drawn") / "faces"
    draw_people(folder, people=12, strangers=10, photos=10)
    return folder


@pytest.fixture(scope="session")
def real_data(tmp_path_factory):
    if not TEST_DATA or not Path(TEST_DATA).is_dir():
        unavailable("EXPUNGE_TEST_DATA does not name a folder with lfw.tar.gz, lfw-embeddings.parquet and orl.tar.gz")
    root = tmp_path_factory.mktemp("real")
    for name in ("lfw", "orl"):
        with tarfile.open(Path(TEST_DATA) / f"{name}.tar.gz") as archive:
            archive.extractall(root, filter="data")
    shutil.copy(Path(TEST_DATA) / "lfw-embeddings.parquet", root)
    return root


def _harness(folder, faces, **settings):
    harness = Harness(folder, **settings)
    shutil.copytree(faces, harness.root / "faces")
    yield harness
    harness.service.ledger.engine.dispose()
    shutil.rmtree(harness.settings.store)


@pytest.fixture
def service(tmp_path, faces):
    yield from _harness(tmp_path, faces)


@pytest.fixture(params=["sqlite", "postgresql"])
def each_ledger(request, tmp_path, faces):
    url = {"database_url": request.getfixturevalue("postgres").new_database()} if request.param == "postgresql" else {}
    yield from _harness(tmp_path, faces, **url)
