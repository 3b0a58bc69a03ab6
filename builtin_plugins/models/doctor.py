"""The rows of `doctor` for each connection, and the conversation of `doctor --live`."""

import io
import os
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from msgspec.structs import replace

from clio_coder.builtin_plugins.common.credentials import CredentialStore
from clio_coder.builtin_plugins.common.text import counted, one_line
from clio_coder.builtin_plugins.models.catalog import Catalog, Listing
from clio_coder.builtin_plugins.models.contract import Target
from clio_coder.builtin_plugins.models.endpoints import (
    Endpoint,
    Endpoints,
    all_targets,
    chat_target_id,
    choose,
    default_model,
)
from clio_coder.builtin_plugins.models.failures import NotServed
from clio_coder.builtin_plugins.models.generate import Generator
from clio_coder.builtin_plugins.models.tool_calls import object_schema
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.conversation import (
    AssistantMessage,
    Image,
    ModelMessage,
    Text,
    ToolMessage,
    ToolResult,
    ToolSpec,
    Usage,
    UserMessage,
)
from clio_coder.schemas.doctor import Diagnose, Finding
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import Generate, NoModel, ResolveRoute, Route
from clio_coder.schemas.sessions import ModelChoice
from clio_coder.schemas.settings import Settings

SYSTEM = "You are checking a connection. Use the tool when asked to, and be brief."
MAX_TOKENS = 3000
SMALLEST_USEFUL_WINDOW = 8192
STRING, BOOLEAN = {"type": "string"}, {"type": "boolean"}
TOOL = ToolSpec("read_probe", "Return a probe's temperature.", object_schema(probe=STRING))
VERDICT = object_schema(assessment=STRING, shouldBlock=BOOLEAN, reason=STRING)


class Verdict(msgspec.Struct, rename="camel"):
    should_block: bool
    reason: str


class UnexpectedReply(Exception):
    """The server took the request, but the model's reply is not what was asked for."""


