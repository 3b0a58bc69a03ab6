import json
import re

import msgspec
import pytest

from clio_coder.builtin_plugins.verify.catalog import CATALOG, CatalogFile, parse
from clio_coder.schemas.reader import FileError
from harness.command import REPOSITORY

TEXT = """\
# Ours.
version: 2
checks:
  # Quick.
  - id: unit
    description: Unit tests
    command: [python3, -c, "print('{\\"x\\": 2}')"]  # No shell.
    cwd: .
    timeoutMs: 60000
"""
NUMERIC = "    kind: numeric-compare\n    reference: ref.json\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (TEXT.replace("n: 2", "n: 3"), ":2: version: this clio-coder reads up to version 2"),
        (TEXT.replace("n: 2", "n: 1") + NUMERIC, ":10: checks[0].kind: needs `version: 2`"),
        (TEXT.replace("timeoutMs", "timeout"), ":9: checks[0].timeout: unknown key"),
        (TEXT.replace("60000", "900001"), ":9: checks[0].timeoutMs"),
        (TEXT.replace("id: unit", "id: frontend"), "is reserved"),
        (TEXT + TEXT.partition("checks:\n")[2], ":11: checks[1].id: is used twice"),
        (TEXT.replace("cwd: .", "cwd: &a .\n    runs: *a"), "alias"),
        (TEXT.replace("cwd: .", "cwd: .."), "must lie inside"),
        (TEXT.replace("cwd: .", "cwd: gone"), "there is no folder gone"),
        (TEXT.replace("[python3,", "[/bin/bash,"), "can't start a shell"),
        (TEXT.replace("[python3,", "[make test,"), "each word apart"),
        (TEXT + "    reference: a", "belongs to kind numeric-compare"),
        (TEXT + NUMERIC, "tolerance: is required"),
        (TEXT + NUMERIC + "    tolerance: {combine: any}", "at least one of"),
        (TEXT + NUMERIC + "    tolerance: {absolute: .nan}", "tolerance"),
        (TEXT + NUMERIC + "    tolerance: {absolute: .inf}", "tolerance"),
        (TEXT + NUMERIC.replace("ref.", "../ref.") + "    tolerance: {ulp: 1}", "must lie inside"),
        (TEXT + "    kind: perf-budget", "either `budget` or `baseline`"),
        (TEXT + "    kind: perf-budget\n    budget: {wallTimeMs: .nan}", "budget.wallTimeMs"),
        (TEXT + "    runs:", ":10: checks[0].runs: expected text"),
        (TEXT + "    compare: thrice", "expected twice or a mapping of keys"),
        (TEXT.replace("n: 2", "n: 0"), ":2: version: expected one of 1, 2, found 0"),
        (TEXT + TEXT.partition("checks:\n")[2] * 128, "at most 128"),
        (TEXT + "#" * (256 << 10), "larger than the limit"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_fault_in_the_catalog_is_named_with_its_place(tmp_path, text, message):
    with pytest.raises(FileError, match=re.escape(message)):
        parse(text, tmp_path, tmp_path)


def test_the_published_schema_is_that_of_the_format():
    published = json.loads((REPOSITORY / "schemas/json/verifiers.schema.json").read_text())
    del published["$schema"]
    assert published == json.loads(msgspec.json.encode(msgspec.json.schema(CatalogFile)))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_catalog_is_read_as_editors_save_it(tmp_path, encoding):
    text = (TEXT + NUMERIC + "    tolerance: {relative: 1e-9}\n\n").replace("\n", "\r\n")
    (check,) = parse(text.encode(encoding), tmp_path, tmp_path)
    assert (check.id, check.tolerance.relative) == ("unit", 1e-9)


def test_changes_need_yes_and_keep_the_users_comments_and_line_endings(clio):
    original = ("\ufeff" + TEXT.replace("\n", "\r\n")).encode()
    path = clio.write(CATALOG, original)
    adding = ("verifiers", "add", "lint", "--tags", "fast,style")
    assert "+  - id: lint" in clio(*adding, "--", "ruff", "check").stdout
    assert "would not load" in clio(*adding, "--yes", "--", "sh", "-c", "x", code=1).stderr
    assert path.read_bytes() == original
    clio(*adding, "--yes", "--command", '["ruff", "check"]')
    clio("verifiers", "rename", "lint", "style", "--yes")
    declared = json.loads(clio("verifiers", "inspect", "--json").stdout)["declared"]
    assert (declared[1]["id"], declared[1]["tags"]) == ("style", ["fast", "style"])
    clio("verifiers", "remove", "style", "--yes")
    assert path.read_bytes() == original


def test_a_reference_is_recorded_and_then_held_to(clio):
    clio.write(CATALOG, TEXT.replace("n: 2", "n: 1"))
    keys = ("--set", "reference=ref.json", "--set", "tolerance={relative: 1e-9}")
    clio("verifiers", "edit", "unit", "--kind", "numeric-compare", *keys, "--yes")
    assert "verifiers baseline unit --yes" in clio("verifiers", "validate", code=1).stderr
    clio("verifiers", "baseline", "unit", "--yes")
    assert "unit passed" in clio("verifiers", "dry-run", "unit").stdout
    clio.write("ref.json", '\ufeff{\r\n"x": 3}')
    assert "x is 2.0, expected 3.0" in clio("verifiers", "dry-run", "unit", code=1).stdout
    (clio.workspace / "ref.json").unlink()
    (clio.workspace / "ref.json").symlink_to(clio.write("credentials.json", '{"x": 2}'))
    assert "secret file" in clio("verifiers", "dry-run", "unit", code=1).stderr


def test_a_catalog_can_be_begun_from_what_was_discovered(clio):
    clio.write("Makefile", "test:\n\ttrue\nlint:\n\ttrue\n")
    assert "make-lint" in clio("verifiers", "discover").stdout
    clio("verifiers", "author", "--exclude", "make-lint", "--yes")
    keys = ("--kind", "perf-budget", "--set", "baseline=time.json")
    clio("verifiers", "add", "quick", *keys, "--yes", "--", "sleep", "0.05")
    clio("verifiers", "baseline", "quick", "--yes")
    assert json.loads((clio.workspace / "time.json").read_text())["wallTimeMs"] > 0
    assert "valid, with 2 checks" in clio("verifiers", "validate").stdout
