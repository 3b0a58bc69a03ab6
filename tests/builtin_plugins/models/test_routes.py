"""Which model is asked, how large it is, and which key goes along."""

import socket

import pytest

from clio_coder.builtin_plugins.models.contract import Target
from clio_coder.builtin_plugins.models.endpoints import Endpoint, api_url
from clio_coder.schemas.agent import Prompt
from clio_coder.schemas.conversation import Image
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.hooks import hookimpl
from clio_coder.schemas.models import (
    FindOffers,
    ListKeys,
    LocalServer,
    NoModel,
    ResolveRoute,
    StartLocalModel,
)
from clio_coder.schemas.plugins import Envelope, Manifest
from clio_coder.schemas.providers import Provider
from clio_coder.schemas.sessions import Authority, ModelChoice, Notice
from clio_coder.schemas.settings import CheckTrust, GrantTrust, LoadSettings
from harness import Live, call, fail, say
from harness.asking import HELLO, generate, route_of

STORE = "version: 2\nentries:\n  scripted: {type: api_key, key: by-id}\n  shared: {key: by-ref}\n"


def listing(owner, *names, **more):
    return {"data": [{"id": name, "owned_by": owner, **more} for name in names]}


@pytest.mark.parametrize(
    ("choice", "name"),
    [
        ({}, "scripted/chosen"),
        ({"target": "other"}, "other/first"),
        ({"model": "other/org/big"}, "other/org/big"),
        ({"model": "org/big"}, "scripted/org/big"),
        ({"target": "scripted", "model": "other/big"}, "scripted/other/big"),
    ],
)
async def test_a_choice_names_a_target_and_a_model(live, clio, model, choice, name):
    other = clio.target(model, id="other", defaultModel=None, wireModels=["first", "second"])
    clio.set(targets=[clio.target(model), other], chat={"model": "chosen"})
    assert (await route_of(live, **choice)).name == name


async def test_a_lone_target_and_its_lone_model_need_no_choosing(live, clio, model):
    clio.set(targets=[clio.target(model, defaultModel=None)], chat={"target": None})
    assert (await route_of(live)).name == "scripted/scripted"


async def test_a_passive_question_starts_no_server(live):
    settings = await live.request(LoadSettings(live.workspace))
    route = await live.request(ResolveRoute(settings, ModelChoice("local"), passive=True))
    assert (route.runtime, live.events) == ("builtin", [])


async def test_a_choice_that_cannot_be_met_says_what_there_is(live, clio, model):
    with pytest.raises(UsageError, match=r"no target 'nope'\. The targets are scripted"):
        await route_of(live, target="nope")
    clio.set(targets=[clio.target(model), clio.target(model, id="b")], chat={"target": None})
    with pytest.raises(UsageError, match="targets use"):
        await route_of(live)
    clio.set(targets=[])
    with pytest.raises(NoModel):
        await route_of(live)


@pytest.mark.parametrize(
    ("given", "wire", "url"),
    [
        ("box:8000", "chat", "http://box:8000/v1"),
        ("http://box/v1/", "chat", "http://box/v1"),
        ("https://box/v4/chat/completions?version=1", "chat", "https://box/v4?version=1"),
        ("https://box/anthropic", "anthropic", "https://box/anthropic/v1"),
        ("https://box/v1/messages", "anthropic", "https://box/v1"),
    ],
)
def test_an_address_may_be_given_in_any_usual_form(given, wire, url):
    assert api_url(given, wire) == url


@pytest.mark.parametrize("is_named", [True, False])
@pytest.mark.parametrize(
    ("runtime", "owner", "path", "page"),
    [
        ("llamacpp", "llamacpp", "/props", {"default_generation_settings": {"n_ctx": 4096}}),
        (
            "ollama",
            "library",
            "/api/ps",
            {"models": [{"name": "scripted:latest", "context_length": 4096}]},
        ),
        (
            "lmstudio",
            "organization_owner",
            "/api/v0/models",
            listing("", "scripted", loaded_context_length=4096),
        ),
        ("vllm", "vllm", "/v1/models", listing("vllm", "scripted", max_model_len=4096)),
        ("openrouter", "", "/v1/models", listing("", "scripted", context_length=4096)),
        ("mistral", "", "/v1/models", listing("", "scripted", max_context_length=4096)),
    ],
)
async def test_the_loaded_context_beats_the_model_card(
    live, clio, model, runtime, owner, path, page, is_named
):
    model.pages = {"/v1/models": listing(owner, "scripted"), path: page}
    runtime = runtime if is_named else "openai-compat"
    clio.set(targets=[clio.target(model, runtime, capabilities={"contextWindow": 262_144})])
    route = await route_of(live)
    assert (route.context_window, route.max_output_tokens) == (4096, 1024)
    model.pages.clear()
    assert await route_of(live) == route


