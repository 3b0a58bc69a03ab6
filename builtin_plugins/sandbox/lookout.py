"""Watches a site's control files for as long as contained programs run there."""

import os
from functools import partial
from pathlib import Path

import trio

from clio_coder.builtin_plugins.common.paths import PROJECT_FOLDER, is_under, shown
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.sandbox.control_files import (
    SET_ASIDE,
    Picture,
    places_in,
    take_picture,
    undo_changes,
)
from clio_coder.builtin_plugins.sandbox.site import Plan, Site


class Lookout:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._running, self._has_tried_lfs = 0, False
        self._before: Picture = {}
        self._places: tuple[object, list[str]] = (None, [])
        self._lock = trio.Lock()
        self._notes: list[str] = []

    def begin(self, plan: Plan) -> None:
        if not self._running:
            self.accept(plan)
        self._running += 1

    def accept(self, plan: Plan) -> None:
        """Take the files as they are now for the user's own."""
        self._before = take_picture(self._watched(plan))

    async def end(self, plan: Plan) -> None:
        async with self._lock:
            try:
                await self._compare(plan)
                await self._add_lfs_hooks(plan)
            finally:
                self._running -= 1

    async def compare_now(self, plan: Plan) -> None:
        """Before git runs outside, undo what a job that is still running has done."""
        if self._running:
            async with self._lock:
                await self._compare(plan)

    def take_notes(self) -> list[str]:
        notes, self._notes = self._notes, []
        return notes

    async def _compare(self, plan: Plan) -> None:
        site, before = self._site, self._before
        await site.refresh_surveys()
        after = take_picture(dict.fromkeys([*self._watched(plan), *before]))
        if after == before:
            return
        can_write = partial(self._can_write, plan)
        try:
            undone = await trio.to_thread.run_sync(
                undo_changes, before, after, can_write, site.workspace, site.git
            )
        except OSError as error:
            self._notes.append(
                f"Git's control files changed and could not be put back ({error}). "
                "Tell the user to check them before running git."
            )
            return
        self.accept(plan)
        if undone:
            names = ", ".join(one_line(shown(path, site.workspace)) for path in undone[:10])
            self._notes.append(
                f"The sandbox undid changes to {names}: such files can run programs outside it. "
                f"What was written is kept as *{SET_ASIDE}. Tell the user."
            )

    async def _add_lfs_hooks(self, plan: Plan) -> None:
        """Git LFS can't add them from inside, and without them a push lacks its files."""
        repository = plan.roots.repository
        if self._has_tried_lfs or not (
            repository and os.access(f"{repository.common}/lfs/objects", os.F_OK)
        ):
            return
        self._has_tried_lfs = True
        hooks = repository.common / "hooks"
        if "core.hookspath" not in plan.roots.git_settings and not (hooks / "pre-push").exists():
            update = ("-c", f"core.hooksPath={hooks}", "lfs", "update")
            await trio.to_thread.run_sync(self._site.git, repository.top, *update)
            self.accept(plan)

    def _can_write(self, plan: Plan, path: Path) -> bool:
        if self._site.backend.name == "landlock":
            return is_under(path, plan.layout.writable)
        return plan.layout.can_write(path)

    def _watched(self, plan: Plan) -> list[str]:
        site = self._site
        tops = [survey.repositories for survey in site.surveys]
        main = plan.roots.repository.top if plan.roots.repository else None
        if self._places[0] is not plan:
            places = [str(site.workspace / PROJECT_FOLDER), *map(str, plan.roots.controls)]
            places += places_in(main) if main else []
            exposed = [p for p in dict.fromkeys(places) if self._is_exposed(plan, p)]
            self._places = plan, exposed
        # A program can move a nested repository's files, so they are looked up each time.
        others = {top for found in tops for top in found if top != main}
        return [*self._places[1], *(place for top in sorted(others) for place in places_in(top))]

    def _is_exposed(self, plan: Plan, place: str) -> bool:
        path = Path(place)
        return self._can_write(plan, path.parent.resolve() / path.name)
