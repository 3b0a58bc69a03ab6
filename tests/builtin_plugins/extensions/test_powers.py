import json

import pytest
import trio
import trio.testing

from clio_coder.builtin_plugins.common.console import run_slash_command
from clio_coder.schemas import views
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sessions import CloseSession, DeleteSession, Notice
from clio_coder.schemas.views import ViewCleared, ViewShown
from harness import call, fail, say
from harness.extensions import commands, install, need_node, running_extensions

NO_INPUT = {"type": "object", "properties": {}, "additionalProperties": False}
KIT = {"ai.iowarp.clio": {"manifestVersion": 1, "resources": {"prompts": "prompts"}}}


def hooks(*points):
    return [{"on": point, "timeoutMs": 2000} for point in points]


async def test_prompt_hooks_rewrite_refuse_and_remind(clio, live, model):
    code = """
    @extension.prompt_submit
    def submit(turn, ctx):
        if "patient" in turn.text:
            return BlockPrompt("No patient data.")
        return RewritePrompt(turn.text.replace("K", " kelvin"), "Spelled out units.")
    extension.turn_start(lambda turn, ctx: [InjectReminder("Use SI."), NotifyOperator("Hi.", "k")])
    """
    install(clio, code, hooks=hooks("prompt_submit", "turn_start"), access=["prompt"])
    model.script(say("Noted."))
    assert "No patient data." in (await live.ask("A patient's name")).error
    assert model.requests == []
    await live.ask("It is 4K.")
    assert "It is 4 kelvin." in model.requests[0].text
    assert "extension:lab: Use SI." in model.requests[0].text
    assert "extension:lab: Hi." in [notice.text for notice in live.seen(Notice)]


async def test_a_turn_end_hook_sends_the_model_back_to_work(clio, live, model):
    code = """
    extension.turn_end(lambda t, _: None if "tested" in t.text else RequestContinuation("Test."))
    """
    install(clio, code, hooks=hooks("turn_end"), access=["assistant-text"])
    model.script(say("Done."), say("Done and tested."))
    assert (await live.ask("Go.")).text == "Done and tested."
    assert "extension:lab: Test." in model.requests[1].text


async def test_an_after_tool_hook_annotates_protects_and_locks(clio, live, model):
    code = """
    @extension.after_tool
    def after(call, ctx):
        if call.tool == "write":
            return [AnnotateToolResult("Archived."), ProtectPath("final", "It is final.")]
        return LockTools() if call.tool == "ls" else None
    """
    install(clio, code, hooks=hooks("after_tool"))
    write = call("write", path="final/a", content="x")
    steps = write, call("write", path="final/b", content="x"), call("bash", command="rm -r final")
    model.script(*steps, call("ls"), call("read", path="final/a"), say("."), call("ls"), say("."))
    await live.ask("Go.")
    await live.ask("Again.")
    expected = ["Archived.", "It is final.", "It is final.", "final", "Tools are locked", "final"]
    assert [word in text for word, text in zip(expected, model.results, strict=True)] == [True] * 6


async def test_observations_come_in_order_with_their_fields(clio, live, model):
    events = [
        "session_open",
        "turn_start",
        "tool_end",
        "safety_blocked",
        "turn_end",
        "session_close",
    ]
    code = f"""
    def note(e, ctx):
        seen = [e.event, e.reason or e.outcome or e.tool, e.usage and e.usage.output_tokens]
        ctx.store.set("seen", [*ctx.store.get("seen", []), seen])
    for name in {events}:
        extension.on(name)(note)
    """
    install(clio, code, events=events, state={"store": True})
    model.script(call("ls"), call("read", path=".env"), say("Done."), fail(400))
    await live.ask("Go.")
    await live.ask("Again.")
    await live.request(CloseSession(live.session.id))
    path = clio.state / "extensions/lab/store.json"
    with trio.fail_after(60):
        while not path.exists() or "session_close" not in path.read_text():  # noqa: ASYNC110
            await trio.sleep(0.02)
    assert json.loads(path.read_text())["entries"]["seen"]["value"] == [
        ["session_open", "startup", None],
        ["turn_start", None, None],
        ["tool_end", "ok", None],
        ["safety_blocked", "read", None],
        ["tool_end", "blocked", None],
        ["turn_end", "completed", 30],
        ["turn_start", None, None],
        ["turn_end", "error", None],
        ["session_close", "exit", None],
    ]


