import json
import shutil
from pathlib import Path

import pytest
import trio

from clio_coder.schemas import worktrees as w
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.settings import LoadSettings
from harness import git

BRANCH = "refs/heads/clio/test/one"


class Project:
    def __init__(self, live, settings):
        self.live, self.settings, self.top = live, settings, live.workspace

    async def __call__(self, kind, *arguments, **options):
        return await self.live.request(kind(self.settings, *arguments, **options))

    async def create(self, name="one", workspace=None, **options):
        return await self(w.CreateWorktree, workspace or self.top, name, **options)

    async def patch(self, tree):
        change = await self(w.CommitWorktree, tree.name, "Try")
        return await self(w.DiffCommits, self.top, tree.base, change.commit)

    def state(self):
        status = git(self.top, "--no-optional-locks", "status", "--porcelain=2", "-b", "-uall")
        return status, (self.top / ".git/index").read_bytes(), git(self.top, "for-each-ref")


@pytest.fixture
async def project(clio, live):
    for name in ("a.txt", "b.txt", "src/c.txt"):
        clio.write(name, f"{name}\n")
    clio.write(".gitignore", "*.log\n")
    clio.commit()
    return Project(live, await live.request(LoadSettings(clio.workspace)))


def files(folder):
    found = (path for path in folder.rglob("*") if path.is_file())
    named = {str(path.relative_to(folder)): path for path in found}
    return {name: path.read_bytes() for name, path in named.items() if not name.startswith(".")}


async def test_work_on_the_side_changes_nothing_that_the_user_sees(clio, project):
    clio.write("a.txt", "mine\n")
    before = project.state()
    tree = await project.create()
    assert tree.path == project.top / ".clio-coder/worktrees/one"
    assert (tree.path / "a.txt").read_text() == "a.txt\n"
    assert git(tree.path, "status", "--porcelain") == ""

    (tree.path / "b.txt").rename(tree.path / "new é.txt")
    (tree.path / "run.log").write_text("ignored")
    change = await project(w.CommitWorktree, "one", "Rename")
    assert change.changed == ("b.txt", "new é.txt")
    assert git(tree.path, "log", "--format=%H %s", "-1") == f"{change.commit} Rename\n"
    assert git(tree.path, "status", "--porcelain") == ""
    assert project.state() == before
    git(project.top, "add", "-A")
    assert git(project.top, "status", "--porcelain") == "M  a.txt\n"


async def test_a_worktree_can_begin_at_the_uncommitted_state_less_secrets(clio, project):
    clio.write("a.txt", "staged\n")
    git(project.top, "add", "a.txt")
    (project.top / "b.txt").unlink()
    for name in ("src/new.txt", "run.log", ".env"):
        clio.write(name, "new\n")
    before = project.state()
    found = await project(w.FindRepository, project.top)
    assert found.uncommitted == (".env", "a.txt", "b.txt", "src/new.txt")

    tree = await project.create(workspace=project.top / "src", with_uncommitted=True)
    assert files(tree.path).keys() == {"a.txt", "run.log", "src/c.txt", "src/new.txt"}
    assert (tree.path / "a.txt").read_text() == "staged\n"
    assert (tree.left_out, tree.workspace) == ((".env",), tree.path / "src")
    assert (await project(w.CommitWorktree, "one", "Nothing")).commit == tree.base
    assert await project(w.RemoveWorktree, "one") == ""
    assert project.state() == before


async def test_a_worktree_can_be_made_from_another_and_hand_its_change_back(project):
    outer = await project.create("outer")
    (outer.path / "a.txt").write_text("outer\n")
    inner = await project.create("inner", outer.path, with_uncommitted=True)
    (inner.path / "a.txt").write_text("outer\ninner\n")
    assert await project(w.ApplyPatch, outer.path, (await project.patch(inner)).data) == ("a.txt",)
    assert (outer.path / "a.txt").read_text() == "outer\ninner\n"
    assert (project.top / "a.txt").read_text() == "a.txt\n"


async def test_every_kind_of_change_is_applied_and_the_index_is_left_alone(project):
    tree = await project.create()
    (tree.path / "a.txt").unlink()
    (tree.path / "a.txt").mkdir()
    (tree.path / "a.txt/blob").write_bytes(bytes(range(256)))
    (tree.path / "src").rename(tree.path / "lib")
    (tree.path / "src").symlink_to("lib")
    (tree.path / "b.txt").chmod(0o755)
    patch, index = await project.patch(tree), project.state()[1]
    assert "Binary files" in patch.text
    assert w.FileChange("lib/c.txt", 1, 0) in patch.files

    await project(w.ApplyPatch, project.top / "src", patch.data)
    assert files(project.top) == files(tree.path)
    assert (project.top / "src").is_symlink()
    assert (project.top / "b.txt").stat().st_mode & 0o100
    assert project.state()[1] == index


