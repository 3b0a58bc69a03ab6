import json
import re
import subprocess
import sys

import pexpect
import pytest
import trio

from clio_coder.builtin_plugins.common.console import response_text
from clio_coder.builtin_plugins.extensions.catalog import CatalogEntry, InstallStore, check_entry
from clio_coder.extension_host.package import read_source
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sessions import Notice
from harness import call, git, say
from harness.extensions import commands, install, write_package

HI = {"commands": commands("hi")}


def says(word):
    return f"extension.command('hi')(lambda *_: '{word}')"


def states(clio):
    listed = json.loads(clio("extensions", "list", "--all", "--json").stdout)["extensions"]
    return {one["scope"]: one["state"] for one in listed}


def test_a_projects_copy_runs_only_between_trust_and_a_changed_byte(clio):
    install(clio, says("user"), **HI)
    done = clio("extensions", "install", write_package(clio, says("project"), **HI), "--project")
    assert "config trust extensions" in done.stdout
    assert states(clio) == {"user": "eligible", "project": "untrusted"}
    assert clio("extensions", "run", "lab", "hi").stdout == "user\n"

    review = clio("config", "trust", "extensions").stdout
    assert "add /ext:lab:hi" in review
    assert "Extensions run in the sandbox" in review
    clio("config", "trust", "extensions", "--hash", re.findall(r"--hash (\w{64})", review)[-1])
    assert clio("extensions", "run", "lab", "hi").stdout == "project\n"

    clio("extensions", "disable", "lab")
    assert states(clio) == {"user": "shadowed:project", "project": "disabled"}
    clio("extensions", "enable", "lab")
    with (clio.workspace / ".clio-coder/extensions/lab/main.py").open("a") as file:
        file.write(" ")
    assert states(clio) == {"user": "eligible", "project": "invalid"}

    clio("extensions", "remove", "lab")
    assert clio("extensions", "run", "lab", "hi").stdout == "user\n"


async def test_a_session_in_an_untrusted_project_attaches_nothing_and_says_why(clio, live):
    install(clio, says("project"), project=True, **HI)
    await live.open(attended=True)
    assert "config trust extensions" in (await live.until(Notice, lambda n: "lab" in n.text)).text
    assert "lab · project · untrusted" in response_text(await live.command("/extensions"))
    assert "ext:lab" not in live.bus.manifests


async def test_keys_that_have_no_effect_are_named_wherever_a_package_is_shown(clio, live):
    desk = {"id": "desk", "title": "D", "regions": ["board"], "board": "band", "skin": "s.json"}
    inert = {"services": {"embedding": True}, "workspaces": [desk], "files": {"s.json": "{}"}}
    install(clio, **inert)
    for text in (
        clio("extensions", "install", clio.root / "sources/lab", "--project").stderr,
        clio("config", "trust", "extensions").stdout,
        response_text(await live.command("/extensions")),
    ):
        named = re.findall(r"(\w+): accepted, but has no effect", text)
        assert named == ["embedding", "skin", "board"]


def test_an_upgrade_shows_what_is_new_and_can_be_pinned(clio):
    install(clio, says("old"), **HI)
    source = write_package(clio, says("new"), permissions={"net": True}, **HI)
    refused = clio("extensions", "install", source, code=1)
    assert "New since 1.0.0: go online." in refused.stdout
    assert "--force" in refused.stderr
    assert (
        "digest" in clio("ext", "install", source, "--force", "--digest", "0" * 64, code=1).stderr
    )
    digest = re.search(r"Files digest: (\w+)", refused.stdout)[1]
    clio("extensions", "install", source, "--force", "--digest", digest)
    assert clio("extensions", "run", "lab", "hi").stdout == "new\n"


def test_a_package_that_changes_while_it_is_reviewed_is_refused(clio):
    arguments = ["extensions", "install", str(write_package(clio))]
    options = {"env": clio.env, "cwd": clio.workspace, "encoding": "utf-8", "timeout": 60}
    with pexpect.spawn(str(clio.program), arguments, **options) as terminal:
        terminal.expect(r"Install lab\? \[y/N\]")
        write_package(clio, permissions={"exec": True})
        terminal.sendline("y")
        assert (
            "changed after you reviewed it. It now also asks to start programs" in terminal.read()
        )
    assert not (clio.config / "extensions/lab").exists()


KILLED_INSTALLS = """
import itertools, os, shutil, sys
from pathlib import Path
import clio_coder.builtin_plugins.common.locks, filelock
from clio_coder.builtin_plugins.extensions.catalog import InstallStore
from clio_coder.extension_host.package import read_source
store, package = Path(sys.argv[1]), read_source(Path(sys.argv[2]))
for last in itertools.count():
    copy = shutil.copytree(store, store.with_name(f"killed-{last:03}"))
    if not os.fork():
        steps = itertools.count()
        touches_disk = lambda event: event == "open" or event.startswith("os.")
        sys.addaudithook(lambda e, _: touches_disk(e) and next(steps) == last and os._exit(9))
        InstallStore(copy).install(package)
        os._exit(0)
    if os.wait()[1] == 0:
        break
"""


def test_an_install_killed_at_any_step_leaves_one_whole_copy(clio):
    install(clio, "'old'")
    source = write_package(clio, "'new'", files={"more.txt": "x"})
    subprocess.run(
        [sys.executable, "-c", KILLED_INSTALLS, clio.config / "extensions", source], check=True
    )

    def version(store):
        entry = check_entry(CatalogEntry("lab", "user", ""), store, store.state().installed["lab"])
        assert entry.state == "eligible", entry.problem
        return entry.package.file("main.py")[-4:-1].decode()

    stores = [InstallStore(folder) for folder in sorted(clio.config.glob("killed-*"))]
    found = [version(store) for store in stores]
    assert found == sorted(found, reverse=True)
    assert min(found.count("old"), found.count("new")) > 3
    for store in stores:
        store.install(read_source(source))
        assert (version(store), list(store.folder.glob(".pending-*"))) == ("new", [])


