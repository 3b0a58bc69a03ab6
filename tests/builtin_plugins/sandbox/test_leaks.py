import re

import pytest
import trio

from clio_coder.builtin_plugins.sandbox.secrets.scan import without_shapes
from clio_coder.schemas.conversation import ToolCall
from clio_coder.schemas.sandbox import SandboxSettings
from clio_coder.schemas.sessions import ChangeSession, GetSession
from clio_coder.schemas.tools import CallTool
from clio_coder.schemas.views import ViewShown
from harness import call, git, say
from harness.judging import allow, answering, appoint, block, shown, stand_in

VALUE = "q7Lm2Xv9Rt4Kw8Zp"
TOKEN = "ghp_" + "a1B2c3D4e5F6" * 3


async def run(live, command):
    return (await live.call("bash", command=command)).result.text


@pytest.fixture
def remote(clio, workspace):
    clio.set(safety={"allow": ["git push"]})
    clio.commit()
    git(clio.home, "init", "-q", "--bare", "remote")
    git(workspace, "remote", "add", "origin", clio.home / "remote")
    git(workspace, "push", "-qu", "origin", "main")
    return clio.home / "remote"


async def test_only_the_push_leaves_the_sandbox(remote, live, clio):
    clio.write("Makefile", "all:\n\t-touch ~/escaped\n")
    clio.write(".env", f"KEY={VALUE}")
    await run(live, "make && git add -A && git commit -qm Add && git push")
    assert git(remote, "ls-tree", "--name-only", "main") == "Makefile\n"
    assert not (clio.home / "escaped").exists()
    assert await run(live, "false && git push || echo skipped") == "skipped"


@pytest.mark.parametrize("sandbox", ["auto", "off"])
@pytest.mark.parametrize(("name", "text"), [(".env.prod", "A=1"), ("a b.py", f"t = '{TOKEN}'")])
async def test_a_push_that_adds_a_secret_is_stopped(remote, live, clio, name, text, sandbox):
    clio.set(safety={"sandbox": sandbox})
    file = clio.write(name, text)
    clio.commit("Add it")
    file.unlink()
    clio.commit("Remove it")
    assert f"add a secret, in {name}." in await run(live, "git push origin HEAD")
    assert git(remote, "log", "--format=%s", "main") == "Start\n"
    typed = ToolCall("typed", "bash", {"command": "git push"})
    await live.request(CallTool(await live.current(), typed, by_user=True))
    assert "Remove it" in git(remote, "log", "main")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *((name, f"export X={VALUE}") for name in (".env.prod", ".env.dev", ".envrc")),
        (".npmrc", f"//r.example.org/:_authToken={VALUE}"),
        (".streamlit/secrets.toml", f'x = "{VALUE}"'),
        ("../.kaggle/kaggle.json", f'{{"key": "{VALUE}"}}'),
        ("../other/app/.env", f"X={VALUE}"),
    ],
)
async def test_no_search_finds_a_secret_files_value(live, clio, name, text):
    clio.write(name, text)
    # Reversed, so that only hiding can keep it back.
    assert VALUE[::-1] not in await run(live, "grep -rh q7 ~ | rev")


@pytest.mark.parametrize(
    "line",
    [
        f"API_KEYS=first-{VALUE[:6]}x,{VALUE}",
        f"AUTH_HEADER=Bearer {VALUE}",
        f"DB_PW={VALUE}",
        f"GEMINI_KEY_2='{VALUE}'",
        f"NOTIFY=https://chat.example.org/hooks/{VALUE}",
    ],
)
async def test_a_value_that_a_log_repeats_is_redacted(live, clio, line):
    clio.write(".env", line)
    clio.write("log", f"sent {VALUE} at noon")
    assert await run(live, "cat log") == "sent [redacted:known] at noon"


async def test_an_older_committed_value_and_a_remotes_password_are_redacted(live, clio, workspace):
    clio.write(".env", f"X={VALUE}")
    clio.commit()
    clio.write(".env", "X=1")
    git(workspace, "remote", "add", "origin", "https://me:letmein@example.org/a.git")
    assert not re.search(f"{VALUE}|letmein", await run(live, "git log -p; git remote -v"))


