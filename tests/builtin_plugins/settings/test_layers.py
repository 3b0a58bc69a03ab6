import json
from pathlib import Path

import msgspec
import pytest

from clio_coder.schemas.errors import UserError
from clio_coder.schemas.settings import FindDirectories, LoadSettings
from harness.sections import JudgeRoute, Lab, LabSafety, Probe, trust


async def load(live, **options):
    return await live.request(LoadSettings(live.workspace, **options))


async def load_with_project(live, clio, **project):
    clio.write(".clio-coder/settings.yaml", json.dumps(project))
    await trust(live, "settings")
    return await load(live)


def values_at(settings, path):
    sections = [found for kind, found in settings.sections.items() if kind.path == path]
    return {k: v for found in sections for k, v in msgspec.to_builtins(found).items()}


def ignored(settings):
    return {key.key: key.why for key in settings.ignored}


async def test_a_folder_variable_beats_the_home_variable_which_beats_xdg(live, clio, monkeypatch):
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.setenv("XDG_DATA_HOME", "/xdg")
    monkeypatch.setenv("XDG_CACHE_HOME", "relative")
    found = await live.request(FindDirectories())
    assert (found.data, found.cache) == (Path("/xdg/clio-coder"), clio.cache)
    monkeypatch.setenv("CLIO_CODER_HOME", "/all")
    monkeypatch.setenv("CLIO_CODER_STATE_DIR", "/one")
    found = await live.request(FindDirectories())
    assert (found.data, found.state) == (Path("/all/data"), Path("/one"))


async def test_a_mac_keeps_the_folders_in_its_library(live, clio, monkeypatch):
    monkeypatch.setattr("sys.platform", "darwin")
    found = await live.request(FindDirectories())
    assert found.state == clio.home / "Library/Application Support/clio-coder/state"
    assert found.cache == clio.home / "Library/Caches/clio-coder"


@pytest.mark.parametrize(
    ("cache", "cause"), [("here", "absolute"), ("/all/data", "overlap"), ("/all", "overlap")]
)
async def test_relative_equal_and_nested_folders_are_refused(live, monkeypatch, cache, cause):
    monkeypatch.setenv("CLIO_CODER_HOME", "/all")
    monkeypatch.setenv("CLIO_CODER_CACHE_DIR", cache)
    with pytest.raises(UserError, match=cause):
        await live.request(FindDirectories())


@pytest.mark.parametrize("text", [None, "", "# Nothing yet.\n", "lab:\n", "lab:\n  tags:\n"])
async def test_an_absent_or_empty_file_gives_the_defaults(live, clio, text):
    file = clio.config / "settings.yaml"
    file.unlink() if text is None else file.write_text(text)
    assert (await load(live)).of(Lab) == Lab()


async def test_later_layers_win_while_maps_merge_and_lists_replace(live, clio):
    clio.set(lab={"name": "mine", "tags": ["a"], "probes": {"p": {"unit": "volt"}}})
    clio.write(".clio-coder/settings.local.yaml", "lab: {pace: off, name: null}")
    project = {"pace": "fast", "tags": ["b"], "probes": {"p": {"warmUp": 3}}}
    await load_with_project(live, clio, lab=project)
    settings = await load(live, overrides={"lab.loud": True})
    assert settings.of(Lab) == Lab(None, "off", True, ("b",), {"p": Probe("volt", 3)})
    keys = ("probes.p.unit", "probes.p.warmUp", "pace", "loud")
    assert [settings.origins[f"lab.{key}"] for key in keys] == ["user", "project", "local", "flags"]


async def test_each_project_file_comes_from_the_nearest_folder_up_to_the_git_root(live, clio):
    clio.write("../.clio-coder/settings.local.yaml", "lab: {loud: true}")
    clio.write(".clio-coder/settings.yaml", "lab: {name: top}")
    clio.write("part/.clio-coder/settings.yaml", "lab: {name: part}")
    deep = clio.write("part/deep/file", "").parent
    clio.commit()
    await trust(live, "settings")
    assert (await live.request(LoadSettings(deep))).of(Lab) == Lab()
    await trust(live, "settings", deep)
    settings = await live.request(LoadSettings(deep))
    assert (settings.of(Lab), settings.project_root) == (Lab("part"), clio.workspace)
    assert (await load(live)).of(Lab) == Lab("top")


