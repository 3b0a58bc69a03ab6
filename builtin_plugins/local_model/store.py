"""The store of models on this machine: which we offer, what a name means, and where it is kept."""

import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from clio_coder.builtin_plugins.common.console import require_extra
from clio_coder.builtin_plugins.common.fs import absolute_path
from clio_coder.builtin_plugins.common.process import Report, run_in_subprocess
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.models import Progress

_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?::(\w[\w.-]*)|/(\w[\w./-]*\.gguf))?", re.ASCII)
_NOT_A_MODEL = re.compile(r"^\.|mmproj|imatrix|-(?!00001)\d{5}-of-", re.IGNORECASE)
"""Such as the `._` file that a Mac leaves beside each one that it copies."""
MEMORY_SHARE = 0.7
"""The share of memory that a model may take. The context, tests and the user need the rest."""
PREPARE_MODULE = f"{__package__}.prepare"
"""It is named and not imported, since it needs the extra `local`."""
QUIET_HUB = {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1"}
"""huggingface_hub reads these as it is imported."""
_SMALL = "It is small: expect simple edits, and check them."
_WEAK = "It is weak: expect it to fix the simplest faults alone."
_TOY = "It is far too weak for real work: it shows that things run, and little else."


class HubName(Data, tag=True):
    """A model on Hugging Face."""

    repository: str
    choice: str = ""
    """A GGUF file of the repository, or a part of its name such as Q8_0."""


class Folder(Data, tag=True):
    """A model in safetensors on this machine."""

    path: str


Source = HubName | Folder


class PrepareJob(Data):
    source: Source
    store: str


def parse_name(name: str, base: Path) -> Source | Path:
    """Return what must be downloaded or converted, or else the GGUF file to serve."""
    path = absolute_path(base, name)
    if os.path.isfile(path):
        return Folder(str(path.parent.resolve())) if path.suffix == ".safetensors" else path
    if os.path.isdir(path):
        if weights_in(path):
            return Folder(str(path.resolve()))
        if found := gguf_in(path):
            return found
        raise UsageError(f"{path} holds neither a .gguf file nor .safetensors files.")
    if (parts := _HUB_NAME.fullmatch(name)) and not parts[1].endswith(".gguf"):
        return HubName(parts[1], parts[2] or parts[3] or "")
    raise UsageError(
        f"There is no model at {path}. Name a GGUF file, a folder, or a model on the hub as "
        "OWNER/REPOSITORY, OWNER/REPOSITORY:QUANT or OWNER/REPOSITORY/FILE.gguf."
    )


def folder_for(source: Source, store: Path) -> Path:
    """Return the folder that holds the source's GGUF. It exists only when that is whole."""
    if isinstance(source, HubName):
        return store / f"{source.repository}/{source.choice}".strip("/").replace("/", "--")
    # Weights that were trained further get a new conversion.
    files = sorted(path for path in Path(source.path).iterdir() if path.is_file())
    state = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    digest = hashlib.sha256(ascii(state).encode()).hexdigest()
    return store / f"{Path(source.path).name}--{digest[:12]}"


def first_ggufs(paths: Iterable[str]) -> list[str]:
    """Keep the files that llama.cpp can be pointed at."""
    return sorted(
        path
        for path in paths
        if path.lower().endswith(".gguf") and not _NOT_A_MODEL.search(PurePosixPath(path).name)
    )


def weights_in(folder: Path) -> list[Path]:
    # Mistral's folders hold the weights twice, the second time as consolidated.safetensors.
    return sorted(folder.glob("model*.safetensors")) or sorted(folder.glob("[!.]*.safetensors"))


def gguf_in(folder: Path) -> Path | None:
    return next(map(Path, first_ggufs(map(str, folder.glob("*")))), None)


class Candidate(Data):
    """A model that we may choose for the user."""

    name: HubName
    gigabytes: float
    weakness: str = ""
    needs_gpu: bool = False
    """It uses over 4B weights for each token, which is too slow to wait for on a processor."""

    def __str__(self) -> str:
        return ":".join(filter(None, (self.name.repository, self.name.choice)))


# All are under the Apache 2.0 licence. They come from several publishers and in two formats, so one
# refusal is unlikely to cover all.
CATALOGUE = (
    Candidate(HubName("unsloth/Qwen3.6-35B-A3B-GGUF", "UD-Q4_K_M"), 22.1),
    Candidate(HubName("unsloth/Qwen3.5-9B-GGUF", "Q4_K_M"), 5.7, needs_gpu=True),
    Candidate(HubName("unsloth/Qwen3.5-4B-GGUF", "Q4_K_M"), 2.7),
    Candidate(HubName("ibm-granite/granite-3.3-2b-instruct"), 1.5, _SMALL),
    Candidate(HubName("HuggingFaceTB/SmolLM3-3B"), 1.9, _SMALL),
    Candidate(HubName("unsloth/Qwen3.5-2B-GGUF", "Q4_K_M"), 1.3, _SMALL),
    Candidate(HubName("HuggingFaceTB/SmolLM2-1.7B-Instruct"), 1.0, _WEAK),
    Candidate(HubName("HuggingFaceTB/SmolLM2-360M-Instruct"), 0.4, _TOY),
    Candidate(HubName("HuggingFaceTB/SmolLM2-135M-Instruct"), 0.15, _TOY),
)


def candidates(memory: int, *, has_gpu: bool) -> list[Candidate]:
    """Return the models that fit, best first. The smallest is always among them."""
    usable = (model for model in CATALOGUE if has_gpu or not model.needs_gpu)
    return [c for c in usable if c.gigabytes * 1e9 <= memory * MEMORY_SHARE] or [CATALOGUE[-1]]


class Unavailable(UserError):
    """The hub will not give us this model, though it may give another."""


class ModelStore:
    """The folder that holds the GGUF files, one subfolder for each model."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def find(self, source: Source) -> Path | None:
        return gguf_in(folder_for(source, self.folder))

    def best_stored(self, candidates: list[Candidate]) -> Candidate | None:
        return next((candidate for candidate in candidates if self.find(candidate.name)), None)

    async def get(self, source: Source, report: Report) -> Path:
        if found := self.find(source):
            return found
        await require_extra("local", "huggingface_hub", "gguf", "numpy")
        job = PrepareJob(source, str(self.folder))
        refusal = await run_in_subprocess(PREPARE_MODULE, job, report, QUIET_HUB)
        if found := self.find(source):
            return found
        raise Unavailable(refusal or "The model changed while it was converted. Run this again.")

    async def get_best(self, candidates: list[Candidate], report: Report) -> tuple[str, Path]:
        """Return the best model that we hold, or else the best that the hub gives."""
        stored = self.best_stored(candidates)
        for candidate in [stored] if stored else candidates:
            try:
                path = await self.get(candidate.name, report)
            except Unavailable as refusal:
                report(Progress(str(refusal)))
                continue
            if remark := remark_on(candidate, candidates):
                report(Progress(remark))
            return str(candidate), path
        raise UserError(
            "The hub refused every model on our list. Name a GGUF file with --model, or set "
            "HF_ENDPOINT to a mirror."
        )


def remark_on(chosen: Candidate, fitting: list[Candidate]) -> str:
    """Say what the user should know of a model that we chose, if anything."""
    if chosen == (best := fitting[0]):
        remark = f"Using {chosen}, the best that fits in memory. {chosen.weakness}"
        return remark if chosen.weakness else ""
    weakness = chosen.weakness or "It is smaller, and weaker on long tasks."
    # The best may be refused, and a user of a toy should hear of one that does real work.
    small = [c for c in fitting[1:] if c.weakness == _SMALL and chosen.weakness in (_WEAK, _TOY)]
    return (
        f"Using {chosen} as a stand-in. {weakness} To get the best for this machine, "
        f"run once with --local --model {best}{f' (or the smaller {small[0]})' if small else ''}"
    )
