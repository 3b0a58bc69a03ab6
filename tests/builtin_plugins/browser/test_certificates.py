import hashlib
import ssl

import pytest
import trustme

from clio_coder.schemas import browser
from clio_coder.schemas.errors import UserError
from harness.sites import Answer


def fingerprint(certificate):
    encoded = ssl.PEM_cert_to_DER_cert(certificate.cert_chain_pems[0].bytes().decode())
    return hashlib.sha256(encoded).digest().hex(":").upper()


async def test_trust_is_for_one_certificate_of_one_site_until_it_is_removed(
    clio, live, browsing, site, new_site
):
    first, second = (trustme.CA().issue_cert("127.0.0.1", common_name="lab") for _ in range(2))
    lab, twin = (new_site({"/": "<title>Lab</title>"}, certificate=first) for _ in range(2))
    site.pages["/"] = Answer("<title>Plain</title>", headers={"Set-Cookie": "user=ada"})
    clio.set(browser={"granted_hosts": ["127.0.0.1"]})
    conversation = await live.open(attended=True)
    agent = browsing.agent
    await agent("open", url=site.url)

    stopped = await agent("open", url=lab.url, fails=True)
    assert lab.name in stopped
    assert fingerprint(first) in stopped
    shown = (await browsing.page()).problem.certificate
    assert "CN=lab" in shown.subject
    await browsing.type("thisisunsafe")
    await agent("read", fails=True)
    with pytest.raises(UserError, match="another certificate"):
        await live.request(browser.TrustCertificate("p2", fingerprint(second), "conversation"))
    assert lab.hits == []

    await live.request(browser.TrustCertificate("p2", shown.fingerprint, "conversation"))
    await browsing.page(lambda page: page.title == "Lab")
    assert "Lab" in await agent("read")
    assert "Plain" in await agent("read", page="p1")
    assert "Welcome, ada" in await agent("open", url=f"{site.url}/account", page="p1")

    # Chromium itself would now take that key from any site, in any conversation.
    assert fingerprint(first) in await agent("open", url=twin.url, fails=True)
    await live.open(attended=True)
    assert fingerprint(first) in await agent("open", url=lab.url, fails=True)
    assert (twin.paths, lab.paths) == ([], ["/"])
    live.session = conversation

    lab.present(second)
    changed = await agent("open", url=lab.url, page="p1", fails=True)
    assert (
        f"has changed since it was trusted. Its SHA-256 fingerprint is {fingerprint(second)}"
        in changed
    )
    lab.present(first)
    await agent("open", url=lab.url, page="p1")

    [permit] = await live.request(browser.ListPermits(conversation))
    await live.request(browser.RemovePermit(permit.id))
    await browsing.page(lambda page: page.problem)
    assert fingerprint(first) in await agent("read", fails=True)

    panel = (await live.command("/browser")).view
    offer = next(node for node in panel.body.children if getattr(node, "action", "") == "trust")
    await live.act(panel, "trust", offer.items[1].key)
    await browsing.page(lambda page: page.title == "Lab" and not page.problem)
    await live.open(attended=True)
    assert "Lab" in await agent("open", url=lab.url)


async def test_trust_reaches_every_tab_that_waits_for_it(clio, live, browsing, new_site):
    certificate = trustme.CA().issue_cert("127.0.0.1")
    clio.set(browser={"granted_hosts": ["127.0.0.1"]})
    await live.open(attended=True)
    # The first site's trust restarts the browser, and the second's doesn't.
    for lab in (new_site({"/": "<title>Lab</title>"}, certificate=certificate) for _ in range(2)):
        await browsing.agent("open", url=lab.url, fails=True)
        trust = browser.TrustCertificate(browsing.page_id, fingerprint(certificate), "conversation")
        await browsing.agent("open", url=lab.url, fails=True)
        await live.request(trust)
        await browsing.page(lambda page: page.title == "Lab" and not page.problem)
