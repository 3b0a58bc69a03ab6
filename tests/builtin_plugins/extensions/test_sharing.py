"""Installing from git, updating, and what a pull may do to a trusted guard."""

import json
import shutil

import pytest

from clio_coder.builtin_plugins.extensions.catalog import InstallStore
from clio_coder.extension_host.package import read_source
from clio_coder.kernel.digest import declaration_digest
from clio_coder.schemas.errors import UserError
from harness.command import git
from harness.extensions import GUARD, RAW_GUARD, commands, install, write_package

HI = {"commands": commands("hi")}


def trust(clio, surface="extensions"):
    digest = json.loads(clio("config", "trust", surface, "--json").stdout)["digest"]
    clio("config", "trust", surface, "--hash", digest)


def publish(clio, version, **runtime):
    code = f"extension.command('hi')(lambda *_: '{version}')"
    write_package(clio, code, top={"version": version}, **HI, **runtime)
    repository = clio.root / "sources"
    for words in (
        ["init", "-b", "main"],
        ["add", "-A"],
        ["commit", "-m", f"Release {version}"],
        ["tag", version],
    ):
        git(repository, *words)
    return repository.as_uri()


def test_it_installs_from_git_pinned_and_updates_when_told(clio):
    url = publish(clio, "0.1.0")
    assert "--subdir" in clio("extensions", "install", url, code=1).stderr
    clio("extensions", "install", url, "--subdir", "lab")
    source = json.loads((clio.config / "extensions/state.json").read_text())["installed"]["lab"][
        "source"
    ]
    assert source["commit"] == git(clio.root / "sources", "rev-parse", "HEAD").strip()
    assert "up to date" in clio("extensions", "update").stdout
    publish(clio, "0.2.0", permissions={"net": ["lab.example.org"]})
    refusal = clio("extensions", "install", url, "--subdir", "lab", code=1).stderr
    assert "0.1.0 is installed. To replace it with this 0.2.0" in refusal
    shown = clio("extensions", "update", "lab", code=1).stdout
    for news in ("+ connect to lab.example.org", "Release 0.2.0", "changed main.py"):
        assert news in shown
    assert clio("extensions", "run", "lab", "hi").stdout == "0.1.0\n"
    clio("extensions", "update", "lab", "--yes")
    assert clio("extensions", "run", "lab", "hi").stdout == "0.2.0\n"
    clio("extensions", "update", "lab", "--ref", "0.1.0", "--yes")
    assert clio("extensions", "run", "lab", "hi").stdout == "0.1.0\n"


@pytest.mark.parametrize(
    "options", [("--ref", "none"), ("--subdir", "../.."), ("--ref=--upload-pack=x",)]
)
def test_a_wrong_ref_or_folder_installs_nothing(clio, options):
    assert clio("extensions", "install", publish(clio, "0.1.0"), *options, code=None).returncode
    assert not (clio.config / "extensions").exists()


def test_a_project_gets_no_lock_and_no_path_of_the_authors(clio):
    folder = write_package(
        clio, RAW_GUARD, config=[{"key": "n", "type": "number", "default": 1}], **GUARD
    )
    clio("extensions", "install", folder, "--project")
    clio("extensions", "config", "lab", "n", "2", "--project")
    files = [path for path in clio.workspace.rglob("*") if path.is_file()]
    assert not [p for p in files if "lock" in p.name or str(clio.root) in p.read_text()]


def upgrade(clio):
    install(clio, "", project=True, permissions={"exec": True})


def add_another(clio):
    install(clio, "", project=True, name="other")


def drop(clio):
    shutil.rmtree(clio.workspace / ".clio-coder")


def turn_off(clio):
    InstallStore(clio.workspace / ".clio-coder/extensions").set_enabled("lab", enabled=False)


def conflict(clio):
    clio.write(".clio-coder/extensions/state.json", "<<<<<<< HEAD")


@pytest.mark.parametrize("pull", [upgrade, add_another, drop, turn_off, conflict])
async def test_no_pull_switches_a_trusted_guard_off(clio, live, pull):
    install(clio, RAW_GUARD, project=True, access=["tool-args"], **GUARD)
    trust(clio)
    pull(clio)
    assert (await live.call("write", path="raw/a", content="x")).rule == "extension:lab"
    assert (await live.call("write", path="b", content="x")).status == "done"
    if pull is upgrade:
        assert "+ start programs" in clio("config", "trust", "extensions").stdout
        trust(clio)
    elif pull is not conflict:
        clio("extensions", "remove", "lab", "--project")
    await live.open()
    assert (await live.call("write", path="raw/a", content="x")).status == (
        "blocked" if pull is conflict else "done"
    )


async def test_with_no_copy_of_what_was_approved_its_calls_are_refused(clio, live):
    install(clio, RAW_GUARD, project=True, access=["tool-args"], **GUARD)
    trust(clio)
    shutil.rmtree(clio.data / "approved-extensions")
    install(clio, f"{RAW_GUARD}# New.", project=True, access=["tool-args"], **GUARD)
    assert (await live.call("write", path="raw/a", content="x")).rule == "guard-failed"


async def test_the_approved_hooks_stand_until_a_change_is_trusted(clio, live):
    hook = {"on": "before_tool", "kind": "prompt", "severity": "hard-block", "message": "No."}
    clio.write(".clio-coder/hooks.yaml", json.dumps([hook]))
    trust(clio, "hooks")
    clio.write(".clio-coder/hooks.yaml", "[]")
    assert (await live.call("ls")).status == "blocked"
    trust(clio, "hooks")
    await live.command("/reload extensions")
    assert (await live.call("ls")).status == "done"


async def test_an_approval_from_before_workspace_meant_all_of_it_stays_narrow(clio, live):
    code = "extension.command('hi')(lambda name, ctx: str((ctx.workspace / name).write_text('x')))"
    folder = install(clio, code, permissions={"fs": {"write": ["workspace"]}}, **HI)
    state = json.loads((file := folder.with_name("state.json")).read_text())
    envelope = {k: v for k, v in read_source(folder).envelope.items() if k != "writesWorkspace"}
    state["installed"]["lab"]["envelopeDigest"] = declaration_digest(envelope)
    file.write_text(json.dumps(state))
    assert (await live.command("/ext:lab:hi workspace/a")).text == "1"
    with pytest.raises(UserError):
        await live.command("/ext:lab:hi a")
