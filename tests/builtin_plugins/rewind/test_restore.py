import itertools
import os
import shutil
import subprocess
from random import Random

import pytest

from clio_coder.builtin_plugins.rewind.snapshots import scan
from clio_coder.schemas.errors import UserError
from harness import git, trees
from harness.trees import account


@pytest.mark.parametrize("seed", range(12))
async def test_random_damage_to_a_random_tree_is_undone_byte_for_byte(
    seed, clio, workspace, start, monkeypatch
):
    if seed % 2:
        # Trust stamps at once, as a walk does those of files older than a moment.
        monkeypatch.setattr(scan, "SETTLE_NS", 20_000_000)
    random = Random(seed)
    clio.write(".gitattributes", "* text=auto eol=lf ident\n")
    clio.write(".gitignore", "/kept/\n")
    clio.write("kept/data", "ignored")
    clio.commit()
    git(workspace, "init", "-q", "kept.repository")
    trees.fill(random, workspace / "kept.repository", 1, 4)
    trees.fill(random, workspace, 3, 12)

    def may_touch(path):
        return path.startswith(b"kept.repository/") or not path.startswith((b"kept", b".git"))

    snapshots, states = await start(), {}
    for _ in range(3):
        states[snapshots.take().snapshot.number] = account(workspace)
        for _ in range(5):
            trees.damage(random, workspace, may_touch)
    for number in random.sample(sorted(states), 3):
        damaged = account(workspace)
        undo = snapshots.restore(number).undo
        assert account(workspace) == states[number]
        assert snapshots.preview(number).steps == []
        snapshots.restore(undo.number)
        assert account(workspace) == damaged


async def test_git_itself_reads_what_is_stored(clio, workspace, snapshots):
    for number in range(200):
        clio.write(f"{('a', 'a.b', 'a-b')[number % 3]}/{number}", os.urandom(number * 50))
    clio.write("a/run", "#!/bin/sh").chmod(0o755)
    (workspace / "link").symlink_to("a")
    ref = snapshots.take().snapshot.ref
    store = snapshots.history.folder / "git"
    assert list(store.glob("objects/pack/*.idx"))
    git(store, "fsck", "--full", "--strict")
    clio.commit()
    assert git(store, "rev-parse", f"{ref}^{{tree}}") == git(workspace, "rev-parse", "HEAD^{tree}")


