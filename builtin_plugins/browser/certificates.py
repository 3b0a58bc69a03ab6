"""Looks at a site's certificate, which Chromium doesn't hand out once it has refused it."""

import hashlib
import ssl
from base64 import b64encode
from contextlib import closing
from http.client import HTTPException, HTTPSConnection
from typing import NamedTuple
from urllib.parse import unquote

import trio
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from clio_coder.builtin_plugins.browser.tab import Tab
from clio_coder.builtin_plugins.common.network import Url, proxy_for, tls_context
from clio_coder.schemas.browser import Certificate, Problem

CONNECT_SECONDS = 15


class Untrusted(NamedTuple):
    certificate: Certificate
    pin: str
    """Its key, as Chromium's list of pins wants it."""


async def find_untrusted(url: Url) -> Untrusted | None:
    """Return the site's certificate unless the system trusts it. OSError if there's no telling."""
    return await trio.to_thread.run_sync(_inspect, url, abandon_on_cancel=True)


def certificate_problem(address: str, found: Untrusted, tab: Tab | None) -> Problem:
    certificate = found.certificate
    earlier = tab.permits.certificate_for(tab.conversation, certificate.site) if tab else None
    earlier = None if earlier == certificate else earlier
    what = "has changed since it was trusted" if earlier else "is not trusted"
    text = (
        f"The certificate of {certificate.site} {what}. "
        f"Its SHA-256 fingerprint is {certificate.fingerprint}."
    )
    if tab and tab.engine.launch is None:
        return Problem("certificate", address, f"{text} Decide on it in your own browser.")
    return Problem("certificate", address, text, certificate, earlier)


def _inspect(url: Url) -> Untrusted | None:
    try:
        _fetch(url, tls_context())
    except ssl.SSLCertVerificationError:
        anything = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        anything.check_hostname, anything.verify_mode = False, ssl.CERT_NONE
        return _described(url, _fetch(url, anything))
    return None


def _fetch(url: Url, context: ssl.SSLContext) -> bytes:
    proxy = proxy_for(url)
    if proxy and proxy.scheme.startswith("socks"):
        raise OSError("its certificate can't be fetched through a SOCKS proxy")
    first = proxy or url
    connection = HTTPSConnection(first.host, first.port, timeout=CONNECT_SECONDS, context=context)
    if proxy:
        login = b64encode(unquote(proxy.login).encode()).decode()
        headers = {"Proxy-Authorization": f"Basic {login}"} if login else {}
        connection.set_tunnel(url.host, url.port, headers)
    with closing(connection):
        try:
            connection.connect()
        except HTTPException as error:
            raise OSError(str(error)) from None
        return connection.sock.getpeercert(binary_form=True) or b""


def _described(url: Url, encoded: bytes) -> Untrusted:
    try:
        parsed = x509.load_der_x509_certificate(encoded)
        key = parsed.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    except ValueError:
        raise OSError("its certificate can't be read") from None
    certificate = Certificate(
        url.host_and_port,
        parsed.subject.rfc4514_string(),
        parsed.issuer.rfc4514_string(),
        parsed.not_valid_after_utc.date().isoformat(),
        hashlib.sha256(encoded).digest().hex(":").upper(),
    )
    return Untrusted(certificate, b64encode(hashlib.sha256(key).digest()).decode())
