"""Runs marimo so that it never saves over a change that it has not read: launcher NOTEBOOK ARG...

marimo's own `--watch` is no help, since with it a cell that was just deleted can come back.
"""

import hashlib
import os
import sys
import time
from pathlib import Path

REPORT = b"\0notebook-digest "
"""Printed before the digest of what marimo last read or wrote."""


def digest_of(notebook: Path) -> bytes:
    try:
        data = notebook.read_bytes()
    except FileNotFoundError:
        data = b""
    return hashlib.sha256(data).hexdigest().encode()


def main(notebook: Path, arguments: list[str]) -> None:
    from marimo._cli.cli import main as run_marimo
    from marimo._session.notebook.storage import FilesystemStorage
    from marimo._utils.http import HTTPException, HTTPStatus

    known, write = b"", FilesystemStorage.write
    aside = notebook.with_suffix(time.strftime(".conflict-%Y%m%d-%H%M%S.py"))

    def report() -> None:
        nonlocal known
        known = digest_of(notebook)
        os.write(1, REPORT + known + b"\n")

    def write_if_current(self: FilesystemStorage, path: Path, content: str) -> None:
        if Path(path).resolve() != notebook:
            return write(self, path, content)
        if digest_of(notebook) != known:
            write(self, aside, content)
            raise HTTPException(
                HTTPStatus.BAD_REQUEST,
                f"{notebook.name} was changed elsewhere, so your version is in {aside.name}. "
                "To load the changed file, send /marimo in the conversation.",
            )
        write(self, path, content)
        return report()

    FilesystemStorage.write = write_if_current  # type: ignore[method-assign]
    report()
    run_marimo(["--quiet", "edit", str(notebook), *arguments], prog_name="marimo")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
