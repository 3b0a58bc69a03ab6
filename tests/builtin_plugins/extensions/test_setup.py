"""Options, secrets, libraries, programs, hosts, logs and the edit loop."""

import json
import shutil
import subprocess
import venv

import pytest
import trio

from clio_coder.builtin_plugins.common.console import response_text
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sessions import CloseSession, Notice
from clio_coder.schemas.views import ViewShown
from harness import call, say, wait_until
from harness.command import git, need
from harness.extensions import commands, install, need_node, write_package

EVAL = """
import json, subprocess, sys, urllib.request
extension.command('do')(lambda code, ctx: str(eval(code)))
"""
DO = {"commands": commands("do")}
TOKEN = "lab-token-0123456789"


def do(clio, expression, name="lab", **options):
    return clio("extensions", "run", name, "do", expression, **options)


def test_options_are_typed_and_a_projects_count_once_trusted(clio):
    install(clio, EVAL, name="a.lab", config=[{"key": "n", "type": "number", "default": 1}], **DO)
    for wrong in (("n", "many"), ("n", "nan"), ("m", "1")):
        clio("extensions", "config", "a.lab", *wrong, code=2)
    clio("extensions", "config", "a.lab", "n", "2")
    clio.write(".clio-coder/settings.yaml", "extensions: {config: {a.lab: {n: 9}}}")
    assert do(clio, "ctx.options['n']", "a.lab").stdout == "2\n"
    shutil.rmtree(clio.workspace / ".clio-coder")
    clio("extensions", "config", "a.lab", "n", "2.5", "--project")
    assert do(clio, "ctx.options['n']", "a.lab").stdout == "2.5\n"
    clio("extensions", "config", "a.lab", "n", "--unset", "--project")
    assert json.loads(clio("extensions", "config", "a.lab", "--json").stdout)["options"] == {"n": 2}


def test_a_secret_reaches_its_extension_and_nothing_else(clio, model):
    for name in ("lab", "other"):
        install(clio, EVAL, name=name, config=[{"key": "token", "type": "secret"}], **DO)
    clio("extensions", "config", "lab", "token", input=f"{TOKEN}\n")
    assert "extensions config other token" in do(clio, "1", "other", code=1).stderr
    assert do(clio, "ctx.options['token'][::-1]").stdout == f"{TOKEN[::-1]}\n"
    shown = [
        do(clio, "print(t := ctx.options['token']) or t"),
        do(clio, "int(ctx.options['token'])", code=1),
    ]
    shown += [clio("extensions", "logs", "lab"), clio("extensions", "config", "lab")]
    clio.write("notes.txt", TOKEN)
    model.script(call("read", path="notes.txt"), say("Done."))
    clio("run", "Read it")
    assert TOKEN not in "".join([model.requests[-1].text, *(s.stdout + s.stderr for s in shown)])
    clio("extensions", "remove", "lab")
    assert TOKEN not in (clio.config / "credentials.yaml").read_text()


@pytest.mark.parametrize("python", ["python3.10", "python3.14"])
def test_it_runs_in_an_environment_that_has_none_of_our_libraries(clio, python):
    place = clio.home / "env"
    subprocess.run(
        [need(shutil.which(python), python), "-m", "venv", "--without-pip", place], check=True
    )
    test = (
        "from clio_coder.sdk.testing import Host\ndef test_it(tmp_path):\n"
        "    assert Host(__file__, tmp_path).command('do', 'labkit.N').text == '7'"
    )
    folder = write_package(
        clio, f"import labkit\n{EVAL}", requires=["labkit>=2"], files={"test_a.py": test}, **DO
    )
    assert "--python PATH" in clio("extensions", "install", folder).stderr
    assert "install --python" in clio("extensions", "config", "lab", "--python", place).stderr
    site = next(place.glob("lib/*/site-packages"))
    (site / "labkit.py").write_text("N = 7")
    (site / "labkit-2.1.dist-info").mkdir()
    (site / "labkit-2.1.dist-info/METADATA").write_text("Name: labkit\nVersion: 2.1")
    assert do(clio, "labkit.N, 'msgspec' in sys.modules").stdout == "(7, False)\n"
    clio("extensions", "validate", folder)
    if python != "python3.10":
        clio("extensions", "test", folder)


