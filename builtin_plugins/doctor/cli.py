"""`clio-coder doctor`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from clio_coder.builtin_plugins.common.console import remark, say, say_json
from clio_coder.builtin_plugins.doctor.checkup import examine
from clio_coder.builtin_plugins.doctor.report import summary, unfolded
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.settings import LoadSettings


async def doctor(
    bus: Bus,
    verbose: Annotated[bool, Option("--verbose", help="Show the routine rows too.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print every row as JSON.")] = False,
    fix: Annotated[bool, Option("--fix", help="Mend what can safely be mended.")] = False,
    deep: Annotated[bool, Option("--deep", help="Allow checks that call a model.")] = False,
    live: Annotated[
        bool, Option("--live", help="Hold a test conversation with your model. It spends tokens.")
    ] = False,
) -> int:
    """Check the installation. It changes nothing without --fix, and exits with 1 on a FAIL row."""
    if live:
        remark("--live sends about 8 short requests to your model, which spends tokens.")
    findings = await examine(bus, LoadSettings(Path.cwd()), fix=fix, deep=deep, live=live)
    is_well = all(finding.level != "FAIL" for finding in findings)
    if as_json:
        rows = [
            {"ok": f.level != "FAIL", "name": f.name, "level": f.level, "detail": f.detail}
            for f in findings
        ]
        say_json({"ok": is_well, "fix": fix, "deep": deep, "findings": rows})
    else:
        shown = unfolded(findings, verbose)
        width = max(len(finding.name) for finding in shown)
        for finding in shown:
            say(f"{finding.level:4}  {finding.name:{width}}  {' '.join(finding.detail.split())}")
        say(f"\n{summary(findings, len(shown), '--verbose')}")
    return 0 if is_well else 1
