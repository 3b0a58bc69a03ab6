import pytest

from clio_coder.builtin_plugins.workers.agents import find_agent
from clio_coder.builtin_plugins.workers.contract import FleetLimits, FleetPermissions
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.settings import CheckTrust, GrantTrust
from harness import call, say

AUDITOR = (
    "---\ndescription: Checks units\ntools: Read, Grep\nreadOnly: true\ncolor: red\n---\n"
    "Mind the kelvins.\n"
)


def save(clio, content, name="auditor.md"):
    (clio.config / "agents").mkdir(exist_ok=True)
    data = content.encode() if isinstance(content, str) else content
    (clio.config / "agents" / name).write_bytes(data)


def test_run_gives_a_task_to_the_users_own_agent(clio, model):
    save(clio, AUDITOR)
    model.script(
        call("dispatch", task="Check it.", agent="auditor"), say("Fine."), say("All fine.")
    )

    assert clio("run", "/run auditor Check it.").stdout == "All fine.\n"

    main, worker, _ = model.requests
    assert "auditor: Checks units" in main.text
    assert "dispatch" in str(main.body["tool_choice"])
    assert "Mind the kelvins." in worker.text
    assert "This run is read-only" in worker.text
    assert {tool["function"]["name"] for tool in worker.body["tools"]} == {"read", "grep"}


@pytest.mark.parametrize(
    "content",
    [
        *(AUDITOR.replace("\n", ending) for ending in ("\r\n", "\r")),
        f"\n\n{AUDITOR}",
        *map(AUDITOR.encode, ("utf-8-sig", "utf-16")),
    ],
)
async def test_an_agent_reads_the_same_however_it_was_saved(clio, live, content):
    save(clio, AUDITOR)
    save(clio, content, "Other.MD")
    assert find_agent(await live.open(), "other") == find_agent(live.session, "auditor")


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("---\nreadOnly: true\n", "no closing line"),
        ("---\n\nreadOnly: maybe\n---\n", "auditor.md:3: readOnly"),
        ("---\nread_only: true\n---\n", "auditor.md:2: read_only"),
        ("\n", "is empty"),
        ("x" * 70_000, "larger than"),
    ],
    ids=range(5),
)
async def test_a_broken_agent_is_refused_with_its_line(clio, live, content, problem):
    save(clio, content)
    with pytest.raises(UserError, match=problem):
        find_agent(await live.open(), "auditor")


async def test_the_call_beats_the_profile_which_beats_the_file_and_the_default(
    clio, live, model, new_model
):
    other = new_model("other")
    model.otherwise = other.otherwise = say("Done.")
    for name in ("filed", "profiled"):
        save(clio, "---\ntarget: other\nmodel: from-file\n---\n", f"{name}.md")
    clio.set(
        targets=[clio.target(model), clio.target(other)],
        fleet={
            "default": {"target": "other"},
            "profiles": {"cheap": {"target": "other", "model": "from-profile"}},
            "agentProfiles": {"profiled": "cheap", "reviewer": "gone"},
        },
    )
    for options in ({}, {"agent": "filed"}, {"agent": "profiled"}):
        await live.call("dispatch", task="x", read_only=True, **options)
    await live.call("dispatch", task="x", read_only=True, agent="profiled", model="scripted/mine")

    assert [seen.body["model"] for seen in other.requests] == ["other", "from-file", "from-profile"]
    assert [seen.body["model"] for seen in model.requests] == ["mine"]
    assert "profile gone" in (await live.call("dispatch", task="x", agent="reviewer")).result.text


async def test_a_project_can_only_tighten_the_limits(clio, live):
    clio.set(fleet={"permissions": {"mode": "deny"}})
    clio.write(
        ".clio-coder/settings.yaml",
        "fleet:\n  limits: {toolCallsPerRun: 9000, internalRunTimeoutMs: 5}\n"
        "  permissions: {mode: judge}\n",
    )
    trust = await live.request(CheckTrust(clio.workspace, "settings"))
    await live.request(GrantTrust(clio.workspace, "settings", trust.digest))
    settings = (await live.open()).settings
    assert settings.of(FleetLimits) == FleetLimits(300, 5)
    assert settings.of(FleetPermissions).mode == "deny"
