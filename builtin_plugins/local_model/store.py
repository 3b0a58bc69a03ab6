"""Gets a model onto this machine. One that is here already needs no network."""

from pathlib import Path

from clio_coder.builtin_plugins.common.errand import Report, run_errand
from clio_coder.builtin_plugins.common.extras import require_extra
from clio_coder.builtin_plugins.common.paths import spelled
from clio_coder.builtin_plugins.local_model import prepare
from clio_coder.builtin_plugins.local_model.catalogue import Candidate
from clio_coder.builtin_plugins.local_model.names import Source, gguf_in, home_of
from clio_coder.builtin_plugins.local_model.settings import LocalModel
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import Progress
from clio_coder.schemas.settings import Settings


class Unavailable(UserError):
    """The hub will not give us this model, though it may give another."""


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @classmethod
    def of(cls, settings: Settings) -> "Store":
        return cls(spelled(settings.directories.data, settings.of(LocalModel).folder))

    def find(self, source: Source) -> Path | None:
        return gguf_in(home_of(source, self.folder))

    def best_held(self, candidates: list[Candidate]) -> Candidate | None:
        return next((candidate for candidate in candidates if self.find(candidate.name)), None)

    async def get(self, source: Source, report: Report) -> Path:
        if found := self.find(source):
            return found
        await require_extra("local", "huggingface_hub", "gguf", "numpy")
        order = prepare.Order(source, str(self.folder))
        refusal = await run_errand(prepare.__name__, order, report, prepare.QUIET_HUB)
        if found := self.find(source):
            return found
        raise Unavailable(refusal or "The model changed while it was converted. Run this again.")

    async def get_best(self, candidates: list[Candidate], report: Report) -> tuple[str, Path]:
        """Return the best model that we hold, or else the best that the hub gives."""
        held, best = self.best_held(candidates), candidates[0]
        for candidate in [held] if held else candidates:
            try:
                path = await self.get(candidate.name, report)
            except Unavailable as refusal:
                report(Progress(str(refusal)))
                continue
            if remark := remark_on(candidate, best):
                report(Progress(remark))
            return str(candidate), path
        raise UserError(
            "The hub refused every model on our list. Name a GGUF file with --model, or set "
            "HF_ENDPOINT to a mirror."
        )


def remark_on(chosen: Candidate, best: Candidate) -> str:
    """Say what the user should know of a model that we chose, if anything."""
    if chosen == best and not chosen.weakness:
        return ""
    if chosen == best:
        return f"Using {chosen}, the best that fits in memory. {chosen.weakness}"
    weakness = chosen.weakness or "It is smaller, and weaker on long tasks."
    return (
        f"Using {chosen} as a stand-in. {weakness} To get the best for this machine, "
        f"run once with --local --model {best}"
    )
