"""Which addresses may load, and which site each belongs to."""

import re
import socket
from collections.abc import Collection, Iterable, Sequence
from ipaddress import ip_address

from clio_coder.builtin_plugins.common.net import Url, is_listed, parse_url
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.schemas.browser import SERVER_HOST
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sandbox import SandboxSettings
from clio_coder.schemas.sessions import Session

BLANK = "about:blank"
OWN_APP = "This is a clio-coder app, which the shared browser never opens."
_SCHEME = re.compile(r"[a-z][a-z0-9+.-]*:(?!\d+([/?#]|$))", re.IGNORECASE)
_OWN_NAME = re.compile(r"(?:.*\.)?" + SERVER_HOST.replace(".", r"\.").format(port=r"(\d+)"))
_CAUSES = {
    "ERR_CONNECTION_REFUSED": "nothing listens there",
    "ERR_NAME_NOT_RESOLVED": "the name was not found",
    "ERR_CONNECTION_TIMED_OUT": "there was no answer",
    "ERR_FAILED": "it didn't load",
    "ERR_UNSAFE_PORT": "browsers refuse that port",
    "ERR_HTTP_RESPONSE_CODE_FAILURE": "it answered with an error and no page",
}


def completed(typed: str) -> str:
    """Add the scheme that people leave out: http for a local address, else https."""
    address = typed.strip().removeprefix("//")
    if _SCHEME.match(address):
        return address
    url = web_url(f"http://{address}")
    return f"{'http' if url and is_local(url) else 'https'}://{address}"


def web_url(address: str) -> Url | None:
    """Return the address as a browser takes it, if it is one of the web."""
    try:
        # A browser reads a backslash as a slash, and so may see another host than Python does.
        url = parse_url(address.removeprefix("blob:").replace("\\", "/"))
    except UserError:
        return None
    return url._replace(host=url.host.removesuffix("."))


def require_web(address: str) -> Url:
    if address.startswith("blob:") or (url := web_url(address)) is None:
        raise UserError(
            f"Did not open {one_line(address, 100)!r}: only web addresses (http and https) open "
            "here. To see a local file, serve its folder on localhost."
        )
    return url


def under_own_name(address: str) -> Url:
    """Give a plugin's server a host name that holds its port, and loads on no other.

    A browser sends a host's cookies to all of its ports, and a command may listen on any.
    """
    url = require_web(address)
    if not url.is_loopback:
        raise UserError(f"{url.authority} is not a server on this computer.")
    return url._replace(host=SERVER_HOST.format(port=url.port))


def is_local(url: Url) -> bool:
    try:
        return not ip_address(url.host).is_global
    except ValueError:
        return "." not in url.host or url.host.endswith((".localhost", ".local", ".internal"))


def _is_this_computer(url: Url) -> bool:
    return url.is_loopback or url.host.endswith(".localhost") or url.host == socket.gethostname()


def is_granted(url: Url, patterns: Sequence[str]) -> bool:
    """A pattern without a port holds for every port."""
    sites = (pattern.strip().rstrip("/") for pattern in patterns)
    with_ports = [site if re.search(r":\d+$", site) else f"{site}:{url.port}" for site in sites]
    return is_listed(url.host, url.port, with_ports)


def is_restricted(session: Session) -> bool:
    return not session.authority.network or session.settings.of(SandboxSettings).network != "open"


def check_loadable(url: Url, sessions: Iterable[Session], app_ports: Collection[int]) -> None:
    if url.port in app_ports and _is_this_computer(url):
        raise UserError(OWN_APP)
    if (own := _OWN_NAME.fullmatch(url.host)) and own[1] != str(url.port):
        raise UserError(f"{url.host} is kept for the server on port {own[1]}. Use localhost.")
    for session in filter(is_restricted, sessions):
        safety = session.settings.of(SandboxSettings)
        if not session.authority.network:
            raise UserError("This session may not go online, so no page loads.")
        if safety.network == "off":
            raise UserError("safety.network is off, so no page loads.")
        if not is_listed(url.host, url.port, safety.network_allowlist):
            raise UserError(f"{url.authority} is not in safety.networkAllowlist.")


def unreachable(url: Url, error: str) -> str:
    """Say which computer tried, since the panel may be on another one."""
    code, computer = error.removeprefix("net::"), socket.gethostname()
    cause = _CAUSES.get(code, code)
    text = f"The computer {computer} could not load {url.authority}: {cause}."
    if is_local(url):
        text += f" That is a local address, so it was looked up on {computer} and its network."
    return text
