"""One GET with its redirects, within limits of size and time."""

import zlib
from collections.abc import Mapping
from contextlib import aclosing
from typing import NamedTuple
from urllib.parse import urljoin

import trio

from clio_coder.builtin_plugins.common.http import Client, Response
from clio_coder.builtin_plugins.common.network import Url, parse_url
from clio_coder.builtin_plugins.web_fetch.reach import check_hop, vet
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sessions import Session

MAX_BYTES = 10_000_000
MAX_REDIRECTS = 5
SECONDS = 30
HEADERS = {
    "accept": "text/markdown, text/html;q=0.9, text/plain;q=0.9, */*;q=0.5",
    "accept-encoding": "gzip, deflate",
}


class Download(NamedTuple):
    address: str
    status: int
    headers: Mapping[str, str]
    body: bytes
    is_cut: bool


async def download(address: str, session: Session) -> Download:
    async with aclosing(Client(vet)) as client:
        with trio.move_on_after(SECONDS):
            return await _follow(client, address, session)
    raise UserError(f"The page did not arrive within {SECONDS} s. Try again later, or another one.")


async def _follow(client: Client, address: str, session: Session) -> Download:
    for _ in range(MAX_REDIRECTS + 1):
        url = _parsed(address)
        await check_hop(url, session)
        async with client.request("GET", address, HEADERS) as response:
            here = url.origin + url.target
            if response.status not in (301, 302, 303, 307, 308):
                return await _received(here, response)
            # Servers put raw UTF-8 into this header.
            location = response.headers.get("location", "").encode("latin-1")
        try:
            address = urljoin(here, location.decode(errors="replace"))
        except ValueError:
            raise UserError(f"{here} redirects to something that is not an address.") from None
    raise UserError(f"Gave up after {MAX_REDIRECTS} redirects. The page may need a browser.")


def _parsed(address: str) -> Url:
    url = parse_url(address)
    if not all(0 < len(label) < 64 for label in url.host.removesuffix(".").split(".")):
        raise UserError(f"{url.host!r} is not a host name. Check the address.")
    return url


async def _received(address: str, response: Response) -> Download:
    body = await response.read(MAX_BYTES + 1)
    is_cut = len(body) > MAX_BYTES
    coding = response.headers.get("content-encoding", "").lower()
    if body and coding not in ("", "identity"):
        body = _inflated(body, coding)
    is_cut = is_cut or len(body) > MAX_BYTES
    return Download(address, response.status, response.headers, body[:MAX_BYTES], is_cut)


def _inflated(body: bytes, coding: str) -> bytes:
    # The first takes a gzip or zlib header. Some servers send deflate with none.
    for window in (zlib.MAX_WBITS | 32, -zlib.MAX_WBITS):
        try:
            return zlib.decompressobj(window).decompress(body, MAX_BYTES + 1)
        except zlib.error:
            continue
    raise UserError(f"The server's reply ({coding}) could not be decompressed. Try another source.")
