"""The subprocess that downloads or converts a model into the store, whole or not at all.

Hugging Face's client can't resume a download after a kill, so the transfer is ours.
"""

import hashlib
import re
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

import httpx2
from huggingface_hub import HfApi, constants, get_session, get_token, hf_hub_url
from huggingface_hub.hf_api import RepoFile

from clio_coder.builtin_plugins.common.process import (
    Report,
    lock_for_preparing,
    serve_subprocess_job,
)
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.local_model.convert import convert, read_config
from clio_coder.builtin_plugins.local_model.store import (
    Folder,
    HubName,
    PrepareJob,
    first_ggufs,
    folder_for,
    gguf_in,
    weights_in,
)
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import Progress

REFUSALS = (401, 403, 404, 410, 451)
FAVOURITE_QUANTS = ("Q4_K_M", "Q4_K", "Q5_K", "Q4_0", "Q8_0", "")
BESIDE_WEIGHTS = ("config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja")
TRIES_WITHOUT_PROGRESS = 3
STALL_SECONDS = 60
CONVERTED_SHARE = 0.6
"""The size of 8-bit weights with their scales, against 16-bit ones. Four bits need less."""


class Refused(UserError):
    """The hub answered, and will not give us this model."""


def prepare(job: PrepareJob, report: Report) -> str:
    """Return why the hub refused the model, or nothing once it is in the store."""
    destination = folder_for(job.source, Path(job.store))
    draft = destination.with_name(f".{destination.name}.draft")
    with lock_for_preparing(destination, report):
        if gguf_in(destination):
            return ""
        draft.mkdir(exist_ok=True)
        try:
            if isinstance(job.source, Folder):
                folder = Path(job.source.path)
                _convert(folder, folder.name, draft, report)
            else:
                _fetch(job.source, draft, report)
        except Refused as refusal:
            return str(refusal)
        finally:
            if not any(draft.iterdir()):
                draft.rmdir()
        shutil.rmtree(destination, ignore_errors=True)
        draft.rename(destination)
        # Only now: until the rename, a kill must leave the download for the next try.
        for path in destination.iterdir():
            if path.suffix.lower() != ".gguf":
                path.unlink()
    return ""


def _fetch(name: HubName, draft: Path, report: Report) -> None:
    with _explained_errors(name):
        files = _list_files(name)
        weights = sum(file.size for file in files if file.path.endswith(".safetensors"))
        missing = sum(file.size for file in files) - _bytes_downloaded(files, draft)
        _require_space(missing + int(weights * CONVERTED_SHARE), draft, name.repository)
        if weights:
            # A model that we can't convert is turned down before its weights are fetched.
            _download(name, [f for f in files if f.path == "config.json"], draft, lambda _: None)
            read_config(draft, name.repository)
        _download(name, files, draft, report)
    if weights:
        _convert(draft, name.repository.partition("/")[2], draft, report)


def _convert(folder: Path, name: str, draft: Path, report: Report) -> None:
    output = draft / f"{name}.gguf"
    output.unlink(missing_ok=True)
    weights = sum(path.stat().st_size for path in weights_in(folder))
    _require_space(int(weights * CONVERTED_SHARE), draft, name)
    convert(folder, output, report)


@contextmanager
def _explained_errors(name: HubName) -> Iterator[None]:
    try:
        yield
    except httpx2.HTTPError as error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in REFUSALS:
            raise Refused(f"The hub refused {name.repository} (HTTP {status}).") from error
        cause = f"HTTP {status}" if status else one_line(str(error) or type(error).__name__)
        raise UserError(
            f"Could not download {name.repository} from {constants.ENDPOINT}: {cause}. "
            "What has arrived is kept. Check the network, then run this again."
        ) from error


