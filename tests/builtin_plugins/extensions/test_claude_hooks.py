import json

import pytest

from clio_coder.schemas.sessions import Notice
from harness import call, say

NO_RAW = """grep -q '"file_path": "/.*/raw/' && { echo "raw/ is closed." >&2; exit 2; }; true"""


def decision(word):
    answer = {
        "hookSpecificOutput": {"permissionDecision": word, "permissionDecisionReason": "Why."}
    }
    return f"echo '{json.dumps(answer)}'"


def declare(clio, event, command, matcher="", is_trusted=True, **entry):
    hooks = {
        event: [{"matcher": matcher, "hooks": [{"type": "command", "command": command, **entry}]}]
    }
    clio.write(".claude/settings.json", "\ufeff" + json.dumps({"hooks": hooks}))
    digest = json.loads(clio("config", "trust", "hooks", "--json").stdout)["digest"]
    if is_trusted:
        clio("config", "trust", "hooks", "--hash", digest)
    return hooks


async def test_a_blocking_hook_refuses_once_trusted_and_permissions_do_not_undo_that(clio, live):
    declare(clio, "PreToolUse", NO_RAW, "Edit|Write", is_trusted=False)
    assert (await live.call("write", path="raw/a", content="x")).status == "done"
    assert "config trust hooks" in live.seen(Notice)[0].text
    hooks = declare(clio, "PreToolUse", NO_RAW, "Edit|Write")
    clio.write(".claude/settings.json", json.dumps({"permissions": {"allow": []}, "hooks": hooks}))
    assert json.loads(clio("config", "trust", "hooks", "--json").stdout)["verdict"] == "trusted"
    await live.command("/reload extensions")
    edits = [{"oldText": "x", "newText": "y"}]
    assert "raw/ is closed." in (await live.call("edit", path="raw/a", edits=edits)).result.text
    assert (await live.call("write", path="b", content="x")).status == "done"
    assert (await live.call("read", path="raw/a")).status == "done"


@pytest.mark.parametrize(
    ("command", "status"),
    [
        (decision("deny"), "blocked"),
        (decision("ask"), "blocked"),
        ("no-such-guard", "blocked"),
        ("exit 1", "done"),
        ("touch ~/out", "done"),
    ],
)
async def test_what_a_hook_says_of_a_call(clio, live, command, status):
    declare(clio, "PreToolUse", command, "Bash", **{"if": "Bash(echo *)"})
    assert (await live.call("bash", command="true")).status == "done"
    assert (await live.call("bash", command="true && echo hi")).status == status
    assert not (clio.home / "out").exists()


async def test_a_hook_cannot_allow(clio, live):
    declare(clio, "PreToolUse", decision("allow"))
    assert (await live.call("bash", command="touch ~/a", unsandboxed=True)).status == "blocked"


@pytest.mark.parametrize(
    ("event", "command"),
    [
        ("SessionStart", "echo HEARD"),
        ("UserPromptSubmit", "echo HEARD"),
        ("PostToolUse", "echo HEARD >&2; exit 2"),
        ("Stop", """grep -q 'active": true' || { echo HEARD >&2; exit 2; }"""),
    ],
)
async def test_the_other_events_reach_the_model_once(clio, live, model, event, command):
    declare(clio, event, command)
    model.script(call("ls"))
    model.otherwise = say("Done.")
    await live.ask("Look")
    assert model.requests[-1].text.count("HEARD") == 1


async def test_an_event_that_we_lack_is_named_and_plain_settings_need_no_trust(clio, live):
    clio.write(".claude/settings.json", '{"permissions": {}, "hooks": {}}')
    assert json.loads(clio("config", "trust", "hooks", "--json").stdout)["verdict"] == "absent"
    declare(clio, "PreCompact", "true")
    await live.call("ls")
    assert "don't run here: PreCompact" in live.seen(Notice)[0].text