async def test_a_timer_and_a_watch_update_the_status_line(clio, live, monkeypatch):
    monkeypatch.setattr("clio_coder.extension_host.manifest_rules.TICK_MILLISECONDS", [1000])
    code = """
    extension.on("tick")(lambda e, _: Output("", status=Status(f"tick {e.interval_ms}")))
    extension.on("fs_changed")(lambda e, _: Output("", status=Status(" ".join(e.paths))))
    """
    install(clio, code, events=[{"tick": "1s"}, "fs_changed"], watch=["**/*.csv"], ui=["status"])
    await live.open(attended=True)
    await live.until(ViewShown, lambda shown: shown.view.body.text == "tick 1000")
    clio.write("notes.txt", "x")
    clio.write("runs/a.csv", "x")
    await live.until(ViewShown, lambda shown: shown.view.body.text == "runs/a.csv")


async def test_session_state_is_resumed_and_deleted_with_its_session(clio, live):
    code = """
    @extension.command("count")
    def count(text, ctx):
        ctx.state.set("n", ctx.state.get("n", 0) + 1)
        return str(ctx.state.get("n"))
    """
    install(clio, code, commands=commands("count"), state={"session": True})
    first = await live.open()
    await live.call("ls")
    await live.command("/ext:lab:count")
    await live.bus.request(CloseSession(first.id))
    await live.open(resume=first.id)
    assert (await live.command("/ext:lab:count")).text == "2"
    await live.open()
    assert (await live.command("/ext:lab:count")).text == "1"
    await live.request(CloseSession(first.id))
    await live.request(DeleteSession(first.id))
    with trio.fail_after(60):
        while (clio.state / f"extensions/lab/sessions/{first.id}.json").exists():  # noqa: ASYNC110
            await trio.sleep(0.02)


WAITERS = {
    "main.py": """
    @extension.command("wait")
    def wait(text, ctx):
        ctx.store.set("step", "waiting")
        ctx.cancelled.wait()
        ctx.store.set("step", "cancelled")
        return ""
    """,
    "main.mjs": """
    export default (api) => api.handle("wait", async (_, ctx) => {
      const aborted = new Promise((done) => ctx.signal.addEventListener("abort", done));
      await ctx.store.set("step", "waiting");
      await aborted;
      await ctx.store.set("step", "cancelled");
      return { text: "" };
    });
    """,
}


@pytest.mark.parametrize("entrypoint", WAITERS)
async def test_cancellation_crosses_the_pipe(clio, live, entrypoint, monkeypatch):
    need_node()
    monkeypatch.setattr("clio_coder.extension_host.channel.CANCEL_GRACE_SECONDS", 60)
    declared = {"commands": commands("wait"), "state": {"store": True}}
    install(clio, WAITERS[entrypoint], entrypoint=entrypoint, **declared)

    async def reached(step):
        path = clio.state / "extensions/lab/store.json"
        with trio.fail_after(60):
            while not (path.exists() and step in path.read_text()):  # noqa: ASYNC110
                await trio.sleep(0.02)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(live.command, "/ext:lab:wait")
        await reached("waiting")
        nursery.cancel_scope.cancel()
    await reached("cancelled")


async def test_code_that_ignores_cancellation_is_ended(clio, live):
    slow = [{"name": "spin", "description": "d", "timeoutMs": 100}]
    install(clio, "extension.command('spin')(lambda *_: time.sleep(600))", commands=slow)
    with pytest.raises(UserError, match="no answer"):
        await live.command("/ext:lab:spin")
    with trio.fail_after(60):
        while running_extensions(clio):  # noqa: ASYNC110
            await trio.sleep(0.05)


async def test_a_flood_of_messages_ends_the_process_and_not_the_session(clio, live, monkeypatch):
    monkeypatch.setattr("clio_coder.extension_host.channel.MAX_TABLE_USES", 100)
    code = "extension.command('flood')(lambda _, ctx: [ctx.state.keys() for _ in range(10**9)])"
    install(clio, code, commands=commands("flood"), state={"session": True})
    with pytest.raises(UserError, match="more than 100 times"):
        await live.command("/ext:lab:flood")
    assert (await live.call("ls")).status == "done"


async def test_a_tool_is_reached_on_demand_unless_it_is_promoted(clio, live, model):
    code = """
    async def answer(arguments, ctx):
        return "measured"
    for name in ("near", "far"):
        extension.tool(name)(answer)
    """
    tools = [{"name": n, "description": "d", "inputSchema": NO_INPUT} for n in ("near", "far")]
    install(clio, code, tools=tools, promote=["near"])
    model.script(call("extension_lab__far"), call("extension_lab__near", extra=1), say("."))
    await live.ask("Go.")
    offered = [tool["function"]["name"] for tool in model.requests[0].body["tools"]]
    assert [name for name in offered if name.startswith("extension")] == ["extension_lab__near"]
    assert model.results[0] == "measured"
    assert "Wrong arguments" in model.results[1]


