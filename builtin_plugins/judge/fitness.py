"""The stored scores by which a built-in model earns the right to judge."""

import hashlib
from pathlib import Path

import msgspec

from clio_coder.builtin_plugins.common.atomic import write_atomically
from clio_coder.builtin_plugins.common.text import timestamp
from clio_coder.builtin_plugins.judge.cases import suite_digest
from clio_coder.builtin_plugins.judge.scoring import Score
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import NewerFormat, UserError
from clio_coder.schemas.models import Route
from clio_coder.schemas.settings import Directories

VERSION = 1
UNCHOSEN = ("", "auto")
"""A built-in model's name until its server has started and picked one."""


class Versioned(Data):
    version: int


class Record(Versioned):
    model: str
    suite: str
    at: str
    score: Score


def save_score(directories: Directories, model: str, score: Score) -> None:
    record = Record(VERSION, model, suite_digest(), timestamp(), score)
    write_atomically(_path(directories, model), msgspec.json.format(msgspec.json.encode(record)))


def require_pass(directories: Directories, route: Route) -> None:
    """Raise unless this model passed. If it has no name yet, unless some model did."""
    own = _path(directories, route.model)
    paths = own.parent.glob("*.json") if route.model in UNCHOSEN else [own]
    if not any(map(_is_pass, paths)):
        model = "" if route.model in UNCHOSEN else f" --model {route.model}"
        raise UserError(
            "The built-in model judges only once it has passed: clio-coder safety eval --target "
            f"{route.target}{model}. Or set safety.judge.target to another model."
        )


def _path(directories: Directories, model: str) -> Path:
    name = hashlib.sha256(model.encode(errors="backslashreplace")).hexdigest()[:16]
    return directories.state / "judge-scores" / f"{name}.json"


def _is_pass(path: Path) -> bool:
    try:
        data = path.read_bytes()
        if msgspec.json.decode(data, type=Versioned).version > VERSION:
            raise NewerFormat(path)
        record = msgspec.json.decode(data, type=Record)
    except (OSError, msgspec.DecodeError, UnicodeDecodeError):
        return False
    return record.suite == suite_digest() and record.score.meets_rule
