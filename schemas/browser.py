"""The browser that the user and the agent share.

Titles, addresses and dialog texts come from the web, and a front end shows them as text.
"""

# Every start loads this module, and annotations kept as text cost it less.
from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Literal

from msgspec import Meta

from clio_coder.schemas.bus import Data, Event, Request
from clio_coder.schemas.sessions import Session, SessionEvent
from clio_coder.schemas.settings import Section

APP_HEADER = "x-clio-coder-app"
"""Marks each response of a clio-coder app. The shared browser shows no document that has it."""
SERVER_HOST = "clio-{port}.localhost"
"""The name under which `ShowServer` loads a server, which must accept it as its origin."""

Scope = Literal["conversation", "workspace"]


class BrowserSettings(Section, rename=None):
    path = "browser"
    guarded = True

    backend: Literal["managed", "cdp"] = "managed"
    """Whether we start a browser of our own, or attach to one that is running."""
    channel: Literal["chromium", "chrome", "msedge"] = "chromium"
    """Which browser we start. It gets a profile of its own."""
    cdp_url: str = "chrome"
    """Which browser we attach to: `chrome`, `msedge` or a debugging address."""
    profile: Annotated[str, Meta(pattern=r"^\w[\w.-]{0,63}$")] = "default"
    """The name of the profile, which keeps cookies and storage."""
    granted_hosts: tuple[str, ...] = ()
    """Sites that the agent may use unasked, such as `*.example.org` or `localhost:3000`."""
    max_pages: Annotated[int, Meta(ge=1)] = 12
    """How many pages may be open at once."""
    idle_minutes: Annotated[float, Meta(gt=0)] = 30
    """How long an unused page stays open, and then a browser without pages."""
    action_timeout_s: Annotated[float, Meta(gt=0)] = 30
    """How long one action of the agent may take."""
    frame_width: Annotated[int, Meta(ge=320, le=3840)] = 1280
    """The width of a page that no panel shows, and the most that a picture has, in pixels."""
    frame_quality: Annotated[int, Meta(ge=1, le=100)] = 70
    """The JPEG quality of the live picture."""
    max_download_mb: Annotated[int, Meta(ge=1)] = 4096
    """The size at which a download is stopped."""
    allow_unsandboxed: bool = False
    """Whether the browser may run without its own sandbox, where that can't start."""


class Certificate(Data):
    site: str
    """Host and port."""
    subject: str
    issuer: str
    expires: str
    fingerprint: str
    """SHA-256, as pairs of hex digits with colons."""


class Problem(Data):
    """Why the last address didn't load. After `refused` the page before it is still there."""

    kind: Literal["refused", "unreachable", "certificate", "sign-in"]
    url: str
    text: str
    certificate: Certificate | None = None
    """If set, the user can trust it with `TrustCertificate`."""
    earlier: Certificate | None = None
    """The one that the user trusted for this site before."""


class Download(Data):
    number: int
    name: str
    state: Literal["running", "saved", "failed"] = "running"
    received: int = 0
    total: int = 0
    """Bytes, or 0 if the site doesn't say."""
    text: str = ""
    """How far it is, where it went or why it failed."""


class Dialog(Data):
    kind: str
    """alert, confirm, prompt or beforeunload."""
    text: str
    default: str = ""


class Page(Data):
    id: str
    session_id: str
    """The session that opened it, which may be a worker's."""
    conversation_id: str
    """The session at the root of that one's family."""
    url: str
    title: str = ""
    opened_by: Literal["agent", "user", "plugin"] = "agent"
    loading: bool = False
    can_go_back: bool = False
    can_go_forward: bool = False
    problem: Problem | None = None
    dialog: Dialog | None = None
    downloads: tuple[Download, ...] = ()


class ListPages(Request[list[Page]]):
    """List the pages of a session and its workers, oldest first. Starts no browser."""

    session_id: str


class PageChanged(SessionEvent):
    """A page opened or changed. `session_id` is its conversation's."""

    page: Page

    def merge(self, later: Event) -> PageChanged | None:
        return later if isinstance(later, PageChanged) and later.page.id == self.page.id else None


class PageClosed(SessionEvent):
    """`session_id` is its conversation's."""

    page_id: str


class Frame(Data):
    number: int
    jpeg: bytes
    width: int
    height: int
    """The size of the page in the pixels that `Mouse` counts in. The picture's may differ."""


