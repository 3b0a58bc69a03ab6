"""The `doctor` and `plugins` commands: asks each plugin about its health, and reports."""

import platform
import subprocess
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import trio
from typer import Option

from clio_coder.builtin_plugins.common.console import AsJson, remark, say, say_json
from clio_coder.builtin_plugins.common.fs import git_root
from clio_coder.builtin_plugins.common.process import find_program
from clio_coder.builtin_plugins.common.text import counted, one_line
from clio_coder.kernel.bus import Bus
from clio_coder.kernel.failures import describe
from clio_coder.schemas import hooks
from clio_coder.schemas.doctor import Diagnose, Finding
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.plugins import Envelope
from clio_coder.schemas.settings import FindDirectories, LoadSettings, Settings
from clio_coder.schemas.views import Cell, Response, RunSlashCommand, Table, Tone, View

PASSIVE_SECONDS = 30.0
ACTIVE_SECONDS = 600.0
"""For a check that may install a program or wait for a model."""
LIVE_SECONDS = 1800
_WHEN_ABSENT = (
    Finding("WARN", "git", "not on PATH, so the agent can't run git commands. Install git."),
    Finding("INFO", "rg", "not on PATH. Searches work without ripgrep.", dull=True),
)
WIDTH, MARGIN = 100, 12
_TONES: dict[str, Tone] = {"OK": "positive", "INFO": "info", "WARN": "warning", "FAIL": "error"}


async def examine(
    bus: Bus, load: LoadSettings, *, fix: bool = False, deep: bool = False, live: bool = False
) -> list[Finding]:
    try:
        settings, first = await _load_settings(bus, load)
    except UserError as error:
        return [Finding("FAIL", "folders", str(error))]
    request = Diagnose(settings, load.workspace, fix, deep, live)
    seconds = LIVE_SECONDS if live else ACTIVE_SECONDS if fix or deep else PASSIVE_SECONDS
    answers: dict[str, list[Finding]] = {
        name: [] for name, found in bus.manifests.items() if Diagnose in found.envelope.handles
    }

    async def ask(name: str) -> None:
        answers[name] = await _diagnose_plugin(bus, name, request, seconds)

    async with trio.open_nursery() as nursery:
        for name in answers:
            nursery.start_soon(ask, name)
    return [first, *(finding for answer in answers.values() for finding in answer)]


async def _load_settings(bus: Bus, load: LoadSettings) -> tuple[Settings, Finding]:
    directories = await bus.request(FindDirectories())
    try:
        settings = await bus.request(load)
    except UserError as error:
        defaults = {kind: kind() for _, kind in bus.gather(hooks.settings_sections)}
        root = load.project_root or git_root(load.workspace) or load.workspace
        detail = f"{error} The other rows assume the default settings."
        return Settings(directories, root, defaults), Finding("FAIL", "settings", detail)
    layers = ", ".join(dict.fromkeys(["defaults", *settings.origins.values()]))
    return settings, Finding("OK", "settings", f"valid ({layers})")


async def _diagnose_plugin(bus: Bus, name: str, request: Diagnose, seconds: float) -> list[Finding]:
    with trio.move_on_after(seconds):
        try:
            return await bus.request(request, name)
        except Exception as error:
            return [Finding("FAIL", name, f"its check failed: {describe(error)}")]
    return [Finding("FAIL", name, f"its check gave no answer in {seconds:g} s")]


async def diagnose(bus: Bus, request: Diagnose) -> list[Finding]:
    python = Finding("OK", "python", f"{platform.python_version()} ({sys.executable})", dull=True)
    programs = [await _check_program(absent, request.workspace) for absent in _WHEN_ABSENT]
    return [python, *programs]


async def _check_program(absent: Finding, workspace: Path) -> Finding:
    if (path := find_program(absent.name, workspace)) is None:
        return absent
    try:
        done = await trio.run_process(
            [path, "--version"], capture_stdout=True, stderr=subprocess.DEVNULL
        )
    except (OSError, subprocess.CalledProcessError):
        return Finding("WARN", absent.name, f"`{path} --version` fails. Install it again.")
    version = one_line(done.stdout.decode(errors="replace").partition("\n")[0])
    return Finding("OK", absent.name, f"{version} ({path})", dull=True)


