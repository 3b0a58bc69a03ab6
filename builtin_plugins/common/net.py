"""Web addresses, proxies, certificates, and host lists."""

import contextlib
import os
import re
import ssl
from collections.abc import Collection, Sequence
from ipaddress import ip_address, ip_network
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from clio_coder.schemas.errors import UserError

WEB = ("http", "https")
PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}
HOST_CHARACTERS = frozenset("abcdefghijklmnopqrstuvwxyz0123456789_.:%-")
BUNDLE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
WEB_PORTS = (80, 443)


class Url(NamedTuple):
    scheme: str
    host: str
    port: int
    target: str
    """The path and the query, percent-encoded."""
    login: str

    @property
    def is_secure(self) -> bool:
        return self.scheme == "https"

    @property
    def is_loopback(self) -> bool:
        return self.host == "localhost" or _is_within(self.host, "127.0.0.0/8", "::1", "0.0.0.0")

    @property
    def host_and_port(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def authority(self) -> str:
        return self.host_and_port.removesuffix(f":{PORTS[self.scheme]}")

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{self.authority}"


def parse_url(address: str, schemes: Collection[str] = WEB) -> Url:
    try:
        parts = urlsplit(address.strip())
        host = parts.hostname or ""
        host = host if host.isascii() else host.encode("idna").decode()
        if parts.scheme not in schemes or not host or set(host.lower()) - HOST_CHARACTERS:
            raise ValueError(address)
        target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        target = quote(target, safe="%/:?=&@!$'()*+,;~[]")
        login = parts.netloc.rpartition("@")[0]
        return Url(parts.scheme, host, parts.port or PORTS[parts.scheme], target, login)
    except ValueError:
        shown = re.sub(r"[^/]*@", "", address)
        raise UserError(f"{shown!r} is not an address like http://host:port/path.") from None


def proxy_for(url: Url) -> Url | None:
    """Return the proxy that the environment names. This machine itself never needs one."""
    address = _variable(f"{url.scheme}_proxy") or _variable("all_proxy")
    exemptions = _variable("no_proxy").lower().replace(",", " ").split()
    if not address or url.is_loopback or any(_exempts(entry, url) for entry in exemptions):
        return None
    try:
        return parse_url(address if "://" in address else f"http://{address}", PORTS)
    except UserError as error:
        raise UserError(f"Only HTTP, HTTPS and SOCKS5 proxies work, and {error}") from None


def _variable(name: str) -> str:
    return (os.environ.get(name) or os.environ.get(name.upper(), "")).strip()


def _exempts(entry: str, url: Url) -> bool:
    name = entry.lstrip("*.")
    is_named = any(f".{form}".endswith(f".{name}") for form in (url.host, url.host_and_port))
    return entry == "*" or is_named or _is_within(url.host, entry.strip("[]"))


def _is_within(host: str, *networks: str) -> bool:
    try:
        return any(ip_address(host) in ip_network(network, strict=False) for network in networks)
    except ValueError:
        return False


def tls_context() -> ssl.SSLContext:
    """Trust the system's authorities, and those in the files that the usual variables name."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["http/1.1"])
    defaults = ssl.get_default_verify_paths()
    # OpenSSL reads a hashed folder one certificate at a time; parsing a whole bundle takes 50 ms.
    if folder := next(filter(_is_hashed, (defaults.capath, "/etc/ssl/certs")), None):
        context.load_verify_locations(capath=folder)
    elif bundle := next(filter(os.path.isfile, (defaults.openssl_cafile, *SYSTEM_BUNDLES)), None):
        context.load_verify_locations(bundle)
    for variable in BUNDLE_VARIABLES:
        if path := os.environ.get(variable):
            try:
                context.load_verify_locations(path)
            except OSError:
                message = f"{variable} names {path}, which is not a readable file of certificates."
                raise UserError(message) from None
    return context


def _is_hashed(folder: str | None) -> bool:
    try:
        return folder is not None and any(name.endswith(".0") for name in os.listdir(folder))
    except OSError:
        return False


def is_listed(host: str, port: int, allowlist: Sequence[str]) -> bool:
    """An entry is `host` or `*.domain`, for the two web ports unless it ends in `:port`."""
    for entry in allowlist:
        with contextlib.suppress(ValueError):
            parts = urlsplit(entry.strip() if "://" in entry else f"//{entry.strip()}")
            name = (parts.hostname or "").rstrip(".")
            matches = host.endswith(name[1:]) if name.startswith("*.") else host == name
            if matches and port in ((parts.port,) if parts.port else WEB_PORTS):
                return True
    return False