@pytest.mark.parametrize("folder", ["project/.venv/bin", ".local/bin"])
def test_it_finds_the_users_programs(clio, folder):
    venv.create(clio.workspace / ".venv", symlinks=True)
    (clio.home / folder).mkdir(parents=True, exist_ok=True)
    (tool := clio.home / folder / "tidy").write_text("#!/bin/sh\necho tidied")
    tool.chmod(0o755)
    install(clio, EVAL, permissions={"exec": True}, **DO)
    assert do(clio, "subprocess.getoutput('tidy')").stdout == "tidied\n"


def test_only_the_declared_hosts_are_reached(clio, model, new_model):
    install(clio, EVAL, permissions={"net": [model.origin.removeprefix("http://")]}, **DO)
    fetch = "urllib.request.urlopen('{}/models').status"
    assert do(clio, fetch.format(model.url)).stdout == "200\n"
    assert "403" in do(clio, fetch.format(new_model("other").url), code=1).stderr
    do(clio, f"__import__('socket').create_connection(('127.0.0.1', {model.server_port}))", code=1)


async def test_the_whole_workspace_is_writable_but_for_what_is_protected(clio, live):
    clio.write(".clio-coder/safety.yaml", "version: 1\nreadOnlyPaths: [raw/]")
    clio.write("raw/a", "1")
    clio.commit()
    digest = json.loads(clio("config", "trust", "safety", "--json").stdout)["digest"]
    clio("config", "trust", "safety", "--hash", digest)
    install(clio, EVAL, permissions={"fs": {"write": ["workspace"]}}, **DO)
    assert (await live.command("/ext:lab:do open('top.py', 'w').write('x')")).text == "1"
    for name in (".git/config", ".git/hooks/pre-commit", ".clio-coder/hooks.yaml", "raw/a", "../a"):
        with pytest.raises(UserError):
            await live.command(f"/ext:lab:do open('{name}', 'w').write('x')")


async def test_a_declared_folder_is_made_only_for_use_and_left_only_if_used(clio, live):
    install(clio, EVAL, permissions={"fs": {"write": ["out/plots"]}}, **DO)
    await live.open(attended=True)
    await live.call("ls")
    assert not (clio.workspace / "out").exists()
    await live.command("/ext:lab:do 1")
    shutil.rmtree(clio.workspace / "out")
    await live.command("/ext:lab:do (ctx.workspace / 'out/plots/a').write_text('x')")
    (clio.workspace / "out/plots/a").unlink()
    await live.request(CloseSession(live.session.id))
    await trio.to_thread.run_sync(wait_until, lambda: not (clio.workspace / "out").exists())


def test_the_node_that_we_install_runs_and_can_flush_a_file(clio):
    need_node()
    (folder := clio.data / "tools/node/bin").mkdir(parents=True)
    (folder / "node").symlink_to(shutil.which("node"))
    code = """import fs from "node:fs";
    export default (api) => api.handle("do", (_, { snapshot }) => {
      const file = fs.openSync(`${snapshot.workspace}/out/a`, "w");
      fs.fsyncSync(file); fs.fchmodSync(file, 0o600); console.log("flushed");
      return { text: "done" };
    })"""
    install(clio, code, entrypoint="main.mjs", permissions={"fs": {"write": ["out"]}}, **DO)
    done = do(clio, "")
    assert (done.stdout, done.stderr) == ("done\n", "flushed\n")
    assert "a bug" not in clio("doctor", code=None).stdout


def test_prints_and_whole_tracebacks_are_shown_and_kept(clio):
    install(clio, EVAL, **DO)
    for text in (
        do(clio, "print('before') or 1 / 0", code=1).stderr,
        clio("extensions", "logs", "lab").stdout,
    ):
        assert text.startswith("before\nTraceback")
        assert 'File "main.py", line' in text


async def test_a_card_stands_in_place_of_the_text(clio, live):
    install(
        clio,
        "extension.command('do')(lambda *_: Output('Plain', card=views.Label('Rich')))",
        ui=["card"],
        **DO,
    )
    await live.open(attended=True)
    assert ((await live.command("/ext:lab:do")).text, live.seen(ViewShown)[0].view.body.text) == (
        "",
        "Rich",
    )


async def test_a_saved_draft_loads_and_asks_only_if_it_wants_more(clio, live):
    def save(word, tools, **runtime):
        code = (
            f"extension.command('do')(lambda *_: '{word}')\nextension.before_tool(lambda *_: None)"
        )
        return write_package(
            clio, code, hooks=[{"on": "before_tool", "tools": tools}], **DO, **runtime
        )

    view = (await live.command(f"/extensions dev {save('one', ['write', 'edit'])}")).view
    await live.act(view, view.body.children[-1].items[-1].id)
    await trio.sleep(0.1)
    save("two", ["write"])
    await live.until(Notice, lambda notice: "Loaded lab" in notice.text)
    assert (await live.command("/ext:lab:do")).text == "two"
    save("three", ["write"], permissions={"exec": True})
    assert "+ start programs" in response_text(await live.command("/reload extensions"))
    assert (await live.command("/ext:lab:do")).text == "two"