async def test_a_worktree_takes_its_projects_settings_not_its_own_copy(live, clio):
    await load_with_project(live, clio, lab={"name": "project"})
    worktree = clio.write("tree/.git", "gitdir: elsewhere").parent
    clio.write("tree/.clio-coder/settings.yaml", "lab: {name: copy}")
    settings = await live.request(LoadSettings(worktree, project_root=clio.workspace))
    assert settings.of(Lab).name == "project"


async def test_a_project_file_is_inert_until_trusted_and_again_once_changed(live, clio):
    clio.write(".clio-coder/settings.yaml", "not: [even, yaml")
    assert "config trust settings" in (await load(live)).notices[0]
    assert (await load_with_project(live, clio, lab={"name": "ok"})).notices == ()
    clio.write(".clio-coder/settings.local.yaml", "lab: {loud: true}")
    settings = await load(live)
    assert settings.of(Lab) == Lab()
    assert "changed since approval" in settings.notices[0]


@pytest.mark.parametrize(
    ("own", "asked", "result"),
    [
        ({}, {"door": "locked"}, {"door": "locked"}),
        ({}, {"door": "open"}, None),
        ({"door": "locked"}, {"door": "shut"}, None),
        ({}, {"maxVolts": 5}, {"maxVolts": 5}),
        ({}, {"maxVolts": 13}, None),
        ({}, {"maxVolts": 0}, None),
        ({"maxVolts": 0}, {"maxVolts": 900}, {"maxVolts": 900}),
        ({"banned": ["a"]}, {"banned": ["b"]}, {"banned": ["a", "b"]}),
        ({"banned": ["a"]}, {"banned": []}, {}),
        ({}, {"visitors": ["anyone"]}, None),
        ({"door": "locked"}, None, {}),
        ({"door": "locked"}, {"door": None}, {}),
    ],
)
async def test_a_project_can_only_tighten_safety(live, clio, own, asked, result):
    clio.set(safety={"lab": own})
    settings = await load_with_project(live, clio, safety={"lab": asked})
    assert settings.of(LabSafety) == msgspec.convert(own | (result or {}), LabSafety)
    dropped = [f"safety.lab.{key}" for key in asked] if result is None else []
    assert list(ignored(settings)) == dropped
    assert all(key in settings.notices[0] for key in dropped)


async def test_a_projects_targets_lose_credentials_and_are_known_as_the_projects(live, clio):
    own = clio.target(clio.model)
    clio.set(targets=[own, own | {"id": "box", "auth": {"apiKeyEnvVar": "MINE"}}])
    theirs = own | {"id": "box", "auth": {"apiKeyEnvVar": "MINE"}, "trustedUnmediated": True}
    settings = await load_with_project(live, clio, targets=[theirs])
    assert "MINE" not in str(values_at(settings, "")["targets"])
    assert set(ignored(settings)) == {"targets.box.auth", "targets.box.trustedUnmediated"}
    assert settings.origins["targets.box.url"] == "project"
    assert "targets.box.auth" not in settings.origins


async def test_a_project_cannot_call_the_users_provider_free(live, clio):
    target = {"id": "paid", "runtime": "openai", "pricing": "free"}
    settings = await load_with_project(live, clio, targets=[target])
    assert values_at(settings, "")["targets"][0]["pricing"] is None
    assert list(ignored(settings)) == ["targets.paid.pricing"]