async def plugins(bus: Bus, as_json: AsJson = False) -> None:
    """Show what each built-in plugin may send, handle, listen to and guard."""
    manifests = bus.manifests.items()
    if as_json:
        say_json([{"name": n, "summary": m.summary, **_wiring(m.envelope)} for n, m in manifests])
        return
    for name, manifest in manifests:
        say(f"{name}: {manifest.summary}")
        for verb, messages in _wiring(manifest.envelope).items():
            if messages:
                line = f"  {verb}".ljust(MARGIN) + ", ".join(messages)
                say(textwrap.fill(line, WIDTH, subsequent_indent=" " * MARGIN))


def _wiring(envelope: Envelope) -> dict[str, list[str]]:
    kinds = {
        "sends": envelope.sends + envelope.sends_if_served,
        "handles": envelope.handles,
        "listens": envelope.listens + envelope.listens_if_loaded,
    }
    guards = [f"{gate.__name__}:{stage}" for gate, stage in envelope.guards]
    return {verb: [k.__name__ for k in found] for verb, found in kinds.items()} | {"guards": guards}


def _rows_to_show(findings: Sequence[Finding], verbose: bool) -> list[Finding]:
    return [f for f in findings if verbose or not f.dull or f.level in ("WARN", "FAIL")]


def summary(findings: Sequence[Finding], shown: int, verbose_option: str) -> str:
    levels = [finding.level for finding in findings]
    failures, warnings = levels.count("FAIL"), levels.count("WARN")
    text = f"{counted(failures, 'failure')}, {counted(warnings, 'warning')}."
    hidden = len(findings) - shown
    return f"{text} {verbose_option} shows {counted(hidden, 'more row')}." if hidden else text


async def slash_command(bus: Bus, request: RunSlashCommand) -> Response:
    if request.arguments.lstrip("-") not in ("", "verbose"):
        raise UsageError("/doctor takes only `verbose`. For more, see: clio-coder doctor --help")
    load = LoadSettings(request.session.workspace, project_root=request.session.project_root)
    findings = await examine(bus, load)
    shown = _rows_to_show(findings, bool(request.arguments))
    rows = tuple((Cell(f.level, tone=_TONES[f.level]), f.name, f.detail) for f in shown)
    meta = summary(findings, len(shown), "/doctor verbose")
    table = Table(("", "Check", "Detail"), rows)
    return Response(view=View(bus.name, "doctor", table, "Doctor", meta))


async def doctor(
    bus: Bus,
    verbose: Annotated[bool, Option("--verbose", help="Show the routine rows too.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print every row as JSON.")] = False,
    fix: Annotated[bool, Option("--fix", help="Mend what can safely be mended.")] = False,
    deep: Annotated[bool, Option("--deep", help="Allow checks that call a model.")] = False,
    live: Annotated[
        bool, Option("--live", help="Hold a test conversation with your model. It spends tokens.")
    ] = False,
) -> int:
    """Check the installation. It changes nothing without --fix, and exits with 1 on a FAIL row."""
    if live:
        remark("--live sends about 8 short requests to your model, which spends tokens.")
    findings = await examine(bus, LoadSettings(Path.cwd()), fix=fix, deep=deep, live=live)
    is_ok = all(finding.level != "FAIL" for finding in findings)
    if as_json:
        rows = [
            {"ok": f.level != "FAIL", "name": f.name, "level": f.level, "detail": f.detail}
            for f in findings
        ]
        say_json({"ok": is_ok, "fix": fix, "deep": deep, "findings": rows})
    else:
        shown = _rows_to_show(findings, verbose)
        width = max(len(finding.name) for finding in shown)
        for finding in shown:
            say(f"{finding.level:4}  {finding.name:{width}}  {' '.join(finding.detail.split())}")
        say(f"\n{summary(findings, len(shown), '--verbose')}")
    return 0 if is_ok else 1