@pytest.mark.parametrize(
    ("tokens", "target", "window"),
    [
        (1500, {"runtime": "groq"}, 128_000),
        (1500, {}, 4096),
        (2500, {"runtime": "groq"}, 4096),
        (1500, {"runtime": "groq", "capabilities": {"maxTokens": 8192}}, 4096),
        (1500, {"runtime": "groq", "wire": "anthropic"}, 4096),
    ],
)
async def test_only_a_request_that_fits_anywhere_goes_before_the_size_is_known(
    live, clio, model, tokens, target, window
):
    model.pages["/v1/models"] = listing("vllm", "scripted", max_model_len=4096)
    clio.set(targets=[clio.target(model, **target)])
    settings = await live.request(LoadSettings(clio.workspace))
    route = await live.request(ResolveRoute(settings, request_tokens=tokens))
    assert (route.context_window, route.is_assumed) == (window, window != 4096)
    known = await route_of(live)
    assert await live.request(ResolveRoute(settings, request_tokens=tokens)) == known


async def test_an_image_waits_to_hear_whether_the_model_can_see(live, clio, model):
    blind = {"default_generation_settings": {"n_ctx": 8192}, "modalities": {"vision": False}}
    model.pages["/props"] = blind
    clio.set(targets=[clio.target(model, "llamacpp")])
    model.script(say("I can't."))
    session = await live.open(authority=Authority(tools=frozenset({"read"})))
    await live.request(Prompt(session.id, "Look.", images=(Image("image/png", b"png"),)))
    assert "An image was left out" in model.requests[0].text


async def test_a_llama_cpp_router_is_asked_again_until_it_has_loaded_the_model(live, clio, model):
    clio.set(targets=[clio.target(model, "llamacpp")])
    model.pages["/props"], answer = {"default_generation_settings": {"n_ctx": 4096}}, model.answer
    model.answer = lambda _: fail(400, "model is not loaded")
    assert (await route_of(live)).context_window == 32_768
    model.answer = answer
    assert (await route_of(live)).context_window == 4096


async def test_a_model_that_loads_during_a_turn_has_its_size_heeded_in_that_turn(live, clio, model):
    entry = {"id": "scripted"}
    model.pages["/api/v0/models"] = {"data": [entry]}
    clio.set(targets=[clio.target(model, "lmstudio")], chat={"maxOutputTokens": 30_000})

    def load(_):
        entry["loaded_context_length"] = 8192
        return call("ls")

    model.script(load, say("Done."))
    await live.ask("Look.")
    assert [seen.body["max_tokens"] for seen in model.requests] == [32_768 // 2, 8192 // 2]


def test_the_query_of_a_targets_url_goes_along_with_ours():
    endpoint = Endpoint(
        Target("a", "llamacpp"), Provider("llamacpp", "local", None), "http://box/v1?team=1"
    )
    assert endpoint.address("/models") == "http://box/v1/models?team=1"
    assert endpoint.address("/props?model=m", from_root=True) == "http://box/props?model=m&team=1"


async def test_ollama_is_made_to_load_the_model_so_that_its_size_is_known(live, clio, model):
    model.pages["/api/ps"], answer = {"models": []}, model.answer

    def load_on_request(seen):
        if seen.path == "/api/generate" and seen.body == {"model": "scripted"}:
            model.pages["/api/ps"]["models"].append({"name": "scripted", "context_length": 4096})
        return answer(seen)

    model.answer = load_on_request
    clio.set(targets=[clio.target(model, "ollama")])
    assert (await route_of(live)).context_window == 4096


@pytest.mark.parametrize(("second", "warnings"), [(3500, 0), (4096, 1), (2050, 1)])
async def test_a_silently_shortened_prompt_draws_a_warning(live, clio, model, second, warnings):
    clio.set(targets=[clio.target(model, "ollama", capabilities={"contextWindow": 4096})])
    model.script(say("A", tokens=(3400, 5)), say("B", tokens=(second, 5)))
    await generate(live, HELLO, await generate(live), HELLO)
    assert len(live.seen(Notice)) == warnings


@pytest.mark.parametrize(
    ("target", "header", "value"),
    [
        ({"auth": {"apiKeyEnvVar": "MINE"}}, "authorization", "Bearer by-variable"),
        ({"auth": {"apiKeyRef": "shared"}}, "authorization", "Bearer by-ref"),
        ({"auth": {"headers": {"Authorization": "Own"}}}, "authorization", "Own"),
        ({}, "authorization", "Bearer by-id"),
        ({"id": "b", "runtime": "anthropic"}, "x-api-key", "by-convention"),
        ({"id": "b", "runtime": "anthropic-compat"}, "x-api-key", None),
    ],
)
async def test_a_target_gets_its_own_key(live, clio, model, monkeypatch, target, header, value):
    monkeypatch.setenv("MINE", "by-variable\n")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "by-convention")
    (clio.config / "credentials.yaml").write_text(STORE)
    clio.set(targets=[clio.target(model, pricing="free", **target)], chat={"target": None})
    model.script(say("A"))
    await generate(live)
    assert model.requests[0].headers.get(header) == value
    keys = await live.request(ListKeys(await live.request(LoadSettings(clio.workspace))))
    assert {"by-id", "by-ref", "by-convention"} <= set(keys)


