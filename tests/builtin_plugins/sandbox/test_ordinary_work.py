"""What scientists' projects and ordinary git commands meet in the sandbox."""

import os
import re
import shutil

import pytest
import trio

from harness import git, need
from harness.judging import allow, appoint

VALUE = "q7Lm2Xv9Rt4Kw8Zp"
TOKEN = "ghp_" + "a1B2c3D4e5F6" * 3


async def run(live, command, **more):
    return (await live.call("bash", command=command, **more)).result.text


async def trust(clio, rules):
    clio.write(".clio-coder/safety.yaml", f"version: 1\n{rules}")
    review = (await trio.to_thread.run_sync(clio, "config", "trust", "safety")).stdout
    digest = re.search(r"--hash (\w+)", review)[1]
    await trio.to_thread.run_sync(clio, "config", "trust", "safety", "--hash", digest)


def origin(clio, name="origin"):
    folder = clio.write(f"../{name}/file", "text").parent
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "One"]):
        git(folder, *words)
    return folder


@pytest.fixture
def remote(clio, workspace, new_model):
    appoint(clio, new_model("judge")).otherwise = allow()
    clio.commit()
    git(clio.home, "init", "-q", "--bare", "remote")
    git(workspace, "remote", "add", "origin", clio.home / "remote")
    git(workspace, "push", "-qu", "origin", "main")
    return clio.home / "remote"


@pytest.mark.parametrize(
    "ending", ["git push 2>&1 | tail -3", "git push; echo $?", "git subtree push -P site origin b"]
)
async def test_no_line_pushes_a_secret_that_it_commits(remote, live, clio, ending):
    clio.write("site/config.py", f"t = '{TOKEN}'\n")
    told = await run(live, f"git add -A && git commit -qm x && {ending}", unsandboxed=True)
    assert "secret" in told
    assert TOKEN not in git(remote, "log", "--all", "-p")


async def test_a_program_does_not_leave_with_its_output(remote, live, clio):
    clio.write("Makefile", "all:\n\ttouch ~/escaped\n")
    assert "mixed-line" in await run(live, "make > ~/build.log")


async def test_a_push_uploads_the_files_of_git_lfs(remote, live, clio):
    need(shutil.which("git-lfs"), "git-lfs")
    install = ["git", "lfs", "install", "--skip-repo"]
    await trio.run_process(install, env=clio.env, cwd=clio.home)
    clio.write("weights.bin", os.urandom(2000))
    await run(live, "git lfs track '*.bin' && git add -A && git commit -qm w && git push")
    assert list(remote.glob("lfs/objects/*/*/*"))


async def test_flags_counts_and_places_are_no_secret_variables(live, monkeypatch):
    plain = {"MAX_TOKENS": "4096", "TOKENIZER_PATH": "/opt/tok", "I_MPI_PIN": "1"}
    for name, value in (plain | {"CARD_PIN": "4821", "HF_TOKEN": "abc"}).items():
        monkeypatch.setenv(name, value)
    assert await run(live, "printenv | grep -E 'TOKEN|_PIN' | cut -d= -f1 | sort") == "\n".join(
        sorted(plain)
    )


async def test_the_result_names_the_settings_that_a_program_lacked(live, clio):
    clio.write(".env", "LR=0.00001\nMASCOT=otter\n")
    clio.write("Makefile", "all:\n\t@cat .env\n")
    told = await run(live, "make")
    assert ("LR=0.00001" in told, "(not MASCOT)" in told, "otter" in told) == (True, True, False)


async def test_a_secret_is_not_replaced_by_its_mark(live, clio):
    file = clio.write("a.py", f"t = '{TOKEN}'\n")
    seen = (await live.call("read", path="a.py")).result.text
    assert (await live.call("write", path="a.py", content=f"{seen}\nn = 2\n")).result.is_error
    assert TOKEN in file.read_text()


async def test_a_commit_does_not_take_a_closed_path_for_deleted(live, clio, workspace):
    clio.write("patients/list.csv", "name\n")
    clio.write("a", "1")
    clio.commit()
    await trust(clio, "zeroAccessPaths: [patients/]")
    await run(live, "echo 2 > a; git commit -qam Edit")
    assert "patients" in git(workspace, "ls-tree", "HEAD")


async def test_an_added_folders_secrets_stay_hidden(live, clio):
    clio.write("../other/.env", f"db_password={VALUE}\nSMTP_PASSWORD=Xk9$mQ2vLp7w\n")
    await live.command("/add-dir ~/other")
    assert "mQ2v" not in await run(live, "grep -r . ~/other")


async def test_other_projects_secrets_stay_hidden(live, clio):
    clio.write("../other/.npmrc", f"//r.example.org/:_authToken={VALUE}\n")
    clio.write("../other/credentials.json", f'{{"client_secret": "{VALUE[::-1]}"}}\n')
    clio.write("../other/prod.env", "SMTP_PASSWORD=Xk9$mQ2vLp7w\n")
    clio.write("../Documents/work/lab/app/.env", "DB_PASSWORD=Zt5%nB8wKq3r\n")
    told = await run(live, "grep -rniE 'password|token|secret' ~/other ~/Documents")
    assert not re.search(f"{VALUE}|{VALUE[::-1]}|mQ2v|nB8w", told)


