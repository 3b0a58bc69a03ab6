import contextlib
import os
import random
import shutil

import pytest

from clio_coder.builtin_plugins.sandbox.mounts import layout
from clio_coder.builtin_plugins.sandbox.secrets import index as secret_index
from clio_coder.builtin_plugins.sandbox.secrets.index import SecretIndex
from clio_coder.schemas.errors import UserError
from harness import git, wait_until

FIND = "grep -rs hush . ~/.aws; true"


async def test_credentials_at_home_and_secret_variables_are_hidden(shell, clio, monkeypatch):
    await shell.output("true")
    secrets = [clio.home / ".aws/credentials", clio.home / ".netrc", clio.state / "private/token"]
    for path in [*secrets, clio.home / "notes"]:
        path.parent.mkdir(exist_ok=True)
        path.write_text("hush")
    for name in ("GITHUB_TOKEN", "AWS_SESSION", "DB_PASS", "SSH_AUTH_SOCK", "COMPAT", "AWS_REGION"):
        monkeypatch.setenv(name, "hush")
    monkeypatch.setenv("DATABASE_URL", "postgres://me:hush@db/x")

    assert (await shell("grep -rls hush ~")).text == f"{clio.home}/notes\n"
    assert await shell.output("env | grep hush | sort") == "AWS_REGION=hush\nCOMPAT=hush\n"
    assert (await shell("grep -ls GITHUB_TOKEN= /proc/[0-9]*/environ")).text == ""


async def test_a_targets_key_is_hidden_unless_the_user_passes_it(bwrap, clio, monkeypatch):
    monkeypatch.setenv("LAB", "sk-hush-0123456789")
    monkeypatch.setenv("NPM_TOKEN", "passed")
    target = clio.target(clio.model, auth={"apiKeyEnvVar": "LAB"})
    clio.set(targets=[target], safety={"sandboxPassEnv": ["NPM_TOKEN"]})
    assert await bwrap.output("echo $LAB $NPM_TOKEN") == "passed\n"


async def test_secrets_stay_hidden_as_they_are_made_replaced_and_moved(bwrap, clio):
    clio.write(".env", "hush")
    assert await bwrap.output(FIND) == ""

    clio.write("draft", "hush again").replace(clio.workspace / ".env")
    assert await bwrap.output(FIND) == ""
    clio.write("deep/er/server.key", "hush")
    clio.write(".terraform/state", "hush")
    assert await bwrap.output(FIND) == ""
    await bwrap.output("mkdir node_modules && mv deep node_modules/")
    assert await bwrap.output(FIND) == ""
    (clio.workspace / ".env").unlink()
    clio.write(".env", "hush")
    assert await bwrap.output(FIND) == ""
    assert (await bwrap("ln .env copy || rm .env || echo x > .env")).code == 1
    assert (clio.workspace / ".env").read_text() == "hush"


async def test_a_credential_folder_that_is_replaced_stays_hidden(bwrap, clio):
    for number in range(3):
        (clio.home / ".aws").mkdir()
        (clio.home / ".aws/credentials").write_text("hush")
        assert await bwrap.output(FIND) == ""
        if number:
            shutil.rmtree(clio.home / ".aws")
        else:
            (clio.home / ".aws").rename(clio.home / "old")


async def test_git_works_as_outside_and_no_placeholder_appears(bwrap, clio):
    clio.write(".env.example", "A=\n")
    clio.write("fixture.key", "committed\n")
    clio.write("app.env", "A=sample\n")
    clio.commit()
    clio.write("app.env", "A=hush\n")
    clio.write("odd [name].key", "hush\n")
    clio.write(".env.example", "B=\n")
    (clio.home / ".config/git").mkdir()
    (clio.home / ".config/git/ignore").write_text("*.swp")
    clio.write("notes.swp", "")
    names = sorted(os.listdir(clio.workspace))

    assert sorted((await bwrap.output("ls -A")).splitlines()) == names
    assert await bwrap.output("cat app.env fixture.key") == "A=sample\ncommitted\n"
    assert await bwrap.output("git status -s") == " M .env.example\n"
    await bwrap.output("git stash -qu && git stash pop -q && git add -A && git commit -qm More")
    assert git(clio.workspace, "show", "--format=", "--name-only") == ".env.example\n"
    assert git(clio.workspace, "status", "-s") == ' M app.env\n?? notes.swp\n?? "odd [name].key"\n'
    assert sorted(os.listdir(clio.workspace)) == names


