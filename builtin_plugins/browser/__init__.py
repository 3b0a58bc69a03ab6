"""A browser shared with the user."""

from clio_coder.builtin_plugins.browser.declared import Browse
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import browser
from clio_coder.schemas.agent import Tell
from clio_coder.schemas.doctor import Diagnose
from clio_coder.schemas.hooks import hookimpl
from clio_coder.schemas.plugins import Envelope, Manifest
from clio_coder.schemas.sessions import (
    GetSession,
    Session,
    SessionChanged,
    SessionClosed,
    SessionDeleted,
)
from clio_coder.schemas.settings import FindDirectories, SaveSettings, Section
from clio_coder.schemas.tools import Tool
from clio_coder.schemas.views import Act, AskUser, RunSlashCommand, SlashCommand


@hookimpl
def manifest() -> Manifest:
    envelope = Envelope(
        sends=(
            *(FindDirectories, SaveSettings, GetSession, AskUser, Tell),
            *(browser.PageChanged, browser.PageClosed, browser.PermitsChanged),
        ),
        handles=(
            *(Browse, Diagnose, RunSlashCommand, Act, browser.ForbidPort),
            *(browser.ShowServer, browser.HideServer),
            *(browser.ListPages, browser.OpenPage, browser.ClosePage),
            *(browser.NextFrame, browser.UsePage),
            *(browser.TrustCertificate, browser.ListPermits, browser.RemovePermit),
            *(browser.ReadBrowserSetup, browser.SaveBrowserSettings),
        ),
        listens=(SessionDeleted,),
        overhears=(SessionClosed, SessionChanged),
    )
    return Manifest("A browser shared with the user", envelope)


@hookimpl
def tools(session: Session) -> list[Tool]:
    return [Tool("browser", Browse, on_demand=True)]


@hookimpl
def settings_sections() -> list[type[Section]]:
    return [browser.BrowserSettings]


@hookimpl
def slash_commands(session: Session) -> list[SlashCommand]:
    return [SlashCommand("browser", "Show the browser's pages, allowed sites and certificates")]


@hookimpl
def connect(bus: Bus) -> None:
    from clio_coder.builtin_plugins.browser.service import Service
    from clio_coder.builtin_plugins.browser.slash import Overview

    service = Service(bus)
    overview = Overview(bus.name, service)
    bus.handle(Browse, service.browse)
    bus.handle(Diagnose, service.diagnose)
    bus.handle(RunSlashCommand, overview.show)
    bus.handle(Act, overview.act)
    bus.handle(browser.ShowServer, service.show_server)
    bus.handle(browser.HideServer, service.hide_server)
    bus.handle(browser.ForbidPort, service.forbid_port)
    bus.handle(browser.ListPages, service.list_pages)
    bus.handle(browser.OpenPage, service.open_page)
    bus.handle(browser.ClosePage, service.close_page)
    bus.handle(browser.NextFrame, service.next_frame)
    bus.handle(browser.UsePage, service.use_page)
    bus.handle(browser.TrustCertificate, service.trust)
    bus.handle(browser.ListPermits, service.list_permits)
    bus.handle(browser.RemovePermit, service.remove_permit)
    bus.handle(browser.ReadBrowserSetup, service.read_setup)
    bus.handle(browser.SaveBrowserSettings, service.save_settings)
    bus.listen(SessionClosed, service.close_pages_of)
    bus.listen(SessionDeleted, service.forget)
    bus.listen(SessionChanged, service.reload_settings)
    bus.on_close(service.shut_down)
