"""Page loads: the checks of address, certificate and sign-in before each, and how it went."""

import hashlib
import ssl
from base64 import b64encode
from collections.abc import Callable, Collection
from contextlib import closing, suppress
from functools import partial
from http.client import HTTPException, HTTPSConnection
from typing import Any, NamedTuple
from urllib.parse import unquote

import playwright.async_api as pw
import trio
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from clio_coder.builtin_plugins.browser import addresses
from clio_coder.builtin_plugins.browser.chromium.engine import Engine
from clio_coder.builtin_plugins.browser.chromium.tab import Tab
from clio_coder.builtin_plugins.common.net import Url, proxy_for, tls_context
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.schemas.browser import APP_HEADER, Certificate, Problem
from clio_coder.schemas.errors import UserError

CONNECT_SECONDS = 15
CAUSE_SECONDS = 10
UNKNOWN_FAILURE = "net::ERR_FAILED"
DISPOSITION = "content-disposition"
DOCUMENTS = (
    {"resourceType": "Document"},
    {"resourceType": "Document", "requestStage": "Response"},
)


class UntrustedCertificate(NamedTuple):
    certificate: Certificate
    pin: str
    """Its key, as Chromium's list of pins wants it."""


async def find_untrusted(url: Url) -> UntrustedCertificate | None:
    """Return the site's certificate unless the system trusts it. OSError if there's no telling."""
    return await trio.to_thread.run_sync(_inspect, url, abandon_on_cancel=True)


def certificate_problem(address: str, found: UntrustedCertificate, tab: Tab | None) -> Problem:
    certificate = found.certificate
    earlier = tab.permissions.certificate_for(tab.conversation, certificate.site) if tab else None
    earlier = None if earlier == certificate else earlier
    what = "has changed since it was trusted" if earlier else "is not trusted"
    text = (
        f"The certificate of {certificate.site} {what}. "
        f"Its SHA-256 fingerprint is {certificate.fingerprint}."
    )
    if tab and tab.engine.launch is None:
        return Problem("certificate", address, f"{text} Decide on it in your own browser.")
    return Problem("certificate", address, text, certificate, earlier)


def _inspect(url: Url) -> UntrustedCertificate | None:
    try:
        _fetch_certificate(url, tls_context())
    except ssl.SSLCertVerificationError:
        unverified = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        unverified.check_hostname, unverified.verify_mode = False, ssl.CERT_NONE
        return _parse_certificate(url, _fetch_certificate(url, unverified))
    return None


def _fetch_certificate(url: Url, context: ssl.SSLContext) -> bytes:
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


def _parse_certificate(url: Url, encoded: bytes) -> UntrustedCertificate:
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
    return UntrustedCertificate(certificate, b64encode(hashlib.sha256(key).digest()).decode())


