"""Real package managers in the sandbox. They take minutes to install: scripts/test tests/slow"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness import need
from harness.command import REPOSITORY
from harness.sandbox import Shell
from harness.trees import account

pytestmark = pytest.mark.timeout(1800)
PREFIX = Path(os.environ.get("CLIO_TEST_TOOLCHAINS") or REPOSITORY / ".tools/toolchains")
PACKAGES = "rust go maven ccache r-base julia conda matplotlib-base ipython huggingface_hub"
LOADER = "from torch.utils.data import DataLoader as D; print(sum(D(range(4), num_workers=2)))"
BROWSE = (
    "from playwright.sync_api import sync_playwright as s; p = s().start().chromium;"
    f'p.launch(executable_path="{shutil.which("chromium")}").new_page().set_content("a")'
)
USES = {
    "tsx": "echo 'const n: number = 1' > a.ts && tsx a.ts",
    "playwright": f"{sys.executable} -c '{BROWSE}'",
    "cargo": "cargo init -q --name a --vcs none && cargo generate-lockfile -q && cargo check -q",
    "go": "echo 'package a' > a.go && go mod init a && go build",
    "maven": "mvn -o -X validate 2>&1 | grep 'sandbox-cache/maven'",
    "ccache": "touch a.c; for n in 1 2; do ccache cc -c a.c; done; ccache -s | grep ' 1 /'",
    "R": "Rscript -e 'stopifnot(file.access(.libPaths()[1], 2) == 0)'",
    "julia": "echo 'module A end' > A.jl && JULIA_LOAD_PATH=. julia -e 'using A'",
    "conda": "conda create -qy --offline -p ./env && conda activate ./env && echo $CONDA_PREFIX",
    "matplotlib": "python -W error -c 'import matplotlib.pyplot' 2>&1 | (! grep .)",
    "ipython": "ipython -c 1 2>&1 | (! grep -i writable)",
    "torch": f"python -c '{LOADER}'",
    "hub": 'python -c \'import huggingface_hub as h; assert h.try_to_load_from_cache("a/b", "f")\'',
}


@pytest.fixture(scope="session")
def prefix():
    if not (PREFIX / "bin/conda").exists():
        create = [need(shutil.which("micromamba"), "micromamba"), "create", "-qy", "-p", PREFIX]
        subprocess.run([*create, "-c", "conda-forge", *PACKAGES.split(), "pytorch-cpu"], check=True)
    if not (PREFIX / "bin/tsx").exists():
        install = [shutil.which("micromamba"), "install", "-qy", "-p", PREFIX, "-c", "conda-forge"]
        subprocess.run([*install, "nodejs"], check=True)
        env = os.environ | {"PATH": f"{PREFIX}/bin:{os.defpath}"}
        subprocess.run([PREFIX / "bin/npm", "install", "-g", "tsx"], env=env, check=True)
    return PREFIX


@pytest.mark.parametrize("tool", USES)
async def test_a_tool_works_and_leaves_the_users_folders_alone(
    prefix, live, clio, monkeypatch, tool
):
    monkeypatch.setenv("PATH", f"{prefix}/bin:{prefix}/lib/jvm/bin:{os.defpath}")
    monkeypatch.setenv("CONDA_EXE", f"{prefix}/bin/conda")
    monkeypatch.setenv("CGO_ENABLED", "0")
    clio.write("../.cache/huggingface/hub/models--a--b/refs/main", "0" * 40)
    clio.write(f"../.cache/huggingface/hub/models--a--b/snapshots/{'0' * 40}/f", "")
    before = account(clio.home, without=["project", "clio-coder", ".local"])
    await Shell(live, "bwrap").output(USES[tool])
    assert account(clio.home, without=["project", "clio-coder", ".local"]) == before


def test_llama_cpp_is_compiled_for_this_processor(clio):
    need(sys.platform == "linux" and os.uname().machine == "x86_64", "x86-64 Linux")
    mirrors = {k: v for k, v in os.environ.items() if k.startswith(("PIP_", "SSL_", "CONDA_"))}
    clio("tools", "install", "llama.cpp", env=mirrors | {"CONDA_OVERRIDE_CUDA": ""})
    [program] = clio.data.glob("tools/llama.cpp-cpu/*/llama-server")
    subprocess.run([program, "--version"], check=True)