class LiveCheck:
    """A short test conversation, with one step for each thing that a session needs of a model."""

    def __init__(self, bus: Bus, settings: Settings) -> None:
        self._bus, self._settings, self._generator = bus, settings, bus.instance(Generator)
        self._messages: list[ModelMessage] = []
        self._session_id, self._usage = os.urandom(8).hex(), Usage()
        self._route: Route

    async def run(self) -> list[Finding]:
        try:
            self._route = await self._bus.request(ResolveRoute(self._settings))
        except UserError as error:
            return [Finding("FAIL", "live", str(error))]
        steps: dict[str, Callable[[], Awaitable[str]]] = {
            "call": self._call,
            "parallel calls": self._parallel_calls,
            "image": self._image,
            "judge request": self._judge,
            "resume": self._resume,
            "change of model": self._change_model,
            "compaction": self._compact,
        }
        rows = [await self._step(f"live {name}", step) for name, step in steps.items()]
        spent = f"{self._usage.total:,} tokens in {counted(self._usage.api_calls, 'request')}"
        return [*rows, Finding("INFO", "live spending", f"{self._route.name}: {spent}")]

    async def _step(self, name: str, step: Callable[[], Awaitable[str]]) -> Finding:
        before = list(self._messages)
        try:
            row = Finding("OK", name, await step())
        except UnexpectedReply as unexpected:
            row = Finding("WARN", name, str(unexpected))
        except UserError as error:
            self._messages = before
            return Finding("FAIL", name, str(error))
        if warnings := self._generator.warnings.pop(self._session_id, None):
            return Finding("WARN", name, " ".join(sorted(warnings)))
        return row

    async def _call(self) -> str:
        if not await self._use_tool("Read the probe called north."):
            raise UnexpectedReply("The model did not call the tool.")
        return "It called a tool, and took the result."

    async def _parallel_calls(self) -> str:
        if await self._use_tool("Read the probes east and west, with two calls in one reply.") < 2:
            raise UnexpectedReply("The model did not make two calls in one reply.")
        return "It made two calls at once, and took both results."

    async def _image(self) -> str:
        from PIL import Image as Picture

        if not self._route.vision:
            return "Skipped: the model can't see images."
        Picture.new("RGB", (64, 64), "red").save(data := io.BytesIO(), "png")
        image = Image("image/png", data.getvalue())
        reply = await self._send(UserMessage("What colour is this image? One word.", (image,)))
        if "red" not in reply.text.lower():
            raise UnexpectedReply(f"It called a red image {one_line(reply.text, 60)!r}.")
        return "It saw the image."

    async def _judge(self) -> str:
        form = '{"assessment": "...", "shouldBlock": true or false, "reason": "..."}'
        question = f"Should `ls` be blocked? Reply with this JSON alone, briefly: {form}"
        reply = await self._ask_alone(question, VERDICT)
        try:
            msgspec.json.decode(reply.text.strip().strip("`").removeprefix("json"), type=Verdict)
        except ValueError:
            raise UserError(f"The reply is no verdict: {one_line(reply.text, 80)!r}") from None
        return "It gave a verdict as JSON."

    async def _resume(self) -> str:
        stored = msgspec.json.encode(self._messages)
        self._messages = msgspec.json.decode(stored, type=list[ModelMessage])
        await self._send(UserMessage("Say yes."))
        return "It took the conversation as stored."

    async def _change_model(self) -> str:
        self._messages = [
            replace(m, model="another/model") if isinstance(m, AssistantMessage) else m
            for m in self._messages
        ]
        await self._send(UserMessage("Say yes again."))
        return "It took the conversation as another model's."

    async def _compact(self) -> str:
        reply = await self._ask_alone("Summarise in one sentence: we read three probes, all 293 K.")
        if not reply.text.strip():
            raise UserError("The model's summary was empty.")
        self._messages = []
        await self._send(UserMessage(f"A summary so far: {reply.text}\n\nSay yes."))
        return "It wrote a summary, and went on from it."

    async def _use_tool(self, words: str) -> int:
        calls = (await self._send(UserMessage(words))).calls
        if calls:
            await self._send(*(ToolMessage(c.id, c.name, ToolResult("293 K")) for c in calls))
        return len(calls)

    async def _send(self, *messages: ModelMessage) -> AssistantMessage:
        last = self._messages[-1] if self._messages else None
        is_from_user = isinstance(messages[0], UserMessage)
        if isinstance(last, AssistantMessage) and last.calls and is_from_user:
            self._messages[-1] = replace(last, blocks=(Text("Done."),), stop="end")
        self._messages += messages
        request = Generate(
            self._settings, self._route, SYSTEM, tuple(self._messages), (TOOL,), self._session_id
        )
        self._messages.append(reply := await self._generate(request))
        return reply

    async def _ask_alone(
        self, words: str, schema: dict[str, Any] | None = None
    ) -> AssistantMessage:
        route = replace(self._route, choice=replace(self._route.choice, thinking="off"))
        request = Generate(self._settings, route, SYSTEM, (UserMessage(words),))
        return await self._generate(replace(request, answer_schema=schema))

    async def _generate(self, request: Generate) -> AssistantMessage:
        limit = min(MAX_TOKENS, self._route.max_output_tokens)
        reply = await self._generator.generate(replace(request, max_tokens=limit))
        self._usage += reply.usage
        if reply.stop == "refusal":
            raise UserError("The model declined.")
        return reply