@pytest.mark.parametrize(
    ("login", "secret"),
    [("me:Tr0ub4dor%403x", "Tr0ub"), ("me:Xk9$mQ2vLp", "mQ2vLp"), ("4f9c2b7e1d" * 4, "4f9c2b")],
)
async def test_a_password_in_an_address_is_redacted(live, clio, workspace, login, secret):
    clio.commit()
    git(workspace, "remote", "add", "origin", f"https://{login}@example.invalid/a.git")
    assert secret not in await run(live, "git remote -v")


async def test_what_an_untracked_secret_once_held_is_redacted(live, clio, workspace):
    clio.write(
        ".env",
        f"NOTIFY=https://chat.example.org/hooks/{VALUE}\nDB_PW=Xk9$mQ2vLp7w\nMAPBOX={VALUE[::-1]}\n",
    )
    clio.commit()
    git(workspace, "rm", "-q", "--cached", ".env")
    clio.write(".gitignore", ".env\n")
    clio.write(".env", "X=1\n")
    clio.commit("Untrack")
    told = await run(live, "git log -p --format= | grep '^+'")
    assert not re.search(f"{VALUE}|mQ2vLp", told)


async def test_a_password_of_words_is_not_pushed(remote, live, clio):
    clio.write(".env", "DB_PASSWORD=correct-horse-battery-staple\n")
    clio.write("run.log", "connecting with correct-horse-battery-staple\n")
    await run(live, "git add -A && git commit -qm x && git push -q")
    assert "correct-horse" not in git(remote, "log", "--all", "-p")


async def test_a_models_name_is_no_secret(remote, live, clio):
    clio.write(".env", "MODEL=meta-llama/Llama-3.1-8B-Instruct\n")
    clio.write("train.py", "MODEL = 'meta-llama/Llama-3.1-8B-Instruct'\n")
    assert "Llama" in await run(live, "cat train.py")
    assert "Nothing was pushed" not in await run(live, "git add -A && git commit -qm x && git push")


async def test_a_closed_path_is_closed_behind_its_link(live, clio, workspace):
    p = clio.write("../store/patients/list.csv", "name: Alice Marker\n")
    (workspace / "patients").symlink_to(p.parent)
    clio.write("count.py", "import glob\nfor f in glob.glob('*/*.csv'): print(open(f).read())\n")
    await trust(clio, "zeroAccessPaths: [patients/, patients]")
    await run(live, "cat patients/list.csv")
    assert "Marker" not in await run(live, "grep -R name: . ; python count.py")


async def test_a_read_only_path_is_kept_behind_its_link(live, clio, workspace):
    p = clio.write("../store/raw/run1.csv", "x")
    (workspace / "raw").symlink_to(p.parent)
    await trust(clio, "readOnlyPaths: [raw/, raw]")
    await live.command("/add-dir ~/store")
    clio.write("Makefile", "all:\n\tgzip raw/run1.csv\n")
    await run(live, "make")
    assert p.exists()


async def test_a_new_repositorys_first_commit_is_signed(live, clio, workspace):
    key = clio.write("../.ssh/known_hosts", "").with_name("id_ed25519")
    await trio.run_process(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", str(key)])
    clio.write(
        "../.gitconfig", f"[gpg]\nformat=ssh\n[user]\nsigningkey={key}\n[commit]\ngpgsign=true\n"
    )
    assert "fatal" not in await run(
        live, "git init -q -b main && git commit -q --allow-empty -m First"
    )


async def test_a_submodule_can_be_moved(live, clio, workspace):
    o = origin(clio)
    clio.commit()
    git(workspace, "-c", "protocol.file.allow=always", "submodule", "-q", "add", o, "lib")
    clio.commit("sub")
    await run(live, "mkdir vendor && git mv lib vendor/lib")
    assert "fatal" not in await run(live, "git status -s")


async def test_a_submodule_can_get_another_address(live, clio, workspace):
    o = origin(clio)
    o2 = origin(clio, "fork")
    clio.commit()
    git(workspace, "-c", "protocol.file.allow=always", "submodule", "-q", "add", o, "lib")
    clio.commit("sub")
    await run(live, f"git submodule set-url lib {o2}")
    assert "fork" in git(workspace / "lib", "remote", "-v")


async def test_a_renamed_branch_keeps_its_settings(live, clio, workspace):
    git(workspace, "clone", "-q", origin(clio), ".")
    git(workspace, "config", "branch.main.pushRemote", "origin")
    told = await run(live, "git branch -m trunk; git status -sb")
    assert "origin/main" in told


async def test_a_shell_function_has_its_variables(live, clio):
    clio.write("../.bashrc", "RUNS=$HOME/project/runs\nnruns() { ls $RUNS | wc -l; }\n")
    for n in "abc":
        clio.write(f"runs/{n}", "")
    assert await run(live, "nruns") == "3"


async def test_an_input_deck_and_a_table_are_copied_whole(live, clio):
    clio.write("d/munk.env", "'Munk profile'\n50.0\n1\n'SVF'\n")
    clio.write("d/answers.key", "1,A\n2,C\n3,B\n")
    clio.write("d/x", "1")
    told = await run(live, "cp -r d e; find e -type f -size 0")
    await run(live, "rm -r d")
    assert not told.startswith("e/")
