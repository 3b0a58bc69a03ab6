"""Everyday sequences of the agent's work and the user's, through the real command."""

import json
import subprocess
import tempfile
import time

import pytest
import trio

from clio_coder.builtin_plugins.rewind.snapshots import retention
from clio_coder.schemas.rewind import SnapshotLimits
from harness import call, git, say, wait_until
from harness.trees import account

MB = 1 << 20
KEY = "API_KEY=0123456789abcdefXYZ\n"


class User:
    def __init__(self, clio, model):
        self.clio, self.model, self.p, self.scripts, self.turns = clio, model, clio.workspace, 0, 0
        clio.set(safety={"judge": {"enabled": False}})
        clio.write(".gitignore", "results/\ndist/\nbuild/\n.env\n")
        clio.write("n.txt", "1\n")
        clio.commit()
        clio.write("results/run1.csv", "293.1\n")

    def run(self, *commands, new=False):
        self.model.script(*(call("bash", command=command) for command in commands), say("Done."))
        self.clio("run", *["--continue"] * (bool(self.turns) and not new), "Go on.")
        self.turns += 1
        return self.model.results[-1]

    def make(self, *recipes, **options):
        """Run commands where no rule can read them."""
        commands = []
        for recipe in recipes:
            self.scripts += 1
            self.clio.write(f"s{self.scripts}.mk", f"all:\n\t{recipe.replace('$', '$$')}\n")
            commands.append(f"make -s -f s{self.scripts}.mk")
        return self.run(*commands, **options)

    def rewind(self, *words):
        return self.clio("rewind", *words).stdout

    def restore(self, *words):
        return self.rewind("restore", "--yes", *(words or ["1"]))

    def sh(self, line):
        done = subprocess.run(line, shell=True, cwd=self.p, env=self.clio.env, capture_output=True)
        return (done.stdout + done.stderr).decode().strip()

    def files(self):
        return {k: v for k, v in account(self.p, without=[".git"]).items() if k[-3:] != b".mk"}

    def read(self, name):
        return (self.p / name).read_text() if (self.p / name).exists() else None

    def nested(self):
        self.clio.write("lib/code", "text\n")
        for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Unpushed"]):
            git(self.p / "lib", *words)


@pytest.fixture
def user(clio, model):
    return User(clio, model)


def test_results_return_whatever_their_folders_are_called(user):
    for n in ("coverage/sample1.bed", "target/labels.csv", "dist/matrix.csv", "job.o"):
        user.clio.write("results/" + n, "precious")
    before = user.files()
    user.make("rm -rf results")
    user.restore("1", "--ignored")
    assert sorted(before.keys() - user.files().keys()) == []


def test_a_moved_file_that_the_user_rewrote_returns_with_its_own_bytes(user):
    user.clio.write("a.txt", "original text\n")
    user.clio.commit("a")
    user.run("mv a.txt b.txt")
    (user.p / "b.txt").write_text("USER wrote something longer here\n")
    user.run("sed -i s/here/there/ b.txt")
    user.restore()
    assert user.read("a.txt") == "original text\n"


def test_a_moved_repository_returns_with_its_commits(user):
    user.nested()
    user.run(
        "mkdir vendor && mv lib vendor/lib",
        "cd vendor/lib && echo 2 > code && git commit -qam Second",
    )
    user.restore()
    assert "Unpushed" in user.sh("git -C lib log --oneline")


def test_history_returns_from_under_a_new_repository(user):
    git(user.p, "commit", "-q", "--allow-empty", "-m", "Unpushed")
    user.make("rm -rf .git", "git init -q -b main && git add -A && git commit -qm Fresh")
    user.restore()
    assert "Unpushed" in user.sh("git log --oneline")


def test_a_commit_after_a_change_of_modes_stays(user):
    user.run("chmod -R g+w . ; echo 2 > n.txt; git commit -qam Second; git log --oneline")
    out = user.restore()
    assert "Second" in user.sh("git log --oneline")
    assert "no copy" not in out


def test_a_commit_after_a_harmless_rewrite_of_gits_files_stays(user):
    user.clio.write("x.py", "oldname\n")
    user.clio.commit("x")
    user.run(
        "find . -type f -exec sed -i s/oldname/newname/ {} \\; 2>/dev/null; "
        "git commit -qam Rename; git log --oneline"
    )
    user.restore()
    assert "Rename" in user.sh("git log --oneline")


def test_a_finished_rebase_does_not_return_as_unfinished(user):
    user.sh(
        "git switch -qc side; echo s > s; git add s; git commit -qm Side; "
        "git switch -q main; echo m > m; git add m; git commit -qm Main"
    )
    user.make(
        "git switch -q side && git rebase -q main && git switch -q main && "
        "git merge -q --no-ff -m M side",
        "rm -rf .git",
    )
    user.restore()
    s = user.sh("git status; ls .git")
    assert "rebas" not in s
    assert "MERGE_HEAD" not in s, s


@pytest.mark.parametrize("where", [".", "lib"])
def test_a_pruned_branch_returns(user, where):
    user.nested()
    tip = user.sh(
        f"cd {where}; git switch -qc idea; git commit -q --allow-empty -m Idea; "
        "git switch -q main; git rev-parse idea"
    )
    user.make(
        f"cd {where} && git branch -D idea && "
        "git reflog expire --expire=now --all && git gc -q --prune=now"
    )
    out = user.restore()
    assert user.sh(f"git -C {where} cat-file -t {tip}") == "commit"
    assert "idea" in out + user.sh(f"git -C {where} branch")


