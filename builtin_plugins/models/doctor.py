"""Doctor's rows for each connection and its model."""

from clio_coder.builtin_plugins.common.credentials import CredentialStore
from clio_coder.builtin_plugins.common.http import Client
from clio_coder.builtin_plugins.common.text import counted, one_line
from clio_coder.builtin_plugins.models.catalog import Listing, find_facts
from clio_coder.builtin_plugins.models.endpoints import Endpoint, Endpoints
from clio_coder.builtin_plugins.models.failures import NotServed
from clio_coder.builtin_plugins.models.generate import Generator
from clio_coder.builtin_plugins.models.live_check import LiveCheck
from clio_coder.builtin_plugins.models.sections import Target
from clio_coder.builtin_plugins.models.survey import survey
from clio_coder.builtin_plugins.models.targets import (
    all_targets,
    chat_target_id,
    choose,
    default_model,
)
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.conversation import UserMessage
from clio_coder.schemas.doctor import Diagnose, Finding
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import Generate, NoModel, ResolveRoute
from clio_coder.schemas.sessions import ModelChoice
from clio_coder.schemas.settings import Settings

SMALLEST_USEFUL_WINDOW = 8192


async def diagnose(
    bus: Bus, client: Client, endpoints: Endpoints, generator: Generator, request: Diagnose
) -> list[Finding]:
    settings = request.settings
    rows = _check_store(endpoints.store(settings), request.fix) + _check_choice(settings)
    targets = list(all_targets(settings).values())
    answers = await survey(client, endpoints, settings, targets)
    for target in targets:
        answer, model = answers.get(target.id), default_model(settings, target)
        if isinstance(answer, Listing):
            endpoint = await endpoints.open(settings, target, None)
            rows.append(_connected(endpoint, answer))
            if model:
                rows.append(await _check_model(client, endpoint, model, answer))
        elif isinstance(answer, NotServed) and not endpoints.provider(target).list_address:
            rows.append(Finding("INFO", f"connection {target.id}", f"{answer} --deep tries one."))
        else:
            rows.append(_not_listed(settings, target, answer))
        if request.deep and model and isinstance(answer, Listing | NotServed):
            rows.append(await _try_model(bus, settings, target.id, model))
    if request.live:
        rows += await LiveCheck(bus, settings, generator).run()
    return rows


def _not_listed(settings: Settings, target: Target, error: UserError | None) -> Finding:
    name = f"connection {target.id}"
    if error is None:
        return Finding("INFO", name, "The built-in model, which starts when needed.")
    if isinstance(error, NotServed):
        return Finding("WARN", name, f"It lists no models. {error}")
    is_needed = target.id == chat_target_id(settings)
    return Finding("FAIL" if is_needed else "WARN", name, str(error))


def _connected(endpoint: Endpoint, listing: Listing) -> Finding:
    listed = counted(len(listing.models), "model")
    detail = f"{endpoint.shown_url}, {endpoint.wire} API, {listed}, key: {endpoint.key.source}"
    return Finding("OK", f"connection {endpoint.target.id}", detail)


def _check_choice(settings: Settings) -> list[Finding]:
    try:
        choose(settings, ModelChoice())
    except UserError as error:
        return [Finding("WARN" if isinstance(error, NoModel) else "FAIL", "model", str(error))]
    return []


def _check_store(store: CredentialStore, fix: bool) -> list[Finding]:
    try:
        entries = store.read()
    except UserError as error:
        return [Finding("FAIL", "credentials", str(error))]
    if entries and store.path.stat().st_mode & 0o077:
        if not fix:
            detail = f"Other users may read {store.path}. Run: clio-coder doctor --fix"
            return [Finding("WARN", "credentials", detail)]
        store.path.chmod(0o600)
        return [Finding("OK", "credentials", f"Made {store.path} readable by you alone.")]
    return [Finding("OK", "credentials", f"{counted(len(entries), 'key')} stored", dull=True)]


async def _check_model(client: Client, endpoint: Endpoint, model: str, listing: Listing) -> Finding:
    target = endpoint.target
    name = f"model {target.id}/{model}"
    takes_any_name = listing.provider and listing.provider.ignores_names
    if not takes_any_name and listing.facts_of(model) is None:
        advice = f"See: clio-coder models --target {target.id}"
        return Finding("WARN", name, f"The server does not list it. {advice}")
    facts = await find_facts(client, endpoint, model)
    window = endpoint.context_window(facts)
    if facts.is_idle and not window:
        return Finding("INFO", name, "It is not loaded yet, so its context size is unknown.")
    if not window:
        assumed = f"{endpoint.provider.assumed.window:,} tokens"
        advice = "capabilities.contextWindow sets it"
        return Finding(
            "INFO", name, f"Its context size is not told, so {assumed} is assumed; {advice}."
        )
    if window < SMALLEST_USEFUL_WINDOW:
        advice = "Load it with 32,768 or more."
        return Finding("WARN", name, f"Its context of {window:,} tokens is too small. {advice}")
    return Finding("OK", name, f"context of {window:,} tokens")


async def _try_model(bus: Bus, settings: Settings, target: str, model: str) -> Finding:
    name, question = f"reply {target}/{model}", UserMessage("Reply with the word ready.")
    try:
        route = await bus.request(ResolveRoute(settings, ModelChoice(target, model, "off")))
        reply = await bus.request(Generate(settings, route, "", [question], max_tokens=64))
    except UserError as error:
        return Finding("FAIL", name, str(error))
    return Finding("OK", name, f"It answered {one_line(reply.text, 40)!r}.")
