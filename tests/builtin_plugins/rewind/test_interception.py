import os
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path
from random import Random

import pytest
import trio

from clio_coder.builtin_plugins.rewind.records import DAY_SECONDS, MB
from clio_coder.builtin_plugins.rewind.snapshots import retention
from clio_coder.schemas.rewind import SnapshotLimits
from clio_coder.schemas.sessions import Notice
from clio_coder.schemas.views import AnswerQuestion, Label, QuestionAsked, Table
from harness import call, git, need, say, trees, vandal
from harness.sandbox import BACKENDS, Shell, break_bubblewrap, python
from harness.trees import account

RESULT = "results/run1.csv"


@pytest.fixture(params=BACKENDS)
def backend(request, clio, as_user, monkeypatch):
    if request.param == "landlock":
        break_bubblewrap(clio, monkeypatch)
    return request.param


@pytest.fixture
def project(clio):
    clio.set(safety={"judge": {"enabled": False}})
    clio.write(".gitignore", "results/\ndist/\n.env\n")
    clio.write("n.txt", "1\n")
    clio.commit()
    clio.write(RESULT, "293.1\n")
    return clio.workspace


@pytest.fixture
def agent(project, live, model):
    async def agent(*commands):
        need((await Shell(live, "").describe()).intercepts, "a kernel that can intercept changes")
        steps = (call("bash", command=one) if isinstance(one, str) else one for one in commands)
        model.script(*steps, say("Done."))
        await live.ask("Go on.")
        return model.results[-1]

    return agent


@pytest.fixture
def rewind(clio):
    async def rewind(*words):
        return (await trio.to_thread.run_sync(clio, "rewind", "restore", "--yes", *words)).stdout

    return rewind


def files(workspace):
    return account(workspace, without=[".git"])


