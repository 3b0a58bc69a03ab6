import dataclasses
import datetime

import msgspec
import numpy
import pytest

from clio_coder.schemas import extension_outputs
from clio_coder.schemas import views as host_views
from clio_coder.sdk import BlockPrompt, BlockTool, Output, ToolOutput, outputs, views
from clio_coder.sdk.record import Record, camel, to_json
from clio_coder.sdk.testing import Host
from harness.extensions import write_package

PAIRS = [
    (kind, getattr(host, name))
    for module, host in ((outputs, extension_outputs), (views, host_views))
    for name, kind in vars(module).items()
    if isinstance(kind, type) and kind.__module__ == module.__name__ and name != "Effect"
]


@pytest.mark.parametrize(("kind", "schema"), PAIRS)
def test_each_value_has_the_fields_and_tag_of_the_hosts_schema(kind, schema):
    fields = [field for field in msgspec.structs.fields(schema) if field.name != "has_detail"]
    assert [camel(name) for name in kind._positional + kind._named] == [
        f.encode_name for f in fields
    ]
    assert [not hasattr(kind, field.name) for field in fields] == [f.required for f in fields]
    config = schema.__struct_config__
    assert kind._tag == ({config.tag_field: config.tag} if config.tag else {})


def test_values_compare_by_kind_and_refuse_wrong_fields():
    assert BlockTool("a") == BlockTool(reason="a") != BlockPrompt("a")
    assert to_json(Output("", status=None)) == {"text": "", "status": None}
    for make in (BlockTool, lambda: BlockTool("a", "b"), lambda: BlockTool("a", colour=1)):
        with pytest.raises(TypeError, match="BlockTool"):
            make()
    assert issubclass(BlockTool, Record)


def test_scientific_values_become_json():
    point = dataclasses.make_dataclass("Point", ["x"])(numpy.float32(2))
    data = [numpy.eye(1), float("nan"), datetime.date(2020, 1, 2), point]
    assert to_json(ToolOutput("", data))["data"] == [[[1.0]], None, "2020-01-02", {"x": 2.0}]


def test_a_missing_argument_is_an_error_result(clio, tmp_path):
    tool = {"name": "t", "description": "d", "inputSchema": {"type": "object", "required": ["n"]}}
    host = Host(
        write_package(clio, "extension.tool('t')(lambda *_: 'ran')", tools=[tool]), tmp_path
    )
    assert (host.tool("t").is_error, host.tool("t", n=1).text) == (True, "ran")
