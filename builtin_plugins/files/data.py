"""`read` of HDF5, NetCDF, Parquet and NumPy files. Their parsers are C, so they run contained."""

import sys
from pathlib import Path

from msgspec.structs import replace

from clio_coder.builtin_plugins.common.console import require_extra
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.files.contract import ReadFile
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.conversation import ToolResult
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sandbox import RunToEnd, SandboxSettings, Spawn, confinement_of

SECONDS = 20
LIBRARIES = {
    "hdf5": "h5py",
    "netcdf": "netCDF4",
    "parquet": "pyarrow",
    "npy": "numpy",
    "npz": "numpy",
}
ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "PYTHONUTF8": "1"}


class DataFile(Exception):
    """The file that `read` opened is of this kind."""


def data_kind(head: bytes, name: str) -> str | None:
    suffix = Path(name).suffix.lower()
    if head.startswith((b"CDF\1", b"CDF\2", b"CDF\5")):
        return "netcdf"
    # MATLAB puts a header of its own first.
    if b"\x89HDF\r\n\x1a\n" in (head[:8], head[512:520]):
        return "netcdf" if suffix in (".nc", ".nc4", ".cdf") else "hdf5"
    if head.startswith(b"PK") and suffix == ".npz":
        return "npz"
    if head.startswith(b"PAR1") and b"\0" in head:
        return "parquet"
    return "npy" if head.startswith(b"\x93NUMPY") else None


async def describe(bus: Bus, request: ReadFile, kind: str, path: Path) -> ToolResult:
    session, name = request.call.session, request.path
    await require_extra("data", LIBRARIES[kind])
    spawn = Spawn(
        replace(confinement_of(session), read_only=True, network=False),
        (
            sys.executable,
            "-I",
            "-Xutf8",
            str(Path(__file__).with_name("data_script.py")),
            kind,
            str(path),
            str(max(request.offset - 1, 0)),
        ),
        session.workspace,
        ONE_THREAD,
        must_contain=session.settings.of(SandboxSettings).sandbox != "off",
    )
    done = await bus.request(RunToEnd(spawn, SECONDS))
    text = done.stdout.decode(errors="replace").strip()
    if done.exit_code == 0:
        return ToolResult(text)
    last = [*done.stderr.decode(errors="replace").strip().splitlines()[-1:], "its reader crashed"][
        0
    ]
    cause = f"it took over {SECONDS} s" if done.exit_code is None else one_line(last, 300)
    if not text:
        raise UserError(f"Could not describe {name}: {cause}. It may be damaged, or still open.")
    return ToolResult(f"{text}\n[The rest is missing: {cause}.]")
