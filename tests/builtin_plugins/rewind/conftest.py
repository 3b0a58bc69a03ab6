import os
from typing import NamedTuple

import pytest

from clio_coder.builtin_plugins.rewind import restore
from clio_coder.builtin_plugins.rewind.history import History
from clio_coder.builtin_plugins.rewind.plan import RestoreOptions
from clio_coder.builtin_plugins.rewind.records import Occasion
from clio_coder.schemas.settings import LoadSettings


def go_on():
    pass


class Taken(NamedTuple):
    snapshot: object
    lost: list


class Snapshots:
    """One session's snapshots where nothing is intercepted: the test's changes are the agent's."""

    def __init__(self, settings, workspace, session):
        self.history = History(settings, workspace, session)

    def take(self, *at_risk, lone=False, check_cancel=go_on):
        paths = [self.history.workspace / name for name in at_risk]
        snapshot = self.history.take(Occasion("for a test"), False, check_cancel)
        return Taken(
            snapshot, list(map(str, self.history.begin_scan(paths, lone, True, check_cancel)))
        )

    def preview(self, number):
        return restore.preview(self.history, RestoreOptions(number), go_on).plan

    def restore(self, number, *only, check_cancel=go_on, **reach):
        paths = tuple(os.path.join(bytes(self.history.workspace), path) for path in only)
        return restore.restore(
            self.history, RestoreOptions(number, paths, **reach), None, check_cancel
        )

    def named(self, paths):
        return {self.history.name_of(path): why for path, why in paths.items()}

    def numbers(self):
        with self.open() as store:
            return store.numbers(self.history.session)

    def do_housekeeping(self):
        self.history.do_housekeeping(go_on)

    def warm(self):
        self.history.warm(False, go_on)

    def open(self):
        return self.history.open(go_on)


@pytest.fixture
async def start(live, clio):
    async def start(workspace=clio.workspace, session="one", **limits):
        clio.set(safety={"snapshotLimits": limits})
        return Snapshots(await live.request(LoadSettings(workspace)), workspace, session)

    return start


@pytest.fixture
async def snapshots(start):
    return await start()
