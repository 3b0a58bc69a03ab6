"""Makes pages ours: of our size, and with our scripts in each frame."""

from collections.abc import Callable
from importlib.resources import files

import playwright.async_api as pw

from clio_coder.builtin_plugins.browser.engine import Engine, viewport_for
from clio_coder.schemas.browser import BrowserSettings

SCRIPT = "".join(files(__package__).joinpath(name).read_text() for name in ("watch.js", "lists.js"))


class Pages:
    """Our own browser is prepared once as a whole. In the user's, only our own pages are."""

    def __init__(
        self, engine: Engine, settings: BrowserSettings, on_report: Callable[..., None]
    ) -> None:
        self._engine, self._settings, self._on_report = engine, settings, on_report

    async def prepare_browser(self) -> None:
        if self._engine.launch:
            await self._add_scripts(self._engine.context)

    async def new(self) -> pw.Page:
        page = await self._engine.run(self._engine.context.new_page())
        if self._engine.launch is None:
            await self._prepare(page)
        elif page.viewport_size != (size := viewport_for(self._settings)):
            await self._engine.run(page.set_viewport_size(size))
        return page

    async def adopt(self, popup: pw.Page) -> None:
        if self._engine.launch is None:
            await self._prepare(popup)
            await self._engine.run(popup.evaluate(SCRIPT))  # Its first document has loaded.

    async def _prepare(self, page: pw.Page) -> None:
        await self._engine.run(page.set_viewport_size(viewport_for(self._settings)))
        await self._add_scripts(page)

    async def _add_scripts(self, where: pw.BrowserContext | pw.Page) -> None:
        run = self._engine.run
        await run(where.expose_binding("clioReport", run.relay(self._on_report)))
        await run(where.add_init_script(SCRIPT))