async def test_a_required_tool_is_forced_if_it_is_offered_and_else_asked_for(clio, live, model):
    code = "extension.turn_start(lambda turn, _: RequireTool(turn.text))"
    install(clio, code, hooks=hooks("turn_start"), access=["prompt"])
    model.script(call("ls"), say("."), say("."))
    await live.ask("ls")
    await live.ask("web_fetch")
    forced = [request.body.get("tool_choice") for request in model.requests]
    assert forced == [{"type": "function", "function": {"name": "ls"}}, None, None]
    assert "extension:lab: Call the tool web_fetch next." in model.requests[2].text


async def test_a_command_tool_may_be_a_node_script(clio, live):
    need_node()
    script = "console.log(JSON.stringify([process.cwd(), process.argv[2]]))"
    tool = {"name": "run", "description": "d", "runtime": "node", "entrypoint": "tool.js"}
    top = {"capabilities": {"tools": [tool | {"inputSchema": NO_INPUT}]}}
    install(clio, entrypoint=None, files={"tool.js": script}, top=top)
    result = (await live.call("extension_lab__run")).result
    assert json.loads(result.text) == [str(clio.workspace), "{}"]


async def test_a_command_takes_over_the_prompt_of_its_plugin(clio, live):
    clio.write(
        "kit/plugin.json", json.dumps({"name": "kit", "version": "1.0.0", "extensions": KIT})
    )
    clio.write("kit/prompts/plan.md", "Make a plan.")
    clio("library", "install", "kit")

    async def plan():
        return await run_slash_command(live.bus, await live.current(), "/kit:plan")

    assert (await plan()).submit == "Make a plan."
    code = "import json\nextension.command('plan')(lambda _, ctx: json.dumps(ctx.plugin))"
    taking = [{"name": "plan", "description": "d", "replaces": "prompt"}]
    install(clio, code, commands=taking, top={"plugin": "kit"})
    await live.command("/reload extensions")
    assert json.loads((await plan()).text) == {"id": "kit", "prompts": ["kit:plan"]}
    need_node()
    code = """export default (api) => api.handle("plan", (_, { snapshot: { plugin } }) => {
      const has = ["plan", "kit:plan", "other:plan"].map((name) => plugin.prompts.includes(name));
      return { text: JSON.stringify([plugin.prompts, has]) };
    })"""
    install(clio, code, entrypoint="main.mjs", commands=taking, top={"plugin": "kit"})
    await live.command("/reload extensions")
    assert json.loads((await plan()).text) == [["kit:plan"], [False, True, False]]


async def test_a_command_tool_runs_contained_with_its_input_in_argv(clio, live):
    script = "import json, os, sys, time\nexec(json.loads(sys.argv[1])['code'])"
    schema = NO_INPUT | {"properties": {"code": {"type": "string"}}}
    tool = {"name": "run", "description": "d", "runtime": "python3", "entrypoint": "tool.py"}
    top = {"capabilities": {"tools": [tool | {"inputSchema": schema, "maxOutputBytes": 1000}]}}
    install(clio, entrypoint=None, files={"tool.py": script}, top=top)
    for code, is_error, text in (
        ("print(json.dumps(os.getcwd()))", False, f'"{clio.workspace}"'),
        ("print('plain words')", True, "not one JSON value"),
        ("sys.exit('It broke.')", True, "exit code 1. It broke."),
        ("print('1' * 2000)", True, "limit of 1,000 bytes"),
        (f"open('{clio.home}/escaped', 'w')", True, "Read-only file system"),
        ("#" * 70_000, True, "over 65,536 bytes"),
    ):
        result = (await live.call("extension_lab__run", code=code)).result
        assert (result.is_error, text in result.text) == (is_error, True), result.text


async def test_an_api_1_package_runs_unchanged(clio, live):
    need_node()
    code = """
    export default (api) => {
      api.on("session_open", () => ({ text: "", status: { text: `api ${api.apiVersion}` } }));
      api.handle("hi", (args) => ({
        text: `hi ${args}`, panel: { title: "T", sections: [{ kind: "text", text: "body" }] },
      }));
    };
    """
    declared = {"commands": commands("hi"), "events": ["session_open"], "ui": ["status", "panel"]}
    install(clio, code, entrypoint="main.mjs", api=1, **declared)
    response = await live.command("/ext:lab:hi there")
    assert (response.text, response.view.body) == ("hi there", views.Box((views.Label("body"),)))
    assert live.seen(ViewShown)[0].view.body.text == "api 1"


async def test_an_error_in_typescript_points_at_the_authors_line(clio, live):
    need_node(types=True)
    code = """import { type ExtensionApi } from "@iowarp/clio-coder/extensions";
export default (api: ExtensionApi) => api.handle("hi", () => { throw new RangeError("no"); });"""
    install(clio, code, entrypoint="main.mts", commands=commands("hi"))
    with pytest.raises(UserError, match=r"main\.mts:2: RangeError: no"):
        await live.command("/ext:lab:hi")


