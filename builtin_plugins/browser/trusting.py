"""Giving and taking back trust in one certificate of one site."""

from functools import partial

from clio_coder.builtin_plugins.browser.addresses import BLANK, require_web, unreachable
from clio_coder.builtin_plugins.browser.certificates import certificate_problem, find_untrusted
from clio_coder.builtin_plugins.browser.tab import Tab
from clio_coder.builtin_plugins.browser.tabs import Tabs
from clio_coder.schemas.browser import Certificate, Scope
from clio_coder.schemas.errors import UserError


async def trust(tabs: Tabs, tab: Tab, fingerprint: str, scope: Scope) -> None:
    problem = tab.state.problem
    if problem is None or problem.certificate is None:
        raise UserError("Nothing was trusted: this page is not waiting on a certificate.")
    url = require_web(problem.url)
    try:
        found = await find_untrusted(url)
    except OSError as error:
        raise UserError(f"Nothing was trusted. {unreachable(url, str(error))}") from None
    if found and found.certificate.fingerprint != fingerprint:
        tab.update(problem=certificate_problem(problem.url, found, tab))
        raise UserError(
            "Nothing was trusted: the site now has another certificate. Check that one."
        )
    if found:
        tabs.permits.add(tab.conversation, scope, url.host_and_port, found.certificate, found.pin)
    if tabs.permits.pins() <= tab.engine.pins:
        tab.go(problem.url)
        for other in tabs.by_id.values():
            waiting = other.state.problem
            shown = waiting.certificate if waiting else None
            if waiting and shown and tabs.permits.trusts(other.conversation, shown):
                other.go(waiting.url)
    else:
        await tabs.load_pins(tab.session)


def distrust(tabs: Tabs, certificate: Certificate) -> None:
    """Take the pages that loaded under a certificate off its site, and have them say why."""

    async def leave(tab: Tab) -> None:
        address = tab.page.url
        await tab.send("Page.navigate", url=BLANK)
        await tab.until(lambda: not tab.is_navigating)
        tab.go(address)

    for tab in tabs.by_id.values():
        is_there = tab.url and tab.url.host_and_port == certificate.site
        if is_there and not tabs.permits.trusts(tab.conversation, certificate):
            tab.start_chore(partial(leave, tab))