@pytest.mark.parametrize("start_of_file", ["", "\ufeff"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
async def test_a_snapshot_holds_what_git_would_add(start_of_file, newline, clio, workspace, start):
    rules = ["*.log", "!keep.log", "/top", "out/", "", "d/*", "!d/in/", "**/deep/x", "[", "bad\\"]
    rules += ["o/**", "!o/out", "# f"]
    clio.write("e/.gitignore", "*\n!*/\n!x\n")
    clio.write("sub/.gitignore", "!*.log\n/f\n")
    clio.write("sub/forced/out/tracked", "")
    clio.commit()
    clio.write(".gitignore", start_of_file + newline.join(rules))
    clio.write(".git/info/exclude", "mine\n")
    clio.write("../.config/git/ignore", "*.swp\n")
    folders = ("", "sub/", "out/", "d/", "d/in/", "sub/deep/", "sub/forced/out/", "o/top/")
    folders += ("e/", "e/e/")
    for folder, name in itertools.product(folders, ["f", "x", "a.log", "keep.log", "mine", ".swp"]):
        clio.write(folder + name, "")
    for name in ("top", "o/out"):
        clio.write(name, "")
    for place in (workspace, workspace / "sub"):
        snapshots = await start(place)
        ref = snapshots.take().snapshot.ref
        held = git(snapshots.history.folder / "git", "ls-tree", "-r", "--name-only", ref)
        listing = ["git", "ls-files", "-co", "--exclude-standard"]
        wanted = subprocess.check_output(listing, cwd=place, text=True)  # noqa: ASYNC221
        assert sorted(held.split()) == sorted(wanted.split())


@pytest.mark.parametrize("config", ["project/.git/config", ".gitconfig", ".config/git/config"])
async def test_ignore_files_are_found_and_split_into_lines_as_git_does_it(config, clio, snapshots):
    clio.commit()
    clio.write("../.config/git/ignore", "by-default\n")
    clio.write("../rules", "by-config\n")
    git(clio.home, "config", "--file", clio.home / config, "core.excludesFile", "~/rules")
    exclude = clio.write(".git/info/exclude", "")
    exclude.unlink()
    exclude.symlink_to(clio.write("../linked", "\ufeffby-link\n"))
    clio.write(".gitignore", "Icon\r\r\nform\ffeed\n")
    for name in ("by-default", "by-config", "by-link", "Icon", "Icon\r", "form", "form\ffeed"):
        clio.write(name, "")
    ref = snapshots.take().snapshot.ref
    held = git(snapshots.history.folder / "git", "ls-tree", "-r", "--name-only", ref)
    listing = ["git", "ls-files", "-o", "--exclude-standard"]
    wanted = subprocess.check_output(listing, cwd=clio.workspace, text=True)  # noqa: ASYNC221
    assert held.split() == wanted.split() == [".gitignore", "Icon", "by-default", "form"]


async def test_a_folder_that_an_outer_repository_ignores_is_still_saved(clio, snapshots):
    git(clio.home, "init", "-q")
    (clio.home / ".gitignore").write_text("*\n")
    clio.write("notes", "mine")
    assert snapshots.take().snapshot.files == 1


async def test_output_that_was_ignored_later_survives_and_other_new_files_can_return(
    clio, workspace, snapshots
):
    clio.write(".gitignore", "*.tmp\n")
    snapshots.take()
    clio.write(".gitignore", "*.tmp\nout/\n")
    clio.write("out/result", "hours of work")
    clio.write("new.py", "new")
    assert [(os.path.basename(s.path), bool(s.wanted)) for s in snapshots.preview(1).steps] == [
        (b".gitignore", True),
        (b"new.py", False),
    ]
    undo = snapshots.restore(1).undo
    assert sorted(account(workspace)) == [b".gitignore", b"out", b"out/result"]
    snapshots.restore(undo.number)
    assert sorted(account(workspace)) == [b".gitignore", b"new.py", b"out", b"out/result"]


async def test_files_that_were_ignored_survive_the_loss_of_the_rule(clio, workspace, snapshots):
    clio.write(".gitignore", "data/\n")
    clio.write("data/raw", "precious")
    before = account(workspace)
    snapshots.take()
    (workspace / ".gitignore").unlink()
    snapshots.restore(1)
    assert account(workspace) == before


async def test_a_new_ignore_rule_does_not_hide_damage(clio, workspace, snapshots):
    clio.write("src/main.py", "good")
    clio.write(".gitignore", "")
    before = account(workspace)
    snapshots.take()
    clio.write(".gitignore", "*\n")
    clio.write("src/main.py", "bad")
    undo = snapshots.restore(1).undo
    assert account(workspace) == before
    snapshots.restore(undo.number, ignored=True)
    assert (workspace / "src/main.py").read_text() == "bad"


async def test_a_restore_never_writes_through_a_planted_link(clio, workspace, snapshots):
    for name in ("file", "hard", "folder/file", "results/file"):
        clio.write(name, "inside")
    clio.write(".gitignore", "results\n")
    snapshots.take("results")
    victim = clio.write("../outside/file", "outside")
    outside = account(victim.parent)
    for name in ("folder", "results"):
        shutil.rmtree(workspace / name)
        (workspace / name).symlink_to(victim.parent)
    for name in ("file", "hard"):
        (workspace / name).unlink()
    (workspace / "file").symlink_to(victim)
    (workspace / ".clio-restoring").symlink_to(victim)
    (workspace / "hard").hardlink_to(victim)
    snapshots.restore(1, ignored=True)
    assert account(victim.parent) == outside
    assert {(workspace / n).read_text() for n in ("file", "hard", "folder/file")} == {"inside"}
    assert (workspace / "results/file").read_text() == "inside"


async def test_a_folder_with_ignored_files_is_not_replaced_by_a_file(clio, workspace, snapshots):
    clio.write(".gitignore", "*.dat\n")
    clio.write("thing", "a file")
    snapshots.take()
    (workspace / "thing").unlink()
    clio.write("thing/a.dat", "data")
    assert list(snapshots.named(snapshots.restore(1).plan.spared)) == ["thing"]
    assert (workspace / "thing/a.dat").read_text() == "data"


async def test_files_come_back_into_a_write_protected_folder(clio, workspace, snapshots):
    clio.write("raw/a", "one").parent.chmod(0o555)
    before = account(workspace)
    snapshots.take()
    clio.write("raw/a", "two")
    snapshots.restore(1)
    assert account(workspace) == before


async def test_a_name_goes_before_one_comes_that_differs_only_in_case(clio, workspace, snapshots):
    """On a disk that ignores case, removing it afterwards would remove the restored file."""
    file = clio.write("README", "text")
    snapshots.take()
    file.rename(workspace / "readme")
    states = []
    snapshots.restore(1, check_cancel=lambda: states.append(os.listdir(workspace)))
    assert ([] in states, os.listdir(workspace)) == (True, ["README"])


async def test_only_the_named_paths_go_back(clio, workspace, snapshots):
    for name in ("a/one", "a/two", "ab"):
        clio.write(name, "old")
    snapshots.take()
    shutil.rmtree(workspace / "a")
    clio.write("ab", "new")
    snapshots.restore(1, b"a/one")
    assert {path: content for path, (_, content) in account(workspace).items()} == {
        b"a": None,
        b"a/one": b"old",
        b"ab": b"new",
    }
    with pytest.raises(UserError, match="neither in snapshot #1 nor in the workspace"):
        snapshots.restore(1, b"typo")


async def test_commits_and_staged_work_stay_and_moved_refs_come_with_their_remedy(
    clio, workspace, snapshots
):
    clio.write("a", "one")
    clio.commit()
    git(workspace, "branch", "idea")
    clio.write("a", "stashed")
    git(workspace, "stash")
    refs = git(workspace, "show-ref", "--head")
    snapshots.take()
    clio.write("a", "two")
    clio.commit("Second")
    git(workspace, "branch", "-D", "idea")
    git(workspace, "stash", "drop")
    git(workspace, "checkout", "-q", "--detach")
    clio.write("a", "three")
    git(workspace, "add", "a")
    repository = account(workspace / ".git")
    plan = snapshots.restore(1).plan
    assert (workspace / "a").read_text() == "one"
    assert account(workspace / ".git") == repository
    for line in plan.moved:
        git(workspace, *line.partition("To put it back: git ")[2].split())
    assert git(workspace, "show-ref", "--head") == refs
    assert snapshots.preview(1).moved == []


async def test_sessions_in_two_folders_of_one_repository_leave_each_other_alone(clio, start):
    files = [clio.write(f"{name}/file", "old") for name in "ab"]
    clio.commit()
    one, two = [await start(file.parent, file.parent.name) for file in files]
    for snapshots, file in zip((one, two), files, strict=True):
        snapshots.take()
        file.write_text("new")
    one.restore(1)
    assert [file.read_text() for file in files] == ["old", "new"]
    with pytest.raises(UserError, match="no snapshot #2"):
        two.restore(2)
    two.restore(1)
    assert files[1].read_text() == "old"


@pytest.mark.parametrize("way_out", ["finish", "undo"])
async def test_a_restore_stopped_at_any_step_can_be_finished_or_undone(
    way_out, clio, workspace, snapshots
):
    for name in (".gitignore", "a", "b/c", "d"):
        clio.write(name, "old")
    snapshots.take()
    clio.write("out/result", "ignored from now on")
    wanted = account(workspace)
    shutil.rmtree(workspace / "b")
    (workspace / "d").unlink()
    for name in (".gitignore", "a", "b", "d/e"):
        clio.write(name, "out/")
    damaged = account(workspace)
    marker = snapshots.history.folder / "restoring.json"
    for steps in range(8):
        allowed = iter(range(steps))

        def check_cancel(allowed=allowed):
            if marker.exists() and next(allowed, None) is None:
                raise InterruptedError

        with pytest.raises(UserError, match="To finish it: clio-coder rewind restore"):
            snapshots.restore(1, check_cancel=check_cancel)
        with snapshots.open() as store:
            undo = store.restoring.undo
        if way_out == "finish":
            snapshots.restore(1)
            assert account(workspace) == wanted
        snapshots.restore(undo)
        assert account(workspace) == damaged
        assert not marker.exists()
