"""A first CLIO-CODER.md, from what the project's files say. It needs no model."""

import os
import shlex
from pathlib import Path

from clio_coder.builtin_plugins.agent.instructions import NAMES, candidates_in, read_instructions
from clio_coder.builtin_plugins.common.atomic import write_atomically
from clio_coder.builtin_plugins.common.console import say
from clio_coder.builtin_plugins.common.text import encodable
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.checks import ListChecks
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.settings import LoadSettings

MOST_FOLDERS = 20


async def write_starter(bus: Bus, folder: Path) -> str:
    """Write the file, and return what to tell the user."""
    path, present = folder / NAMES[0], candidates_in(folder)
    if present and present[0].name.lower() == path.name.lower():
        raise UserError(
            f"{present[0]} already exists, and is unchanged. /context refresh updates it."
        )
    names = sorted(os.listdir(folder))
    folders = [n for n in names if (folder / n).is_dir() and not n.startswith((".", "_"))]
    listing = ListChecks(await bus.request(LoadSettings(folder)), folder)
    checks = await bus.request(listing) if bus.serves(ListChecks) else []
    commands = [shlex.join(check.command) for check in checks]
    parts = [f"# {folder.name}"]
    for title, items in (("Checks", commands), ("Folders", folders[:MOST_FOLDERS])):
        if items:
            parts.append(f"## {title}\n" + "\n".join(f"- `{item}`" for item in items))
    # The new file hides the older ones, so it takes over what they say.
    older = [old for old in present if old.is_file() and not old.is_symlink()]
    parts += [f"## From {old.name}\n{read_instructions(old)}" for old in older[:1]]
    write_atomically(path, encodable("\n\n".join(parts) + "\n").encode())
    return f"Wrote {path.name}. Edit it, or let the model fill it in with /context refresh."


async def init(bus: Bus) -> None:
    """Write a first CLIO-CODER.md: the instructions that every session in this project gets."""
    say(await write_starter(bus, Path.cwd()))
