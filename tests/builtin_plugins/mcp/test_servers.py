import json

import pytest
import trio

from clio_coder.builtin_plugins.common.console import response_text
from clio_coder.schemas.addons import AddServers
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sessions import CloseSession, Notice
from clio_coder.schemas.tools import ListTools, ToolStarted
from harness import call, mcp_server, say, wait_until
from harness.mcp import declare, is_alive, moody, started


def reader(clio, mood="plain", **more):
    declare(clio, lab=moody(clio, mood, actionClass="read", **more))


async def tool_names(live):
    toolset = await live.request(ListTools(await live.current()))
    return [name for name in toolset.on_demand if name.startswith("mcp_")]


async def test_a_server_starts_when_needed_and_its_tools_are_then_known_unstarted(
    live, clio, model
):
    reader(clio)
    model.script(say("Hello."))
    await live.ask("Hello.")
    assert "MCP servers, whose tools gateway finds: lab." in model.requests[0].text
    assert not started(clio)
    found = await live.call("gateway", op="find", query="echo")
    assert found.result.text == "mcp_lab__echo(text): Does echo."
    await live.request(CloseSession(live.session.id))
    await trio.to_thread.run_sync(wait_until, lambda: not is_alive(started(clio)[0]))

    await live.open()
    assert "mcp_lab__wipe" in await tool_names(live)
    await live.call("gateway", op="find", query="echo")
    assert len(started(clio)) == 1


async def test_results_carry_text_images_structured_content_and_errors(live, clio):
    reader(clio)
    picture = (await live.call("mcp_lab__picture")).result
    assert [image.data for image in picture.images] == [mcp_server.PNG]
    assert "Left out: image/png" in picture.text
    assert (await live.call("mcp_lab__measure")).result.text == 'Measured.\n{"kelvin":293.1}'
    assert (await live.call("mcp_lab__fail")).result.is_error


