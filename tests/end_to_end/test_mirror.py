"""Public weights from a mirror of huggingface.co."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import timm
import torch
from safetensors.torch import load_file, save

from expunge.local import Installation

BACKBONE = "test_resnet.r160_in1k"


@pytest.fixture
def mirror():
    """Its URL, and the weights that it serves. It keeps no connection open, so each timeout is used to connect."""
    weights = timm.create_model(BACKBONE).state_dict()
    content = save(weights)

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            for name, value in {"X-Repo-Commit": "0" * 40, "ETag": '"1"', "Content-Length": len(content)}.items():
                self.send_header(name, str(value))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(content)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", weights
        server.shutdown()


def test_a_backbone_is_fetched_under_timeouts_of_decades(mirror, tmp_path):
    url, weights = mirror
    settings = {
        "EXPUNGE_HOME": str(tmp_path / "home"),
        "HF_ENDPOINT": url,
        "HF_HOME": str(tmp_path / "cache"),
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_HUB_ETAG_TIMEOUT": "1500000000",
        "HF_HUB_DOWNLOAD_TIMEOUT": "1500000000",
    }
    fetched = Installation(settings, tmp_path / "log").run("backbone", "fetch", f"timm/{BACKBONE}")
    assert fetched.returncode == 0, fetched.stderr
    torch.testing.assert_close(load_file(fetched.stdout.strip()), dict(weights), rtol=0, atol=0)
