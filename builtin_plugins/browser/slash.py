"""`/browser`: what the app's panel offers, for a front end that has none."""

from collections.abc import Iterator

from clio_coder.builtin_plugins.browser.service import Service
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import browser, views
from clio_coder.schemas.sessions import Session


class Overview:
    def __init__(self, bus: Bus) -> None:
        self._owner, self._service = bus.name, bus.instance(Service)

    async def show(self, command: views.RunSlashCommand) -> views.Response:
        return await self._draw(command.session)

    async def act(self, request: views.Act) -> views.Response:
        key = request.key or ""
        if request.action == "close":
            await self._service.close_page(browser.ClosePage(key))
        elif request.action == "remove":
            await self._service.remove_permit(browser.RemovePermit(key))
        elif request.action == "trust":
            page_id, fingerprint, scope = key.split()
            lasting: browser.Scope = "workspace" if scope == "workspace" else "conversation"
            await self._service.trust(browser.TrustCertificate(page_id, fingerprint, lasting))
        return await self._draw(request.session)

    async def _draw(self, session: Session) -> views.Response:
        pages = await self._service.list_pages(browser.ListPages(session.id))
        permits = await self._service.list_permits(browser.ListPermits(session))
        warnings = (await self._service.read_setup()).warnings
        nodes: list[views.Node] = [views.Label(text, tone="warning") for text in warnings]
        for page in pages:
            nodes += _offer_trust(page)
        if pages:
            items = tuple(views.Item(p.id, p.title or p.url, p.url) for p in pages)
            nodes += [
                views.Label("Pages (choose to close)", bold=True),
                views.Items(items, "close"),
            ]
        if permits:
            items = tuple(map(_permit_item, permits))
            heading = views.Label("Allowed (choose to remove)", bold=True)
            nodes += [heading, views.Items(items, "remove")]
        if not pages and not permits:
            return views.Response(" ".join(["No page is open, and no site is allowed.", *warnings]))
        body = views.Box(tuple(nodes))
        return views.Response(
            view=views.View(self._owner, "browser", body, "Browser", slot="panel")
        )


def _offer_trust(page: browser.Page) -> Iterator[views.Node]:
    if page.problem and (certificate := page.problem.certificate):
        yield views.Label(page.problem.text.partition(" Its SHA")[0], tone="warning")
        facts = ("subject", "issuer", "expires", "fingerprint")
        yield views.Pairs(tuple(views.Pair(n.title(), getattr(certificate, n)) for n in facts))
        choices = (
            views.Item(f"{page.id} {certificate.fingerprint} {scope}", f"Trust for this {scope}")
            for scope in ("conversation", "workspace")
        )
        yield views.Items(tuple(choices), "trust")


def _permit_item(permit: browser.Permit) -> views.Item:
    what = f"certificate {permit.certificate.fingerprint[:23]}…" if permit.certificate else "site"
    return views.Item(permit.id, permit.site, f"{what}, for this {permit.scope}")
