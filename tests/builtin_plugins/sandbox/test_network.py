import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from clio_coder.builtin_plugins.common.net import is_listed
from clio_coder.schemas.errors import UserError
from harness.sandbox import Shell, python

# The proxy variables leave out loopback, which inside is the sandbox's own.
FETCH = "curl -sS --noproxy '' --max-time 60"


class Echo(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.hits += 1
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"served {self.path}".encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as running:
        running.hits, running.address = 0, f"127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=(0.01,)).start()
        yield running
        running.shutdown()


async def test_the_network_is_open_unless_it_is_turned_off(shell, clio, server):
    assert await shell.output(f"{FETCH} {server.address}/a") == "served /a"
    assert (await shell(f"{FETCH} {server.address}", network=False)).code != 0
    clio.set(safety={"network": "off"})
    await shell.live.open()
    assert "safety.network" in (await shell(f"{FETCH} {server.address}")).note
    assert server.hits == 1


async def test_a_listed_host_is_reached_through_the_proxy_alone(bwrap, clio, server):
    clio.set(safety={"network": "allowlist", "networkAllowlist": [server.address]})
    assert await bwrap.output(f"{FETCH} {server.address}/a?b") == "served /a?b"
    assert await bwrap.output(f"{FETCH} --proxytunnel {server.address}/c") == "served /c"
    assert (await bwrap(f"curl -sS --noproxy '*' {server.address}")).code != 0
    assert server.hits == 2


async def test_other_hosts_and_names_for_this_machine_are_refused(bwrap, clio, server):
    by_name = f"localhost:{server.server_port}"
    clio.set(safety={"network": "allowlist", "networkAllowlist": ["127.0.0.1", by_name]})
    ran = await bwrap(f"{FETCH} --proxytunnel {server.address}")
    assert f"refused {server.address}: not in safety.networkAllowlist" in ran.note
    assert "local address" in await bwrap.output(f"{FETCH} {by_name}")
    assert server.hits == 0


async def test_the_proxy_outlasts_bad_requests(bwrap, clio, server):
    clio.set(safety={"network": "allowlist", "networkAllowlist": [server.address]})
    code = r"""
import os, socket
for line in (b"\xff", b"GET / HTTP/1.1", b"CONNECT [:x HTTP/1.1", b"CONNECT a:99999 HTTP/1.1"):
    proxy = socket.create_connection(("127.0.0.1", os.environ["http_proxy"].split(":")[2]))
    proxy.sendall(line + b"\r\n\r\n")
    print(proxy.recv(99).split()[1].decode())
"""
    assert await bwrap.output(python(code)) == "400\n" * 4
    assert await bwrap.output(f"{FETCH} {server.address}") == "served /"


async def test_an_allowlist_that_cannot_be_enforced_allows_nothing(landlock, clio, server):
    clio.set(safety={"network": "allowlist", "networkAllowlist": [server.address]})
    assert (await landlock(f"{FETCH} {server.address}")).code != 0
    clio.set(safety={"sandbox": "off"})
    await landlock.live.open()
    with pytest.raises(UserError, match="takes a sandbox"):
        await Shell(landlock.live, None)(f"{FETCH} {server.address}")
    assert server.hits == 0


@pytest.mark.parametrize(
    ("entry", "host", "port", "listed"),
    [
        ("Example.org", "example.org", 443, True),
        ("https://example.org/simple", "example.org", 443, True),
        ("example.org", "example.org", 22, False),
        ("example.org:22", "example.org", 22, True),
        ("example.org", "a.example.org", 443, False),
        ("*.example.org", "a.b.example.org", 80, True),
        ("*.example.org", "badexample.org", 443, False),
        ("example.org", "example.org.invalid", 443, False),
        ("[::1]:8000", "::1", 8000, True),
        ("example.org:x", "example.org", 443, False),
    ],
)
def test_which_hosts_an_entry_covers(entry, host, port, listed):
    assert is_listed(host, port, [entry]) is listed
