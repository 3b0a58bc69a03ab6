"""No key of a command's JSON goes or changes its type. See `test_surface.py` on adding one."""

import json
import shlex

from clio_coder.schemas.errors import UserError
from harness import Reply, call, fail, say
from harness.extensions import commands, write_package
from harness.judging import allow
from harness.promises import PROMISES, assert_kept, lay_out, printed

TYPES = {str: "text", bool: "bool", int: "number", float: "number", list: "list", dict: "object"}
MACHINE_BOUND = {"tools list": (".tools[].path=", ".tools[].version=")}
"""What is null unless the machine has some program."""
OF_RECORDS = """
arena list
arena show m
arena show m --reveal
arena standings
arena vote m B --replace
arena apply m A
config inspect
config trust
config trust settings
configure --list
paths
plugins
research list
research status
research report
safety explain 'rm -r build'
session list
tools list
"""
OF_PLUGINS = """
rewind list
extensions list --all
extensions discover ../../sources
extensions validate ../../sources/new
extensions install ../../sources/new --yes
extensions run lab count
extensions config new
extensions disable new
extensions enable new
extensions remove new
library list
mcp list
mcp test lab
verifiers discover
verifiers inspect
verifiers validate
verifiers dry-run numbers
worktrees list
doctor
models
targets --probe
safety eval --limit 1
"""
SAME_AS_ANOTHER = {
    *("arena", "config", "extensions", "library", "mcp", "research", "session", "verifiers"),
    *("worktrees", "targets add", "arena run", "research start", "research resume"),
    "research stop",
}


def shape(value, path=""):
    """Yield the path of each key, and again with the type of its value unless that is null."""
    if value is not None:
        yield f"{path}={TYPES[type(value)]}"
    if isinstance(value, dict):
        for key, child in value.items():
            yield f"{path}.{key}"
            yield from shape(child, f"{path}.{key}")
    elif isinstance(value, list):
        for child in value:
            yield from shape(child, f"{path}[]")


def outputs(clio, lines):
    for line in lines.strip().splitlines():
        keys = shape(json.loads(printed(clio, *shlex.split(line), "--json")))
        yield line, [key for key in keys if not key.startswith(MACHINE_BOUND.get(line, ()))]


def by_type(owner, lines):
    return [(f"{owner} {one['type']}", shape(one)) for one in map(json.loads, lines.splitlines())]


def test_the_json_about_sessions_settings_campaigns_and_matches(clio, as_user):
    lay_out(clio, "stored-0.1.json")
    clio.write("n.txt", "9\n")
    clio.commit()
    export = printed(clio, "session", "export", "20261225-134605", "--json")
    assert_kept("json-records.txt", [*outputs(clio, OF_RECORDS), *by_type("export", export)])


def test_the_json_about_extensions_servers_checks_and_models(clio, model, as_user):
    lay_out(clio, "stored-0.1-plugins.json")
    write_package(clio, "extension.command('hi')(print)", name="new", commands=commands("hi"))
    model.otherwise = allow()
    assert_kept("json-plugins.txt", outputs(clio, OF_PLUGINS))


def test_the_events_of_a_run(clio, model, as_user, monkeypatch):
    monkeypatch.setattr("sys.stdin", None)
    first = Reply("Looking.", call("read", path=".env").calls + call("ls").calls, "Hm.")
    tasks = call("gateway", op="call", capability="tasks", args={"steps": []})
    found = []
    for form in ("--json", "--json-events=terminal", "--output-format=json"):
        model.script(fail(500), first, tasks, say("Done."), fail(400))
        found += by_type(form, printed(clio, "run", form, "Look."))
        found += by_type(form, printed(clio, "run", form, "Fail.", ignoring=UserError))
    assert_kept("json-run.txt", found)


def test_every_command_with_json_output_is_held_to_it():
    lines = [line.partition(":") for line in (PROMISES / "surface.txt").read_text().splitlines()]
    with_json = {owner.removeprefix("command ") for owner, _, flags in lines if "--json" in flags}
    held = [*f"{OF_RECORDS}{OF_PLUGINS}".splitlines(), *SAME_AS_ANOTHER, "run", "session export"]
    for command in with_json:
        words = command.replace("ext ", "extensions ").split()
        assert command == "ext" or any(line.split()[: len(words)] == words for line in held), (
            command
        )
