"""The promises of docs/architecture.md."""

import inspect
import re
import subprocess
import sys

import pytest

from clio_coder.builtin_plugins import NAMES
from clio_coder.kernel.command_line import build_parser, load_function
from clio_coder.kernel.main import BUILT_INS
from clio_coder.kernel.registry import Registry, import_plugins
from clio_coder.schemas import browser, hooks
from clio_coder.schemas.addons import AddServers, SwitchAddon
from clio_coder.schemas.agent import Prompt, Steer
from clio_coder.schemas.sessions import Record
from clio_coder.schemas.tools import AdmitCall, CallTool, ToolRequest
from clio_coder.schemas.views import Act, AnswerQuestion, RunSlashCommand
from harness import Live, call, say

FRONT_ENDS = {"headless", "terminal", "app", "acp"}
CORE = {
    "settings",
    "models",
    "providers",
    "sessions",
    "agent",
    "admission",
    "sandbox",
    "files",
    "bash",
}
SAFETY = {"policy", "judge", "approvals", "rewind"}
# Others stand on these.
SHARED = {"toolchain", "worktrees", "verify", "browser"}


@pytest.fixture(scope="module")
def registry():
    return Registry(import_plugins(BUILT_INS))


def senders(registry, kind):
    return {
        name
        for name, manifest in registry.manifests.items()
        for sent in manifest.envelope.sends + manifest.envelope.sends_if_served
        if issubclass(sent, kind) or issubclass(kind, sent)
    }


def test_only_admission_runs_tools_and_only_front_ends_speak_for_the_user(registry):
    assert senders(registry, ToolRequest) == senders(registry, AdmitCall) == {"admission"}
    assert senders(registry, Record) == {"agent", "admission"}
    # `bash` runs a job that the user let outlive its session, and `agent` the model's calls.
    assert senders(registry, CallTool) <= {"agent", "bash", "terminal", "extensions", "verify"}
    in_browser = (
        browser.UsePage,
        browser.OpenPage,
        browser.TrustCertificate,
        browser.SaveBrowserSettings,
    )
    for kind in (
        Prompt,
        Steer,
        AnswerQuestion,
        Act,
        RunSlashCommand,
        SwitchAddon,
        AddServers,
        *in_browser,
    ):
        assert senders(registry, kind) <= FRONT_ENDS, kind


def test_only_the_judge_and_the_user_can_grant(registry):
    for stage, plugin in (("judge", "judge"), ("user", "approvals")):
        guards = {
            n for n, m in registry.manifests.items() if (AdmitCall, stage) in m.envelope.guards
        }
        assert guards == {plugin}


def test_every_command_loads_and_has_help(registry):
    commands = registry.gather(hooks.commands)
    assert len({command.words for _, command in commands}) == len(commands)
    for owner, command in commands:
        function = load_function(registry, owner, command)
        assert command.unparsed or build_parser(function).help, command.words


def test_every_handler_of_every_table_exists():
    for plugin in import_plugins(BUILT_INS).values():
        for references in filter(None, plugin._table.values()):
            for reference in [references] if isinstance(references, str) else references:
                found, method = plugin.load(reference), reference.split(":")[1].partition(".")[2]
                is_set = method and f"self.{method}" in inspect.getsource(found.__init__)
                assert is_set or callable(getattr(found, method) if method else found), reference


@pytest.mark.parametrize(
    "left_out",
    [*([name] for name in sorted(set(NAMES) - CORE - SAFETY - SHARED)), set(NAMES) - CORE - SAFETY],
    ids=lambda names: next(iter(names)) if len(names) == 1 else "all",
)
async def test_an_optional_plugin_can_be_left_out(clio, as_user, model, left_out):
    model.script(call("write", path="made", content="x"), say("Made."))
    async with Live(clio.workspace).running(without=left_out) as live:
        assert (await live.ask("Make it.")).text == "Made."
    assert (clio.workspace / "made").exists()


# Leaves as soon as the model's server has been sent a request to generate.
UNTIL_FIRST_REQUEST = """
import os, socket, sys
from clio_coder.kernel.main import main
send = socket.socket.send
def spy(self, data, *flags):
    if bytes(data[:4]) == b"POST":
        print(*sys.modules, flush=True)
        os._exit(0)
    return send(self, data, *flags)
socket.socket.send = spy
main()
"""
BEFORE_FIRST_REQUEST = {
    *("clio_coder", "msgspec", "pluggy", "yaml", "typing_extensions", "idna"),
    *("typer", "annotated_doc", "shellingham"),
    # httpcore imports those of its optional parts that are installed.
    *("httpcore2", "h11", "socksio", "truststore", "anyio", "h2", "hpack", "hyperframe"),
    *("trio", "attr", "attrs", "outcome", "sniffio", "sortedcontainers"),
}


def test_nothing_that_the_first_request_does_not_need_is_imported_before_it(clio):
    command = [sys.executable, "-I", "-c", UNTIL_FIRST_REQUEST, "run", "Hello."]
    options = {"stdin": subprocess.DEVNULL, "cwd": clio.workspace, "env": clio.env}
    modules = subprocess.check_output(command, text=True, **options).split()
    packages = {name.partition(".")[0] for name in modules if not name.startswith("_")}
    assert packages - sys.stdlib_module_names - {"cython_runtime"} <= BEFORE_FIRST_REQUEST
    # Those four have a word to say on a session or its first prompt.
    asleep = set(NAMES) - CORE - {"headless", "policy", "rewind", "judge", "extensions"}
    code = (re.fullmatch(r"clio_coder\.builtin_plugins\.(\w+)\..+", name) for name in modules)
    loaded = [found[1] for found in code if found and found[1] in asleep]
    assert len(loaded) == len(set(loaded)), "Each may load one module of declarations, no more."


def test_the_first_request_is_small(clio, model):
    model.script(say("Hi."))
    clio("run", "Hello.")
    assert len(model.requests[0].raw) < 6000
