import json
from pathlib import Path

import jsonschema
import msgspec
import pytest

from clio_coder.builtin_plugins.extensions.catalog import incompatibility
from clio_coder.extension_host.manifest_rules import failure_blocks
from clio_coder.extension_host.package import parse_package
from clio_coder.kernel.digest import declaration_digest
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.extension_manifest import ExtensionManifest
from clio_coder.schemas.hooks_file import AnyHook, HooksFile
from clio_coder.schemas.plugins import TreeNode
from clio_coder.schemas.reader import read_file
from harness.command import REPOSITORY

TOP = "id: lab\nversion: 1.0.0\ndescription: d\n"
HEAD = TOP + "runtime:\n  api: 2\n  entrypoint: runtime/extension.py\n"
TOOL = "  tools: [{name: t, description: d, inputSchema: {type: object}, actionClass: %s}]\n"
SCRIPT = "capabilities: {tools: [{name: t, description: d, runtime: node, entrypoint: a.mjs, %s}]}"
SCHEMAS = {"extension-manifest": ExtensionManifest, "hooks": list[AnyHook] | HooksFile}


def package(text):
    files = {"clio-coder-extension.yaml": text, "runtime/extension.py": "", "a.mjs": ""}
    return parse_package(
        Path("p"), tuple(TreeNode("file", n, t.encode()) for n, t in files.items())
    )


def test_the_envelope_digest_is_that_of_the_published_example():
    found = package(HEAD + "  commands: [{name: hi, description: d}]").envelope
    wanted = "40f1a806c71a71b6d842862eb881512849705bbf83095636f478ace7b8c44d25"
    assert declaration_digest(found) == wanted


def test_a_guard_without_a_policy_refuses_while_down_but_digests_as_pass():
    silent = package(HEAD + "  hooks: [{on: before_tool}]")
    outright = package(HEAD + "  hooks: [{on: before_tool, onError: pass, onTimeout: pass}]")
    assert silent.envelope == outright.envelope
    assert failure_blocks(silent.manifest.runtime.hooks[0], is_late=False)
    assert not failure_blocks(outright.manifest.runtime.hooks[0], is_late=False)


def test_optional_parts_enter_the_envelope_only_when_used():
    text = HEAD + "  events: [{tick: 2m}]\n  state: {store: true}\n"
    text += "  commands: [{name: c, description: d, replaces: prompt}]\nplugin: kit"
    envelope = package(text).envelope
    added = {key: envelope[key] for key in envelope.keys() - package(HEAD).envelope.keys()}
    state = {"session": False, "store": True}
    assert added == {"tickMs": 120_000, "state": state, "takesOver": ["kit:c"]}


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (HEAD + "  hoks: []", "extension.yaml:7: runtime.hoks: unknown key. Did you mean hooks?"),
        (HEAD + "  hooks:\n  - on: before_tools", ":8: runtime.hooks[0].on: expected one of"),
        (HEAD.replace(".py", ".ts"), "--language typescript"),
        (HEAD.replace("runtime/", "../"), "must be a relative path"),
        (HEAD.replace("1.0.0", "1.0"), "Put it in quotes"),
        (HEAD + "skills: []", "belongs in a plugin package"),
        (HEAD + "  events: [{tick: 1s}]", "from 5s to 60m"),
        (HEAD + "  events: [fs_changed]", "need each other"),
        (HEAD + "  events: [workspace_enter]", "needs an entry under workspaces"),
        (HEAD + "  ui: [band, band]", "listed twice"),
        (HEAD + "  hooks: [{on: turn_end, tools: [bash]}]", "not about a tool"),
        (HEAD + "  hooks: [{on: before_tool, tools: ['*']}]", "only wildcards"),
        (HEAD + "  permissions: {fs: {write: ['.']}}", "workspace or a subfolder"),
        (HEAD + "  permissions: {fs: {write: [./.clio-coder/x]}}", "workspace or a subfolder"),
        (HEAD + "  permissions: {fs: {read: ['~/x']}}", "must be a relative path"),
        (HEAD + TOOL % "read" + "  permissions: {exec: true}", "can't be read"),
        (HEAD + TOOL % "write", "write needs a workspace folder"),
        (HEAD.replace("lab", "l.b") + TOOL % "read", "can't have . or __"),
        (HEAD + "  config: [{key: a, type: number, default: x}]", "must be a number"),
        (TOP + "runtime: {api: 1, entrypoint: a.mjs, access: [prompt]}", "needs api: 2"),
        (TOP + SCRIPT % "inputSchema: {type: object}", "additionalProperties: false"),
        (TOP + SCRIPT % "inputSchema: {type: object, oneOf: []}", "oneOf: unknown key"),
        ("", "expected a mapping"),
    ],
)
def test_a_wrong_manifest_is_told_where_and_why(text, problem):
    with pytest.raises(UserError) as caught:
        package(text)
    assert problem in str(caught.value)


def test_an_unknown_key_listed_as_ignorable_only_warns():
    found = package(HEAD + "  hooks: [{on: turn_end, soon: 1}]\nignorable: [runtime.hooks.soon]")
    assert "runtime.hooks[0].soon: ignored" in found.warnings[0]


def test_a_manifest_saved_on_windows_means_the_same():
    text = HEAD + "  hooks:\n    - on: before_tool\n"
    assert package("\ufeff" + text.replace("\n", "\r\n")).manifest == package(text).manifest


@pytest.mark.parametrize(
    ("wanted", "fits"),
    [
        *(
            (text, True)
            for text in (">=0.6.2", ">=0.8.4-0", "^0.8.1", "0.7 - 0.9", "<0.1 || 0.8.x")
        ),
        *((text, False) for text in (">=0.9", "~0.7.0", "latest")),
    ],
)
def test_version_ranges_are_checked_against_the_format_level(wanted, fits):
    manifest = package(HEAD + f"compatibility: {{clio: '{wanted}'}}").manifest
    assert (incompatibility(manifest) == "") is fits


@pytest.mark.parametrize("name", SCHEMAS)
def test_the_schemas_for_editors_are_those_of_the_formats(name):
    published = json.loads((REPOSITORY / f"schemas/json/{name}.schema.json").read_text())
    del published["$schema"]
    assert published == json.loads(msgspec.json.encode(msgspec.json.schema(SCHEMAS[name])))


def test_an_editor_accepts_every_template_and_flags_a_wrong_key():
    schema = json.loads((REPOSITORY / "schemas/json/extension-manifest.schema.json").read_text())
    manifests = [read_file(p).value for p in REPOSITORY.glob("templates/*/*/clio-coder-*.yaml")]
    validator = jsonschema.Draft202012Validator(schema)
    assert [validator.is_valid(manifest) for manifest in manifests] == [True] * 10
    assert not validator.is_valid(manifests[0] | {"runtim": {}})
