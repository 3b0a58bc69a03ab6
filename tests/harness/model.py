"""A model server on loopback that follows a script and remembers what it was asked."""

import json
import ssl
import threading
from collections import deque
from dataclasses import dataclass
from functools import cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness.steps import Raw, fail, spell

GENERATING = ("/chat/completions", "/responses", "/messages", ":streamRawPredict")


@dataclass
class Seen:
    path: str
    headers: dict
    raw: bytes

    @cached_property
    def body(self):
        return json.loads(self.raw)

    @property
    def text(self):
        """Every string in the request, for asking whether something reached the model."""
        return "\n".join(_strings(self.body))

    @property
    def results(self):
        """The tool results in a chat completions request, oldest first."""
        return [m["content"] for m in self.body["messages"] if m["role"] == "tool"]


def _strings(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _strings(child)


class ScriptedModel(ThreadingHTTPServer):
    """Answers each request with the next step: a Reply, a Raw, or a function from Seen to one."""

    daemon_threads = True

    def __init__(self, name="scripted"):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.name = name
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/v1"
        self.steps = deque()
        self.otherwise = fail(400, "The script has no more steps.")
        self.requests = []
        self.pages = {"/v1/models": {"object": "list", "data": [{"id": name}]}}
        """JSON by path, for all requests but those to generate."""
        self.closing = threading.Event()

    def intercept_https(self, clio):
        """Stand in for every https address that this user's commands ask for."""
        import trustme

        self.authority = trustme.CA()
        self.authority.cert_pem.write_to_path(clio.root / "authority.pem")
        return {"HTTPS_PROXY": self.origin, "SSL_CERT_FILE": str(clio.root / "authority.pem")}

    def script(self, *steps):
        self.steps.extend(steps)

    @property
    def results(self):
        """The tool results that the latest request held."""
        return self.requests[-1].results

    def answer(self, seen):
        if not seen.path.endswith(GENERATING):
            if seen.path not in self.pages:
                return fail(404, "No such page.")
            return Raw(
                [json.dumps(self.pages[seen.path])], 200, {"Content-Type": "application/json"}
            )
        self.requests.append(seen)
        step = self.steps.popleft() if self.steps else self.otherwise
        step = step(seen) if callable(step) else step
        return step if isinstance(step, Raw) else spell(step, seen.path)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        try:
            super().handle()
        except (ConnectionError, ssl.SSLError):
            self.close_connection = True

    def do_POST(self):
        raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        answer = self.server.answer(Seen(self.path.partition("?")[0], headers, raw))
        self.send_response(answer.status)
        usual = {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"}
        for name, value in (usual | answer.headers).items():
            self.send_header(name, value)
        self.end_headers()
        for chunk in filter(None, answer.chunks):
            if isinstance(chunk, int | float):
                self.server.closing.wait(chunk)
            else:
                data = chunk.encode() if isinstance(chunk, str) else chunk
                self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        if answer.cut:
            self.close_connection = True
        else:
            self.wfile.write(b"0\r\n\r\n")

    do_GET = do_POST

    def do_CONNECT(self):
        """As a proxy it forwards nothing: it answers as the host that was asked for."""
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.server.authority.issue_cert(self.path.rpartition(":")[0]).configure_cert(context)
        self.send_response(200)
        self.end_headers()
        self.request = context.wrap_socket(self.request, server_side=True)
        self.setup()
        self.close_connection = False

    def log_message(self, *_):
        pass
