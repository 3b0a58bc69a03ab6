"""Setting up and choosing models, from the command line and in a session."""

import json

import pexpect
import pytest

from clio_coder.builtin_plugins.common.credentials import CredentialStore
from clio_coder.schemas.doctor import Diagnose
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.settings import Directories, LoadSettings
from harness import fail, say


def targets(clio):
    return {row["id"]: row for row in json.loads(clio("targets", "--json").stdout)["targets"]}


def test_a_scripted_configure_is_all_that_a_first_run_needs(clio, model):
    (clio.config / "settings.yaml").write_text("# Mine.\ndiscovery: {servers: []}\n")
    clio(*f"configure --id box --runtime vllm --url {model.url} --model m --api-key sk-1".split())
    model.script(say("Hello."))
    assert clio("run", "Hi.").stdout.strip() == "Hello."
    assert model.requests[0].headers["authorization"] == "Bearer sk-1"
    assert (clio.config / "credentials.yaml").stat().st_mode & 0o777 == 0o600
    saved = (clio.config / "settings.yaml").read_text()
    assert saved.startswith("# Mine.")
    assert "sk-1" not in saved


@pytest.mark.parametrize(
    ("options", "line"),
    [
        ("", "no terminal"),
        ("--runtime vllm", "--id"),
        ("--id a/b --runtime vllm", "can't be an id"),
        ("--id a --runtime vlm", "no runtime 'vlm'"),
        ("--id a --runtime vllm --url ftp://box", "not an address"),
        ("--id a --runtime vllm --api-key-env sk-secret", "name of a variable"),
    ],
)
def test_a_wrong_option_changes_nothing(clio, options, line):
    before = (clio.config / "settings.yaml").read_text()
    assert line in clio("configure", *options.split(), code=2).stderr
    assert (clio.config / "settings.yaml").read_text() == before


def test_a_target_is_added_used_renamed_and_removed(clio, model):
    clio("targets", "add", "--id", "a.b", "--runtime", "vllm", "--url", model.url, "--api-key", "k")
    assert [name for name, row in targets(clio).items() if row["active"]] == ["scripted"]
    clio("targets", "use", "a.b", "--model", "big")
    clio("targets", "rename", "a.b", "box")
    box = targets(clio)["box"]
    assert (box["active"], box["model"], box["key"]) == (True, "big", "stored as a.b")
    assert "auth logout a.b" in clio("targets", "remove", "box").stdout
    assert [(row["id"], row["model"]) for row in targets(clio).values()] == [("scripted",) * 2]


def test_models_are_listed_though_one_target_fails(clio, model, new_model):
    broken = new_model("broken")
    broken.answer = lambda _: fail(401, "Who are you?")
    model.pages["/v1/models"]["data"].append({"id": "big", "max_model_len": 9000})
    clio.set(targets=[clio.target(model), clio.target(broken)])
    listed = clio("models", "BIG", "--json")
    assert json.loads(listed.stdout) == [
        {"target": "scripted", "model": "big", "contextWindow": 9000}
    ]
    assert "Who are you?" in listed.stderr
    assert "big" not in clio("models", "--offline").stdout
    assert "ok, 2 models" in clio("targets", "--probe", code=1).stdout


def test_a_key_is_stored_and_deleted_and_never_shown(clio):
    store = clio.config / "credentials.yaml"
    store.write_text("# Mine.\nversion: 2\nentries:\n  old: {type: oauth, access: sk-old}\n")
    clio("auth", "login", input="sk-new\n")
    assert clio("auth", "list").stdout.split() == ["old", "scripted"]
    assert clio("auth", "status").stdout.split()[2:] == ["scripted", "stored", "as", "scripted"]
    clio("auth", "logout")
    assert store.read_text().startswith("# Mine.")
    assert ("sk-old" in store.read_text(), "sk-new" in store.read_text()) == (True, False)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("rest", ["", "entries:\r\n  old: {key: sk-old}\r\n"])
def test_storing_a_key_keeps_the_file_however_it_was_saved(tmp_path, encoding, rest):
    store = CredentialStore(Directories(*[tmp_path] * 4))
    store.path.write_bytes(f"# Mine.\r\n{rest}".encode(encoding))
    store.put("new", "sk-new")
    assert [entry.key for entry in store.read().values()] == ["sk-old"] * bool(rest) + ["sk-new"]
    assert store.path.read_text().startswith("# Mine.")


