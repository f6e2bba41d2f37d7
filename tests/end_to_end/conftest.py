import pytest

from expunge.client import Client
from expunge.local import Installation


@pytest.fixture
def install(tmp_path, faces):
    def installation(data_root=faces.parent, **settings):
        settings = {"home": tmp_path / "home", "data_root": data_root, **settings}
        return Installation(
            {f"EXPUNGE_{name.upper()}": str(value) for name, value in settings.items()}, tmp_path / "log"
        )

    return installation


@pytest.fixture
def connect():
    def client(installation, url):
        return Client(url, token=installation.run("token", "create", "--role", "admin").stdout)

    return client