async def test_a_virtualenv_and_a_certificate_are_no_secrets(bwrap, clio):
    clio.write(".env/bin/activate", "a\n")
    clio.write("ca.pem", "-----BEGIN CERTIFICATE-----\n")
    clio.write("server.pem", "-----BEGIN PRIVATE KEY-----\n")
    assert await bwrap.output("cat .env/bin/* *.pem") == "a\n-----BEGIN CERTIFICATE-----\n"


async def test_links_dangling_or_not_leave_their_targets_protected(bwrap, clio):
    clio.commit()
    (clio.workspace / ".env").symlink_to(clio.write("values.txt", "hush"))
    (clio.workspace / "gone.env").symlink_to("nowhere")
    (clio.workspace / "loop.env").symlink_to("loop.env")
    shutil.rmtree(clio.workspace / ".git/hooks")
    (clio.workspace / ".git/hooks").symlink_to(clio.write("shared/pre-push", "").parent)
    (clio.home / "link").symlink_to(clio.workspace)
    await bwrap.live.open(clio.home / "link")

    assert await bwrap.output("cat values.txt; rm .env; echo ok") == "ok\n"
    assert await bwrap.output(FIND) == ""
    assert (await bwrap("echo x > shared/pre-push")).code == 1
    assert not (clio.workspace / "nowhere").exists()


async def test_too_many_secrets_to_hide_stop_the_command(bwrap, clio, monkeypatch):
    monkeypatch.setattr(layout, "MAX_MASKS", 3)
    for number in range(4):
        clio.write(f"{number}.key", "hush")
    with pytest.raises(UserError, match="work in a subfolder"):
        await bwrap("true")


@pytest.mark.parametrize("has_events", [True, False])
def test_the_survey_agrees_with_a_fresh_walk_after_any_changes(tmp_path, monkeypatch, has_events):
    if not has_events:
        monkeypatch.setattr(secret_index, "LOCAL_FILE_SYSTEMS", set())
    dice, index, seen = random.Random(7), SecretIndex(tmp_path), 0
    for _ in range(150):
        for _ in range(dice.randint(1, 4)):
            one, other = (
                tmp_path.joinpath(*dice.choices("abc", k=dice.randint(1, 3))) for _ in "12"
            )
            action = dice.choice(["add", "add", "remove", "move"])
            if action == "add":
                one.mkdir(parents=True, exist_ok=True)
                (one / dice.choice([".env", "x.key", "notes"])).touch()
            elif action == "remove":
                shutil.rmtree(one, ignore_errors=True)
            else:
                with contextlib.suppress(OSError):
                    one.rename(other)
        if not index.is_current():
            index.refresh()
        assert index.secrets == {*tmp_path.rglob(".env"), *tmp_path.rglob("x.key")}
        seen += len(index.secrets)
    assert seen > 150


@pytest.mark.parametrize("made", ["0", "deep/1", "deep", "elsewhere/2"])
def test_a_missing_secret_is_noticed_however_it_appears(tmp_path, monkeypatch, made):
    home = tmp_path / "home"
    (home / "elsewhere").mkdir(parents=True)
    (home / "link").symlink_to("elsewhere/2")
    monkeypatch.setattr(secret_index, "COARSEST_CLOCK_NS", 50_000_000)
    wait_until(lambda: secret_index.is_settled(home.stat()))
    known = secret_index.Stamps(home / name for name in [*"01234", "deep/1", "link"])
    assert known.are_current()
    (home / "unrelated").touch()
    wait_until(lambda: secret_index.is_settled(home.stat()))
    assert known.are_current()
    (home / made).mkdir(parents=True)
    assert not known.are_current()
    assert not known.are_current()


def test_secrets_are_followed_where_the_system_refuses_access_with_flags(tmp_path, monkeypatch):
    access = os.access
    monkeypatch.setattr(os, "access", lambda *given, **flags: not flags and access(*given))
    (tmp_path / "old").touch()
    old, new = (secret_index.Stamps([tmp_path / name]) for name in ("old", "new"))
    assert (old.are_current(), new.are_current()) == (True, True)
    (tmp_path / "old").rename(tmp_path / "new")
    assert (old.are_current(), new.are_current()) == (False, False)
