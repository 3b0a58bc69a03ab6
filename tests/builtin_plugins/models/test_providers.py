"""One conversation through every hosted provider's stand-in, at its real address."""

import json

import pytest

from harness import Reply, fail, say
from harness.asking import HELLO, generate, route_of
from harness.conversation import hold_conversation
from harness.judging import stand_in
from harness.vendors import KEY, VENDORS, StandIn


@pytest.fixture
def vendor(request, clio, as_user, monkeypatch):
    found = VENDORS[request.param]
    stand_in(clio, "docker")
    gcloud = clio.root / "stand-ins/gcloud"
    gcloud.write_text(f'#!/bin/sh\ntest "$*" = "auth print-access-token" && echo {KEY}\n')
    gcloud.chmod(0o755)
    target = {"id": "it", "runtime": found.runtime, "defaultModel": found.models[0]}
    if found.runtime in ("alcf", "chatgpt"):
        target["auth"] = {"apiKeyCommand": f"echo {KEY}"}
    clio.set(targets=[target], chat={"target": "it"})
    with StandIn(found) as server:
        clio.env |= server.intercept_https(clio) | found.env
        for name, value in clio.env.items():
            monkeypatch.setenv(name, value)
        yield server


def at(*names):
    return pytest.mark.parametrize("vendor", names, indirect=True)


@at(*VENDORS)
async def test_the_shared_conversation_is_never_refused(vendor, live, clio):
    await hold_conversation(vendor, live, clio)


@at("anthropic")
async def test_the_stand_in_refuses_what_the_sdk_does_not_know(vendor, live):
    vendor.script(say("A"))
    await generate(live, choice={"min_p": 0.1})
    assert vendor.refused == ["body.min_p: Extra inputs are not permitted"]


@at("anthropic")
async def test_claudes_limits_come_from_its_list(vendor, live):
    vendor.pages["/v1/models"] = json.loads(
        json.dumps(vendor.pages["/v1/models"]).replace("sonnet-5-5", "novel-9-20261230")
    )
    route = await route_of(live, model="claude-novel-9")
    assert (route.context_window, route.max_output_tokens) == (1_000_000, 128_000)
    assert (route.thinking_types, route.efforts[-1]) == (("adaptive", "between_tools"), "max")


@at("openai", "deepseek")
async def test_the_highest_effort_is_not_lowered(vendor, live):
    vendor.script(say("A"))
    await generate(live, choice={"thinking": "max"})
    assert '"max"' in vendor.requests[0].raw.decode()


@at("alcf")
async def test_a_token_that_has_expired_is_asked_for_again(vendor, live, clio):
    command = f"test -e used && echo {KEY} || {{ touch used; echo expired-token; }}"
    clio.set(targets=[{"id": "it", "runtime": "alcf", "auth": {"apiKeyCommand": command}}])
    vendor.vendor = VENDORS["alcf"]
    answer = vendor.answer
    vendor.answer = lambda seen: (
        fail(401, "Expired.") if "expired" in seen.headers["authorization"] else answer(seen)
    )
    vendor.script(say("A"))
    assert (await generate(live, HELLO, choice={"model": "m"})).text == "A"
    assert (clio.home / "used").exists()


@at("anthropic", "mistral")
def test_doctor_holds_the_conversation_and_names_what_failed(vendor, clio):
    def probe(*names):
        return Reply("", [("read_probe", {"probe": name}) for name in names], thinking="Hm.")

    vendor.script(probe("n"), say("293"), probe("e", "w"), say("293"), say("Red"), say("No JSON"))
    vendor.otherwise = say("Yes.")
    done = clio("doctor", "--live", "--json", code=1)
    rows = {row["name"]: row["level"] for row in json.loads(done.stdout)["findings"]}
    live = {name: level for name, level in rows.items() if name.startswith("live")}
    assert "spends tokens" in done.stderr
    assert [name for name, level in live.items() if level not in ("OK", "INFO")] == [
        "live judge request"
    ]
    assert (len(live), vendor.refused) == (8, [])
