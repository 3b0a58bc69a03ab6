"""What the user reads before approving a project's files."""

from pathlib import Path
from typing import cast

from clio_coder.builtin_plugins.common.paths import shown
from clio_coder.builtin_plugins.common.text import decoded, one_line
from clio_coder.builtin_plugins.settings.surfaces import FILES
from clio_coder.builtin_plugins.settings.trust import PACKAGED, Identity, Review
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.extensions import ReviewExtensions
from clio_coder.schemas.reader.wording import suggestion
from clio_coder.schemas.settings import Directories, Surface

CONSEQUENCES = {
    "settings": "They may choose the model and the server that your prompts and code go to. "
    "They can't loosen safety, redirect your keys or replace the judge.",
    "hooks": "They may run commands in the sandbox and add text to the conversation.",
    "safety": "They may protect paths, ask for confirmation, and let commands run unasked where "
    "there is no sandbox.",
    "extensions": "Their code will run, and each hides your own extension of the same id.",
    "plugins": "They may add skills and prompts that the model follows.",
}


class Exhibit(Data):
    name: str
    text: str


def parse_surface(name: str) -> Surface:
    if name not in FILES:
        hint = suggestion(name, FILES) or f" Choose from {', '.join(FILES)}."
        raise UsageError(f"There is no surface {name!r} to trust.{hint}")
    return cast(Surface, name)


def review_all(directories: Directories, root: Path, workspace: Path) -> list[Review]:
    return [Review(directories, root, surface, workspace) for surface in FILES]


def file_names(review: Review) -> str:
    return ", ".join(shown(path, review.root) for path in review.paths)


async def list_exhibits(bus: Bus, review: Review) -> list[Exhibit]:
    if review.problem:
        raise UserError(f"Can't review the project's {review.surface}: {review.problem}")
    if review.surface in PACKAGED:
        exhibits = [_package(name, identity) for name, identity in review.packages.items()]
        if exhibits and review.surface == "extensions" and bus.serves(ReviewExtensions):
            powers = await bus.request(ReviewExtensions(review.paths[0]))
            exhibits.append(Exhibit("What they may do", powers))
        return exhibits
    return [Exhibit(shown(path, review.root), decoded(data)) for path, data in review.files.items()]


def _package(name: str, identity: Identity) -> Exhibit:
    facts = {
        "source": identity.source,
        "files": identity.content_digest,
        "envelope": identity.envelope_digest,
    }
    lines = (f"{label}: {one_line(str(fact), 500)}" for label, fact in facts.items() if fact)
    return Exhibit(one_line(name), "\n".join(lines))
