"""`/extensions` and `/reload extensions`."""

from clio_coder.builtin_plugins.common.text import counted
from clio_coder.builtin_plugins.extensions.catalog import Entry
from clio_coder.builtin_plugins.extensions.drafts import Drafts
from clio_coder.builtin_plugins.extensions.hook_files import summary
from clio_coder.builtin_plugins.extensions.review import confinement_line, powers
from clio_coder.builtin_plugins.extensions.suite import Loaded, Suite
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.errors import UsageError
from clio_coder.schemas.views import Box, Label, Node, Response, RunSlashCommand, Tone, View

LOG_LINES = 5


async def answer(bus: Bus, drafts: Drafts, request: RunSlashCommand) -> Response:
    suite = drafts.suite
    words = ["reload"] if request.name == "reload extensions" else request.arguments.split()
    match words:
        case []:
            return Response(view=await _overview(bus, suite))
        case ["reload"]:
            drafted = await drafts.reload(is_asked_for=True)
            problems = [*await suite.reload(), *filter(None, [drafted.text])]
            extensions = counted(len(suite.loaded), "extension")
            hooks = counted(len(suite.file_hooks) + len(suite.claude_hooks), "hook")
            done = f"Loaded {extensions} and {hooks} from files."
            return Response("\n".join([done, *problems]), drafted.view)
        case ["mute" | "unmute" as verb, name]:
            if name not in suite.loaded:
                raise UsageError(f"No extension {name} is loaded. See /extensions.")
            suite.loaded[name].proxy.mute(is_muted=verb == "mute")
            return Response(f"{name} is {verb}d. Its hooks and tools work as before.")
        case ["dev", *_]:
            return await drafts.offer(request.arguments.strip().removeprefix("dev").strip())
    raise UsageError("Usage: /extensions [reload | dev [FOLDER] | mute ID | unmute ID]")


async def _overview(bus: Bus, suite: Suite) -> View:
    session = suite.session
    catalog = await suite.catalog()
    parts: list[Node] = [_running(loaded) for _, loaded in sorted(suite.loaded.items())]
    running = {(one.entry.id, one.entry.scope): one.entry.record for one in suite.loaded.values()}
    parts += [
        _waiting(entry)
        for entry in catalog.entries
        if entry.state != "eligible" or running.get((entry.id, entry.scope)) != entry.record
    ]
    lines = [f"{found.name}: {summary(found.hook)}" for found in suite.file_hooks]
    lines += [
        f"{hook.file}: at {hook.event}, runs {hook.entry.command}" for hook in suite.claude_hooks
    ]
    if lines:
        parts.append(Box(tuple(map(Label, lines)), title="Hooks from files"))
    parts += [Label(problem, tone="error") for problem in catalog.problems]
    parts = parts or [Label("None is installed. To write one: clio-coder extensions init <id>")]
    parts.append(Label(await confinement_line(bus, session.settings, session.workspace), dim=True))
    return View(bus.name, "extensions", Box(tuple(parts), gap=1), "Extensions", slot="panel")


def _running(loaded: Loaded) -> Box:
    supervisor, manifest = loaded.proxy.supervisor, loaded.package.manifest
    state = "running" if supervisor.is_running else "ready"
    lines = [Label(f"May {'; '.join(powers(loaded.package)) or 'do nothing'}.", dim=True)]
    lines += [Label(f"/{n}  {c.description}") for n, c in loaded.proxy.slash_names.items()]
    warnings = filter(None, (*loaded.package.warnings, loaded.entry.problem))
    lines += [Label(warning, tone="warning") for warning in warnings]
    if supervisor.failure and not supervisor.is_running:
        state = "down"
        lines.append(Label(supervisor.failure, tone="error"))
    lines += [
        Label(f"> {line[:200]}", dim=True) for line in supervisor.log.splitlines()[-LOG_LINES:]
    ]
    title = f"{manifest.id} {manifest.version} · {loaded.entry.scope} · {state}"
    return Box(tuple(lines), title=title)


def _waiting(entry: Entry) -> Box:
    hint = "Installed since this session loaded. To use it: /reload extensions"
    text = hint if entry.state == "eligible" else entry.problem
    tone: Tone = "warning" if entry.problem else "muted"
    lines = (Label(text, tone=tone),) if text else ()
    return Box(lines, title=f"{entry.id} · {entry.scope} · {entry.state}")
