import json
import re
import runpy

import jsonschema
import pytest

from clio_coder.schemas.reader import read_bytes, read_file
from harness.command import REPOSITORY


def test_paths_names_the_four_folders_even_when_settings_are_broken(clio):
    (clio.config / "settings.yaml").write_text("chat: [")
    assert f"config   {clio.config}\ndata     {clio.data}  (absent)\n" in clio("paths").stdout
    roles = ("config", "data", "state", "cache")
    assert json.loads(clio("paths", "--json").stdout) == {r: str(getattr(clio, r)) for r in roles}
    [line] = clio("config", "inspect", code=1).stderr.splitlines()
    assert f"{clio.config}/settings.yaml:" in line


def test_inspect_shows_origins_and_ignored_keys_but_no_secret(clio):
    target = clio.target(clio.model, auth={"headers": {"X-Key": "s3cret"}}, defaultModle="m")
    clio.set(targets=[target | {"url": "http://me:s3cret@127.0.0.1:1/v1"}], telemetry={"on": True})
    text, as_json = clio("config", "inspect").stdout, clio("config", "inspect", "--json").stdout
    assert "s3cret" not in text + as_json
    assert re.search(r"chat\.target +user +scripted\n", text)
    assert re.search(r"chat\.thinkingLevel +default +low\n", text)
    assert {key["key"]: key["why"] for key in json.loads(as_json)["ignored"]} == {
        "telemetry": "nothing acts on it",
        "targets.scripted.defaultModle": "nothing acts on it. Did you mean defaultModel?",
    }


def test_a_review_changes_nothing_and_ends_with_the_command_that_approves(clio):
    clio.write(".clio-coder/settings.yaml", "chat: {model: theirs}\n# \u202ehidden\n")
    review = clio("config", "trust", "settings").stdout
    assert "  | chat: {model: theirs}\n  | # \\u202ehidden\n" in review
    assert not (clio.config / "workspace-trust").exists()
    assert "Approved nothing" in clio("config", "trust", "settings", "--hash", "0", code=1).stderr
    clio(*review.splitlines()[-1].partition("clio-coder ")[2].split())
    assert json.loads(clio("config", "trust", "settings", "--json").stdout)["verdict"] == "trusted"
    clio("config", "trust", "settings", "--revoke")
    assert re.match("settings +untrusted", clio("config", "trust").stdout)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("config trust hook", "Did you mean hooks?"),
        ("config trust hooks --revoke --hash 0", "only one of"),
        ("config inspcet", "config"),
        ("panes open --left -x", "`panes` is a command of the TypeScript Clio Coder"),
        ("upgrade", "unsupported"),
    ],
)
def test_a_wrong_or_unsupported_command_says_so_and_exits_with_2(clio, line, cause):
    assert cause in clio(*line.split(), code=2).stderr


def test_version_is_also_a_command(clio):
    assert clio("version").stdout == clio("--version").stdout


def test_the_schema_and_the_reference_match_the_declared_settings():
    for name, text in runpy.run_path(REPOSITORY / "scripts/describe_settings.py")[
        "generate"
    ]().items():
        assert (REPOSITORY / name).read_text("utf-8") == text, "Run scripts/describe_settings.py"


def test_the_reference_says_what_every_key_means():
    pages = runpy.run_path(REPOSITORY / "scripts/describe_settings.py")["generate"]()
    assert re.findall(r"(?m)^\| `(\S+)`.*\|  \|$", pages["docs/settings-reference.md"]) == []


def test_the_schema_takes_the_manuals_example_and_refuses_a_wrong_value():
    schema = read_file(REPOSITORY / "schemas/json/settings.schema.json").value
    example = re.search(r"```yaml\n(.*?)```", (REPOSITORY / "docs/settings.md").read_text(), re.S)
    jsonschema.validate(read_bytes(example[1], "example").value, schema)
    with pytest.raises(jsonschema.ValidationError) as problem:
        jsonschema.validate({"chat": {"thinkingLevel": "lots"}}, schema)
    assert problem.value.json_path == "$.chat.thinkingLevel"
