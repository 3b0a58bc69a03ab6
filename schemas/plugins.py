"""What a plugin declares about itself."""

from collections.abc import Mapping
from typing import Literal

from clio_coder.schemas.bus import Data, Event, Gate, Message


class Envelope(Data):
    """All that a plugin may do on the bus. A type in `sends` or `listens` covers its subclasses."""

    sends: tuple[type[Message], ...] = ()
    sends_if_served: tuple[type[Message], ...] = ()
    """Requests to an optional plugin: ask `Bus.serves` first."""
    handles: tuple[type[Message], ...] = ()
    listens: tuple[type[Event], ...] = ()
    listens_if_loaded: tuple[type[Event], ...] = ()
    """Events that reach the plugin only once something else has woken it."""
    guards: tuple[tuple[type[Gate], str], ...] = ()
    sees: frozenset[str] | None = None
    """The labels of `Message.content` that reach it. None means all of them."""
    hosts: "Envelope | None" = None
    """The most that a plugin attached by this one may do."""


class Manifest(Data):
    summary: str
    envelope: Envelope = Envelope()


class TreeNode(Data):
    """A file, folder or link of a package, held in memory so that what was checked is what runs."""

    kind: Literal["directory", "file", "link"]
    path: str
    payload: bytes = b""


class Seal(Data):
    """What an attached plugin consists of, beside the digests that its user approved."""

    declaration: Mapping[str, object]
    approved_declaration: str
    files: tuple[TreeNode, ...]
    approved_files: str


class Command(Data):
    """A command of the command line. The longest `words` that match win; "" is the bare command.

    Its handler is async, takes the plugin's bus and then typer parameters, and returns its exit
    code or None. Its docstring is its help.
    """

    words: str
    summary: str
    hidden: bool = False
    unparsed: bool = False
    """Whether the function takes `arguments`, the command line as typed, and no options."""


class Flag(Data):
    """An option on either side of any command. `Bus.flags` has its values by its first name."""

    names: tuple[str, ...]
    summary: str
    value: str = ""
    """What to call its value in the help, or nothing for a switch."""
