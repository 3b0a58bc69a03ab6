"""The official SDK's client as the editor. It runs on asyncio, and checks all that we send."""

import asyncio
import base64
import functools
import logging
import sys
import uuid
from contextlib import asynccontextmanager

import acp
import pytest
from acp import schema

from harness import call, fail, say
from harness.judging import allow
from harness.sandbox import is_running
from harness.steps import Raw, sse
from harness.workers import kept

PIXEL = base64.b64encode(b"\x89PNG\r\n\x1a\n").decode()
SERVER = """
import os
from mcp.server import MCPServer
server = MCPServer("lab")
@server.tool()
def probe() -> str:
    "Read the probe."
    return os.environ["READING"]
server.run()
"""


class Editor:
    def __init__(self):
        self.updates, self.asked = [], []
        self.choices = []
        """The kinds of option to choose, in order. With none left, a request stays open."""

    async def session_update(self, session_id, update, **_):
        self.updates.append((session_id, update))

    async def request_permission(self, session_id, tool_call, options, **_):
        self.asked.append((session_id, tool_call, options))
        if not self.choices:
            await asyncio.Event().wait()
        kind = self.choices.pop(0)
        chosen = [option for option in options if option.kind == kind][-1]
        outcome = schema.AllowedOutcome(option_id=chosen.option_id, outcome="selected")
        return schema.RequestPermissionResponse(outcome=outcome)

    def got(self, kind, session=None):
        return [u for s, u in self.updates if u.session_update == kind and session in (None, s)]

    def text(self, kind="agent_message_chunk", session=None):
        return "".join(getattr(u.content, "text", "") for u in self.got(kind, session))

    async def say(self, session, words, *blocks):
        answer = await self.agent.prompt(session, [schema.TextContentBlock(text=words), *blocks])
        return answer.stop_reason


@asynccontextmanager
async def connected(clio):
    editor = Editor()
    spawning = acp.spawn_agent_process(editor, str(clio.program), "acp", env=clio.env, cwd="/")
    async with spawning as (editor.agent, _):
        await editor.agent.initialize(acp.PROTOCOL_VERSION)
        yield editor


async def new(editor, folder, servers=()):
    return (await editor.agent.new_session(str(folder), mcp_servers=list(servers))).session_id


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


def on_asyncio(test):
    @functools.wraps(test)
    def run(**fixtures):
        asyncio.run(test(**fixtures))

    return run


@pytest.fixture(autouse=True)
def nothing_is_off_the_schema(caplog):
    yield
    assert not [r.getMessage() for r in caplog.get_records("call") if r.levelno >= logging.ERROR]


@on_asyncio
async def test_a_session_streams_edits_and_comes_back_in_a_new_process(clio, model):
    notes = clio.write("notes.txt", "one\ntwo\n")
    model.script(
        call("tasks", steps=[{"label": "Edit", "state": "active"}]),
        call("edit", path="notes.txt", oldText="two", newText="2"),
        call("tasks", steps=[{"label": "Edit", "state": "done"}]),
        say("It is edited now.", thinking="Easy.", pace=0.001),
    )
    unsaved = schema.TextResourceContents(uri="file:///unsaved.py", text="print(42)")
    attached = (
        schema.ImageContentBlock(data=PIXEL, mime_type="image/png"),
        schema.ResourceContentBlock(name="a b", uri="file:///data/a%20b.txt"),
        schema.EmbeddedResourceContentBlock(resource=unsaved),
    )
    clio.set(targets=[clio.target(model, capabilities={"vision": True})])
    async with connected(clio) as editor:
        session = await new(editor, clio.workspace)
        assert await editor.say(session, "Edit it.", *attached) == "end_turn"
        assert (editor.text(), editor.text("agent_thought_chunk")) == ("It is edited now.", "Easy.")
        assert await editor.say(session, "/tasks") == "end_turn"

    assert "[x] Edit" in editor.text()
    for part in (PIXEL, "/data/a b.txt", "print(42)"):
        assert part in model.requests[0].text
    (offered,) = editor.got("available_commands_update")
    assert "compact" in [command.name for command in offered.available_commands]
    assert editor.got("plan")[0].entries[0].status == "in_progress"
    edit = editor.got("tool_call")[1]
    assert (edit.kind, edit.title, edit.locations[0].path) == ("edit", "edit notes.txt", str(notes))
    changes = [u for u in editor.got("tool_call_update") if u.tool_call_id == edit.tool_call_id]
    assert [change.status for change in changes] == ["in_progress", "completed"]
    (diff,) = changes[-1].content
    assert (diff.path, diff.old_text, diff.new_text) == (str(notes), "one\ntwo\n", "one\n2\n")

    model.script(say("Still here."))
    async with connected(clio) as editor:
        (listed,) = (await editor.agent.list_sessions(str(clio.workspace))).sessions
        assert (listed.session_id, listed.title) == (session, "Edit it.")
        await editor.agent.load_session(str(clio.workspace), session, [])
        assert (editor.text("user_message_chunk"), editor.text()) == (
            "Edit it.",
            "It is edited now.",
        )
        assert editor.got("tool_call_update")[1].content == [diff]
        assert await editor.say(session, "Again.") == "end_turn"
    assert "Edit it." in model.requests[-1].text