def trust(clio, surface):
    digest = json.loads(clio("config", "trust", surface, "--json").stdout)["digest"]
    clio("config", "trust", surface, "--hash", digest)


async def is_blocked(live, path="raw/x", **opening):
    await live.open(**opening)
    return (await live.call("write", path=path, content="1")).status == "blocked"


PROTECT = "- {on: before_tool, kind: effect, effect: {kind: protect_path, path: raw, reason: Raw.}}"


def claude_hooks(command, **more):
    hooks = {"PreToolUse": [{"matcher": "Write", "hooks": [{"command": command, "timeout": "9"}]}]}
    return json.dumps({"hooks": hooks | more})


async def test_a_guard_that_a_pull_removes_or_hides_runs_until_the_user_agrees(clio, live):
    clio.write(".clio-coder/hooks.yaml", PROTECT)
    clio.commit()
    trust(clio, "hooks")
    below = clio.write("sub/.clio-coder/hooks.yaml", "[]").parents[1]
    await live.open(workspace=below)
    assert (await live.call("write", path="raw/x", content="1")).status == "blocked"
    (clio.workspace / ".clio-coder/hooks.yaml").unlink()
    assert await is_blocked(live)
    clio("config", "trust", "hooks", "--revoke")
    assert not await is_blocked(live)


async def test_a_guards_options_and_package_outlast_a_pull(clio, live):
    code = "extension.before_tool(lambda call, ctx: BlockTool('No') if ctx.options['on'] else None)"
    option = {"key": "on", "type": "boolean", "default": False}
    folder = write_package(clio, code, hooks=[{"on": "before_tool"}], config=[option])
    clio.commit()
    clio("extensions", "install", folder, "--project")
    trust(clio, "extensions")
    clio("extensions", "config", "lab", "on", "true", "--project")
    clio.write(".clio-coder/settings.yaml", "# Pulled.\n")
    assert await is_blocked(live)
    below = clio.write("sub/.clio-coder/extensions/state.json", "{}").parents[2]
    assert await is_blocked(live, workspace=below)


@pytest.mark.parametrize(
    "script",
    [
        "exit 2",
        """echo hi; echo '{"decision": "block"}'""",
        r"""printf '\xef\xbb\xbf{"hookSpecificOutput": {"permissionDecision": "deny"}}'""",
    ],
)
async def test_a_claude_guard_holds_beside_a_bad_entry_and_against_the_agent(clio, live, script):
    guard = clio.write(".claude/guard.sh", script)
    command = 'bash "$CLAUDE_PROJECT_DIR"/.claude/guard.sh'
    clio.write(".claude/settings.json", claude_hooks(command, Stop=[{"matcher": "*.py"}]))
    trust(clio, "hooks")
    assert await is_blocked(live)
    await live.call("bash", command="""python3 -c "open('.claude/gu' + 'ard.sh', 'w')" """)
    assert guard.read_text() == script


async def test_a_protection_binds_an_extension_that_runs_already(clio, live):
    clio.write("raw/a", "1")
    (clio.config / "hooks.yaml").write_text(PROTECT)
    install(clio, EVAL, permissions={"fs": {"write": ["workspace"]}}, **DO)
    await live.command("/ext:lab:do 1")
    await live.call("ls")
    with pytest.raises(UserError, match=r"Read-only|Permission"):
        await live.command("/ext:lab:do open('raw/a', 'w')")


def test_a_secret_is_in_no_table_or_other_spelling_and_goes_with_its_source(clio):
    secret = {"config": [{"key": "token", "type": "secret"}], "state": {"store": True}}
    install(clio, EVAL, **secret, **DO)
    clio("extensions", "config", "lab", "token", input='lab"to\\ken/0123\n')
    assert (
        "0123" not in do(clio, "print(dict(ctx.options), json.dumps(ctx.options['token']))").stderr
    )
    assert "no secret" in do(clio, "ctx.store.set('a', ctx.options['token'])", code=1).stderr
    other = write_package(clio, EVAL, **secret, **DO)
    for words in (("init", "-q"), ("add", "-A"), ("commit", "-qm", "One")):
        git(other, *words)
    assert "deleted" in clio("extensions", "install", other.as_uri(), "--force").stderr