def test_the_key_flag_goes_to_the_target_in_use_and_no_other(clio, model):
    clio.set(targets=[clio.target(model), clio.target(model, id="other")])
    shown = json.loads(clio("--api-key", "sk-1", "targets", "--json").stdout)["targets"]
    assert [row["key"] for row in shown] == ["--api-key", "none"]
    model.script(say("Hello."))
    clio("--api-key", "sk-1", "run", "--target", "other", "Hi.")
    assert model.requests[0].headers["authorization"] == "Bearer sk-1"


def test_an_import_shows_where_keys_would_go_and_needs_a_yes(clio, model):
    target = clio.target(model, id="lab", auth={"apiKeyEnvVar": "LAB_KEY"})
    unnamed = clio.target(model, "openai")
    path = clio.write("lab.yaml", json.dumps({"targets": [target, unnamed]}))
    shown = clio("configure", "--import", path, code=1, env={"OPENAI_API_KEY": "sk-1"}).stdout
    keys = [line.partition("sending it the key ")[2] for line in shown.splitlines()]
    assert keys == ["LAB_KEY", "$OPENAI_API_KEY"]
    clio("configure", "--import", path, "--yes")
    assert list(targets(clio)) == ["scripted", "lab"]


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("[{id: a, runtime: vllm}, {id: a, runtime: ollama}]", "several targets called a"),
        ("[{id: a, runtime: vllm, url: 'ftp://box'}]", "not an address"),
    ],
)
def test_an_import_with_a_fault_changes_nothing(clio, text, line):
    before, path = (clio.config / "settings.yaml").read_text(), clio.write("a", f"targets: {text}")
    assert line in clio("configure", "--import", path, "--yes", code=None).stderr
    assert (clio.config / "settings.yaml").read_text() == before


def test_the_built_in_model_is_listed_while_it_is_in_use(clio):
    clio.set(chat={"target": "local"})
    assert [name for name, row in targets(clio).items() if row["active"]] == ["local"]


@pytest.mark.parametrize("is_found", [True, False])
def test_the_wizard_sets_up_a_server(clio, model, is_found):
    clio.set(targets=[], chat={"target": None}, discovery={"servers": [model.origin] * is_found})
    model.pages["/v1/models"]["data"].append({"id": "tiny"})
    by_hand = [("kind", "vllm"), ("address", model.url), ("name", ""), ("key", "sk-typed")]
    with pexpect.spawn(str(clio.program), ["configure"], env=clio.env, encoding="utf-8") as wizard:
        for cue, answer in [
            ("built-in", "9"),
            ("from 1", "1"),
            *by_hand * (not is_found),
            ("tiny", "2"),
        ]:
            wizard.expect(cue, timeout=60)
            wizard.sendline(answer)
        wizard.expect("It is in use")
    (row,) = targets(clio).values()
    assert (row["url"], row["model"]) == (model.url, "tiny")
    assert row["key"] == ("none" if is_found else "stored as vllm")


async def test_doctor_looks_at_each_connection_without_generating(live, clio, model, new_model):
    broken = new_model("broken")
    broken.answer = lambda _: fail(401)
    model.pages["/v1/models"]["data"][0]["max_model_len"] = 4096
    typo = clio.target(model, id="typo", defaultModel="scriptd")
    clio.set(targets=[clio.target(model), typo, clio.target(broken)], chat={"target": "broken"})
    settings = await live.request(LoadSettings(clio.workspace))
    rows = await live.request(Diagnose(settings, clio.workspace), "models")
    assert {row.name: row.level for row in rows if not row.dull} == {
        "connection scripted": "OK",
        "model scripted/scripted": "WARN",
        "connection typo": "OK",
        "model typo/scriptd": "WARN",
        "connection broken": "FAIL",
    }
    assert not model.requests


async def test_the_model_and_its_thinking_change_within_a_session(live, model):
    model.pages["/v1/models"]["data"] += [{"id": "org/big"}, {"id": "tiny"}]
    model.otherwise = say("A")
    panel = (await live.command("/model")).view
    assert [item.key for item in panel.body.items if item.mark] == ["scripted/scripted"]
    await live.act(panel, "choose", "scripted/org/big")
    await live.command("/thinking HIGH")
    await live.ask("Hi.")
    await live.command("/model tin")
    await live.ask("Hi.")
    sent = [(seen.body["model"], seen.body["reasoning_effort"]) for seen in model.requests]
    assert sent == [("org/big", "high"), ("tiny", "high")]
    for line in ("/model nothing", "/thinking hard"):
        with pytest.raises(UserError, match=line.split()[1]):
            await live.command(line)
