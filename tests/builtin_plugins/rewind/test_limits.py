import json
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from clio_coder.builtin_plugins.rewind.records import DAY_SECONDS, MAX_DEPTH, MB, Gap
from clio_coder.builtin_plugins.rewind.snapshots import retention, scan
from clio_coder.schemas.errors import UserError
from harness import git
from harness.trees import account


def sparse(clio, name, size):
    os.truncate(path := clio.write(name, "start"), size)
    return path


def held(snapshots, number):
    ref = f"refs/clio-coder/snapshots/{snapshots.history.session}/{number}"
    return git(snapshots.history.folder / "git", "ls-tree", "-r", "--name-only", ref).split()


async def test_a_huge_file_stays_unless_the_agent_made_it(clio, snapshots):
    old = sparse(clio, "old.h5", 5 << 30)
    clio.write("grows", "small")
    assert snapshots.take().snapshot.gaps == (Gap("old.h5", "too large"),)
    new, grown = sparse(clio, "more/new.h5", 5 << 30), sparse(clio, "grows", 5 << 30)
    snapshots.restore(1)
    assert (old.stat().st_size, new.exists(), grown.read_text()) == (5 << 30, False, "small")


@pytest.mark.parametrize(
    ("limit", "why"), [({"totalMb": 1}, "size cap"), ({"seconds": 1e-9}, "time cap")]
)
async def test_what_a_cap_leaves_out_is_named_and_never_deleted(limit, why, clio, workspace, start):
    for name in ("a", "data/b", "data/c"):
        sparse(clio, name, MB * 2 // 3)
    before = account(workspace)
    taken = (await start(**limit)).take()
    assert {gap.why for gap in taken.snapshot.gaps} == {why}
    (await start(totalMb=100, seconds=100)).restore(1)
    assert account(workspace) == before


async def test_folders_nested_without_end_are_named_and_stop_no_rewind(clio, workspace, snapshots):
    file = clio.write("file", "old")
    snapshots.take()
    file.write_text("new")
    clio.write("a/" * 700 + "deep", "text")
    assert snapshots.take().snapshot.gaps == (Gap("a/" * MAX_DEPTH + "a", "unreadable"),)
    snapshots.restore(1)
    assert file.read_text() == "old"


async def test_of_a_huge_ignore_file_only_whole_lines_count(clio, snapshots):
    clio.write(".gitignore", "first\n".ljust(MB - 2, "#") + "\n*.log\n")
    for name in ("first", "main.py"):
        clio.write(name, "")
    snapshots.take()
    assert held(snapshots, 1) == [".gitignore", "main.py"]


async def test_secrets_and_our_own_folders_stay_out_even_of_a_home(clio, start):
    secrets = (".env", "deep/id_rsa", "../.ssh/config", "../.npmrc", "../.config/gh/hosts.yml")
    for name in (*secrets, ".env.example"):
        clio.write(name, "_authToken=text")
    os.mkfifo(clio.workspace / ".gitignore")
    snapshots = await start(clio.home)
    snapshots.take()
    snapshots.take()
    assert held(snapshots, 2) == ["project/.env.example"]


async def test_a_nested_repository_with_no_commit_is_saved(clio, snapshots):
    clio.commit()
    clio.write("inner/file", "text")
    git(clio.workspace / "inner", "init", "-q")
    snapshots.take()
    assert held(snapshots, 1) == ["inner/file"]
    before = account(clio.workspace / "inner")
    snapshots.take("inner")
    shutil.rmtree(clio.workspace / "inner")
    snapshots.restore(2)
    assert account(clio.workspace / "inner") == before


async def test_a_delete_rescues_only_what_it_names_and_the_snapshot_lacks(
    clio, workspace, snapshots
):
    clio.write(".gitignore", "results/\n*.log\nnode_modules/\n")
    for name in ("results/a/x", "results/b", "run/1.log", "run/src", "other.log"):
        clio.write(name, name).chmod(0o640)
    (workspace / "results/a/link").symlink_to("x")
    (workspace / "results/a/empty").mkdir()
    before = account(workspace)
    clio.write("run/node_modules/cert.pem", "made again by a tool")
    taken = snapshots.take("results/a", "run", "missing", "../elsewhere")
    assert taken.lost == []
    shutil.rmtree(workspace / "results/a")
    shutil.rmtree(workspace / "run")
    snapshots.restore(1)
    assert account(workspace) == before
    assert snapshots.restore(1, ignored=True).undo is None


async def test_bringing_back_a_rescued_file_keeps_the_one_that_it_replaces(clio, snapshots):
    clio.write(".gitignore", "*.log\n")
    log = clio.write("run.log", "first")
    snapshots.take("run.log")
    log.write_text("the second")
    undo = snapshots.restore(1, ignored=True).undo
    assert log.read_text() == "first"
    snapshots.restore(undo.number, ignored=True)
    assert log.read_text() == "the second"


async def test_past_the_rescue_cap_only_a_lone_delete_is_kept_by_a_link(clio, start, monkeypatch):
    monkeypatch.setattr("clio_coder.builtin_plugins.rewind.undo.copies.FICLONE", 0)
    snapshots = await start(rescueMb=1, fileMb=1)
    data = sparse(clio, "data.h5", 2 * MB)
    sparse(clio, "build/app", 2 * MB)
    clio.write(".env", "KEY=1")
    clio.write(".gitignore", "build/")
    assert sorted(error.split()[0] for error in snapshots.take(".").lost) == [".env", "data.h5"]
    assert snapshots.take("data.h5", lone=True).lost == []
    data.unlink()
    snapshots.restore(2, ignored=True)
    assert data.read_bytes() == b"start".ljust(2 * MB, b"\0")


async def test_a_session_keeps_its_first_and_its_newest_snapshots(start):
    snapshots = await start(keep=3)
    for _ in range(6):
        snapshots.take()
    assert snapshots.numbers() == [1, 5, 6]


async def test_over_its_cap_the_store_drops_the_oldest_and_other_sessions_go_on(
    clio, workspace, start, monkeypatch
):
    monkeypatch.setattr(scan, "SETTLE_NS", 0)
    one, two = await start(storeMb=2), await start(session="two")
    clio.write("constant", "shares a pack with what is dropped")
    clio.write("data", os.urandom(MB * 3 // 4))
    two.take()
    states = {}
    for size in range(4):
        clio.write("data", os.urandom(MB * 3 // 4 + size + 1))
        states[one.take().snapshot.number] = account(workspace)
    one.do_housekeeping()
    assert (one.numbers(), two.numbers()) == ([1, 4], [])
    with one.open() as store:
        assert retention.room_taken(store) < 2 * MB
    two.take()
    one.restore(1)
    assert account(workspace) == states[1]
    git(one.history.folder / "git", "fsck", "--full")


async def test_idle_sessions_and_idle_workspaces_expire(clio, start, monkeypatch):
    old, other = await start(), await start(clio.write("../other/file", "text").parent)
    old.take()
    other.take()
    later = time.time() + 15 * DAY_SECONDS
    monkeypatch.setattr(time, "time", lambda: later)
    new = await start(session="new")
    new.take()
    os.utime(new.history.folder / "lock", (later, later))
    new.warm()
    assert (old.numbers(), new.numbers()) == ([], [1])
    assert not other.history.folder.exists()


async def test_a_later_session_does_not_read_unchanged_files_again(clio, start, monkeypatch):
    monkeypatch.setattr(scan, "SETTLE_NS", 0)
    for number in range(250):
        clio.write(f"{number % 5}/{number}", str(number))
    (await start()).warm()
    clio.write("0/0", "changed")
    read, save = [], scan.FileReader._save
    monkeypatch.setattr(
        scan.FileReader, "_save", lambda *given: read.append(given[2]) or save(*given)
    )
    assert (await start(session="later")).take().snapshot.files == 250
    assert read == [b"0"]


async def test_snapshots_stop_at_the_reserve_of_free_space(clio, start):
    clio.write("file", "text")
    snapshots = await start(reserveMb=1 << 40)
    with pytest.raises(UserError, match=r"Free some space, or set safety\.snapshotDir"):
        snapshots.take()
    assert snapshots.numbers() == []


async def test_what_a_killed_snapshot_left_is_cleared(snapshots):
    snapshots.take()
    store = snapshots.history.folder / "git"
    names = ("objects/pack/.clio-1.tmp", "objects/pack/pack-1.pack", "objects/tmp_draft")
    litter = [store / name for name in names]
    for path in litter:
        path.write_text("half")
    assert snapshots.take().snapshot.number == 2
    assert not any(path.exists() for path in litter)


async def test_sessions_that_snapshot_at_once_each_get_their_own(clio, start):
    clio.write("file", "text")
    sessions = [await start(session=name) for name in "abc"]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda snapshots: snapshots.take(), sessions * 4))
    assert [snapshots.numbers() for snapshots in sessions] == [[1, 2, 3, 4]] * 3


async def test_a_newer_or_damaged_store_is_an_error_and_never_an_empty_tree(clio, snapshots):
    file = clio.write("file", "text")
    listing = snapshots.take().snapshot.listing
    clio.write("new", "text")
    folder = snapshots.history.folder
    (folder / "git/objects" / listing[:2] / listing[2:]).unlink()
    with pytest.raises(UserError, match=r"damaged .* To start a new one"):
        snapshots.restore(1, everything=True)
    (folder / "store.json").write_text(json.dumps({"version": 2}))
    with pytest.raises(UserError, match="A newer clio-coder"):
        snapshots.restore(1)
    assert file.exists()