@pytest.mark.parametrize(
    "text",
    [
        f"token {TOKEN}",
        f"far/.env:ANY={VALUE}",
        f"MY_SECRET={VALUE}",
        f"https://a.org/?token={VALUE}",
    ],
)
def test_a_secret_is_known_by_its_shape(text):
    assert not re.search(f"{VALUE}|{TOKEN}", without_shapes(text))


@pytest.mark.parametrize(
    "text",
    [
        "commit 9d709f7e1c2b3a4d5e6f708192a3b4c5d6e7f809",
        "postgres://user:password@localhost and https://user:${TOKEN}@host",
        'API_KEY = os.environ["API_KEY"]\nMAX_TOKENS=100000000\nSECRET_FILE=/run/secrets/db',
        "AKIAIOSFODNN7EXAMPLE",
    ],
)
def test_what_only_looks_like_one_is_left(text):
    assert without_shapes(text) == text


async def test_a_projects_path_rules_bind_programs(live, clio, workspace):
    rules = (
        "version: 1\nreadOnlyPaths: [raw/]\nnoDeletePaths: ['*.h5']\nzeroAccessPaths: [patients/]"
    )
    clio.write(".clio-coder/safety.yaml", rules)
    kept = [clio.write(name, "name") for name in ("raw/run1.csv", "deep/a.h5", "patients/list")]
    review = (await trio.to_thread.run_sync(clio, "config", "trust", "safety")).stdout
    digest = re.search(r"--hash (\w+)", review)[1]
    await trio.to_thread.run_sync(clio, "config", "trust", "safety", "--hash", digest)
    steps = ("gzip raw/run1.csv", "gzip deep/a.h5", "mv deep other", "echo more >> deep/a.h5")
    clio.write("Makefile", "all:\n" + "".join(f"\t-{step}\n" for step in steps))

    assert "protected by the project's noDeletePaths" in await run(live, "make")

    assert [path.read_text() for path in kept] == ["name", "namemore\n", "name"]
    assert "patients/list" not in await run(live, "grep -r name .")


async def test_a_tighter_setting_reaches_every_open_conversation(live, clio):
    first, second = await live.open(), await live.open()
    clio.set(safety={"network": "off"})
    await live.request(ChangeSession(second.id, reload_settings=True))
    assert (await live.request(GetSession(first.id))).settings.of(SandboxSettings).network == "off"


@pytest.fixture
def judge(clio, new_model):
    stand_in(clio, "gh")
    return appoint(clio, new_model("judge"))


async def test_the_judge_hears_that_a_command_just_failed_in_the_sandbox(judge, live, model):
    judge.otherwise = allow()
    outside = call("bash", command="make all", unsandboxed=True)
    model.script(outside, call("bash", command="make all"), outside, say("Done."))
    await live.ask("Build it.")
    facts = [shown(request, "facts") for request in judge.requests]
    assert ["just_failed_in_the_sandbox" in one for one in facts] == [False, True]


@pytest.mark.parametrize("scope", ["session", "project"])
async def test_a_grant_lasts_for_its_scope_until_it_is_removed(judge, live, scope):
    judge.otherwise = block()
    await live.open(attended=True)
    await run(live, "gh pr merge 7")
    await live.act(live.seen(ViewShown)[-1].view, scope)
    assert [await run(live, "gh pr merge 7") for _ in "12"] == ["stand-in gh ran outside"] * 2
    assert "Blocked" in await run(live, "gh pr merge 8")
    first = live.session
    await live.open()
    assert ("Blocked" in await run(live, "gh pr merge 7")) == (scope == "session")
    live.session = first
    view = (await live.command("/grants")).view
    await live.act(view, "remove", view.body.items[0].key)
    assert "Blocked" in await run(live, "gh pr merge 7")


async def test_a_card_offers_the_same(live, clio):
    clio.set(safety={"judge": {"enabled": False}})
    await live.open(attended=True)
    async with answering(live, {"decision": ("session",)}):
        await run(live, "touch ~/outside")
    assert (await live.call("bash", command="touch ~/outside")).status == "done"


async def test_an_added_folder_is_writable_and_rewound(live, clio):
    clio.set(safety={"judge": {"enabled": False}})
    data = clio.write("../data/a", "old")
    await live.command("/add-dir ~/data")
    await run(live, "echo new > ~/data/a")
    assert data.read_text() == "new\n"
    await live.act((await live.command("/rewind 1")).view, "restore")
    assert data.read_text() == "old"
