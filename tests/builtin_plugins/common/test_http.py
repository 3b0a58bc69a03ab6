"""The HTTP client, against servers, proxies and authorities that the tests set up."""

import selectors
import shutil
import socket
import ssl
import threading
from contextlib import ExitStack, aclosing, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trio
import trustme

from clio_coder.builtin_plugins.common.http import BadCertificate, Client, HttpError, Unreachable
from clio_coder.builtin_plugins.common.net import parse_url, proxy_for
from clio_coder.schemas.errors import UserError
from harness import need

pytestmark = pytest.mark.usefixtures("as_user")
AUTHORITY = trustme.CA()


class Handler(BaseHTTPRequestHandler):
    """Echoes the request's target. As a proxy, it tunnels only ever to `server.upstream`."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.seen.append(self)
        if self.path == "/hang-up-once" and len(self.server.seen) == 2:
            self.close_connection = True
            return
        self.send_response(200)
        self.send_header("Content-Length", len(self.path))
        self.end_headers()
        self.wfile.write(self.path.encode())

    def do_CONNECT(self):
        self.server.seen.append(self)
        self.close_connection = True
        self.send_response(200 if self.server.upstream else 407)
        self.end_headers()
        if self.server.upstream:
            with socket.create_connection(self.server.upstream.server_address) as far:
                other = {far: self.connection, self.connection: far}
                selector = selectors.PollSelector()
                for end in other:
                    selector.register(end, selectors.EVENT_READ)
                while data := (ready := selector.select()[0][0].fileobj).recv(65536):
                    other[ready].sendall(data)

    def log_message(self, *_):
        pass


@pytest.fixture
def serve():
    with ExitStack() as stack:

        def start(certified_as=None, upstream=None):
            server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
            server.seen, server.upstream, server.handle_error = [], upstream, lambda *_: None
            server.place = f"127.0.0.1:{server.server_port}"
            if certified_as:
                context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
                AUTHORITY.issue_cert(certified_as).configure_cert(context)
                server.socket = context.wrap_socket(server.socket, server_side=True)
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            stack.callback(server.shutdown)
            return server

        yield start


@pytest.fixture
def trusted(as_user, tmp_path, monkeypatch):
    AUTHORITY.cert_pem.write_to_path(tmp_path / "site.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "site.pem"))


async def get(*urls, headers=None, vet=None):
    async with aclosing(Client(vet)) as client:
        for url in urls:
            async with client.request("GET", url, headers) as reply:
                body = await reply.read(1000)
    return body.decode()


async def test_a_connection_is_kept_and_replaced_when_the_server_drops_it(serve):
    server = serve()
    url = f"http://{server.place}/hang-up-once"
    assert await get(url, url, f"http://{server.place}/é b?c") == "/%C3%A9%20b?c"
    first, dropped, again, last = (seen.client_address for seen in server.seen)
    assert first == dropped != again == last


async def test_a_certificate_needs_a_trusted_authority(serve):
    with pytest.raises(BadCertificate, match=r"is not trusted.*SSL_CERT_FILE"):
        await get(f"https://{serve('127.0.0.1').place}/")


async def test_a_certificate_must_be_for_the_host(serve, trusted):
    assert await get(f"https://{serve('127.0.0.1').place}/a") == "/a"
    with pytest.raises(BadCertificate, match="mismatch"):
        await get(f"https://{serve('other.invalid').place}/")


async def test_a_hashed_folder_of_authorities_is_read(serve, tmp_path, monkeypatch):
    AUTHORITY.cert_pem.write_to_path(tmp_path / "site.pem")
    await trio.run_process([need(shutil.which("openssl"), "openssl"), "rehash", tmp_path])
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
    assert await get(f"https://{serve('127.0.0.1').place}/a") == "/a"


async def test_plain_http_reads_no_certificates(serve, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", "missing.pem")
    place = serve().place
    assert await get(f"http://{place}/a") == "/a"
    with pytest.raises(UserError, match=r"SSL_CERT_FILE names missing\.pem"):
        await get(f"https://{place}/")


async def test_plain_http_goes_through_the_proxy(serve, monkeypatch):
    monkeypatch.setenv("http_proxy", serve().place)
    assert await get("http://model.invalid/a") == "http://model.invalid/a"


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_https_is_tunnelled_and_each_side_sees_only_its_own_secret(
    serve, trusted, monkeypatch, scheme
):
    server = serve("model.invalid")
    proxy = serve("127.0.0.1" if scheme == "https" else None, server)
    monkeypatch.setenv("HTTPS_PROXY", f"{scheme}://me:p%40ss@{proxy.place}")
    assert await get(*["https://model.invalid/a"] * 2, headers={"Authorization": "key"}) == "/a"
    (tunnel,) = proxy.seen
    assert tunnel.path == "model.invalid:443"
    for seen, expected in ((tunnel, ["Basic bWU6cEBzcw=="]), (server.seen[0], ["key"])):
        assert [v for name, v in seen.headers.items() if "auth" in name.lower()] == expected


async def test_a_proxy_that_refuses_is_named(serve, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", place := serve().place)
    with pytest.raises(Unreachable, match=f"proxy {place} refused model.invalid:443 .HTTP 407"):
        await get("https://model.invalid/")


@pytest.mark.parametrize(
    ("no_proxy", "host", "is_direct"),
    [
        ("", "localhost", True),
        ("", "[::1]:80", True),
        ("*", "a.invalid", True),
        ("x, .Lab.invalid", "gpu.lab.invalid", True),
        ("lab.invalid", "lab.invalid", True),
        ("lab.invalid", "notlab.invalid", False),
        ("a.invalid:8000", "a.invalid:8000", True),
        ("a.invalid:8000", "a.invalid:9000", False),
        ("192.0.2.0/24", "192.0.2.7", True),
        ("192.0.2.0/24", "198.51.100.7", False),
    ],
)
def test_no_proxy_is_honoured(monkeypatch, no_proxy, host, is_direct):
    monkeypatch.setenv("HTTP_PROXY", "proxy.invalid:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert (proxy_for(parse_url(f"http://{host}/")) is None) == is_direct


async def test_a_refused_address_is_never_dialled(serve):
    def refuse(address):
        raise UserError(f"Not {address}.")

    server = serve()
    with pytest.raises(UserError, match=r"Not 127\.0\.0\.1"):
        await get(f"http://{server.place}/", vet=refuse)
    assert not server.seen


async def test_a_header_cannot_smuggle_another_and_is_not_quoted(serve):
    with pytest.raises(HttpError, match="can't carry") as caught:
        await get(f"http://{serve().place}/", headers={"Authorization": "secret\r\nX: y"})
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("scheme", ["socks5", "socks5h"])
async def test_a_socks_proxy_carries_the_request(serve, trusted, monkeypatch, scheme):
    server, asked = serve("model.invalid"), []

    async def relay(near):
        """RFC 1928, to the one server of this test whatever is asked for."""
        await near.receive_some()
        await near.send_all(b"\x05\x00")
        asked.append(await near.receive_some())
        await near.send_all(b"\x05\x00\x00\x01" + bytes(6))

        async def pump(source, sink):
            with suppress(trio.BrokenResourceError):
                async for data in source:
                    await sink.send_all(data)

        async with await trio.open_tcp_stream(*server.server_address) as far:
            nursery.start_soon(pump, far, near)
            await pump(near, far)
            await trio.sleep_forever()

    async with trio.open_nursery() as nursery:
        [proxy] = await nursery.start(partial(trio.serve_tcp, relay, 0, host="127.0.0.1"))
        monkeypatch.setenv("ALL_PROXY", f"{scheme}://127.0.0.1:{proxy.socket.getsockname()[1]}")
        assert await get("https://model.invalid/a") == "/a"
        nursery.cancel_scope.cancel()
    assert b"model.invalid" in asked[0]