@pytest.mark.parametrize(
    ("content", "problem"), [("{oops", "state.json"), ('{"version": 2}', "A newer clio-coder")]
)
def test_an_unreadable_record_loads_nothing_and_is_not_overwritten(clio, content, problem):
    state = install(clio, says("hi"), **HI).with_name("state.json")
    state.write_text(content)
    assert "invalid" in clio("extensions", "run", "lab", "hi", code=1).stderr
    assert problem in clio("extensions", "install", write_package(clio), code=1).stderr
    assert state.read_text() == content


async def test_reload_swaps_in_what_starts_and_keeps_the_old_for_what_does_not(clio, live):
    async def hi():
        return (await live.command("/ext:lab:hi")).text

    assert "None is installed" in response_text(await live.command("/extensions"))
    install(clio, says("one"), **HI)
    await live.command("/reload extensions")
    assert await hi() == "one"

    install(clio, "1 / 0", **HI)
    report = (await live.command("/reload extensions")).text
    assert "main.py:4: ZeroDivisionError" in report
    assert "earlier version of lab goes on" in report
    assert await hi() == "one"

    install(clio, says("two"), **HI)
    assert await hi() == "one"
    await live.command("/extensions reload")
    assert await hi() == "two"
    overview = response_text(await live.command("/extensions"))
    for part in ("lab 1.0.0 · user · running", "/ext:lab:hi", "in the sandbox"):
        assert part in overview

    InstallStore(clio.config / "extensions").set_enabled("lab", enabled=False)
    await live.command("/reload extensions")
    assert "ext:lab" not in live.bus.manifests


async def test_a_draft_loads_for_one_session_and_only_as_it_was_reviewed(clio, live):
    async def offer(word):
        write_package(clio, says(word), **HI)
        view = (await live.command(f"/extensions dev {clio.root}/sources/lab")).view
        return view, view.body.children[-1].items[-1].id

    install(clio, says("installed"), **HI)
    stale, (view, load) = await offer("one"), await offer("two")
    assert "takes the place of the installed lab" in view.body.children[1].text
    assert (await live.command("/ext:lab:hi")).text == "installed"
    write_package(clio, says("unreviewed"), **HI)
    assert (await live.act(view, load)).text == "Loaded lab for this session."
    await offer("three")
    with pytest.raises(UserError, match="out of date"):
        await live.act(*stale)
    await live.command("/reload extensions")
    assert (await live.command("/ext:lab:hi")).text == "three"
    assert "lab 1.0.0 · session · running" in response_text(await live.command("/extensions"))
    await live.open()
    assert (await live.command("/ext:lab:hi")).text == "installed"


async def test_a_draft_gives_way_when_it_does_not_start_or_a_newer_one_is_installed(clio, live):
    async def try_out(code):
        write_package(clio, code, **HI)
        view = (await live.command(f"/extensions dev {clio.root}/sources/lab")).view
        return (await live.act(view, view.body.children[-1].items[-1].id)).text

    install(clio, says("first"), **HI)
    assert "did not start" in await try_out("raise ValueError")
    assert "did not start" not in (await live.command("/reload extensions")).text
    await try_out(says("draft"))
    assert (await live.command("/ext:lab:hi")).text == "draft"
    install(clio, says("second"), **HI)
    await live.command("/reload extensions")
    assert (await live.command("/ext:lab:hi")).text == "second"


async def test_a_call_in_flight_finishes_on_the_old_version(clio, live):
    code = """
    @extension.command("hi")
    def hi(text, ctx):
        (ctx.files / "began").touch()
        while not (ctx.files / "go").exists():
            time.sleep(0.01)
        return "old"
    """
    install(clio, code, permissions={"fs": {"write": ["store"]}}, **HI)
    files, answers = clio.state / "extensions/lab/files", []

    async def hi():
        answers.append((await live.command("/ext:lab:hi")).text)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(hi)
        while not (files / "began").exists():  # noqa: ASYNC110
            await trio.sleep(0.02)
        install(clio, says("new"), **HI)
        await live.command("/reload extensions")
        await hi()
        (files / "go").touch()
    assert answers == ["new", "old"]


async def test_the_kernel_checks_the_digests_for_itself(clio, live, monkeypatch):
    entrypoint = install(clio, says("hi"), **HI) / "main.py"
    approved = InstallStore(clio.config / "extensions").state().installed["lab"].content_digest
    entrypoint.write_text("changed")
    monkeypatch.setattr(
        "clio_coder.builtin_plugins.extensions.catalog.tree_digest", lambda _: approved
    )
    with pytest.raises(UserError, match="its files changed after you approved it"):
        await live.open()


def test_a_tool_call_cannot_install_an_extension(clio, model):
    source = write_package(clio)
    scopes = (f"clio-coder extensions install {source} --{scope}" for scope in ("user", "project"))
    model.script(*(call("bash", command=command) for command in scopes), say("."))
    clio("run", "Install it.", code=None)
    assert len(model.results) == 2
    assert states(clio) == {}


def test_a_projects_package_survives_a_clone(clio):
    source = write_package(clio)
    for leftover in ("empty", "__pycache__"):
        (source / leftover).mkdir()
    clio("extensions", "install", source, "--project")
    clio.commit()
    git(clio.home, "clone", "-q", clio.workspace, "clone")
    assert (
        "lab 1.0.0: A test."
        in clio("config", "trust", "extensions", cwd=clio.home / "clone").stdout
    )
