import pytest

from clio_coder.sdk import ProtectPath
from clio_coder.sdk.testing import Host


@pytest.mark.parametrize("tool", ["write", "bash", "mcp_files__move_file"])
def test_raw_is_protected_before_any_call(tmp_path, tool):
    (effect,) = Host(__file__, tmp_path).before_tool(tool).effects
    assert isinstance(effect, ProtectPath)
    assert effect.path == "raw"
