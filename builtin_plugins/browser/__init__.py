"""A browser shared with the user."""

from clio_coder.builtin_plugins.browser.declared import Browse
from clio_coder.builtin_plugins.common.plugin import IfLoaded, Plugin
from clio_coder.schemas import browser
from clio_coder.schemas.agent import Tell
from clio_coder.schemas.doctor import Diagnose
from clio_coder.schemas.sessions import GetSession, SessionChanged, SessionClosed, SessionDeleted
from clio_coder.schemas.settings import FindDirectories, SaveSettings
from clio_coder.schemas.tools import Tool
from clio_coder.schemas.views import Act, AskUser, SlashCommand

PLUGIN = Plugin(
    __name__,
    {
        Tool("browser", Browse, on_demand=True): "service:Service.browse",
        Diagnose: "service:Service.diagnose",
        browser.ShowServer: "service:Service.show_server",
        browser.HideServer: "service:Service.hide_server",
        browser.ForbidPort: "service:Service.forbid_port",
        browser.ListPages: "service:Service.list_pages",
        browser.OpenPage: "service:Service.open_page",
        browser.ClosePage: "service:Service.close_page",
        browser.NextFrame: "service:Service.next_frame",
        browser.UsePage: "service:Service.use_page",
        browser.TrustCertificate: "service:Service.trust",
        browser.ListPermits: "service:Service.list_permits",
        browser.RemovePermit: "service:Service.remove_permit",
        browser.ReadBrowserSetup: "service:Service.read_setup",
        browser.SaveBrowserSettings: "service:Service.save_settings",
        SessionDeleted: "service:Service.forget",
        IfLoaded(SessionClosed): "service:Service.close_pages_of",
        IfLoaded(SessionChanged): "service:Service.reload_settings",
        Act: "slash:Overview.act",
        SlashCommand(
            "browser", "Show the browser's pages, allowed sites and certificates"
        ): "slash:Overview.show",
    },
    sends=(
        *(FindDirectories, SaveSettings, GetSession, AskUser, Tell),
        *(browser.PageChanged, browser.PageClosed, browser.PermitsChanged),
    ),
    settings=[browser.BrowserSettings],
)
