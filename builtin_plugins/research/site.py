"""What every step of a campaign works with, whether in our own process or in a job."""

from dataclasses import dataclass, field
from pathlib import Path

from clio_coder.builtin_plugins.research.store import Store
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import worktrees
from clio_coder.schemas.research import Campaign, CampaignProgress, Iteration
from clio_coder.schemas.settings import Settings

REBASE_STEP = "rebase"


@dataclass(frozen=True)
class Site:
    bus: Bus
    settings: Settings
    store: Store
    overrides: dict[str, object] = field(default_factory=dict)
    """What `settings` was loaded with, which an attempt's session must have too."""

    @property
    def campaign(self) -> Campaign:
        return self.store.campaign

    @property
    def top(self) -> Path:
        return Path(self.campaign.project)

    def tell(self, text: str, iteration: int = 0) -> None:
        self.bus.publish(CampaignProgress(self.campaign.id, text, iteration or None))

    def name(self, step: str) -> str:
        """Name a worktree or a job."""
        return f"research-{self.campaign.id}-{step}"

    def step_file(self, step: str, kind: str) -> Path:
        return self.store.folder / "steps" / f"{step}.{kind}.json"

    async def fresh_worktree(self, step: str, commit: str) -> worktrees.Worktree:
        # A kill may have left one of this name.
        await self.discard_worktree(step)
        request = worktrees.CreateWorktree(self.settings, self.top, self.name(step), commit)
        return await self.bus.request(request)

    async def discard_worktree(self, step: str) -> None:
        request = worktrees.RemoveWorktree(self.settings, self.name(step), recorded=True)
        await self.bus.request(request)

    async def diff(self, one: Iteration) -> str:
        request = worktrees.DiffCommits(
            self.settings, self.top, one.parent, one.commit or one.parent
        )
        return (await self.bus.request(request)).text

    async def read_ref(self, ref: str) -> str | None:
        return await self.bus.request(worktrees.ReadRef(self.settings, self.top, ref))

    async def move_ref(self, ref: str, new: str, old: str | None) -> bool:
        return await self.bus.request(worktrees.MoveRef(self.settings, self.top, ref, new, old))


def attempt_step(iteration: int) -> str:
    return f"it-{iteration:04}"


def attempt_ref(campaign: Campaign, iteration: int) -> str:
    """Where an attempt's commit stays, kept or not."""
    return f"refs/clio-coder/research/{campaign.id}/{iteration}"
