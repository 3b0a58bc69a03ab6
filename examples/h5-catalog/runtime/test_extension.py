from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import h5py
import pytest

from clio_coder.sdk.testing import Host

TOKEN = "a-token-for-tests"


class Archive(BaseHTTPRequestHandler):
    def do_GET(self):
        asked = (self.path, self.headers["Authorization"])
        self.send_response(200 if asked == ("/samples/S1", f"Bearer {TOKEN}") else 401)
        self.end_headers()
        self.wfile.write(b'{"material": "quartz"}')


@pytest.fixture
def samples():
    with HTTPServer(("127.0.0.1", 0), Archive) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/samples"
        server.shutdown()


def test_a_file_is_described_with_its_sample(tmp_path, samples):
    with h5py.File(tmp_path / "run.h5", "w") as file:
        file["scan/kelvin"] = [293.1, 293.4]
        file.attrs["sample"] = "S1"
    host = Host(__file__, tmp_path, options={"samples": samples, "token": TOKEN})

    data = host.tool("describe", file="run.h5").data
    assert list(data["datasets"]) == ["scan/kelvin"]
    assert data["sample"] == {"material": "quartz"}
    assert host.tool("describe", file="absent.h5").is_error
