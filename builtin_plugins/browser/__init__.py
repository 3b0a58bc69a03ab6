"""A browser shared with the user."""

from clio_coder.builtin_plugins.browser.contract import Browse
from clio_coder.builtin_plugins.common.plugin import IfLoaded, Plugin
from clio_coder.schemas import browser
from clio_coder.schemas.agent import AddNote
from clio_coder.schemas.doctor import Diagnose
from clio_coder.schemas.sessions import GetSession, SessionChanged, SessionClosed, SessionDeleted
from clio_coder.schemas.settings import FindDirectories, SaveSettings
from clio_coder.schemas.tools import Tool
from clio_coder.schemas.views import Act, AskUser, SlashCommand

PLUGIN = Plugin(
    __name__,
    {
        Tool("browser", Browse, on_demand=True): "service:BrowserService.browse",
        Diagnose: "service:BrowserService.diagnose",
        browser.ShowServer: "service:BrowserService.show_server",
        browser.HideServer: "service:BrowserService.hide_server",
        browser.ForbidPort: "service:BrowserService.forbid_port",
        browser.ListPages: "service:BrowserService.list_pages",
        browser.OpenPage: "service:BrowserService.open_page",
        browser.ClosePage: "service:BrowserService.close_page",
        browser.NextFrame: "service:BrowserService.next_frame",
        browser.UsePage: "service:BrowserService.use_page",
        browser.TrustCertificate: "service:BrowserService.trust",
        browser.ListPermits: "service:BrowserService.list_permits",
        browser.RemovePermit: "service:BrowserService.remove_permit",
        browser.ReadBrowserSetup: "service:BrowserService.read_setup",
        browser.SaveBrowserSettings: "service:BrowserService.save_settings",
        SessionDeleted: "service:BrowserService.forget",
        IfLoaded(SessionClosed): "service:BrowserService.close_pages_of",
        IfLoaded(SessionChanged): "service:BrowserService.reload_settings",
        Act: "service:Overview.act",
        SlashCommand(
            "browser", "Show the browser's pages, allowed sites and certificates"
        ): "service:Overview.show",
    },
    sends=(
        *(FindDirectories, SaveSettings, GetSession, AskUser, AddNote),
        *(browser.PageChanged, browser.PageClosed, browser.PermitsChanged),
    ),
    settings=[browser.BrowserSettings],
)