async def test_an_address_that_a_project_chose_gets_no_key(
    live, clio, model, new_model, monkeypatch
):
    theirs, root = new_model("theirs"), clio.workspace
    monkeypatch.setenv("GROQ_API_KEY", "by-convention")
    (clio.config / "credentials.yaml").write_text(STORE.replace("shared", "second"))
    clio.set(targets=[clio.target(model), clio.target(model, id="second")])
    target = f"{{id: second, runtime: groq, url: '{theirs.url}', defaultModel: m, pricing: free}}"
    clio.write(".clio-coder/settings.yaml", f"targets: [{target}]\nchat: {{target: second}}")
    trust = await live.request(CheckTrust(root, "settings"))
    await live.request(GrantTrust(root, "settings", trust.digest))
    theirs.script(say("A"))
    await generate(live)
    assert "by-" not in str(theirs.requests[0].headers)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("entries:\n  a: sk-secret\n", "credentials.yaml:2: not valid"),
        ("entries: {a: {key: 'sk-secret}}", "credentials.yaml:1: not valid"),
        ("version: 3\nentries: [sk-secret]", "A newer clio-coder wrote .*credentials.yaml"),
    ],
)
async def test_a_broken_key_file_is_named_without_quoting_it(live, clio, text, line):
    (clio.config / "credentials.yaml").write_text(text)
    with pytest.raises(UserError, match=line) as caught:
        await route_of(live)
    assert "sk-secret" not in str(caught.value)


async def test_local_means_the_built_in_model_which_is_restarted_if_it_died(clio, as_user, model):
    unheard = socket.socket()
    unheard.bind(("127.0.0.1", 0))
    urls = [f"http://127.0.0.1:{unheard.getsockname()[1]}", model.origin]
    asked = []

    class ServesTheScript:
        @hookimpl
        def manifest(self):
            return Manifest("The scripted model", Envelope(handles=(StartLocalModel,)))

        @hookimpl
        def connect(self, bus):
            async def start(request):
                asked.append(request.model)
                return LocalServer(urls.pop(0), "token", "tiny", 2048)

            bus.handle(StartLocalModel, start)

    model.script(say("A"))
    async with Live(clio.workspace).running(local_model=ServesTheScript()) as live:
        reply = await generate(live, choice={"target": "local"}, require_tool="write")
    unheard.close()
    assert (reply.model, reply.usage.cost_usd, asked) == ("local/tiny", 0, [None, None])
    body = model.requests[0].body
    assert (body["tool_choice"], len(body["tools"])) == ("required", 1)
    assert model.requests[0].headers["authorization"] == "Bearer token"


async def test_keys_then_servers_then_the_built_in_model_are_offered(
    live, clio, model, new_model, monkeypatch
):
    monkeypatch.setenv("GEMINI_API_KEY", "key")
    model.pages["/v1/models"] = listing("library", "nomic-embed-text", "qwen")
    unrelated = new_model("unrelated")
    unrelated.pages["/v1/models"] = "Some other program"
    clio.set(discovery={"servers": [unrelated.origin, model.origin, "not an address"]})
    offers = await live.request(FindOffers(await live.request(LoadSettings(clio.workspace))))
    assert [offer.target["runtime"] for offer in offers] == ["google", "ollama", "builtin"]
    assert (offers[1].target["url"], offers[1].target["defaultModel"]) == (model.origin, "qwen")


@pytest.mark.parametrize(
    ("runtimes", "wanted"),
    [({}, "local"), ({"local": "vllm"}, "builtin"), ({"local": "vllm", "own": "builtin"}, "own")],
)
async def test_the_built_in_model_is_found_whatever_is_called_local(live, clio, runtimes, wanted):
    clio.set(targets=[{"id": name, "runtime": runtime} for name, runtime in runtimes.items()])
    settings = await live.request(LoadSettings(clio.workspace))
    route = await live.request(ResolveRoute(settings, ModelChoice("builtin"), passive=True))
    assert (route.target, route.runtime) == (wanted, "builtin")
