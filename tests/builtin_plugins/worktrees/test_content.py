"""A worktree has the project's real content: LFS files, submodules, ignored data, environment."""

import json
import os
import shutil
import venv

import pytest

from clio_coder.schemas import worktrees
from harness.command import git, need

ROWS = "".join(f"{n},{n * n}\n" for n in range(20_000))


class Tree:
    def __init__(self, live):
        self.live, self.settings = live, live.session.settings

    async def make(self, **options):
        creation = worktrees.CreateWorktree(self.settings, self.live.workspace, "w", **options)
        self.tree = await self.live.request(creation)
        await self.live.open(
            workspace=self.tree.path, project_root=self.live.workspace, is_worktree=True
        )
        return self.tree.path

    async def run(self, command):
        return (await self.live.call("bash", command=command)).result.text.strip()

    async def commit(self):
        return await self.live.request(worktrees.CommitWorktree(self.settings, "w", "Work"))


@pytest.fixture
async def tree(clio, live):
    clio.write("README", "")
    clio.commit()
    await live.open()
    return Tree(live)


@pytest.mark.parametrize("is_uncommitted", [False, True])
async def test_lfs_files_are_content_in_it_and_pointers_in_its_commits(
    clio, live, tree, is_uncommitted
):
    need(shutil.which("git-lfs"), "git-lfs")
    git(clio.workspace, "lfs", "install", "--local")
    git(clio.workspace, "lfs", "track", "*.csv")
    for name in ("a.csv", "b.csv"):
        clio.write(name, ROWS + name)
    clio.commit()
    (clio.workspace / "b.csv").touch()
    found = await live.request(worktrees.FindRepository(tree.settings, clio.workspace))
    assert found.uncommitted == ()
    top = await tree.make(with_uncommitted=is_uncommitted)
    assert (top / "a.csv").read_text() == ROWS + "a.csv"
    assert await tree.run("touch b.csv; echo more >> a.csv; git status --short") == "M a.csv"
    assert "+oid sha256" in await tree.run("git diff")
    assert await tree.run("rm b.csv; git checkout -q b.csv; wc -l < b.csv") == "20000"
    change = await tree.commit()
    assert change.changed == ("a.csv",)
    assert "git-lfs" in git(clio.workspace, "show", f"{change.commit}:a.csv")
    difference = worktrees.DiffCommits(tree.settings, clio.workspace, "HEAD", change.commit)
    patch = await live.request(difference)
    await live.request(worktrees.ApplyPatch(tree.settings, clio.workspace, patch.data))
    assert (clio.workspace / "a.csv").read_text() == f"{ROWS}a.csvmore\n"


@pytest.mark.parametrize(("is_uncommitted", "text"), [(False, "pinned"), (True, "edited")])
async def test_nested_submodules_are_there_and_an_edit_to_one_is_reported(
    clio, live, tree, is_uncommitted, text
):
    def add(to, source):
        git(to, "-c", "protocol.file.allow=always", "submodule", "add", "-q", str(source))
        git(to, "commit", "-qm", "Add")

    for name in ("inner", "lib"):
        (folder := clio.home / name).mkdir()
        (folder / "f").write_text("pinned")
        for words in (("init", "-q"), ("add", "-A"), ("commit", "-qm", "One")):
            git(folder, *words)
    add(clio.home / "lib", clio.home / "inner")
    add(clio.workspace, clio.home / "lib")
    git(
        clio.workspace,
        "-c",
        "protocol.file.allow=always",
        "submodule",
        "update",
        "--init",
        "--recursive",
    )
    clio.write("lib/inner/f", "edited")
    top = await tree.make(with_uncommitted=is_uncommitted)
    assert (top / "lib/inner/f").read_text() == text
    (top / "lib/f").write_text("changed")
    change = await tree.commit()
    assert (change.changed, change.outputs) == ((), ("lib/f",))
    assert change.in_submodules == ("lib/f",)
    await live.request(worktrees.CleanWorktree(tree.settings, "w"))
    assert [(top / name).read_text() for name in ("lib/f", "lib/inner/f")] == ["pinned", text]


async def test_ignored_data_can_be_read_and_never_changes_the_users(clio, live, tree):
    clio.write(".gitignore", "data/\nout.log\n.env\nsim\nbuild/\nprivate/\n")
    clio.write(".clio-coder/safety.yaml", "version: 1\nzeroAccessPaths: [private/]")
    clio.commit()
    digest = json.loads(clio("config", "trust", "safety", "--json").stdout)["digest"]
    clio("config", "trust", "safety", "--hash", digest)
    for name in ("data/dist/a.csv", "out.log", "build/x", "private/p"):
        clio.write(name, "mine")
    clio.write(".env", "API_TOKEN=0123456789abcdef")
    large = clio.write("data/large.bin", "")
    os.truncate(large, 65 << 20)
    shutil.copy("/bin/true", clio.workspace / "sim")
    top = await tree.make()
    assert not any((top / name).exists() for name in (".env", "sim", "build", "private"))
    assert await tree.run("git status --short; cat data/dist/a.csv") == "mine"
    assert await tree.run("wc -c < data/large.bin") == str(65 << 20)
    await tree.run("echo new > out.log; echo new > data/b.csv")
    assert "Read-only" in await tree.run("""python3 -c "open('data/l' + 'arge.bin', 'w')" """)
    assert (large.stat().st_size, (clio.workspace / "out.log").read_text()) == (65 << 20, "mine")
    (top / ".gitignore").write_text("data/b.csv\n")
    change = await tree.commit()
    assert (change.changed, change.outputs) == ((".gitignore",), ("data/b.csv", "out.log"))


async def test_the_environment_imports_the_worktrees_code(clio, tree):
    clio.write(".gitignore", ".venv/\n__pycache__\n")
    clio.write("src/lab.py", "N = 1")
    clio.commit()
    venv.create(clio.workspace / ".venv", symlinks=True)
    site = next(clio.workspace.glob(".venv/lib/*/site-packages"))
    (site / "lab.pth").write_text(str(clio.workspace / "src"))
    (site / "installed.py").write_text("M = 5")
    (await tree.make() / "src/lab.py").write_text("N = 2")
    for python in ("python", ".venv/bin/python", clio.workspace / ".venv/bin/python"):
        code = "import lab, installed; print(lab.N * installed.M)"
        assert await tree.run(f"{python} -c '{code}'") == "10"
    assert (await tree.commit()).outputs == ()


async def test_with_no_sandbox_nothing_large_is_linked_and_cleaning_spares_the_rest(
    clio, live, tree
):
    clio.write(".gitignore", "data/\nckpt/\n")
    clio.commit()
    clio.write("data/a", "1")
    os.truncate(clio.write("ckpt/model.pt", ""), 65 << 20)
    clio.set(safety={"sandbox": "off"})
    tree.settings = (await live.open()).settings
    copy = await tree.make() / "data/a"
    assert (tree.tree.left_out, tree.tree.linked) == (("ckpt/model.pt",), ())
    before = copy.stat()
    await live.request(worktrees.CleanWorktree(tree.settings, "w"))
    assert copy.stat().st_ctime_ns == before.st_ctime_ns
    copy.write_text("2")
    os.utime(copy, ns=(before.st_atime_ns, before.st_mtime_ns))
    await live.request(worktrees.CleanWorktree(tree.settings, "w"))
    assert copy.read_text() == "1"
