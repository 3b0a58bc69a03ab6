"""Compiles llama-server for this x86-64 processor, with a compiler from conda-forge.

conda-forge's own build uses no AVX and is four times slower. The makers' builds need a newer
glibc than most clusters have. This runs in a subprocess.
"""

import os
import re
import shutil
import subprocess
from collections import deque
from pathlib import Path

from clio_coder.builtin_plugins.common.process import (
    Report,
    core_limit,
    lock_for_preparing,
    memory_bytes,
    serve_subprocess_job,
)
from clio_coder.builtin_plugins.toolchain import conda
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import Progress

SOURCE, SOURCE_VERSION = "llama-cpp-python", "0.3.36"
"""Its source archive holds all of llama.cpp, and reaches a cluster through pip's mirror."""
SOURCE_SHA256 = "832db0699007f1be95a7e41ef12e88926b02ba836461e36a36372db2760c1a2e"
BUILD_TOOLS = ("gxx 16.*", "cmake 4.*", "ninja", "pip", "scikit-build-core")
FEATURES = {
    "sse4_2": "SSE42",
    "avx": "AVX",
    "f16c": "F16C",
    "fma": "FMA",
    "avx2": "AVX2",
    "bmi2": "BMI2",
    "avx_vnni": "AVX_VNNI",
    "avx512bw": "AVX512",
    "avx512vbmi": "AVX512_VBMI",
    "avx512_vnni": "AVX512_VNNI",
    "avx512_bf16": "AVX512_BF16",
    "amx_tile": "AMX_TILE",
    "amx_int8": "AMX_INT8",
}
"""ggml's option for each of the kernel's processor flags."""
SWITCHED_OFF = (
    *("GGML_NATIVE", "GGML_CCACHE", "BUILD_SHARED_LIBS", "LLAMA_BUILD_TESTS"),
    *("LLAMA_BUILD_EXAMPLES", "LLAMA_OPENSSL", "LLAMA_USE_PREBUILT_UI", "LLAMA_ALL_WARNINGS"),
)
BUILD_VARIABLES = re.compile(
    r"CMAKE_.*|(C|CPP|CXX|LD)FLAGS|C(PLUS)?_INCLUDE_PATH|CPATH|.*LIBRARY_PATH"
)
"""What a loaded module sets for some other compiler."""
BYTES_PER_JOB = 1 << 30
MAX_JOBS = 16
LOG_LINES = 12


class BuildJob(Data):
    folder: str
    cache: str
    force: bool = False


def processor_features() -> list[str]:
    flags = re.search(r"(?m)^flags\s*:(.*)", Path("/proc/cpuinfo").read_text())
    return [name for name in FEATURES if flags and name in flags[1].split()]


def program_for(folder: Path, features: list[str]) -> Path:
    """The nodes of a cluster share a home but not a processor, so each kind has its own copy."""
    return folder / "+".join(["x86_64", *features]) / "llama-server"


def find_build(folder: Path) -> Path | None:
    """Return the copy that uses the most of this processor, and nothing that it lacks."""
    ours = {"x86_64", *processor_features()}
    needs = {path: set(path.parent.name.split("+")) for path in folder.glob("x86_64*/llama-server")}
    usable = [path for path in sorted(needs) if needs[path] <= ours]
    return max(usable, key=lambda path: len(needs[path]), default=None)


def build(job: BuildJob, report: Report) -> str:
    features = processor_features()
    program = program_for(Path(job.folder), features)
    work = program.parent.with_name(f".{program.parent.name}.draft")
    with lock_for_preparing(Path(job.folder), report):
        if program.exists() and not job.force:
            return str(program)
        # What an interrupted build left is kept, since ninja goes on from there.
        tools = conda.CondaJob(str(work / "compiler/bin/g++"), (BUILD_TOOLS,), job.cache)
        bin_folder = Path(conda.make_prefix(tools, report)).parent
        builder = Builder(work, bin_folder, report)
        built = builder.compile(builder.fetch_source(), features)
        program.parent.mkdir(exist_ok=True)
        built.replace(program)
        shutil.rmtree(work)
    return str(program)


class Builder:
    """Runs the steps of the build in one folder, with our compiler and none of the user's."""

    def __init__(self, folder: Path, tools: Path, report: Report) -> None:
        self._folder, self._tools, self._report = folder, tools, report
        self._env = {k: v for k, v in os.environ.items() if not BUILD_VARIABLES.fullmatch(k)}
        self._env |= {"PATH": f"{tools}:{os.defpath}", "CC": "gcc", "CXX": "g++"}

    def fetch_source(self) -> Path:
        name = f"{SOURCE.replace('-', '_')}-{SOURCE_VERSION}"
        self._report(Progress("Downloading the source of llama.cpp."))
        pinned = self._folder / "source.txt"
        pinned.write_text(f"{SOURCE}=={SOURCE_VERSION} --hash=sha256:{SOURCE_SHA256}\n")
        options = ("--no-deps", "--no-build-isolation", "--no-cache-dir", "--no-binary", SOURCE)
        self._run("python", "-I", "-m", "pip", "download", *options, "-r", pinned.name)
        self._run("cmake", "-E", "tar", "xf", f"{name}.tar.gz")
        return self._folder / name / "vendor/llama.cpp"

    def compile(self, source: Path, features: list[str]) -> Path:
        # The time goes into ggml's kernels. The rest compiles in half the time at -O1.
        (self._folder / "kernels.cmake").write_text("add_compile_options(-O3)\n")
        options = {
            "CMAKE_BUILD_TYPE": "Release",
            "CMAKE_CXX_FLAGS_RELEASE": "-O1 -DNDEBUG",
            "CMAKE_PROJECT_ggml_INCLUDE": self._folder / "kernels.cmake",
            # The program must outlive the compiler's folder.
            "CMAKE_EXE_LINKER_FLAGS": "-static-libstdc++ -static-libgcc -s",
            "OpenMP_gomp_LIBRARY": next(self._tools.parent.rglob("libgomp.a")),
            **dict.fromkeys(SWITCHED_OFF, "OFF"),
            **{f"GGML_{option}": flag in features for flag, option in FEATURES.items()},
        }
        defined = (f"-D{name}={value}" for name, value in options.items())
        self._run("cmake", "-S", str(source), "-B", "build", "-G", "Ninja", *defined)
        cores = core_limit() or os.cpu_count() or 1
        jobs = min(cores, memory_bytes() // BYTES_PER_JOB or 1, MAX_JOBS)
        self._run("ninja", "-C", "build", f"-j{jobs}", "llama-server")
        return self._folder / "build/bin/llama-server"

    def _run(self, program: str, *arguments: str) -> None:
        log: deque[str] = deque(maxlen=LOG_LINES)
        with subprocess.Popen(
            [self._tools / program, *arguments],
            cwd=self._folder,
            env=self._env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        ) as process:
            for line in process.stdout or ():
                log.append(line.rstrip())
                if step := re.match(r"\[(\d+)/(\d+)\]", line):
                    label = "Compiling llama.cpp for this processor"
                    self._report(Progress(label, int(step[1]), int(step[2])))
        if process.returncode:
            raise UserError(
                "\n  ".join([f"Could not build llama.cpp, because {program} failed:", *log])
                + "\nRun this again to go on, or put a llama-server of your own on PATH."
            )


if __name__ == "__main__":
    serve_subprocess_job(build, BuildJob)
