import pytest

from clio_coder.sdk import TableError
from clio_coder.sdk.testing import Host, ManifestError
from harness.extensions import commands, write_package

ECHO = """
import json
extension.command("echo")(lambda text, ctx: json.loads(text))
extension.before_tool(lambda call, ctx: ctx.options["answer"])
"""


@pytest.fixture
def folder(clio):
    declared = {"commands": commands("echo"), "hooks": [{"on": "before_tool"}], "ui": ["band"]}
    return write_package(clio, ECHO, **declared)


def nested(depth):
    return '{"t":"box","children":[' * depth + "]}" * depth


@pytest.mark.parametrize(
    ("answer", "problem"),
    [
        ('{"text":"","status":{"text":"x"}}', "slot status"),
        ('{"text":"","regions":{"rail":{"t":"divider"}}}', "region rail"),
        ('{"text":"","workspace":{"enter":"desk"}}', "workspace desk"),
        ('{"text":"","colour":1}', "unknown field `colour`"),
        ("{}", "missing required field `text`"),
        ('{"text":"","band":' + nested(7) + "}", "more than 6 levels"),
        ('{"text":"","band":{"t":"spacer","size":99999}}', "between 0 and 4"),
        ('{"text":"","band":{"t":"art","lines":[' + '"x",' * 12 + '"x"]}}', "longer than 12"),
    ],
)
def test_an_answer_outside_the_manifest_or_the_limits_is_refused(folder, tmp_path, answer, problem):
    with pytest.raises((ManifestError, TableError), match=problem):
        Host(folder, tmp_path).command("echo", answer)


@pytest.mark.parametrize(
    ("effect", "problem"),
    [
        ({"kind": "block_prompt", "reason": "r"}, "not allowed at before_tool"),
        ({"kind": "rewrite_tool_input", "args": {}, "reason": "r"}, "tool-args"),
        ({"kind": "allow_tool"}, "allow_tool"),
    ],
)
def test_a_hook_has_only_the_effects_of_its_point_and_access(folder, tmp_path, effect, problem):
    host = Host(folder, tmp_path, options={"answer": {"effects": [effect]}})
    with pytest.raises((ManifestError, TableError), match=problem):
        host.before_tool("bash", command="ls")


def test_tables_keep_versions_and_their_limits(folder, tmp_path):
    store = Host(folder, tmp_path).store
    assert store.get_versioned("k") == (None, 0)
    assert store.set("k", [1], if_version=0)
    assert not store.set("k", [2], if_version=0)
    with pytest.raises((ManifestError, TableError), match="1,048,576 bytes"):
        store.set("k", "x" * (1 << 20))
    assert store.get_versioned("k") == ([1], 1)
    store.delete("k")
    assert store.keys() == []
