"""Turns what the user typed, or a task, into the entries that a turn starts from."""

import os
import re
from urllib.parse import unquote

from msgspec.structs import replace

from clio_coder.builtin_plugins.common.paths import spelled
from clio_coder.builtin_plugins.common.text import encodable
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.agent import SubmitPrompt
from clio_coder.schemas.conversation import Note, ToolCall, UserMessage
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sandbox import Redact
from clio_coder.schemas.sessions import Session
from clio_coder.schemas.tools import CallTool

MENTION = re.compile(r'(?<!\S)@(?:"([^"\n]+)"|(\S+))')
MOST_MENTIONS = 20
IMAGE_PATH = re.compile(
    r"""(?i)(?<!\S)(?:(['"])([^'"\n]{1,999}\.(?:png|jpe?g|gif|webp))\1"""
    r"|((?:file://|~|\.{0,2}/)(?:\\.|[^\s\\]){1,999}?\.(?:png|jpe?g|gif|webp))(?![\w/]|\.\w))"
)
"""As a terminal pastes a file that is dropped on it: quoted, escaped, or as an address."""


async def take_in(
    bus: Bus, session: Session, turn_id: str, message: UserMessage, *, starts_turn: bool
) -> list[UserMessage | Note]:
    async def redacted(text: str) -> str:
        return await bus.request(Redact(session.settings, session.workspace, encodable(text)))

    text = await redacted(message.text)
    typed = message.typed and await redacted(message.typed)
    outcome = await bus.check(SubmitPrompt(session, turn_id, text, typed is not None, starts_turn))
    if outcome.refusal:
        raise UserError(f"The message was not sent. {outcome.refusal.reason}")
    message = UserMessage(outcome.gate.text, message.images, typed)
    for name in mentioned_files(session, typed or ""):
        message = await _with_file(bus, session, turn_id, message, name)
    return [message, *map(Note, outcome.gate.notes)]


def mentioned_files(session: Session, typed: str) -> list[str]:
    names = []
    for quoted, bare in MENTION.findall(typed):
        forms = [quoted] if quoted else [bare, bare.rstrip(".,;:!?)'\"")]
        names += [form for form in forms if os.path.isfile(spelled(session.workspace, form))][:1]
    pasted = [
        quoted or re.sub(r"\\(.)", r"\1", bare) for _, quoted, bare in IMAGE_PATH.findall(typed)
    ]
    for name in (
        *pasted,
        typed.strip() if re.search(r"(?i)\.(png|jpe?g|gif|webp)\s*\Z", typed) else "",
    ):
        path = unquote(name.removeprefix("file://")) if name.startswith("file://") else name
        if path and "\0" not in path and os.path.isfile(spelled(session.workspace, path)):
            names.append(path)
    return list(dict.fromkeys(names))[:MOST_MENTIONS]


async def _with_file(
    bus: Bus, session: Session, turn_id: str, message: UserMessage, name: str
) -> UserMessage:
    # The read takes the path of any other, so secrets stay out and guards have their say. Only the
    # list of the model's tools doesn't apply, since it is the user who asks.
    reader = replace(session, authority=replace(session.authority, tools=None))
    call = ToolCall(f"mention_{os.urandom(4).hex()}", "read", {"path": name})
    result = (await bus.request(CallTool(reader, call, turn_id))).result
    text = f'{message.text}\n\n<file path="{name}">\n{result.text}\n</file>'
    return replace(message, text=text, images=message.images + result.images)
