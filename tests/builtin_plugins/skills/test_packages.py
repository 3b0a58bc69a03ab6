import json

import msgspec
import pytest

from clio_coder.builtin_plugins.common.console import response_text
from clio_coder.builtin_plugins.skills import packages
from clio_coder.builtin_plugins.skills.packages import PluginManifest, read_manifest
from clio_coder.schemas import hooks
from clio_coder.schemas.addons import ListPackages
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.reader.tree import read_tree
from clio_coder.schemas.sessions import Notice
from clio_coder.schemas.settings import CheckTrust, GrantTrust
from harness.command import REPOSITORY
from harness.extensions import install


def kit(clio, version="1.0.0", **resources):
    ours = {"manifestVersion": 1, "resources": {"prompts": "texts", **resources}}
    manifest = {"name": "kit", "version": version, "extensions": {"ai.iowarp.clio": ours}}
    clio.write("kit/plugin.json", json.dumps(manifest))
    clio.write("kit/skills/fit/SKILL.md", f"---\ndescription: Fits.\n---\nVersion {version}.")
    clio.write("kit/texts/plan.md", "Plan $ARGUMENTS by ${pluginRoot}/rules.")
    return clio.workspace / "kit"


async def fit(live):
    await live.open()
    return (await live.call("skill", name="fit")).result.text


async def test_a_package_is_installed_upgraded_and_removed(live, clio):
    assert "1 skill, 1 prompt" in clio("library", "install", kit(clio)).stdout
    assert (await fit(live)).endswith("Version 1.0.0.")
    expanded = (await live.command("/kit:plan lunch")).submit
    assert expanded == f"Plan lunch by {clio.config}/plugins/kit/rules."
    (package,) = await live.request(ListPackages(live.session.settings, clio.workspace))
    assert (package.name, package.prompts) == ("kit", ("plan",))

    clio("library", "install", kit(clio, "1.1.0"))
    (listed,) = json.loads(clio("library", "list", "--json").stdout)["packages"]
    assert (listed["version"], listed["state"]) == ("1.1.0", "active")
    clio("library", "remove", "kit")
    assert "no tool 'skill'" in await fit(live)
    assert not [path for path in (clio.config / "plugins").iterdir() if path.is_dir()]


async def test_a_projects_package_loads_only_as_it_was_approved(live, clio):
    packages.PackageStore(clio.config / "plugins/state.json").install(
        "kit", read_tree(kit(clio)), None
    )
    clio("library", "install", "--project", kit(clio, "2.0.0"))
    assert (await fit(live)).endswith("Version 1.0.0.")
    await live.until(Notice, lambda notice: "config trust plugins" in notice.text)

    trust = await live.request(CheckTrust(clio.workspace, "plugins"))
    await live.request(GrantTrust(clio.workspace, "plugins", trust.digest))
    assert (await fit(live)).endswith("Version 2.0.0.")

    clio.write(".clio-coder/plugins/kit/skills/fit/SKILL.md", "---\ndescription: x\n---\nEdited.")
    assert (await fit(live)).endswith("Version 1.0.0.")
    assert "changed" in response_text(await live.command("/library"))


async def test_a_prompt_gives_way_to_the_extension_that_replaces_it(live, clio):
    packages.PackageStore(clio.config / "plugins/state.json").install(
        "kit", read_tree(kit(clio)), None
    )
    command = {"name": "plan", "description": "Plans.", "replaces": "prompt"}
    install(clio, top={"plugin": "kit"}, commands=[command])
    offered = live.bus.gather(hooks.slash_commands, session=await live.open())
    assert [found.summary for _, found in offered if found.name == "kit:plan"] == ["Plans."]


async def test_an_upgrade_that_fails_at_its_last_step_leaves_the_old_copy(live, clio, monkeypatch):
    store = packages.PackageStore(clio.config / "plugins/state.json")
    store.install("kit", read_tree(kit(clio)), None)

    def full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr("clio_coder.builtin_plugins.common.storage.write_atomically", full)
    with pytest.raises(OSError, match="No space"):
        store.install("kit", read_tree(kit(clio, "2.0.0")), None)
    assert (await fit(live)).endswith("Version 1.0.0.")


def test_a_package_with_a_link_that_leads_out_is_refused(clio):
    (kit(clio) / "notes.md").symlink_to(clio.config / "settings.yaml")
    assert "leads out of the package" in clio("library", "install", "kit", code=1).stderr
    assert not (clio.config / "plugins").exists()


def test_a_linked_project_folder_is_not_written_through(clio):
    (clio.workspace / ".clio-coder").symlink_to(clio.config)
    assert "behind a link" in clio("library", "install", "--project", kit(clio), code=1).stderr
    assert not (clio.config / "plugins").exists()


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"version": "one"}, "version"),
        ({"skills": "../elsewhere"}, "not a folder inside"),
        ({"skills": "/etc"}, "not a folder inside"),
        ({"playbooks": "missing"}, "not a folder inside"),
    ],
)
def test_a_bad_manifest_says_what_is_wrong(clio, options, problem):
    with pytest.raises(UserError, match=problem):
        read_manifest(kit(clio, **options))


def test_the_published_schema_is_that_of_the_format():
    published = json.loads((REPOSITORY / "schemas/json/plugin.schema.json").read_text())
    del published["$schema"]
    assert published == json.loads(msgspec.json.encode(msgspec.json.schema(PluginManifest)))
