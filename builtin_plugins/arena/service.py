"""The arena's message handlers."""

from pathlib import Path

import trio

from clio_coder.builtin_plugins.arena.masking import mask_for, masked_match, summary_of
from clio_coder.builtin_plugins.arena.match import MatchRunner, plan
from clio_coder.builtin_plugins.arena.ratings import result_of, standings
from clio_coder.builtin_plugins.arena.store import (
    DRAWS,
    LABELS,
    VERSION,
    MatchFile,
    MatchStore,
    VoteFile,
)
from clio_coder.builtin_plugins.common.text import encodable, one_line, timestamp
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import arena
from clio_coder.schemas.checks import FreezeCheck
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.settings import LoadSettings, Settings
from clio_coder.schemas.worktrees import ApplyPatch, FindRepository


class Arena:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus

    async def _open(self, workspace: Path) -> tuple[Settings, MatchStore]:
        if not workspace.is_dir():
            raise UsageError(f"{workspace} is not a folder.")
        settings = await self._bus.request(LoadSettings(workspace))
        return settings, MatchStore(settings.project_root)

    async def _matches(
        self, workspace: Path, suite: str | None
    ) -> tuple[list[tuple[MatchFile, VoteFile | None]], list[str]]:
        _, store = await self._open(workspace)
        found, problems = await trio.to_thread.run_sync(store.all)
        return [(match, vote) for match, vote in found if suite in (None, match.suite)], problems

    async def run(self, request: arena.RunMatch) -> arena.Match:
        settings, store = await self._open(request.workspace)
        match = await plan(self._bus, settings, request)
        check = None
        if request.check:
            check = await self._bus.request(FreezeCheck(settings, request.workspace, request.check))
        match = await MatchRunner(self._bus, settings, request, match, check).run()
        return await trio.to_thread.run_sync(masked_match, store, match)

    async def list_matches(self, request: arena.ListMatches) -> list[arena.MatchSummary]:
        found, problems = await self._matches(request.workspace, request.suite)
        for problem in problems:
            self._bus.publish(arena.MatchLeftOut(problem))
        return [summary_of(match, vote) for match, vote in reversed(found)]

    async def show(self, request: arena.ShowMatch) -> arena.Match:
        _, store = await self._open(request.workspace)
        match = store.find(request.id)
        if request.reveal and store.vote(match) is None:
            raise UserError(f"Names are revealed after a vote: clio-coder arena vote {match.id} A")
        return await trio.to_thread.run_sync(masked_match, store, match)

    async def vote(self, request: arena.CastVote) -> arena.Match:
        _, store = await self._open(request.workspace)
        match = store.find(request.id)
        choice = _one_of(request.choice, (*match.labelled, *DRAWS))
        if match.status != "complete":
            state = "is still running" if match.status == "running" else "failed"
            raise UserError(f"Match {match.id} {state}, so it takes no vote.")
        earlier = store.vote(match)
        if earlier and not request.replace:
            raise UserError(f"You voted {earlier.choice} already. To change that, add --replace.")
        note = encodable(request.note)
        store.save_vote(VoteFile(VERSION, match.id, choice, timestamp(), note, bool(earlier)))
        return await trio.to_thread.run_sync(masked_match, store, match)

    async def standings(self, request: arena.GetStandings) -> arena.Standings:
        found, problems = await self._matches(request.workspace, request.suite)
        voted = [(match, vote) for match, vote in found if vote]
        results = [
            result_of(
                tuple(contender.name for contender in match.labelled.values()),
                vote.choice if vote.choice in DRAWS else LABELS.index(vote.choice),
            )
            for match, vote in voted
        ]
        counted = [one for one in results if one]
        rows = await trio.to_thread.run_sync(standings, counted)
        replaced = sum(vote.replaced for (_, vote), one in zip(voted, results, strict=True) if one)
        return arena.Standings(len(counted), replaced, rows, tuple(problems))

    async def apply(self, request: arena.ApplyEntry) -> tuple[str, ...]:
        settings, store = await self._open(request.workspace)
        match = store.find(request.id)
        label = _one_of(request.label, tuple(match.labelled))
        if match.status == "running":
            raise UserError(f"Match {match.id} is still running. Nothing was changed.")
        contender = match.labelled[label]
        data, facts = store.diff(match, contender), contender.facts
        if not (data or facts.outputs):
            raise UserError(f"{label} changed no file, so there is nothing to apply.")
        mask = mask_for(match, store.vote(match))
        if facts.in_submodules:
            names = mask(one_line(", ".join(facts.in_submodules)))
            raise UserError(f"Nothing was changed: {label} also changed a submodule ({names}).")
        try:
            paths = await self._bus.request(ApplyPatch(settings, request.workspace, data))
        except UserError as error:
            base = (match.baseline_sha or "")[:12]
            raise UserError(f"{mask(str(error))} It was made on commit {base}.") from None
        repository = await self._bus.request(FindRepository(settings, request.workspace))
        top = repository.top if repository else settings.project_root
        added = await trio.to_thread.run_sync(store.add_outputs, match, label, top)
        if skipped := mask(one_line(", ".join(n for n in facts.outputs if n not in added), 600)):
            problem = f"{skipped}. You have those already, or they are hidden files."
            if not (paths or added):
                raise UserError(f"Nothing was changed. It made only {problem}")
            self._bus.publish(arena.MatchLeftOut(problem))
        return tuple(map(mask, (*paths, *added)))


def _one_of(given: str, choices: tuple[str, ...]) -> str:
    for choice in choices:
        if choice.lower() == given.lower():
            return choice
    raise UsageError(f"{one_line(given)} is not one of {', '.join(choices)}.")
