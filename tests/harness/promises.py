"""Holds today's product to the records and samples in `tests/promises/`."""

import base64
import hashlib
import io
import json
import os
from contextlib import chdir, redirect_stdout, suppress
from pathlib import Path

import trio

from clio_coder.builtin_plugins.judge.scoring import suite_digest
from clio_coder.kernel.command_line import parse
from clio_coder.kernel.lifecycle import run_as
from clio_coder.kernel.main import BUILT_INS
from clio_coder.kernel.registry import Registry, import_plugins
from harness.command import REPOSITORY, git

PROMISES = REPOSITORY / "tests/promises"
ADDING = bool(os.environ.get("CLIO_TEST_PROMISE"))


def assert_kept(record, groups):
    """Fail unless `groups`, pairs of an owner and its names, has all that the record has.

    With `CLIO_TEST_PROMISE=1`, what is new goes into the record first. Nothing ever leaves it.
    """
    path = PROMISES / record
    # A route may have a colon of its own, as in {before:int}.
    lines = (f"{line} ".partition(": ") for line in path.read_text().splitlines())
    promised, found = _flat((owner, names.split()) for owner, _, names in lines), _flat(groups)
    if ADDING:
        promised |= found
        owners = {}
        for owner, name in sorted(promised):
            owners.setdefault(owner, []).append(name)
        path.write_text("".join(f"{owner}:{' '.join(names)}\n" for owner, names in owners.items()))
    assert promised
    assert sorted(promised - found) == [], f"These were promised in {record}, and are gone."


def _flat(groups):
    return {(owner, name) for owner, names in groups for name in ("", *names)}


def lay_out(clio, sample):
    """Lay out a home as an earlier release left it, as if its project had been where ours is."""
    key = hashlib.sha256(bytes(clio.workspace)).hexdigest()
    text = (PROMISES / sample).read_text()
    for mark, value in {
        "<home>": str(clio.home),
        "<key>": key,
        "<short-key>": key[:24],
        "<shortest-key>": key[:16],
        "<judge-cases>": suite_digest(),
    }.items():
        text = text.replace(mark, value)
    for name, content in json.loads(text).items():
        path = clio.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600 if path.name == "credentials.yaml" else 0o644)
        match content:
            case {"base64": data}:
                path.write_bytes(base64.b64decode(data))
            case {"commit": commit}:
                # A snapshot's commit names the workspace, so its id differs with each home.
                path.write_text(commit)
                store = str(path).partition("/refs/")[0]
                Path(store, "objects/pack").mkdir(exist_ok=True)
                path.write_text(git(store, "hash-object", "-w", "-t", "commit", path))
            case _:
                path.write_text(content)


def printed(clio, *arguments, ignoring=()):
    """Return what a command prints, without the cost of a new process. It needs `as_user`."""
    registry = Registry(import_plugins(BUILT_INS))
    with chdir(clio.workspace), redirect_stdout(io.StringIO()) as output, suppress(ignoring):
        trio.run(run_as, registry, *parse(registry, [str(word) for word in arguments]))
    return output.getvalue()
