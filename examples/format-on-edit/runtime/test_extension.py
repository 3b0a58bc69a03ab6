from clio_coder.sdk.testing import Host


def test_a_python_file_is_formatted_and_the_model_is_told(tmp_path):
    (tmp_path / "fit.py").write_text("x=1\n")
    result = Host(__file__, tmp_path).after_tool("write", path="fit.py")

    assert result.ui.status.text == "ruff: formatted fit.py"
    assert "reformatted fit.py" in result.effects[0].message
    assert (tmp_path / "fit.py").read_text() == "x = 1\n"


def test_a_syntax_error_is_a_warning_and_other_files_are_left_alone(tmp_path):
    (tmp_path / "fit.py").write_text("x = (\n")
    host = Host(__file__, tmp_path)

    assert host.after_tool("edit", path="fit.py").effects[0].severity == "warn"
    assert not host.after_tool("write", path="notes.md").effects
