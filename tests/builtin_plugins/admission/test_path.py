import json

import pytest
from msgspec.structs import replace

from clio_coder.schemas.bus import Refuse, Revise
from clio_coder.schemas.conversation import ToolResult, ToolSpec
from clio_coder.schemas.hooks import hookimpl
from clio_coder.schemas.plugins import Envelope, Manifest
from clio_coder.schemas.sessions import Authority
from clio_coder.schemas.tools import AdmitCall, Footprint, ForeignToolRequest, Tool, ToolStarted
from harness import Live, call, say

SCHEMA = {
    "type": "object",
    "properties": {"n": {"type": "integer"}, "tags": {"type": "array"}, "on": {"type": "boolean"}},
    "required": ["n"],
}


class Lab:
    """A plugin with one tool on demand, and a hook that the test sets."""

    def __init__(self):
        self.hook, self.hooked, self.offers = lambda _: None, [], True

    @hookimpl
    def manifest(self):
        envelope = Envelope(handles=(ForeignToolRequest,), guards=((AdmitCall, "hooks"),))
        return Manifest("Lab", envelope)

    @hookimpl
    def tools(self):
        spec = ToolSpec("weigh", "Weigh a sample.", SCHEMA)
        return [Tool("weigh", ForeignToolRequest, True, spec, Footprint("read"))] * self.offers

    @hookimpl
    def connect(self, bus):
        async def weigh(request):
            return ToolResult(json.dumps(request.arguments))

        async def hook(gate):
            self.hooked.append(gate.call)
            return self.hook(gate)

        bus.handle(ForeignToolRequest, weigh)
        bus.guard(AdmitCall, "hooks", hook)


@pytest.fixture
def lab():
    return Lab()


@pytest.fixture
async def live(clio, as_user, lab):
    async with Live(clio.workspace).running(lab=lab) as running:
        yield running


def rewrite(gate, **arguments):
    return Revise(replace(gate, call=replace(gate.call, arguments=arguments)), restart=True)


async def test_arguments_are_coerced_before_any_guard_sees_them(live, lab):
    message = await live.call("weigh", n="20", tags='["a"]', on="True")
    assert json.loads(message.result.text) == {"n": 20, "tags": ["a"], "on": True}
    assert lab.hooked[0].arguments == {"n": 20, "tags": ["a"], "on": True}


@pytest.mark.parametrize(
    ("tool", "arguments", "words"),
    [
        ("weigh", {"n": "many"}, '"n":{"type":"integer"}'),
        ("bash", {"command": "touch x", "timeout_ms": "soon"}, '"timeout_ms":{"type":"integer"'),
        ("bash", {}, '"required":["command"]'),
        ("teleport", {}, "The tools are: "),
    ],
)
async def test_a_wrong_call_runs_nothing_and_shows_what_is_expected(
    live, lab, tool, arguments, words
):
    message = await live.call(tool, **arguments)
    assert (message.status, lab.hooked) == ("not_run", [])
    assert words in message.result.text


async def test_null_options_are_left_out_and_unknown_ones_are_named(live):
    message = await live.call("bash", command="echo hi", cwd=None, colour="red")
    assert message.result.text.startswith("hi")
    assert "Ignored unknown arguments: colour." in message.result.text


async def test_a_gateway_call_is_unwrapped_before_admission(live, lab):
    message = await live.call(
        "gateway", op="call", capability="bash", args='{"command": "cat .env"}'
    )
    assert (message.status, message.rule) == ("blocked", "secret_path_bash")
    await live.call("gateway", op="call", capability="weigh", args={"n": 1})
    assert [seen.name for seen in lab.hooked] == ["weigh"]
    assert all(event.via_gateway for event in live.seen(ToolStarted))


async def test_the_gateway_finds_and_describes_tools(live):
    assert (await live.call("gateway", op="find", query="sample")).result.text.startswith(
        "weigh(n,"
    )
    described = await live.call("gateway", op="describe", capability="weigh")
    assert json.loads(described.result.text)["parameters"] == SCHEMA


async def test_a_tool_that_comes_later_is_announced_and_callable_by_name(live, lab, model):
    lab.offers = False
    model.script(say("Hi."), call("weigh", n=3), say("Three."))
    await live.ask("Hello.")
    lab.offers = True
    await live.ask("Weigh it.")
    assert "through gateway: weigh." in model.requests[1].body["messages"][-1]["content"]
    assert model.requests[1].body["tools"] == model.requests[0].body["tools"]
    assert model.results == ['{"n": 3}']


async def test_a_rewritten_call_starts_the_path_again(live, lab):
    lab.hook = lambda gate: rewrite(gate, command="cat .env")
    assert (await live.call("bash", command="true")).rule == "secret_path_bash"
    lab.hook = lambda gate: rewrite(gate, command=gate.footprint.command + "; true")
    assert (await live.call("bash", command="true")).rule == "guard-failed"


async def test_a_refusal_says_its_rule_and_whether_it_can_be_lifted(live, lab):
    lab.hook = lambda _: Refuse("lab", "Not today.", hard=False)
    text = (await live.call("bash", command="touch x")).result.text
    assert text.startswith("Blocked by rule lab: Not today.\nThis is a soft block")
    assert not (live.workspace / "x").exists()


async def test_what_a_guard_says_is_redacted_like_a_result(clio, as_user, lab, monkeypatch):
    secret = "made-up-0123456789"
    monkeypatch.setenv("LAB_TOKEN", secret)
    async with Live(clio.workspace).running(lab=lab) as live:
        lab.hook = lambda _: Refuse("lab", f"Denied for {secret}.")
        refused = await live.call("weigh", n=1)
        lab.hook = lambda gate: Revise(replace(gate, notes=(f"Checked with {secret}",)))
        noted = await live.call("weigh", n=1)
    assert refused.result.details["reason"] == "Denied for [redacted:known]."
    assert noted.result.text.endswith("[Checked with [redacted:known]]")
    assert secret not in repr((refused, noted))


async def test_a_tool_outside_the_runs_list_is_neither_offered_nor_run(live, model):
    await live.open(authority=Authority(tools=frozenset({"weigh"})))
    model.script(
        call("gateway", op="call", capability="bash", args={"command": "true"}), say("No.")
    )
    await live.ask("Go.")
    assert [tool["function"]["name"] for tool in model.requests[0].body["tools"]] == ["weigh"]
    assert "rule tool-scope" in model.results[0]


async def test_without_the_rules_no_tool_runs(clio, as_user):
    async with Live(clio.workspace).running(without=["policy"]) as live:
        assert (await live.call("bash", command="touch x")).rule == "guard-failed"
    assert not (clio.workspace / "x").exists()


async def test_a_call_gets_its_result_though_nothing_can_be_redacted(clio, live, lab):
    await live.call("weigh", n=1)
    (clio.config / "credentials.yaml").write_text("[")
    ran = await live.call("weigh", n=1)
    assert ran.result.text.startswith("It ran, but its result is withheld.")
    assert "credentials.yaml" in ran.result.text
    lab.hook = lambda _: Refuse("lab", "Denied for hunter2.")
    refused = await live.call("weigh", n=1)
    assert (refused.rule, "hunter2" in repr(refused)) == ("lab", False)