def test_two_sessions_are_undone_one_after_the_other(user):
    user.run("mv results archive; echo 2 > n.txt")
    first = json.loads(user.clio("rewind", "list", "--json").stdout)[0]["session"]
    user.make("rm -rf archive; echo 3 > n.txt", new=True)
    user.restore()
    user.restore("1", "--session", first)
    got = user.read("n.txt"), user.read("results/run1.csv")
    user.restore("1", "--session", first, "--all", "--ignored")
    assert (got, user.read("results/run1.csv"), user.read("archive/run1.csv")) == (
        ("1\n", "293.1\n"),
        "293.1\n",
        None,
    )


def test_a_moved_file_that_was_touched_is_not_lost(user):
    user.run("mv results archive")
    user.sh("touch archive/run1.csv")
    user.restore("1", "--all")
    assert (user.read("results/run1.csv"), user.read("archive/run1.csv")) == ("293.1\n", None)


def test_sessions_share_the_copy_of_a_database_that_they_read(user):
    user.clio.set(safety={"snapshotLimits": {"storeMb": 3}})
    user.clio.write("results/d.db", bytes(1_030_000))
    wait_until(lambda: time.time() > (user.p / "results/d.db").stat().st_ctime + 2)
    user.clio.write("table.csv", "x" * 100000)
    for _ in range(3):
        user.make("head -c 9 <> results/d.db", new=True)
    assert "could not be saved" not in user.make("echo 2 > table.csv", new=True)


def test_a_folder_moves_back_with_its_build_and_caches(user):
    user.clio.write("web/app.js", "x")
    user.clio.write("web/build/report.pdf", "x")
    user.clio.write("web/node_modules/m/i.js", "x")
    before = user.files()
    user.run("mv web frontend")
    user.rewind("preview", "1")
    user.restore()
    assert sorted(before.keys() - user.files().keys()) == []


def test_the_users_build_in_the_agents_folder_stays(user):
    user.run("mkdir paper && echo x > paper/main.tex")
    user.clio.write("paper/build/submitted.pdf", "user")
    user.restore()
    gone = user.read("paper/build/submitted.pdf")
    user.restore("2", "--ignored", "--all")
    assert (gone, user.read("paper/build/submitted.pdf")) == ("user", "user")


@pytest.mark.parametrize("name", ["results/run1.csv", "n.txt"])
def test_an_only_copy_of_any_size_or_of_uncommitted_work_gets_a_notice(user, name, monkeypatch):
    user.clio.write("n.txt", "a day of uncommitted work\n")
    user.make(f"echo 000.0 > {name}")
    root, now = user.clio.state / "private/snapshots", time.time()
    monkeypatch.setattr(time, "time", lambda: now + 15 * 86400)
    notices = retention.warn_of_expiry(root, SnapshotLimits())
    retention.remove_idle(root, SnapshotLimits())
    assert name in "".join(notices)


async def test_the_users_edit_of_an_ignored_file_is_not_the_sessions(user, live, model):
    model.script(call("bash", command="echo agent > results/run1.csv"), say("Done."))
    await live.ask("Go.")
    user.clio.write("results/run1.csv", "USERS TEXT\n")
    d = str((await live.command("/diff")).view.body)
    assert "USERS TEXT" not in d


async def test_the_users_edit_while_a_job_runs_is_a_conflict(user, live, model):
    user.clio.write("paper.tex", "old\n")
    model.script(
        call(
            "bash",
            command="until [ -e go ]; do sleep .05; done; "
            "sed -i s/old/new/ paper.tex; touch done; sleep 30",
            background=True,
        ),
        say("Done."),
    )
    await live.ask("Go.")
    (user.p / "go").touch()
    [log] = user.clio.state.glob("private/snapshots/stores/*/undo/*/log.jsonl")
    await trio.to_thread.run_sync(wait_until, lambda: log.read_text().count('"after"') >= 3)
    user.clio.write("paper.tex", "new\nmy paragraph\n")
    await live.act((await live.command("/rewind 1")).view, "restore")
    assert "my paragraph" in user.read("paper.tex")


def test_with_no_sandbox_moved_results_move_back(user):
    user.clio.set(safety={"sandbox": "off"})
    user.run("mv results archive")
    user.restore()
    assert (user.read("results/run1.csv"), user.read("archive/run1.csv")) == ("293.1\n", None)


def test_the_list_outlasts_an_eviction(user):
    user.clio.set(safety={"snapshotLimits": {"storeMb": 3}})
    user.clio.write("results/data", b"x" * MB)
    for _ in range(5):
        user.make("head -c 1048576 /dev/urandom > results/data")
    user.run("rm results/data")
    assert "#1" in user.rewind("list")


def test_a_moved_repository_returns_with_its_index(user):
    user.nested()
    user.run("mv lib lib2", "git -C lib2 status -s")
    user.restore()
    s = user.sh("git -C lib status -s")
    assert s == ""


@pytest.mark.parametrize("harm", ["mv app app2", "mv app build"])
def test_a_secret_moves_back_with_its_folder(user, harm):
    user.clio.write("app/.env", KEY)
    user.clio.write("app/x", "x")
    user.make(harm, "-rm -rf app2 build")
    user.restore("1", "--ignored")
    assert user.read("app/.env") == KEY


def test_a_stash_and_pop_is_no_conflict(user):
    user.run("echo 2 > n.txt")
    user.sh("git stash -q; git stash pop -q")
    user.restore()
    assert user.read("n.txt") == "1\n"


def test_a_secret_in_a_temporary_folder_outlasts_a_move_and_a_delete(user):
    with tempfile.TemporaryDirectory(dir="/var/tmp") as t:
        user.clio.write(f"{t}/svc/.env", KEY)
        user.make(f"mv {t}/svc {t}/old && rm -rf {t}/old")
        user.make(f"-mv {t}/old/.env {t}/bak && rm {t}/bak")
        user.restore()
        assert "API_KEY" in user.sh(f"grep -r API_KEY {t}")
