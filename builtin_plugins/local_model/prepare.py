"""The subprocess that turns a source into a GGUF file in the store, whole or not at all."""

import shutil
from pathlib import Path

from clio_coder.builtin_plugins.common.process import Report, alone_with, serve_subprocess_job
from clio_coder.builtin_plugins.local_model.catalogue import (
    Folder,
    HubName,
    Source,
    gguf_in,
    home_of,
    weights_in,
)
from clio_coder.schemas.bus import Data

QUIET_HUB = {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1"}
"""huggingface_hub reads these as it is imported."""
CONVERTED_SHARE = 0.6
"""The size of 8-bit weights with their scales, against 16-bit ones. Four bits need less."""


class Order(Data):
    source: Source
    store: str


def prepare(order: Order, report: Report) -> str:
    """Return why the hub refused the model, or nothing once it is in the store."""
    from clio_coder.builtin_plugins.local_model import hub

    home = home_of(order.source, Path(order.store))
    draft = home.with_name(f".{home.name}.draft")
    with alone_with(home, report):
        if gguf_in(home):
            return ""
        draft.mkdir(exist_ok=True)
        try:
            if isinstance(order.source, Folder):
                folder = Path(order.source.path)
                _convert(folder, folder.name, draft, report)
            else:
                _fetch(order.source, draft, report)
        except hub.Refused as refusal:
            return str(refusal)
        finally:
            if not any(draft.iterdir()):
                draft.rmdir()
        shutil.rmtree(home, ignore_errors=True)
        draft.rename(home)
        # Only now: until the rename, a kill must leave the download for the next try.
        for path in home.iterdir():
            if path.suffix.lower() != ".gguf":
                path.unlink()
    return ""


def _fetch(name: HubName, draft: Path, report: Report) -> None:
    from clio_coder.builtin_plugins.local_model import hub
    from clio_coder.builtin_plugins.local_model.convert import read_shape

    with hub.explained(name):
        files = hub.list_files(name)
        weights = sum(file.size for file in files if file.path.endswith(".safetensors"))
        missing = sum(file.size for file in files) - hub.bytes_here(files, draft)
        hub.require_space(missing + int(weights * CONVERTED_SHARE), draft, name.repository)
        if weights:
            # A model that we can't convert is turned down before its weights are fetched.
            hub.download(name, [f for f in files if f.path == "config.json"], draft, lambda _: None)
            read_shape(draft, name.repository)
        hub.download(name, files, draft, report)
    if weights:
        _convert(draft, name.repository.partition("/")[2], draft, report)


def _convert(folder: Path, name: str, draft: Path, report: Report) -> None:
    from clio_coder.builtin_plugins.local_model.convert import convert
    from clio_coder.builtin_plugins.local_model.hub import require_space

    output = draft / f"{name}.gguf"
    output.unlink(missing_ok=True)
    weights = sum(path.stat().st_size for path in weights_in(folder))
    require_space(int(weights * CONVERTED_SHARE), draft, name)
    convert(folder, output, report)


if __name__ == "__main__":
    serve_subprocess_job(prepare, Order)