async def test_a_server_gets_its_own_variables_and_none_of_the_users_secrets(
    live, clio, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-not-for-servers")
    monkeypatch.setenv("WANTED", "fast")
    reader(clio, env={"MODE": "${WANTED}-${UNSET:-plain}-${UNSET:-{}}"})
    seen = json.loads((await live.call("mcp_lab__environment")).result.text)
    assert seen["mode"] == "fast-plain-{}"
    assert {"HOME", "PATH"} <= set(seen["names"])
    assert not {"OPENAI_API_KEY", "WANTED"} & set(seen["names"])


async def test_a_servers_own_hint_never_lowers_its_class(live, clio):
    declare(clio, lab=moody(clio))
    assert (await live.call("mcp_lab__wipe")).status == "blocked"
    assert live.seen(ToolStarted)[0].footprint.action == "unknown"


@pytest.mark.parametrize(
    ("mood", "limit", "starts", "said"),
    [
        ("mute", 1500, 1, ("no answer in 1.5 s", "Waiting for a database.")),
        ("crash", 60_000, 2, ("exited with 1", "No licence was found.")),
    ],
)
async def test_a_server_that_does_not_start_is_reported_once_with_its_output(
    live, clio, mood, limit, starts, said
):
    reader(clio, mood, timeoutMs=limit)
    for _ in range(2):
        assert "read(" in (await live.call("gateway", op="find", query="read")).result.text
    (notice,) = [notice for notice in live.seen(Notice) if "MCP" in notice.text]
    assert all(words in notice.text for words in said), notice.text
    assert [is_alive(pid) for pid in started(clio)] == [False] * starts
    assert said[1] in response_text(await live.command("/mcp"))


async def test_a_server_that_exits_at_the_version_probe_is_greeted_in_the_older_way(live, clio):
    reader(clio, "strict")
    assert (await live.call("mcp_lab__echo", text="hi")).result.text == "echo got hi"


async def test_a_running_servers_changed_tools_are_listed_again(live, clio):
    reader(clio, "changing")
    await live.call("mcp_lab__echo")
    assert (await live.call("mcp_lab__renamed", text="hi")).result.text == "renamed got hi"
    assert "mcp_lab__echo" not in await tool_names(live)
    assert len(started(clio)) == 1


async def test_an_endless_list_and_a_huge_message_are_cut_off(live, clio):
    reader(clio, "endless")
    assert "more than 16 MiB" in (await live.call("mcp_lab__echo", text="flood")).result.text
    assert "or 100 pages" in (await live.until(Notice, lambda n: "MCP" in n.text)).text


async def test_a_server_that_dies_in_a_call_says_why_and_starts_again(live, clio):
    reader(clio)
    result = (await live.call("mcp_lab__die")).result
    assert result.is_error
    assert "exited with 1" in result.text
    assert "The disk is on fire." in result.text
    assert (await live.call("mcp_lab__echo", text="hi")).result.text == "echo got hi"


async def test_a_call_that_hangs_times_out_or_is_stopped_and_the_server_goes_on(live, clio):
    reader(clio)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("clio_coder.builtin_plugins.mcp.connection.CALL_SECONDS", 0.2)
        assert "no answer in 0.2 s" in (await live.call("mcp_lab__hang")).result.text
    with trio.move_on_after(0.2):
        await live.call("mcp_lab__hang")
    assert (await live.call("mcp_lab__echo", text="hi")).result.text == "echo got hi"
    assert len(started(clio)) == 1


def test_no_server_outlives_a_kill(clio, model):
    reader(clio, "stubborn")
    model.script(call("mcp_lab__hang"))
    process = clio.start("run", "Go.")
    (pid,) = wait_until(lambda: started(clio))
    process.kill()
    wait_until(lambda: not is_alive(pid))


async def test_odd_tools_are_mended_or_dropped_with_a_notice(live, clio):
    reader(clio, "odd")
    await live.call("gateway", op="find")
    long, *others = (await tool_names(live))[len(mcp_server.PLAIN) :]
    assert others == [f"mcp_lab__{name}" for name in ("bare", "schemaless", "old", "linked")]
    assert len(long) == 64
    assert (await live.call(long, text="x")).result.text == f"{mcp_server.LONG_NAME} got x"
    assert (await live.call("mcp_lab__old", pair=[1])).result.text == "old got None"
    assert (await live.call("mcp_lab__linked", text="x")).result.text == "linked got x"
    (notice,) = [notice for notice in live.seen(Notice) if "MCP" in notice.text]
    assert all(words in notice.text for words in ("broken", "stringy", "no name"))


async def test_a_great_many_schemas_stay_out_of_requests(live, clio, model):
    reader(clio, "many")
    assert len(json.dumps(mcp_server.MANY)) > 240_000
    model.script(call("mcp_lab__tool199", text="x"), say("Done."), say("Again."))
    await live.ask("Go.")
    await live.open()
    await live.ask("Go.")
    assert "tool199 got x" in model.requests[1].text
    assert max(len(json.dumps(seen.body)) for seen in model.requests) < 10_000


async def test_an_editor_adds_servers_to_its_own_session_only(live, clio):
    session = await live.open()
    with pytest.raises(UserError, match="either a command or a url"):
        await live.request(AddServers(session, {"good": moody(clio), "bad": {}}))
    await live.request(AddServers(session, {"My Lab": moody(clio)}))
    await live.call("gateway", op="find")
    assert {name.partition("__")[0] for name in await tool_names(live)} == {"mcp_my-lab"}
    await live.open()
    assert not await tool_names(live)


async def test_a_server_is_contained_and_gets_more_only_by_name(live, clio):
    key, folder = clio.write("../.ssh/id_ed25519", "the key"), clio.write("../out/a", "").parent
    entry = moody(clio, actionClass="read")
    writing = entry | {"args": [mcp_server.__file__, str(folder)]}
    servers = {"plain": entry, "named": entry | {"secrets": ["~/.ssh"]}, "kept": writing}
    declare(
        clio, **servers, let=writing | {"writable": ["~/out"]}, free=writing | {"unsandboxed": True}
    )

    async def read(name):
        return (await live.call(f"mcp_{name}__echo", text=f"@{key}")).result.text

    assert await read("plain") == await read("let") == "echo got nothing"
    assert await read("named") == await read("free") == "echo got the key"
    assert "Read-only file system" in await read("kept")
