"""Makes one prefix from conda-forge. It runs in a subprocess, since py-rattler needs asyncio."""

import os
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from clio_coder.builtin_plugins.common.process import (
    Report,
    lock_for_preparing,
    serve_subprocess_job,
)
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import Progress

if TYPE_CHECKING:
    from rattler import RepoDataRecord
    from rattler.install.installer import InstallerReporter

CHANNEL = "conda-forge"
MIRROR_VARIABLE = "CONDA_CHANNEL_ALIAS"
UNPACKED_PER_PACKED_BYTE = 5


class CondaJob(Data):
    program: str
    """Where the program is to be: PREFIX/bin/NAME."""
    specs: tuple[str | tuple[str, ...], ...]
    """Alternatives, best first. Each is a conda spec, or several to install together."""
    cache: str
    force: bool = False


def make_prefix(job: CondaJob, report: Report) -> str:
    """Build the prefix beside its place and then move it there, so that it is whole or absent."""
    import asyncio

    program = Path(job.program)
    prefix = program.parents[1]
    draft, old = (prefix.with_name(f".{prefix.name}.{stage}") for stage in ("draft", "old"))
    with lock_for_preparing(prefix, report):
        if program.exists() and not job.force:
            return job.program
        for leftover in (draft, old):
            shutil.rmtree(leftover, ignore_errors=True)
        try:
            asyncio.run(_install(draft, prefix, job, report))
        except Exception as error:
            # py-rattler's errors have no common base.
            shutil.rmtree(draft, ignore_errors=True)
            raise UserError(
                f"Could not install {prefix.name} from {CHANNEL}: {one_line(str(error), 400)} "
                "Nothing was changed. Check the network and the disk, then try again."
            ) from error
        if prefix.exists():
            prefix.rename(old)
        draft.rename(prefix)
        shutil.rmtree(old, ignore_errors=True)
    return job.program


async def _install(draft: Path, prefix: Path, job: CondaJob, report: Report) -> None:
    from rattler import install

    report(Progress(f"Looking up {prefix.name} on {CHANNEL}."))
    records = await _solve(job)
    sizes = {record.name.normalized: record.size or 0 for record in records}
    label, total = f"Installing {prefix.name}", sum(sizes.values())
    needed, free = total * UNPACKED_PER_PACKED_BYTE, shutil.disk_usage(prefix.parent).free
    if free < needed:
        raise UserError(f"it needs {needed >> 20} MB in {prefix.parent}, which has {free >> 20}.")
    await install(
        records,
        draft,
        cache_dir=Path(job.cache, "packages"),
        alternative_target_prefix=prefix,
        execute_link_scripts=False,
        show_progress=False,
        reporter=_reporter(label, sizes, report),
    )
    report(Progress(label, total, total))


def _reporter(label: str, sizes: dict[str, int], report: Report) -> "InstallerReporter":
    """Add up the downloads. The last byte is left for when the packages are in place."""
    from rattler.install.installer import InstallerReporter

    total = sum(sizes.values())
    wanted: dict[int, int] = {}
    fetched: dict[int, int] = {}

    class Reporter(InstallerReporter):
        def on_populate_cache_start(self, operation: int, package_name: str) -> int:
            wanted[operation] = sizes.get(package_name, 0)
            return operation

        def on_download_start(self, cache_entry: int) -> int:
            return cache_entry

        def on_download_progress(self, download_idx: int, progress: int, _: int | None) -> None:
            fetched[download_idx] = progress
            report(Progress(label, min(sum(fetched.values()), total - 1), total))

        def on_populate_cache_complete(self, cache_entry: int) -> None:
            self.on_download_progress(cache_entry, wanted[cache_entry], None)

    return Reporter()  # type: ignore[abstract]  # Its callbacks are all optional.


async def _solve(job: CondaJob) -> "list[RepoDataRecord]":
    from rattler import Channel, Gateway, VirtualPackage, VirtualPackageOverrides, solve
    from rattler.exceptions import SolverError

    mirror = os.environ.get(MIRROR_VARIABLE)
    channel = Channel(f"{mirror.rstrip('/')}/{CHANNEL}" if mirror else CHANNEL)
    gateway = Gateway(cache_dir=Path(job.cache, "index"))
    machine = VirtualPackage.detect(VirtualPackageOverrides.from_env())
    for spec in job.specs:
        try:
            together = [spec] if isinstance(spec, str) else spec
            return await solve([channel], together, gateway, virtual_packages=machine)
        except SolverError:
            continue
    raise UserError(f"it has no build of {job.specs[-1]!r} for this machine.")


if __name__ == "__main__":
    serve_subprocess_job(make_prefix, CondaJob)