class NavigationGuard:
    """Holds each load of a document, in any tab, frame or popup, until it has been checked.

    It listens to the whole browser, because Playwright's routes miss redirects.
    """

    def __init__(
        self, engine: Engine, tabs: Callable[[], Collection[Tab]], app_ports: Collection[int]
    ) -> None:
        self.engine, self._tabs, self._app_ports = engine, tabs, app_ports
        engine.run.on(engine.cdp, "Fetch.requestPaused", self._paused)
        self._last_sign_in = ""
        self.logins: dict[str, dict[str, str]] = {}
        """What the user typed for each origin's HTTP sign-in, until its next challenge."""
        engine.run.on(engine.cdp, "Fetch.authRequired", self._challenged)

    async def enable(self) -> None:
        """Call this for each new tab. Holding every request is slow, so we do it only if needed."""
        is_needed = any(addresses.is_restricted(tab.session) for tab in self._tabs())
        patterns = [*DOCUMENTS, *([{"urlPattern": "*"}] if is_needed else [])]
        await self.engine.send("Fetch.enable", patterns=patterns, handleAuthRequests=True)

    def _paused(self, event: dict[str, Any]) -> None:
        self.engine.spawn(partial(self._decide, event))

    def _challenged(self, event: dict[str, Any]) -> None:
        self.engine.spawn(partial(self._answer_challenge, event))

    async def _answer_challenge(self, event: dict[str, Any]) -> None:
        """Chromium keeps a sign-in that works, so a second challenge means that it didn't."""
        tab, _ = await self._find(event.get("frameId", ""))
        address, challenge = event["request"]["url"], event["authChallenge"]
        url, answer = addresses.web_url(address), {"response": "Default"}
        if tab and url and challenge.get("source") != "Proxy":
            answer, login = {"response": "CancelAuth"}, self.logins.get(url.origin)
            if login:
                answer, self._last_sign_in = {"response": "ProvideCredentials", **login}, address
                del self.logins[url.origin]
            elif event["resourceType"] == "Document" and event["frameId"] == tab.target_id:
                is_again, self._last_sign_in = self._last_sign_in == address, ""
                asks = "refused the sign-in" if is_again else "asks for a name and password"
                risk = "" if url.is_secure else " They would be sent unencrypted."
                tab.challenge = Problem("sign-in", address, f"{url.authority} {asks}.{risk}")
        await self.engine.send(
            "Fetch.continueWithAuth", requestId=event["requestId"], authChallengeResponse=answer
        )

    async def _decide(self, event: dict[str, Any]) -> None:
        frame_id, address = event.get("frameId", ""), event["request"]["url"]
        tab, is_popup = await self._find(frame_id)
        is_top_frame = is_popup or (tab is not None and tab.target_id == frame_id)
        is_top = is_top_frame and event["resourceType"] == "Document"
        try:
            problem = await self._check(event, tab, is_top=is_top)
        except UserError as error:
            problem = Problem("refused", address, str(error))
        if problem is None:
            if tab and is_top and _is_file_for_agent(event, tab):
                await self._save_instead(event)
            else:
                await self._continue(event, tab)
            return
        if tab and is_top:
            tab.expects_popup = False
            tab.refused_popups += is_popup
            tab.update(problem=problem)
        # Aborted, unlike any other reason, leaves the page that was there.
        await self.engine.send(
            "Fetch.failRequest", requestId=event["requestId"], errorReason="Aborted"
        )
        if is_popup:
            await self.engine.send("Target.closeTarget", targetId=frame_id)

    async def _find(self, frame_id: str) -> tuple[Tab | None, bool]:
        """Return the tab that a frame is in, or the one whose popup it is, and which of the two."""
        if tab := next((tab for tab in self._tabs() if frame_id in tab.frame_ids), None):
            return tab, False
        with suppress(pw.Error):
            reply = await self.engine.send("Target.getTargetInfo", targetId=frame_id)
            info = reply["targetInfo"]
            if above := info.get("parentFrameId") or info.get("openerId"):
                opener, _ = await self._find(above)
                return opener, opener is not None and info["type"] == "page"
        return None, False

    async def _check(self, event: dict[str, Any], tab: Tab | None, is_top: bool) -> Problem | None:
        if tab is None and self.engine.launch is None:
            return None  # One of the user's own tabs.
        address = event["request"]["url"]
        if _is_response(event):
            if any(h["name"].lower() == APP_HEADER for h in event.get("responseHeaders", ())):
                raise UserError(addresses.OWN_APP)
            return None
        if not is_top and addresses.web_url(address) is None:
            return None  # Such as Chromium's own viewer of PDFs.
        url = addresses.require_web(address)
        # What we can't trace to one tab must suit them all.
        sessions = [owner.session for owner in ([tab] if tab else self._tabs())]
        addresses.check_loadable(url, sessions, self._app_ports)
        is_first_hop = is_top and "redirectedRequestId" not in event
        if is_first_hop and tab and tab.agent_call and not await tab.agent_call.may_load(url):
            raise UserError(f"The agent may not open {url.authority}.")
        if self.engine.pins and url.is_secure and event["resourceType"] == "Document":
            return await self._check_certificate(address, url, tab)
        return None

    async def _check_certificate(self, address: str, url: Url, tab: Tab | None) -> Problem | None:
        """Chromium takes a pinned key from any host for any conversation, so we look first."""
        try:
            found = await find_untrusted(url)
        except OSError as error:
            return Problem("unreachable", address, addresses.unreachable(url, str(error)))
        if found is None:
            return None
        is_trusted = tab and tab.permissions.trusts(tab.conversation, found.certificate)
        return None if is_trusted else certificate_problem(address, found, tab)

    async def _save_instead(self, event: dict[str, Any]) -> None:
        headers = [h for h in event["responseHeaders"] if h["name"].lower() != DISPOSITION]
        _, semicolon, name = _header(event, DISPOSITION).partition(";")
        headers.append({"name": DISPOSITION, "value": f"attachment{semicolon}{name}"})
        await self.engine.send(
            "Fetch.continueResponse",
            requestId=event["requestId"],
            responseCode=event["responseStatusCode"],
            responseHeaders=headers,
        )

    async def _continue(self, event: dict[str, Any], tab: Tab | None) -> None:
        changes = {}
        request, server = event["request"], tab and tab.server
        # Another site's form, shown in this tab, must not post with the server's token.
        is_visit = request["method"] == "GET" and not _is_response(event)
        if server and is_visit and request["url"].startswith(f"{server.origin}/"):
            merged = request["headers"] | server.headers
            changes["headers"] = [{"name": name, "value": value} for name, value in merged.items()]
        await self.engine.send("Fetch.continueRequest", requestId=event["requestId"], **changes)


def _header(event: dict[str, Any], name: str) -> str:
    return next((h["value"] for h in event["responseHeaders"] if h["name"].lower() == name), "")


def _is_file_for_agent(event: dict[str, Any], tab: Tab) -> bool:
    """Chromium would show a PDF in a viewer that the agent can't read, and never save JSON."""
    if not (tab.agent_call and tab.engine.launch and event.get("responseStatusCode") == 200):
        return False
    kind = _header(event, "content-type").lower()
    return "html" not in kind if tab.wants_file else kind.startswith("application/pdf")


def _is_response(event: dict[str, Any]) -> bool:
    return "responseStatusCode" in event or "responseErrorReason" in event