def _list_files(name: HubName) -> list[RepoFile]:
    """Return the files that make up the model: one GGUF with its parts, or else safetensors."""
    get_session().timeout = httpx2.Timeout(STALL_SECONDS)
    tree = HfApi().list_repo_tree(name.repository, recursive=True)
    files = {item.path: item for item in tree if isinstance(item, RepoFile)}
    ggufs = first_ggufs(files)
    weights = [path for path in files if re.fullmatch(r"model[-\dof]*\.safetensors", path)]
    if weights and not (ggufs or name.choice):
        return [files[path] for path in (*BESIDE_WEIGHTS, *weights) if path in files]
    for wanted in [name.choice] if name.choice else FAVOURITE_QUANTS:
        # The shortest match is the exact one: BF16 contains F16.
        if matches := [path for path in ggufs if wanted.lower() in path.lower()]:
            first = min(matches, key=len)
            stem, is_split, _ = first.partition("-00001-of-")
            parts = re.escape(stem) + r"-\d+-of-\d+\.gguf" if is_split else re.escape(first)
            return [files[path] for path in sorted(files) if re.fullmatch(parts, path)]
    on_offer = f"It has: {', '.join(ggufs)}." if ggufs else "It has no GGUF file."
    raise Refused(f"{name.repository} has no {name.choice or 'model that we can run'}. {on_offer}")


def _path_for(file: RepoFile, folder: Path) -> Path:
    return folder / PurePosixPath(file.path).name


def _partial(file: RepoFile, folder: Path) -> Path:
    # Named for its content, so that a file that changed on the hub is not joined to the old one.
    return folder / f"{hashlib.sha256(f'{file.path} {file.blob_id}'.encode()).hexdigest()}.part"


def _bytes_downloaded(files: list[RepoFile], folder: Path) -> int:
    paths = (find(file, folder) for file in files for find in (_path_for, _partial))
    return sum(path.stat().st_size for path in paths if path.exists())


def _require_space(needed: int, folder: Path, what: str) -> None:
    if (free := shutil.disk_usage(folder).free) < needed:
        raise UserError(
            f"{what} needs {needed / 1e9:.1f} GB more in {folder.parent}, which has "
            f"{free / 1e9:.1f} GB free. Make room, or set localModel.folder to another disk."
        )


def _download(name: HubName, files: list[RepoFile], folder: Path, report: Report) -> None:
    label, total = f"Downloading {name.repository}", sum(file.size for file in files)
    done = 0

    def advance(size: int) -> None:
        report(Progress(label, done + size, total))

    for file in files:
        if not (path := _path_for(file, folder)).exists():
            partial = _partial(file, folder)
            _transfer(hf_hub_url(name.repository, file.path), file.size, partial, advance)
            _verify(file, partial)
            partial.rename(path)
        done += file.size


def _transfer(url: str, size: int, partial: Path, advance: Callable[[int], None]) -> None:
    partial.touch()
    best, failures = 0, 0
    while partial.stat().st_size < size:
        try:
            _append(url, partial, advance)
            return
        except httpx2.TransportError:
            failures = 0 if partial.stat().st_size > best else failures + 1
            best = max(best, partial.stat().st_size)
            if failures == TRIES_WITHOUT_PROGRESS:
                raise
            time.sleep(failures)


def _append(url: str, partial: Path, advance: Callable[[int], None]) -> None:
    headers = {"Accept-Encoding": "identity"}
    if token := get_token():
        headers["Authorization"] = f"Bearer {token}"
    if start := partial.stat().st_size:
        headers["Range"] = f"bytes={start}-"
    seconds = max(STALL_SECONDS, constants.HF_HUB_DOWNLOAD_TIMEOUT)
    with get_session().stream("GET", url, headers=headers, timeout=seconds) as response:
        response.raise_for_status()
        with partial.open("ab" if response.status_code == 206 else "wb") as output:
            for chunk in response.iter_bytes():
                output.write(chunk)
                advance(output.tell())


def _verify(file: RepoFile, partial: Path) -> None:
    with partial.open("rb") as data:
        digest = hashlib.file_digest(data, "sha256").hexdigest()
    if partial.stat().st_size != file.size or (file.lfs and digest != file.lfs.sha256):
        partial.unlink()
        raise UserError(f"{file.path} arrived damaged and was thrown away. Run this again.")


if __name__ == "__main__":
    serve_subprocess_job(prepare, PrepareJob)
