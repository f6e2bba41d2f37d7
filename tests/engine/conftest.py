import pytest

from tests.engine.models import train


@pytest.fixture(scope="session")
def small(tmp_path_factory, faces):
    return train(faces, tmp_path_factory.mktemp("small") / "version", size=32, epochs=6, batch_size=24)