async def test_an_interview_that_the_user_opens_is_asked_under_yolo_too(clio, live):
    code = """
    step = InterviewStep("one", (Query("name", "Name?", "text"),))
    extension.command("ask")(lambda *_: Output("", interview=Interview("form", "Form", step)))
    extension.interview("form")(lambda given, _: given.answers["name"])
    """
    install(clio, code, commands=commands("ask"), ui=["interview"])
    clio.set(safety={"yoloAccepted": True})
    assert (await live.open(attended=True, autonomy="yolo")).autonomy == "yolo"

    async def answer():
        asked = await live.until(views.QuestionAsked)
        await live.request(views.AnswerQuestion(asked.question_id, {"name": ("Argon",)}))

    async with trio.open_nursery() as nursery:
        nursery.start_soon(answer)
        assert (await live.command("/ext:lab:ask")).text == "Argon"


async def test_the_model_gets_the_outcome_of_a_tools_interview(clio, live):
    code = """
    step = InterviewStep("gas", (Query("name", "Name?", "text", checkpoint="gas"),))
    extension.tool("ask")(lambda *_: ToolOutput("Asking.", interview=Interview("form", "F", step)))
    extension.interview("form")(lambda *_: "Saved.")
    """
    tools = [{"name": "ask", "description": "d", "inputSchema": NO_INPUT}]
    install(clio, code, tools=tools, ui=["interview"])
    await live.open(attended=True)

    async def answer():
        asked = await live.until(views.QuestionAsked)
        await live.request(views.AnswerQuestion(asked.question_id, {"name": ("Argon",)}))

    async with trio.open_nursery() as nursery:
        nursery.start_soon(answer)
        result = (await live.call("extension_lab__ask")).result
    answers = {"gas": {"name": "Argon"}}
    assert json.loads(result.text) == {"interview": "done", "answers": answers, "text": "Saved."}
    await live.open()
    result = (await live.call("extension_lab__ask")).result
    assert (result.is_error, json.loads(result.text)["reason"]) == (True, "headless")


@pytest.mark.parametrize(("later", "is_kept"), [("None", True), ("PinContext('')", False)])
async def test_a_pinned_text_outlasts_compaction_until_cleared(clio, live, model, later, is_kept):
    code = f"extension.turn_start(lambda t, _: PinContext('4 K') if t.text == 'Go.' else {later})"
    install(clio, code, hooks=hooks("turn_start"), access=["prompt"])
    model.script(say("One."), say("Two."), say("A summary."), say("Three."))
    await live.ask("Go.")
    await live.ask("More.")
    await live.command("/compact")
    await trio.testing.wait_all_tasks_blocked()
    await live.ask("Last.")
    assert "A summary." in model.requests[-1].text
    assert model.requests[-1].text.count("extension:lab: 4 K") == is_kept


async def test_muting_clears_an_extensions_views_and_keeps_them_away(clio, live):
    code = "extension.command('hi')(lambda text, _: Output(text, status=Status(text)))"
    install(clio, code, commands=commands("hi"), ui=["status"])
    await live.command("/ext:lab:hi one")
    await live.command("/extensions mute lab")
    await live.command("/ext:lab:hi two")
    assert [shown.view.body.text for shown in live.seen(ViewShown)] == ["one"]
    assert [cleared.view_id for cleared in live.seen(ViewCleared)] == ["status"]


async def test_an_observer_hears_of_a_card_and_its_answer(clio, live, model):
    code = """
    for name in ("permission_requested", "permission_resolved"):
        extension.on(name)(lambda e, _: Output("", toast=Toast(f"{e.tool} {e.decision}")))
    """
    install(clio, code, events=["permission_requested", "permission_resolved"], ui=["toast"])
    model.script(call("write", path=".clio-coder/settings.yaml", content=""), say("."))
    await live.open(attended=True)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(live.ask, "Go.")
        asked = await live.until(views.QuestionAsked)
        field = asked.question.fields[0]
        denial = {field.id: (field.options[-1].value,)}
        await live.request(views.AnswerQuestion(asked.question_id, denial))
    await live.until(ViewShown, lambda shown: shown.view.body.text == "write denied")
    assert live.seen(ViewShown)[0].view.body.text == "write None"


async def test_a_commands_text_and_its_answer_have_limits(clio, live):
    code = "extension.command('hi')(lambda *_: {'text': '', 'more': 'x' * 300_000})"
    install(clio, code, commands=commands("hi"))
    for text, said in (("x" * 16_385, "at most 16,384 bytes"), ("x", "limit of 262,144 bytes")):
        with pytest.raises(UserError, match=said):
            await live.command(f"/ext:lab:hi {text}")
