"""The manual says what the product does."""

import os
import re
import runpy
from importlib import import_module

from clio_coder import builtin_plugins
from clio_coder.builtin_plugins.files import access, contract
from clio_coder.schemas.conversation import ToolResult
from clio_coder.schemas.tools import Call
from harness import Live, vendors
from harness.command import REPOSITORY

PAGES = [*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md")]


def test_the_command_reference_is_current():
    script = runpy.run_path(REPOSITORY / "scripts/describe_commands.py")
    assert script["PAGE"].read_text("utf-8") == script["generate"](), "Run that script."


def test_every_link_between_pages_leads_somewhere():
    broken = [
        (page.name, target)
        for page in PAGES
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
        if not (page.parent / target).exists()
    ]
    assert broken == []


async def test_the_plugin_in_the_guide_passes_the_test_in_the_guide(clio, as_user, monkeypatch):
    guide, test = (REPOSITORY / "CONTRIBUTING.md").read_text("utf-8"), {}
    test |= vars(vendors) | vars(contract) | {"access": access, "os": os}
    test |= {"FileSize": contract.ReadFile, "ToolResult": ToolResult}
    for path, code in re.findall(r"```python\n(?:# (\S+)\n)?(.*?)```", guide, re.DOTALL):
        if path:
            clio.write(path, code)
        else:
            exec(code, test)
    folders = [*builtin_plugins.__path__, str(clio.workspace / "builtin_plugins")]
    monkeypatch.setattr(builtin_plugins, "__path__", folders)
    plugin = import_module("clio_coder.builtin_plugins.counter").PLUGIN
    async with Live(clio.workspace).running(counter=plugin) as live:
        await test["test_it_counts_lines"](live)
        clio.write("five.txt", "12345")
        request = contract.ReadFile(path="five.txt", call=Call("", "", live.session, print))
        assert test["footprint"](request).reads == (clio.workspace / "five.txt",)
        assert test["file_size"](request).text == "5 bytes"


def test_the_sdk_reference_is_current():
    script = runpy.run_path(REPOSITORY / "scripts/describe_extensions.py")
    for name, text in script["generate"]().items():
        assert (REPOSITORY / name).read_text("utf-8") == text, "Run that script."