class NextFrame(Request[Frame | None]):
    """Wait for a picture newer than number `after` and return the newest, so that a slow viewer
    skips some. None once the page is closed. A page is filmed only while somebody asks."""

    page_id: str
    after: int = 0


class Gesture(Data, tag_field="type", forbid_unknown_fields=True):
    """What the user does to a page. `modifiers` adds up Alt 1, Ctrl 2, Meta 4 and Shift 8."""


class Mouse(Gesture, tag="mouse"):
    action: Literal["down", "up", "move"]
    x: float
    y: float
    button: Literal["none", "left", "middle", "right"] = "left"
    """For a move: the one held down, or none."""
    clicks: int = 1
    modifiers: int = 0


class Wheel(Gesture, tag="wheel"):
    x: float
    y: float
    delta_x: float = 0
    delta_y: float = 0


class Key(Gesture, tag="key"):
    """`key`, `code` and `key_code` are those of a DOM KeyboardEvent. A printable key types."""

    action: Literal["down", "up"]
    key: str
    code: str = ""
    key_code: int = 0
    modifiers: int = 0


class InsertText(Gesture, tag="text"):
    """Pasted or composed text."""

    text: str


class GoTo(Gesture, tag="address"):
    address: str
    """As typed: the scheme may be missing."""


class Move(Gesture, tag="history"):
    to: Literal["back", "forward", "reload", "stop"]


class AnswerDialog(Gesture, tag="dialog"):
    accept: bool
    text: str = ""


class SignIn(Gesture, tag="sign-in"):
    """The answer to a page's `sign-in` problem."""

    name: str
    password: str


class Resize(Gesture, tag="size"):
    """The room that the panel has for the page."""

    width: Annotated[int, Meta(ge=100, le=8192)]
    height: Annotated[int, Meta(ge=100, le=8192)]


class DropDownload(Gesture, tag="drop-download"):
    """Cancel one that runs, or take one that has ended off the list."""

    number: int


AnyGesture = (
    Mouse | Wheel | Key | InsertText | GoTo | Move | AnswerDialog | SignIn | Resize | DropDownload
)


class UsePage(Request[None]):
    """Pass on what the user did. Only front ends may send it, and they decide which of their
    windows is in control. It doesn't wait for a load, whose failure is the page's `problem`."""

    page_id: str
    gesture: AnyGesture


class OpenPage(Request[Page]):
    """Open a tab for the user, blank without an address. Only front ends may send it."""

    session: Session
    address: str = ""


class ClosePage(Request[None]):
    """Only front ends may send it."""

    page_id: str


class ShowServer(Request[Page]):
    """Show a plugin's own server on loopback, in a new tab or the one that has it already.
    Returns once the page has loaded, as `SERVER_HOST`. The agent gets no grant by it."""

    session: Session
    url: str
    headers: Mapping[str, str] = {}
    """Sent to that server alone, so that its token needn't be in the address."""


class HideServer(Request[None]):
    """Close the tabs that `ShowServer` opened for this origin."""

    origin: str


class TrustCertificate(Request[None]):
    """Trust the certificate of a page's problem and load again. Only front ends may send it."""

    page_id: str
    fingerprint: str
    """That of the certificate which the user was shown."""
    scope: Scope


class Permit(Data):
    """A site that the agent may use, or with `certificate` a certificate that is trusted."""

    id: str
    site: str
    scope: Scope
    holder: str
    """The id of the conversation, or the path of the workspace."""
    given_at: str
    certificate: Certificate | None = None


class ListPermits(Request[list[Permit]]):
    session: Session | None = None
    """List only those that hold for this session."""


class RemovePermit(Request[None]):
    permit_id: str


class PermitsChanged(Event):
    pass


class BrowserSetup(Data):
    settings: BrowserSettings
    sources: Mapping[str, str]
    """For each key that is set: `config.yaml`, `settings.yaml` or the name of a variable."""
    warnings: tuple[str, ...]
    """To be shown beside the settings, such as that the browser's sandbox is off."""


class ReadBrowserSetup(Request[BrowserSetup]):
    pass


class SaveBrowserSettings(Request[BrowserSetup]):
    """Check and save changes and apply them at once, which closes every page. Only front ends
    may send it."""

    values: Mapping[str, object]
    """By field of `BrowserSettings`; None removes one from `settings.yaml`."""


class ForbidPort(Request[None]):
    """Name the app's port, so that no page may load from it under any name of this computer."""

    port: int