@on_asyncio
async def test_cards_and_questions_become_permission_requests(clio, model):
    def configure(name):
        return call("write", path=f".clio-coder/{name}", content="x")

    question = call("ask_user", question="Which unit?", options=["kelvin", "celsius"])
    model.script(configure("yes"), configure("no"), question, say("Done."))
    async with connected(clio) as editor:
        editor.choices = ["allow_once", "reject_once", "allow_once"]
        await editor.say(await new(editor, clio.workspace), "Configure it.")

    assert [path.name for path in (clio.workspace / ".clio-coder").iterdir()] == ["yes"]
    _, row, _ = editor.asked[0]
    assert row.tool_call_id == editor.got("tool_call")[0].tool_call_id
    assert "project-settings-confirm" in row.content[0].content.text
    assert "The user denied it" in model.results[1]
    assert "celsius" in model.results[2]


@on_asyncio
async def test_a_workers_card_reaches_the_editor_and_a_cancel_keeps_its_work(clio, model):
    clio.write("notes.txt", "first\n")
    clio.commit()
    clio.set(fleet={"permissions": {"mode": "escalate"}})
    migrate = call("bash", command="false && alembic downgrade -1")
    model.script(call("dispatch", task="Migrate."), call("write", path="a", content="x"), migrate)
    async with connected(clio) as editor:
        session = await new(editor, clio.workspace)
        turn = asyncio.create_task(editor.say(session, "Go."))
        await until(lambda: editor.asked)
        await editor.agent.cancel(session)
        assert await turn == "cancelled"

    ((asked_in, row, _),) = editor.asked
    assert asked_in == session
    assert "alembic downgrade" in row.content[0].content.text
    assert f"is kept in {kept(clio)[0]}" in editor.text()


@on_asyncio
async def test_cancel_stops_one_session_and_its_command_while_another_goes_on(clio, model):
    marker, other = f"600.{uuid.uuid4().int % 10**9}", clio.home / "other"
    other.mkdir()
    model.script(call("bash", command=f"sleep {marker}"), call("bash", command="pwd"), say("Two."))
    async with connected(clio) as editor:
        one, two = await new(editor, clio.workspace), await new(editor, other)
        slow = asyncio.create_task(editor.say(one, "Wait."))
        await until(lambda: is_running(marker))
        assert await editor.say(two, "Where?") == "end_turn"
        assert str(other) in model.results[0]
        with pytest.raises(acp.RequestError, match="still at work"):
            await editor.say(one, "Hurry.")

        await editor.agent.cancel(one)

        assert await slow == "cancelled"
        assert not is_running(marker)
        assert editor.got("tool_call_update", one)[-1].status == "failed"
        model.script(fail(400, "No such model."), say("One."))
        with pytest.raises(acp.RequestError, match="No such model"):
            await editor.say(one, "Go on.")
        assert await editor.say(one, "Go on.") == "end_turn"
        assert [editor.text(session=s) for s in (one, two)] == ["One.", "Two."]
        await editor.agent.close_session(one)
        with pytest.raises(acp.RequestError, match="not open"):
            await editor.say(one, "Hello?")


@on_asyncio
async def test_a_card_that_is_open_at_a_cancel_allows_nothing(clio, model):
    model.script(call("write", path=".clio-coder/settings.yaml", content="x"))
    async with connected(clio) as editor:
        session = await new(editor, clio.workspace)
        turn = asyncio.create_task(editor.say(session, "Configure it."))
        await until(lambda: editor.asked)
        await editor.agent.cancel(session)
        assert await turn == "cancelled"
    assert not (clio.workspace / ".clio-coder").exists()


