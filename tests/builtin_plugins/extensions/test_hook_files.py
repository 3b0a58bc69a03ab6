import json
import re

import pytest

from clio_coder.schemas.sessions import Notice
from clio_coder.schemas.settings import CheckTrust, GrantTrust
from harness import say
from harness.extensions import install

NO_WRITES = (
    "- {id: one, on: before_tool, tools: [write], kind: prompt, severity: hard-block, message: %s}"
)
NOTE = "- {id: one, on: after_tool, kind: prompt, message: %s}"


def command_hook(clio, script, **more):
    hook = {"on": "before_tool", "kind": "command", "timeoutMs": 5000, "argv": ["sh", "-c", script]}
    (clio.config / "hooks.yaml").write_text(json.dumps({"hooks": [hook | more]}))


async def write(live):
    return await live.call("write", path="a.txt", content="x")


async def trust_hooks(clio, live):
    trust = await live.request(CheckTrust(clio.workspace, "hooks"))
    await live.request(GrantTrust(clio.workspace, "hooks", trust.digest))
    return (await live.command("/reload extensions")).text


async def test_a_later_file_overrides_by_id_and_a_projects_only_once_trusted(clio, live):
    async def note():
        return re.findall(r"hook:one: (\w+)", (await write(live)).result.text)

    install(clio, entrypoint=None, files={"hooks.yaml": NOTE % "package"})
    assert await note() == ["package"]
    (clio.config / "hooks.yaml").write_text(NOTE % "user")
    clio.write(".clio-coder/hooks.yaml", NOTE % "project")
    assert "config trust hooks" in (await live.command("/reload extensions")).text
    assert await note() == ["user"]
    await trust_hooks(clio, live)
    assert await note() == ["project"]
    clio.write(".clio-coder/hooks.local.yaml", NOTE % "local")
    await trust_hooks(clio, live)
    assert await note() == ["local"]


async def test_a_project_cannot_switch_off_the_users_guard(clio, live):
    (clio.config / "hooks.yaml").write_text(NO_WRITES % "From the user.")
    clio.write(".clio-coder/hooks.yaml", NO_WRITES % "Off., enabled: false")
    assert "a project can't replace it" in await trust_hooks(clio, live)
    message = await write(live)
    assert (message.rule, "From the user." in message.result.text) == ("hook:one", True)


async def test_a_bad_entry_is_reported_and_the_others_work(clio, live, model):
    (clio.config / "hooks.yaml").write_text(
        "- {on: turn_start, kind: prompt, mesage: x}\n"
        "- {on: turn_start, kind: effect, effect: {kind: block_tool, reason: r}}\n"
        "- {on: turn_start, kind: prompt, message: Switched off., enabled: false}\n"
        "- {on: turn_start, kind: effect, effect: {kind: inject_reminder, message: Use SI.}}\n"
    )
    model.script(say("Yes."))
    await live.ask("Go.")
    notices = "\n".join(notice.text for notice in live.seen(Notice))
    assert "hooks.yaml:1: [0].mesage: unknown key. Did you mean message?" in notices
    assert "hooks.yaml:2: [1].effect: The effect block_tool is not allowed" in notices
    assert "Use SI." in model.requests[0].text
    assert "Switched off." not in model.requests[0].text


async def test_a_command_runs_contained_and_annotates_the_result(clio, live):
    command_hook(clio, f"cat; touch {clio.home}/escaped", on="after_tool")
    text = (await write(live)).result.text
    assert '"tool":"write"' in text
    assert "Read-only file system" in text
    assert not (clio.home / "escaped").exists()


async def test_a_packages_command_is_not_told_the_event(clio, live):
    hooks = (
        "- {on: after_tool, kind: command, timeoutMs: 5000, argv: [sh, -c, 'echo got $(wc -c)']}"
    )
    install(clio, entrypoint=None, files={"hooks.yaml": hooks})
    assert "got 0" in (await write(live)).result.text


@pytest.mark.parametrize(
    ("script", "more", "rule"),
    [
        ("true", {}, ""),
        ("echo No.; exit 1", {}, "hook:hooks.yaml:1"),
        ("sleep 600", {"timeoutMs": 100}, "guard-failed"),
        ("", {"argv": ["no-such-program"]}, "guard-failed"),
        ("true", {"cwd": ".."}, "guard-failed"),
    ],
)
async def test_a_command_as_guard_lets_through_only_what_it_passes(clio, live, script, more, rule):
    command_hook(clio, script, **{"as": "guard"}, **more)
    assert (await write(live)).rule == rule


async def test_one_package_cannot_switch_off_the_hook_of_another(clio, live):
    install(clio, name="first", entrypoint=None, files={"hooks.yaml": NO_WRITES % "No."})
    off = NO_WRITES % "Off., enabled: false"
    install(clio, name="second", entrypoint=None, files={"hooks.yaml": off})
    assert (await write(live)).rule == "hook:one"


async def test_a_packages_guard_refuses_when_its_file_is_gone(clio, live):
    folder = install(clio, entrypoint=None, files={"hooks.yaml": NO_WRITES % "No."})
    (folder / "hooks.yaml").unlink()
    assert (await write(live)).rule == "guard-failed"
    assert (await live.call("ls")).status == "done"


async def test_a_protected_path_is_safe_from_commands_that_name_it(clio, live):
    (clio.config / "hooks.yaml").write_text(
        "- {on: before_tool, kind: effect, effect: {kind: protect_path, path: raw, reason: No.}}"
    )
    data = clio.write("raw/a.csv", "1")
    clio.write("b.csv", "2")
    for command in (
        *("echo 2 > raw/a.csv", "echo 2 >> raw/a.csv", "cd raw && echo 2 > new.csv", "rm -r raw"),
        *("cp b.csv raw/", "mv raw old", "sed -i s/1/2/ raw/a.csv", "echo 2 | tee -a raw/*.csv"),
    ):
        assert (await live.call("bash", command=command)).rule == "hook:hooks.yaml:1", command
    assert (list(data.parent.iterdir()), data.read_text()) == ([data], "1")
    assert (await live.call("bash", command="cp raw/a.csv . && ls raw > list")).status == "done"


async def test_a_file_of_too_many_hooks_is_refused_whole(clio, live):
    (clio.config / "hooks.yaml").write_text(f"{NOTE % 'x'}\n" * 65)
    said = (await live.command("/reload extensions")).text
    assert "0 hooks" in said
    assert "at most 64 hooks" in said


async def test_an_empty_mapping_of_hooks_is_no_mistake(clio, live):
    (clio.config / "hooks.yaml").write_text("hooks: {}\n")
    said = (await live.command("/reload extensions")).text
    assert said == "Loaded 0 extensions and 0 hooks from files."