@pytest.mark.parametrize(
    ("path", "cause"), [("b.txt", "b.txt"), (".clio-coder/safety.yaml", "yours to edit")]
)
async def test_a_patch_that_cannot_be_applied_whole_touches_nothing(clio, project, path, cause):
    tree = await project.create()
    (tree.path / ".clio-coder").mkdir()
    for name in ("a.txt", path):
        (tree.path / name).write_text("theirs\n")
    clio.write("b.txt", "mine\n")
    before = files(project.top)
    with pytest.raises(UserError, match=f"Nothing was changed.*{cause}"):
        await project(w.ApplyPatch, project.top, (await project.patch(tree)).data)
    assert files(project.top) == before


async def test_cleaning_leaves_exactly_the_commit(project):
    tree = await project.create()
    (tree.path / "a.txt").write_text("kept\n")
    await project(w.CommitWorktree, "one", "Try")
    committed = files(tree.path)
    (tree.path / "locked").mkdir()
    git(tree.path, "init", "-q", "nested")
    for name in ("b.txt", "cache.log", "locked/left", "nested/file", "src/.git"):
        (tree.path / name).write_text("left over")
    (tree.path / "locked").chmod(0o500)
    await project(w.CleanWorktree, "one")
    assert files(tree.path) == committed
    await project(w.CleanWorktree, "one", tree.base)
    assert files(tree.path) == files(project.top)
    assert git(tree.path, "rev-parse", "HEAD").strip() == tree.base


async def test_a_submodule_is_empty_and_is_no_change(project):
    commit = git(project.top, "rev-parse", "HEAD").strip()
    git(project.top, "update-index", "--add", "--cacheinfo", f"160000,{commit},lib/sub")
    git(project.top, "commit", "-qm", "Submodule")
    tree = await project.create()
    (tree.path / "lib/sub/cache").write_text("left over")
    assert (await project(w.CommitWorktree, "one", "Try")).changed == ()
    await project(w.CleanWorktree, "one")
    assert list((tree.path / "lib/sub").iterdir()) == []


async def test_a_ref_moves_only_from_where_the_caller_saw_it(project):
    tree = await project.create()
    (tree.path / "a.txt").write_text("better\n")
    better = (await project(w.CommitWorktree, "one", "Try")).commit
    assert await project(w.MoveRef, project.top, BRANCH, tree.base, None)
    assert not await project(w.MoveRef, project.top, BRANCH, better, None)
    assert not await project(w.MoveRef, project.top, BRANCH, tree.base, better)
    git(project.top, "switch", "-q", "clio/test/one")
    assert not await project(w.MoveRef, project.top, BRANCH, better, tree.base)
    git(project.top, "switch", "-q", "main")
    assert await project(w.MoveRef, project.top, BRANCH, better, tree.base)
    assert await project(w.ReadRef, project.top, BRANCH) == better
    assert await project(w.MoveRef, project.top, BRANCH, None, better)
    assert await project(w.ReadRef, project.top, BRANCH) is None
    with pytest.raises(UserError, match="so it stays"):
        await project(w.MoveRef, project.top, "refs/heads/main", better, tree.base)


async def test_a_worktree_with_unsaved_work_is_kept_and_listed(clio, project):
    tree = await project.create()
    (tree.path / "a.txt").write_text("work\n")
    assert "uncommitted work in 1 file" in await project(w.RemoveWorktree, "one")
    commit = (await project(w.CommitWorktree, "one", "Try")).commit
    assert f"unmerged commit {commit[:12]}" in await project(w.RemoveWorktree, "one")
    assert "unmerged commit" in clio("worktrees").stdout
    assert "--force" in clio("worktrees", "remove", "one", code=1).stderr
    rows = clio("doctor", code=None).stdout
    assert "1 worktree kept" in rows

    await project(w.MoveRef, project.top, BRANCH, commit, None)
    assert await project(w.RemoveWorktree, "one") == ""
    assert not tree.path.exists()
    assert json.loads(clio("worktrees", "list", "--json").stdout) == []
    assert git(project.top, "worktree", "list").count("\n") == 1


async def test_a_commit_that_the_agent_made_is_unsaved_work_even_if_the_folder_is_gone(project):
    tree = await project.create()
    git(tree.path, "commit", "-q", "--allow-empty", "-m", "Its own")
    shutil.rmtree(tree.path)
    assert "unmerged commit" in await project(w.RemoveWorktree, "one")
    with trio.CancelScope() as scope:
        scope.cancel()
        await project.live.bus.request(w.RemoveWorktree(project.settings, "one", recorded=True))
    assert await project(w.ListWorktrees) == []