@pytest.mark.parametrize("is_root", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_any_damage_is_undone_and_the_users_edits_stay(
    backend, clio, model, project, seed, is_root
):
    random = Random(seed)
    trees.fill(random, project, 2, 8)
    trees.fill(random, project / "results", 2, 6)
    clio.write("results/large", random.randbytes(2 * MB))
    clio.write("users", "one")
    clio.set(safety={"snapshotLimits": {"fileMb": 1}})
    if not is_root and os.getuid() == 0:
        wrapper = clio.root / "unprivileged"
        drop = "unshare --map-user=1000 --map-group=1000"
        wrapper.write_text(f'#!/bin/sh\nexec {drop} {clio.program} "$@"')
        wrapper.chmod(0o755)
        clio.program = wrapper
    before = files(project)
    for turn in range(2):
        runs = (f"{sys.executable} -I {vandal.__file__} {seed}{turn}{n}" for n in range(2))
        model.script(*(call("bash", command=run) for run in runs), say("Done."))
        clio("run", *["--continue"] * turn, "Go on.")
        clio.write("users", "two")
    damaged = files(project)
    assert len(set(damaged.items()) ^ set(before.items())) > 5

    clio("rewind", "restore", "1", "--yes", "--ignored")
    assert files(project) == before | {b"users": (before[b"users"][0], b"two")}
    clio("rewind", "restore", "3", "--yes", "--ignored")
    assert files(project) == damaged


@pytest.mark.parametrize("victim", [RESULT, "big.bin"])
@pytest.mark.parametrize(
    "harm",
    [
        python("open('VICTIM', 'w')"),
        python("import os, shutil; shutil.rmtree('results'); os.remove('big.bin')"),
        "make clean",
        "sed -i s/2/3/ VICTIM",
        "tar xf old.tar",
        "git checkout -qf tracks",
        "mv VICTIM r2 && rm -rf r2",
        "mv results archive",
        "mv VICTIM /tmp/clio-test-$$ && rm /tmp/clio-test-$$",
        "mkdir dist && mv VICTIM dist && rm -r dist",
        call("edit", path=RESULT, edits=[{"oldText": "293", "newText": "0"}]),
    ],
)
async def test_an_ignored_or_large_file_comes_back(agent, rewind, clio, project, harm, victim):
    git(project, "switch", "-qc", "tracks")
    clio.write(victim, "other")
    git(project, "add", "-f", victim)
    git(project, "commit", "-qm", "Track it")
    with tarfile.open(project / "old.tar", "w") as archive:
        archive.add(project / victim, victim)
    git(project, "switch", "-q", "main")
    clio.write(RESULT, "293.1\n")
    clio.write("big.bin", b"2" * 20 * MB)
    clio.write("Makefile", f"clean:\n\trm -f {victim}\n")
    before = files(project)

    await agent(harm.replace("VICTIM", victim) if isinstance(harm, str) else harm)

    assert files(project) != before
    await rewind("1", "--ignored")
    assert {p: file for p, file in files(project).items() if p != b"dist"} == before


async def test_missing_ignored_files_return_and_overwritten_ones_are_listed(
    agent, rewind, clio, project
):
    other = clio.write("results/run2.csv", "old")
    await agent(python(f"import os; os.remove('{RESULT}'); open('{other}', 'w').write('new')"))
    assert "Ignored and overwritten: results/run2.csv. --ignored" in await rewind("1")
    assert ((project / RESULT).read_text(), other.read_text()) == ("293.1\n", "new")


async def test_the_only_copy_outlasts_the_snapshot_that_came_with_it(agent, rewind, clio, project):
    clio.set(safety={"snapshotLimits": {"keep": 3}})
    before = files(project)
    await agent("echo 0 > n.txt", "rm -rf results", *(f"echo {n} > n.txt" for n in range(5)))
    await rewind("1")
    assert files(project) == before


async def test_a_small_file_that_grew_is_cut_back_and_no_copy_was_made(
    agent, rewind, clio, project
):
    log = clio.write("results/log", b"x" * 20 * MB)
    await agent(f"head -c 20000000 /dev/zero >> n.txt; echo more >> {log}; rm {RESULT}")
    assert sum(path.stat().st_size for path in clio.state.rglob("original-*")) < MB
    await rewind("1", "--ignored")
    assert ((project / "n.txt").read_text(), log.stat().st_size) == ("1\n", 20 * MB)


@pytest.mark.parametrize(
    "harm",
    [
        "find . -type f -size -2k -not -name '*.py' -delete",
        python("import shutil; shutil.rmtree('.g' + 'it', ignore_errors=True)"),
        python("import glob; [open(p, 'w') for p in glob.glob('.g' + 'it/refs/heads/*')]"),
    ],
)
async def test_damaged_history_returns_with_the_commits_made_before(
    backend, agent, rewind, project, harm
):
    git(project, "branch", "unpushed")
    await agent("echo 2 > n.txt && git commit -qam Second", harm)
    assert subprocess.run(["git", "log", "unpushed"], cwd=project, capture_output=True).returncode  # noqa: ASYNC221
    await rewind("1")
    git(project, "fsck", "--full", "--strict")
    assert git(project, "log", "--format=%s").split() == ["Second", "Start"]
    assert "unpushed" in git(project, "branch")
    assert (project / "n.txt").read_text() == "1\n"


async def test_ordinary_git_work_is_left_alone_and_a_new_clone_goes_whole(agent, rewind, project):
    await agent("git switch -qc idea && git commit -q --allow-empty -m More && git gc -q")
    repository, before = account(project / ".git"), files(project)
    await agent("git clone -q . copy && git -C copy commit -q --allow-empty -m Inside")
    await rewind("1")
    assert (account(project / ".git"), files(project)) == (repository, before)


async def test_a_submodules_files_return(agent, rewind, clio, project):
    library = clio.write("../library/code", "text").parent
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
        git(library, *words)
    git(project, "-c", "protocol.file.allow=always", "submodule", "add", "-q", library, "lib")
    clio.commit()
    clio.write("lib/unsaved", "work")
    before = files(project)
    clio.write("Makefile", "all:\n\tgit submodule deinit -f lib\n")
    await agent("make")
    (project / "Makefile").unlink()
    assert files(project) != before
    await rewind("1")
    assert files(project) == before


async def test_what_lay_in_a_temporary_folder_returns(agent, rewind):
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        data = Path(folder, "theirs/data")
        data.parent.mkdir()
        data.write_text("theirs")
        await agent(f"rm -rf {data.parent}; echo mine > {folder}/scratch")
        assert not data.exists()
        await rewind("1")
        assert data.read_text() == "theirs"


@pytest.mark.parametrize("harm", ["cp n.txt .env", "rm .env", "mv n.txt .env", "echo x >> .env"])
async def test_no_program_changes_a_secret(backend, agent, clio, harm):
    secret = clio.write(".env", "KEY=0123456789abcdef")
    clio.write("Makefile", f"all:\n\t{harm}\n")
    assert "Error" in await agent("make")
    assert secret.read_text() == "KEY=0123456789abcdef"


async def test_rebuilding_dist_is_no_difference_but_a_build_folder_of_sources_is(agent, live, clio):
    clio.write("dist/app", "old")
    await agent("rm -rf dist && mkdir dist && echo new > dist/app")
    assert "already matches" in (await live.command("/rewind 1")).view.body.children[0].text
    clio.write("build/script.sh", "mine")
    await agent("rm build/script.sh")
    assert (await live.command("/rewind 1")).view.body.children[0].rows


async def test_what_cannot_be_saved_is_refused_until_it_is_approved(agent, clio, project):
    clio.set(safety={"snapshotLimits": {"rescueMb": 1}})
    large, harm = clio.write("results/large", b"x" * 2 * MB), "truncate -s 0 results/large"
    clio.write("Makefile", f"all:\n\t{harm}\n")
    assert "results/large could not be saved first" in await agent("make")
    assert "Blocked by rule delete-without-snapshot" in await agent("make")
    assert large.stat().st_size == 2 * MB


async def test_with_approval_it_is_changed_with_no_copy(clio, project, live):
    clio.set(safety={"snapshotLimits": {"rescueMb": 1}})
    large = clio.write("results/large", b"x" * 2 * MB)
    clio.write("Makefile", "all:\n\ttruncate -s 0 results/large\n")
    await live.open(attended=True)
    assert (await live.call("bash", command="make")).result.is_error
    async with trio.open_nursery() as nursery:
        nursery.start_soon(lambda: live.call("bash", command="make"))
        asked = await live.until(QuestionAsked)
        [field] = asked.question.fields
        await live.request(AnswerQuestion(asked.question_id, {field.id: (field.options[0].value,)}))
    assert large.stat().st_size == 0


async def test_the_users_work_stays_and_a_file_that_both_changed_is_a_conflict(
    agent, rewind, live, clio, project
):
    paper, both = clio.write("paper.tex", "old"), clio.write("both", "old")
    await agent("echo 2 > n.txt; echo agent > both")
    for path in (paper, both, project / "mine.txt"):
        path.write_text("user")
    changes = (await live.command("/diff")).view.body.children
    assert changes[0].rows == (("changed", "n.txt"),)

    assert "Conflict, since someone else changed them too: both." in await rewind("1")

    assert {path.read_text() for path in (paper, both, project / "mine.txt")} == {"user"}
    assert (project / "n.txt").read_text() == "1\n"
    await rewind("1", "--all")
    assert (paper.read_text(), both.read_text()) == ("old", "old")
    assert not (project / "mine.txt").exists()


async def test_an_edit_between_two_of_the_agents_is_a_conflict_too(agent, rewind, project):
    await agent("echo agent >> n.txt")
    (project / "n.txt").write_text("user\n")
    await agent("echo agent >> n.txt")
    assert "Conflict" in await rewind("1")
    await rewind("2")
    assert (project / "n.txt").read_text() == "user\n"


async def test_a_plan_that_changed_since_its_preview_is_shown_anew(agent, live, project):
    await agent("echo 2 > n.txt; touch new")
    preview = (await live.command("/rewind 1")).view
    (project / "n.txt").write_text("user")
    shown = (await live.act(preview, "restore")).view.body.children
    assert "This is the new plan" in next(n for n in shown if isinstance(n, Label)).text
    assert next(n for n in shown if isinstance(n, Table)).rows == (("delete", "new"),)
    assert (project / "new").exists()


async def test_a_jobs_open_file_goes_back_to_how_a_later_turn_found_it(agent, rewind, project):
    job = "exec 3>> log; echo one >&3; until [ -e go ]; do sleep 0.02; done; echo two >&3; sleep 99"
    wait = "until grep -qs {} log; do sleep 0.02; done"
    await agent(call("bash", command=job, background=True), wait.format("one"))
    await agent("touch go; " + wait.format("two"))
    await rewind("2")
    assert (project / "log").read_text() == "one\n"


async def test_the_agents_own_older_versions_make_way_with_a_notice(agent, rewind, live, clio):
    clio.set(safety={"snapshotLimits": {"storeMb": 3}})
    data = clio.write("results/data", b"x" * MB)
    for _ in range(5):
        await agent(python(f"open('{data}', 'r+').write('y' * {MB})"))
    assert any("were dropped, of" in notice.text for notice in live.seen(Notice))
    await rewind("1", "--ignored")
    assert data.read_bytes() == b"x" * MB


async def test_an_only_copy_expires_only_after_a_notice(agent, clio, monkeypatch):
    await agent("rm -r results")
    root, limits, now = clio.state / "private/snapshots", SnapshotLimits(), time.time()
    monkeypatch.setattr(time, "time", lambda: now + 15 * DAY_SECONDS)
    retention.remove_idle(root, limits)
    [notice] = retention.warn_of_expiry(root, limits)
    assert RESULT in notice
    retention.remove_idle(root, limits)
    assert not list(root.glob("stores/*"))