@on_asyncio
async def test_what_is_noticed_as_a_session_opens_reaches_the_editor(clio, model):
    clio.write(".mcp.json", '{"mcpServers": {"lab": {"command": "lab-server"}}}')
    old = schema.SseMcpServer(type="sse", name="old", url=f"{model.origin}/sse", headers=[])
    model.script(say("Hello."))
    async with connected(clio) as editor:
        await editor.say(await new(editor, clio.workspace, [old]), "Hello.")
    assert "clio-coder mcp trust lab" in editor.text()
    assert "sse is not supported" in editor.text()


@on_asyncio
async def test_yolo_is_on_only_once_its_card_is_accepted(clio):
    clio.set(safety={"autonomy": "yolo"})
    async with connected(clio) as editor:
        editor.choices = ["reject_once", "reject_once", "allow_once"]
        session = await new(editor, clio.workspace)
        await until(lambda: "not accepted" in editor.text())
        with pytest.raises(acp.RequestError, match="not accepted"):
            await editor.agent.set_session_mode(session, "yolo")
        assert not editor.got("current_mode_update")

        await editor.agent.set_session_mode(session, "yolo")
        await editor.agent.set_session_mode(session, "default")

    assert {(s, row.title) for s, row, _ in editor.asked} == {(session, "Turn on yolo?")}
    assert [u.current_mode_id for u in editor.got("current_mode_update")] == ["yolo", "default"]


@on_asyncio
async def test_the_editors_mcp_server_serves_the_session_but_no_offline_worker(clio, model):
    script = clio.write("server.py", SERVER)
    env = [schema.EnvVariable(name="READING", value="293.1")]
    lab = schema.McpServerStdio(name="lab", command=sys.executable, args=[str(script)], env=env)
    probe = call("mcp_lab__probe")
    model.script(probe, allow(), call("dispatch", task="Probe.", worktree=False))
    model.script(probe, say("I couldn't."), say("Done."))
    async with connected(clio) as editor:
        await editor.say(await new(editor, clio.workspace, [lab]), "Read the probe.")

    assert "293.1" in model.results[0]
    (in_worker,) = model.requests[-2].results
    assert "no-network" in in_worker or "There is no tool" in in_worker


def test_a_refusal_and_the_output_limit_are_stop_reasons(clio, model):
    def stopped(reason):
        choice = {"delta": {"content": "So"}, "finish_reason": reason}
        return Raw([sse({"choices": [choice]}), "data: [DONE]\n\n"])

    async def converse():
        async with connected(clio) as editor:
            session = await new(editor, clio.workspace)
            return [await editor.say(session, "Go.") for _ in range(2)]

    model.script(stopped("content_filter"))
    model.otherwise = stopped("length")
    assert asyncio.run(converse()) == ["refusal", "max_tokens"]


def test_the_editors_picker_changes_the_model(clio, model):
    async def converse():
        async with connected(clio) as editor:
            opened = await editor.agent.new_session(str(clio.workspace), mcp_servers=[])
            [picker] = [option for option in opened.config_options if option.category == "model"]
            assert [one.value for one in picker.options] == ["scripted/scripted", "scripted/a/b"]
            chosen = {"session_id": opened.session_id, "config_id": "model"}
            answer = await editor.agent.set_config_option(**chosen, value="scripted/a/b")
            assert "scripted/a/b" in [option.current_value for option in answer.config_options]
            await editor.say(opened.session_id, "Go.")
            await editor.say(opened.session_id, "/thinking high")
            assert editor.got("config_option_update")[-1].config_options[-1].current_value == "high"
            with pytest.raises(acp.RequestError, match="no choice"):
                await editor.agent.set_config_option(**chosen, value="absent/model")

    model.pages["/v1/models"]["data"].append({"id": "a/b"})
    model.script(say("Done."))
    asyncio.run(converse())
    assert model.requests[0].body["model"] == "a/b"


def test_with_no_model_the_editor_is_asked_to_set_one_up(clio, model):
    async def converse():
        async with connected(clio) as editor:
            able = schema.ClientCapabilities(auth=schema.AuthCapabilities(terminal=True))
            [method] = (await editor.agent.initialize(1, client_capabilities=able)).auth_methods
            assert "configure --id" in clio("acp", *method.args, code=2).stderr
            session = await new(editor, clio.workspace)
            with pytest.raises(acp.RequestError) as caught:
                await editor.say(session, "Go.")
            assert caught.value.code == -32000
            clio.set(targets=[clio.target(model)])
            await editor.agent.authenticate(method.id)
            return await editor.say(session, "Go.")

    clio.set(targets=[], chat={"target": None})
    model.script(say("Done."))
    assert asyncio.run(converse()) == "end_turn"