async def test_no_hook_filter_or_monitor_of_any_repository_runs(clio, project):
    marker = clio.root / "ran"
    script = clio.root / "program"
    script.write_text(f"#!/bin/sh\necho $0 >> {marker}\ncat\n")
    script.chmod(0o755)

    def arm(repository):
        for hook in ("post-checkout", "pre-commit", "reference-transaction", "post-index-change"):
            shutil.copy(script, repository / ".git/hooks" / hook)
        (repository / ".gitattributes").write_text("* filter=own diff=own\n")
        git(repository, "config", "commit.gpgSign", "true")
        for key in ("filter.own.clean", "filter.own.smudge", "diff.own.textconv", "gpg.program"):
            git(repository, "config", key, str(script))
        git(repository, "config", "core.fsmonitor", str(script))
        # Git before 2.54 passes over these.
        git(repository, "config", "hook.own.command", str(script))
        for event in ("post-checkout", "reference-transaction", "post-index-change"):
            git(repository, "config", "--add", "hook.own.event", event)

    arm(project.top)
    await project(w.FindRepository, project.top)
    tree = await project.create(with_uncommitted=True)
    git(tree.path, "init", "-q", "nested")
    arm(tree.path / "nested")
    (tree.path / "a.txt").write_text("changed\n")
    patch = await project.patch(tree)
    await project(w.ApplyPatch, project.top, patch.data)
    await project(w.MoveRef, project.top, BRANCH, tree.base, None)
    assert "uncommitted work" in await project(w.RemoveWorktree, "one")
    await project(w.CleanWorktree, "one")
    assert [file.path for file in patch.files] == ["a.txt"]
    assert not marker.exists()
    git(project.top, "status")
    assert marker.exists()


async def test_what_a_command_did_to_the_worktrees_git_files_misleads_nothing(clio, project):
    tree = await project.create()
    own, outside = project.top / ".git/worktrees/one", clio.home / "notes"
    outside.write_text("mine")
    git(tree.path, "update-index", "--assume-unchanged", "a.txt")
    (tree.path / "a.txt").write_text("hidden\n")
    (own / "logs").mkdir(exist_ok=True)
    for name in ("index", "logs/HEAD"):
        (own / name).unlink(missing_ok=True)
        (own / name).symlink_to(outside)
    (tree.path / ".git").write_text(f"gitdir: {project.top}/.git\n")
    before = project.state()
    assert (await project(w.CommitWorktree, "one", "Try")).changed == ("a.txt",)
    assert (project.state(), outside.read_text()) == (before, "mine")
    assert git(tree.path, "log", "--format=%s", "-1") == "Try\n"


async def test_a_contained_command_can_commit_in_a_worktree_but_not_reach_the_project(project):
    tree = await project.create()
    await project.live.open(tree.workspace, project_root=project.top, is_worktree=True)
    done = await project.live.call("bash", command="echo x > new && git add -A && git commit -m X")
    assert not done.result.is_error, done.result.text
    script = f"open('{project.top}/a.txt', 'w')"
    assert (await project.live.call("bash", command=f'python3 -c "{script}"')).result.is_error
    assert (await project(w.CommitWorktree, "one", "Try")).changed == ("new",)


async def test_several_can_be_made_at_once_in_the_folder_of_the_settings(clio, project):
    clio.set(fleet={"worktrees": {"root": "~/scratch"}})
    project.settings = await project.live.request(LoadSettings(project.top))
    async with trio.open_nursery() as nursery:
        for number in range(4):
            nursery.start_soon(project.create, f"n{number}")
    listed = await project(w.ListWorktrees)
    assert {one.worktree.path.parents[1] for one in listed} == {clio.home / "scratch"}
    assert [one.unsaved for one in listed] == [""] * 4


async def test_making_one_leaves_the_repositorys_format_alone(project):
    git(project.top, "config", "worktree.useRelativePaths", "true")
    before = (project.top / ".git/config").read_text()
    await project.create()
    assert (project.top / ".git/config").read_text() == before


async def test_what_cannot_be_done_says_why(clio, project):
    await project.create()
    empty = clio.home / "empty"
    git(clio.home, "init", "-q", empty)
    for options, cause in [
        ({"name": "one"}, "already"),
        ({"name": "../up"}, "can't name"),
        ({"name": "two", "commit": "--help"}, "has no commit --help"),
        ({"name": "two", "workspace": empty}, "no commit yet"),
        ({"name": "two", "workspace": Path("/")}, "not in a git repository"),
    ]:
        with pytest.raises(UserError, match=cause):
            await project.create(**options)
    assert [one.worktree.name for one in await project(w.ListWorktrees)] == ["one"]
