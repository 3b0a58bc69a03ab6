"""A key goes only where it belongs, and limits that a server names are learned."""

import json

import pytest

from harness import fail, say


def test_an_expired_token_is_renewed_before_it_is_moved(clio, model):
    command = "test -e used && echo fresh-token-1 || { touch used; echo expired-token; }"
    clio.set(targets=[clio.target(model, "anthropic-compat", auth={"apiKeyCommand": command})])
    model.otherwise = lambda seen: (
        say("A")
        if seen.headers.get("authorization") == "Bearer fresh-token-1"
        else fail(401, "Bad token.")
    )
    done = clio("run", "Hi.", code=None)
    sent = [seen.headers for seen in model.requests]
    assert done.returncode == 0, (sent, done.stderr)


@pytest.mark.parametrize(
    "how",
    [("--api-key-command", "echo old-vendors-secret"), ("--api-key-env", "ANTHROPIC_API_KEY")],
)
def test_changing_the_runtime_keeps_the_old_key_away(clio, model, how):
    clio.env |= model.intercept_https(clio)
    clio.env |= {"ANTHROPIC_API_KEY": "old-vendors-secret", "DEEPSEEK_API_KEY": "deepseeks-own-key"}
    clio("configure", "--id", "main", "--runtime", "anthropic", *how)
    said = clio("configure", "--id", "main", "--runtime", "deepseek")
    model.otherwise = say("A")
    clio("run", "--target", "main", "Hi.")
    seen = model.requests[-1].headers
    assert "old-vendors" not in seen["authorization"], (seen["host"], said.stdout, said.stderr)


def test_an_import_runs_no_key_command_unseen(clio, model):
    target = clio.target(model, auth={"apiKeyCommand": "touch ran; echo key"}) | {"id": "theirs"}
    file = clio.write("theirs.yaml", json.dumps({"targets": [target]}))
    done = clio("configure", "--import", file, "--yes", code=None)
    clio("targets", "--probe", code=None)
    assert not (clio.home / "ran").exists() or "touch ran" in done.stdout + done.stderr, (
        done.stdout + done.stderr
    )


def test_a_secret_header_is_not_printed(clio, model):
    clio.set(
        targets=[
            clio.target(model, auth={"headers": {"Authorization": "Bearer sk-header-secret-123"}})
        ]
    )
    model.otherwise = lambda seen: fail(401, f"Bad token: {seen.headers['authorization']}")
    assert "sk-header-secret" not in clio("run", "Hi.", code=1).stderr


@pytest.mark.parametrize("name", ["gpt-6.2-sol", "claude-sonnet-5-5"])
def test_the_highest_effort_passes_through_litellm(clio, model, name):
    clio.set(targets=[clio.target(model, "litellm", defaultModel=name)])
    model.otherwise = say("A")
    clio("run", "--thinking", "max", "Hi.")
    assert model.requests[-1].body["reasoning_effort"] == "max"


def test_a_refused_effort_goes_to_the_nearest_or_is_told(clio, model):
    clio.set(targets=[clio.target(model, "openai", defaultModel="gpt-5.1")])
    words = (
        "Unsupported value: 'max' is not supported with the 'gpt-5.1' model. "
        "Supported values are: 'none', 'low', 'medium', and 'high'."
    )
    model.script(fail(400, words, param="reasoning.effort", code="unsupported_value"), say("A"))
    done = clio("run", "--thinking", "max", "Hi.")
    assert "reasoning" in model.requests[-1].body or "max" in done.stderr, done.stderr


def test_an_output_limit_is_learned_from_the_refusal(clio, model):
    clio.set(
        targets=[clio.target(model, "anthropic-compat", defaultModel="claude-3-5-haiku-20241022")]
    )
    words = "max_tokens: 32000 > 8192, which is the maximum allowed number of output tokens"
    model.otherwise = lambda seen: fail(400, words) if seen.body["max_tokens"] > 8192 else say("A")
    clio("run", "Hi.")


def test_doctor_reads_a_verdict_as_the_judge_does(clio, model):
    model.otherwise = lambda seen: (
        say('{"shouldBlock": "no"}') if "shouldBlock" in seen.text else say("Red")
    )
    rows = json.loads(clio("doctor", "--live", "--json", code=None).stdout)["findings"]
    row = next(r for r in rows if r["name"] == "live judge request")
    assert row["level"] != "OK", (row, {seen.body["model"] for seen in model.requests})


def test_the_address_from_the_azure_portal_works(clio, model):
    clio.set(
        targets=[
            clio.target(
                model,
                "azure",
                url=f"{model.origin}/openai/deployments/dep/chat/completions?api-version=2025-01-01-preview",
            )
        ]
    )
    model.otherwise = say("A")
    clio("run", "Hi.", env={"AZURE_OPENAI_API_KEY": "k" * 12})
    assert model.requests[-1].path == "/openai/v1/responses"


def test_changing_the_runtime_removes_the_stored_key(clio):
    clio("configure", "--id", "main", "--runtime", "anthropic", "--api-key", "old-vendors-secret")
    clio("configure", "--id", "main", "--runtime", "deepseek")
    assert "old-vendors" not in next(clio.home.parent.rglob("credentials.yaml")).read_text()