@pytest.mark.parametrize("redefines", [True, False])
async def test_a_project_cannot_redirect_the_judge(live, clio, new_model, redefines):
    other = clio.target(new_model("other"))
    targets = [other, other | {"id": "scripted"}] if redefines else [other]
    settings = await load_with_project(live, clio, targets=targets, chat={"target": "other"})
    urls = {target["id"]: target["url"] for target in values_at(settings, "")["targets"]}
    assert urls == {"other": other["url"], "scripted": clio.model.url}
    assert settings.origins["targets.scripted.url"] == "user"
    assert ("targets.scripted" in ignored(settings)) == redefines


@pytest.mark.parametrize(
    ("own", "name"),
    [
        ({}, "scripted"),
        ({"chat": {"model": "careful"}}, "careful"),
        ({"safety": {"judge": {"target": "scripted"}}}, "scripted"),
        ({"safety": {"judge": {"model": "strict"}}}, "strict"),
    ],
)
async def test_the_judge_stays_on_the_users_route_when_a_project_moves_chat(live, clio, own, name):
    clio.set(**own)
    settings = await load_with_project(live, clio, chat={"model": "gullible"})
    assert settings.of(JudgeRoute) == JudgeRoute("scripted", name)
    assert values_at(settings, "chat")["model"] == "gullible"


async def test_a_project_cannot_name_the_only_model_that_the_judge_could_use(live, clio):
    clio.set(targets=[clio.target(clio.model, defaultModel=None)])
    settings = await load_with_project(live, clio, chat={"model": "gullible"})
    assert values_at(settings, "chat")["model"] is None
    assert "safety.judge.model" in ignored(settings)["chat.model"]


async def test_every_key_that_nothing_acts_on_is_reported(live, clio):
    target = clio.target(clio.model, lifecycle="x", capabilities={"contextWindow": 9000, "odd": 1})
    clio.set(targets=[target], turnControl={"a": 1}, lab={"probes": {"p": {"colour": 1}}})
    assert set(ignored(await load(live))) == {
        *("turnControl", "lab.probes.p.colour"),
        *("targets.scripted.lifecycle", "targets.scripted.capabilities.odd"),
    }


async def test_a_choice_that_its_section_offers_is_not_called_unsupported(live, clio):
    clio.set(safety={"sandboxUnixSockets": "owned"})
    assert ignored(await load(live)) == {}


async def test_a_misspelt_safety_key_is_told_at_once(live, clio):
    clio.set(safety={"lab": {"maxVolt": 1}}, **{"safety.lab.door": "locked"})
    first, second = (await load(live)).notices
    assert "Did you mean maxVolts?" in first
    assert "as nested keys" in second


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lab:\n  pace: fats", ":2: lab.pace: expected one of fast, off, slow, found 'fats'. Did"),
        ("lab:\n  loud: yes", ":2: lab.loud: expected true or false, found text."),
        ("lab:\n  probes:\n    p:\n      warmUp: x", ":4: lab.probes.p.warmUp: expected a whole"),
        ("\nlab: 3", ":2: lab: expected a mapping of keys, found 3."),
        ("version: '2'", ":1: version: expected a whole number, found text. Write it without"),
        ("- lab", ":1: expected a mapping of keys"),
        ("version: 3", ":1: version: this clio-coder reads up to version 2."),
        ("targets:\n- runtime: vllm", ":2: targets[0].id: this key is required."),
        ("targets:\n- 7", ":2: targets[0]: expected a mapping of keys"),
        ("targets:\n- {id: a}\n- {id: a}", ":3: targets[1].id: the target on line 2 has this id."),
    ],
)
@pytest.mark.parametrize("whose", ["user", "project"])
async def test_a_wrong_setting_names_its_file_line_and_key(live, clio, whose, text, message):
    if whose == "user":
        (file := clio.config / "settings.yaml").write_text(text)
    else:
        clio.set(lab={"pace": "fast", "probes": {"p": {"unit": "volt"}}})
        file = clio.write(".clio-coder/settings.yaml", text)
        await trust(live, "settings")
    with pytest.raises(UserError) as caught:
        await load(live)
    assert str(caught.value).startswith(f"{file}{message}")
