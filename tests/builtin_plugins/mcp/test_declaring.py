import json
from pathlib import Path

import msgspec
import pytest

from clio_coder.builtin_plugins.common.console import response_text
from clio_coder.builtin_plugins.mcp.contract import Source
from clio_coder.builtin_plugins.mcp.declarations import YamlFile, read_sources
from clio_coder.schemas.sessions import Notice
from clio_coder.schemas.tools import ToolStarted
from harness import mcp_server
from harness.command import REPOSITORY
from harness.mcp import declare, moody, started

SERVER = Path(mcp_server.__file__).read_text()


def in_project(clio, **more):
    clio.write("server.py", SERVER)
    entry = moody(clio, script="server.py", **more)
    clio.write(".mcp.json", json.dumps({"mcpServers": {"lab": entry}}))


def states(clio):
    return {
        s["id"]: s["trust"] for s in json.loads(clio("mcp", "list", "--json").stdout)["servers"]
    }


def test_a_projects_server_is_inert_until_trusted_and_an_edit_voids_that(clio):
    in_project(clio)
    assert "clio-coder mcp trust lab" in clio("mcp", "test", "lab", code=1).stderr
    assert not started(clio)
    assert "pinned file server.py" in clio("mcp", "trust", "lab").stdout
    assert "mcp_lab__echo" in clio("mcp", "test", "lab").stdout
    in_project(clio, env={"MODE": "other"})
    assert states(clio) == {"lab": "changed"}
    in_project(clio)
    assert states(clio) == {"lab": "trusted"}
    clio("mcp", "untrust", "lab")
    assert states(clio) == {"lab": "untrusted"}


async def test_a_script_edited_during_a_session_does_not_start(live, clio):
    in_project(clio)
    clio("mcp", "trust", "lab", "--action-class", "read")
    await live.open()
    clio.write("server.py", SERVER + "# edited\n")
    assert "changed since approval" in (await live.call("mcp_lab__echo")).result.text
    assert not started(clio)

    clio("mcp", "trust", "lab", "--action-class", "read")
    await live.command("/mcp reload")
    assert "running" in response_text(await live.command("/mcp start lab"))
    assert (await live.call("mcp_lab__echo", text="hi")).result.text == "echo got hi"


async def test_a_project_can_raise_a_class_but_never_lower_one(live, clio):
    in_project(clio, toolActionClasses={"echo": "read", "wipe": "destructive"})
    clio("mcp", "trust", "lab", "--action-class", "execute")
    for tool in ("echo", "wipe"):
        await live.call(f"mcp_lab__{tool}")
    assert [e.footprint.action for e in live.seen(ToolStarted)] == ["execute", "destructive"]


async def test_a_project_cannot_take_the_id_of_the_users_server(live, clio):
    in_project(clio)
    declare(clio, lab=moody(clio, actionClass="read"))
    assert (await live.call("mcp_lab__echo", text="hi")).result.text == "echo got hi"
    await live.until(Notice, lambda notice: "already declared" in notice.text)


def test_a_plugin_packages_server_needs_trust_too(clio):
    entry = moody(clio, script="${pluginRoot}/server.py")
    clio.write("kit/plugin.json", '{"name": "kit", "version": "1.0.0"}')
    clio.write("kit/server.py", SERVER)
    clio.write("kit/mcp.json", json.dumps({"mcpServers": {"lab": entry}}))
    clio("library", "install", "kit")
    assert "not yet trusted" in clio("doctor", code=None).stdout
    clio("mcp", "trust", "lab")
    assert "8 tools" in clio("mcp", "test", "lab").stdout


@pytest.mark.parametrize(
    ("entry", "problem"),
    [
        ("{id: Lab, command: x}", "servers[1].id"),
        ("{id: a__b, command: x}", "can't hold __"),
        ("{id: a, command: bash}", "can't be a shell"),
        ("{id: a, command: npx server}", "must be one word"),
        ("{id: a}", "either a command or a url"),
        ("{id: a, comand: x}", "unknown key"),
        ("{id: a, command: x, timeoutMs: 900001}", "timeoutMs"),
        ("{id: a, command: x, actionClass: read}", "is the user's to choose"),
        ("{id: a, command: x, network: true}", "is the user's to choose"),
        ("just words", "servers[1]"),
    ],
)
def test_a_bad_entry_is_named_and_the_others_stand(tmp_path, entry, problem):
    path = tmp_path / "mcp.yaml"
    path.write_text(f"version: 1\nservers:\n- {{id: good, command: x}}\n- {entry}\n")
    servers, (found,) = read_sources([Source("project", path)], tmp_path)
    assert list(servers) == ["good"]
    assert found.startswith(f"{path}:4: ")
    assert problem in found


@pytest.mark.parametrize(
    ("name", "text", "problem"),
    [
        ("mcp.yaml", "version: 2", "Upgrade it"),
        ("mcp.yaml", "- x", "must be a mapping"),
        ("mcp.json", '{"servers": {}}', "no key mcpServers"),
        ("mcp.yaml", f"servers: {[0] * 33}", "more than 32 servers"),
        ("mcp.json", '{"mcpServers": {"a": {"type": "sse", "url": "x"}}}', "sse is not supported"),
    ],
)
def test_a_file_that_cannot_be_used_says_why(tmp_path, name, text, problem):
    (tmp_path / name).write_text(text)
    servers, (found,) = read_sources([Source("user", tmp_path / name)], tmp_path)
    assert not servers
    assert problem in found


def test_the_published_schema_is_that_of_the_format():
    published = json.loads((REPOSITORY / "schemas/json/mcp.schema.json").read_text())
    del published["$schema"]
    assert published == json.loads(msgspec.json.encode(msgspec.json.schema(YamlFile)))