async def track_page(tab: Tab) -> None:
    """Keep a tab's state in step with its page's events."""
    run, page = tab.engine.run, tab.page
    run.on(page, "requestfailed", partial(_on_request_failed, tab))
    run.on(page, "crash", lambda _: _on_crash(tab))
    cdp = await run(tab.engine.context.new_cdp_session(page))
    tab.target_id = (await run(cdp.send("Target.getTargetInfo")))["targetInfo"]["targetId"]
    tab.frame_ids = {tab.target_id}
    for event, listener in {
        "frameStartedLoading": _on_load_started,
        "domContentEventFired": _on_parsed,
        "frameStoppedLoading": _on_load_stopped,
        "frameNavigated": _on_navigated,
        "navigatedWithinDocument": lambda tab, _: tab.start_task(tab.refresh),
        "frameAttached": lambda tab, event: tab.frame_ids.add(event["frameId"]),
        "windowOpen": _on_window_opened,
        "javascriptDialogOpening": _on_dialog_opened,
        "javascriptDialogClosed": lambda tab, _: tab.show_dialog(None),
        "screencastFrame": lambda tab, event: tab.screencast.receive(event),
    }.items():
        run.on(cdp, f"Page.{event}", partial(listener, tab))
    tab.cdp = cdp
    tab.post("Page.enable")
    # A tab in the background paints nothing, unless it believes that it has the focus.
    tab.post("Emulation.setFocusEmulationEnabled", enabled=True)
    tab.screencast.restart()
    tab.update()


async def catch_up(tab: Tab) -> None:
    """Learn what a popup loaded before we tracked it."""
    await tab.refresh()
    tree = (await tab.send("Page.getFrameTree"))["frameTree"]
    if failed := addresses.web_url(tree["frame"].get("unreachableUrl", "")):
        tab.failures.setdefault(failed.origin, UNKNOWN_FAILURE)  # We weren't listening yet.
    _on_navigated(tab, tree)
    await tab.engine.run(tab.page.wait_for_load_state("domcontentloaded"))


def _on_load_started(tab: Tab, event: dict[str, Any]) -> None:
    if event["frameId"] == tab.target_id:
        tab.is_navigating = True
        tab.update(loading=True)


def _on_parsed(tab: Tab, _: object) -> None:
    tab.is_navigating = False
    tab.start_task(tab.refresh)


def _on_load_stopped(tab: Tab, event: dict[str, Any]) -> None:
    if event["frameId"] == tab.target_id:
        _on_parsed(tab, event)
        tab.update(loading=False)


def _on_window_opened(tab: Tab, _: object) -> None:
    tab.expects_popup = True


def _on_dialog_opened(tab: Tab, event: dict[str, Any]) -> None:
    tab.dialog_from = event["url"]
    tab.update()


def _on_navigated(tab: Tab, event: dict[str, Any]) -> None:
    frame = event["frame"]
    if frame.get("parentId"):
        return
    tab.read_scope.cancel()
    failed = frame.get("unreachableUrl", "")
    address = failed or frame["url"] + frame.get("urlFragment", "")
    url = addresses.web_url(address)
    if not url or url.authority != tab.allowed_once:
        tab.allowed_once = ""
    tab.error_page_for = failed
    challenge, tab.challenge = tab.challenge, None
    challenge = challenge if challenge and challenge.url == address.partition("#")[0] else None
    tab.update(url=address, problem=challenge)
    if failed and url and not challenge:
        tab.start_task(partial(_explain_failure, tab, address, url))


def _on_request_failed(tab: Tab, request: pw.Request) -> None:
    # A load is aborted by the next one, whose own failure is the one to explain.
    is_failed_load = request.is_navigation_request() and request.failure != "net::ERR_ABORTED"
    if is_failed_load and (url := addresses.web_url(request.url)):
        tab.failures[url.origin] = request.failure or UNKNOWN_FAILURE
        tab.update()


async def _explain_failure(tab: Tab, address: str, url: Url) -> None:
    # Playwright reports the failure on another channel than the one on which Chromium reports the
    # load and the error page, so it may come before or after either.
    await tab.refresh()
    with trio.move_on_after(CAUSE_SECONDS):
        await tab.until(lambda: url.origin in tab.failures or tab.error_page_for != address)
    failure = tab.failures.pop(url.origin, UNKNOWN_FAILURE)
    problem = Problem("unreachable", address, addresses.unreachable(url, failure))
    if url.is_secure and (failure == UNKNOWN_FAILURE or "CERT" in failure):
        try:
            if found := await find_untrusted(url):
                problem = certificate_problem(address, found, tab)
        except OSError as error:
            problem = Problem(
                "unreachable", address, addresses.unreachable(url, one_line(str(error)))
            )
    if tab.error_page_for == address:
        tab.update(problem=problem)


def _on_crash(tab: Tab) -> None:
    tab.is_navigating = False
    problem = Problem("unreachable", tab.state.url, "The page crashed. Close it, and open it anew.")
    tab.update(loading=False, problem=problem)