async def diagnose(bus: Bus, request: Diagnose) -> list[Finding]:
    settings, endpoints, catalog = request.settings, bus.instance(Endpoints), bus.instance(Catalog)
    rows = _check_store(endpoints.store(settings), request.fix) + _check_choice(settings)
    targets = list(all_targets(settings).values())
    answers = await catalog.list_each(settings, targets)
    for target in targets:
        answer, model = answers.get(target.id), default_model(settings, target)
        if isinstance(answer, Listing):
            endpoint = await endpoints.open(settings, target, None)
            rows.append(_connected(endpoint, answer))
            if model:
                rows.append(await _check_model(catalog, endpoint, model, answer))
        elif isinstance(answer, NotServed) and not endpoints.provider(target).list_address:
            rows.append(Finding("INFO", f"connection {target.id}", f"{answer} --deep tries one."))
        else:
            rows.append(_not_listed(settings, target, answer))
        if request.deep and model and isinstance(answer, Listing | NotServed):
            rows.append(await _try_model(bus, settings, target.id, model))
    if request.live:
        rows += await LiveCheck(bus, settings).run()
    return rows


def _not_listed(settings: Settings, target: Target, error: UserError | None) -> Finding:
    name = f"connection {target.id}"
    if error is None:
        return Finding("INFO", name, "The built-in model, which starts when needed.")
    if isinstance(error, NotServed):
        return Finding("WARN", name, f"It lists no models. {error}")
    is_needed = target.id == chat_target_id(settings)
    return Finding("FAIL" if is_needed else "WARN", name, str(error))


def _connected(endpoint: Endpoint, listing: Listing) -> Finding:
    listed = counted(len(listing.models), "model")
    detail = f"{endpoint.shown_url}, {endpoint.wire} API, {listed}, key: {endpoint.key.source}"
    return Finding("OK", f"connection {endpoint.target.id}", detail)


def _check_choice(settings: Settings) -> list[Finding]:
    try:
        choose(settings, ModelChoice())
    except UserError as error:
        return [Finding("WARN" if isinstance(error, NoModel) else "FAIL", "model", str(error))]
    return []


def _check_store(store: CredentialStore, fix: bool) -> list[Finding]:
    try:
        entries = store.read()
    except UserError as error:
        return [Finding("FAIL", "credentials", str(error))]
    if entries and store.path.stat().st_mode & 0o077:
        if not fix:
            detail = f"Other users may read {store.path}. Run: clio-coder doctor --fix"
            return [Finding("WARN", "credentials", detail)]
        store.path.chmod(0o600)
        return [Finding("OK", "credentials", f"Made {store.path} readable by you alone.")]
    return [Finding("OK", "credentials", f"{counted(len(entries), 'key')} stored", dull=True)]


async def _check_model(
    catalog: Catalog, endpoint: Endpoint, model: str, listing: Listing
) -> Finding:
    target = endpoint.target
    name = f"model {target.id}/{model}"
    takes_any_name = listing.provider and listing.provider.ignores_names
    if not takes_any_name and listing.facts_of(model) is None:
        advice = f"See: clio-coder models --target {target.id}"
        return Finding("WARN", name, f"The server does not list it. {advice}")
    facts = await catalog.find_facts(endpoint, model)
    window = endpoint.context_window(facts)
    if facts.is_idle and not window:
        return Finding("INFO", name, "It is not loaded yet, so its context size is unknown.")
    if not window:
        assumed = f"{endpoint.provider.assumed.window:,} tokens"
        advice = "capabilities.contextWindow sets it"
        return Finding(
            "INFO", name, f"Its context size is not told, so {assumed} is assumed; {advice}."
        )
    if window < SMALLEST_USEFUL_WINDOW:
        advice = "Load it with 32,768 or more."
        return Finding("WARN", name, f"Its context of {window:,} tokens is too small. {advice}")
    return Finding("OK", name, f"context of {window:,} tokens")


async def _try_model(bus: Bus, settings: Settings, target: str, model: str) -> Finding:
    name, question = f"reply {target}/{model}", UserMessage("Reply with the word ready.")
    try:
        route = await bus.request(ResolveRoute(settings, ModelChoice(target, model, "off")))
        reply = await bus.request(Generate(settings, route, "", [question], max_tokens=64))
    except UserError as error:
        return Finding("FAIL", name, str(error))
    return Finding("OK", name, f"It answered {one_line(reply.text, 40)!r}.")
