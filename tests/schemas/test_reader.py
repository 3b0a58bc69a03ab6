import json
import math
import os
import random
from typing import Annotated, Literal

import msgspec
import pytest
from msgspec import Meta, Struct

from clio_coder.schemas.reader import FileError, read_bytes, read_file

SAMPLE = "# A probe.\nname: café\nsteps:\n  - on: start\n    note: |\n      one\n      two\n"


class Shell(Struct, tag="shell", tag_field="kind", forbid_unknown_fields=True):
    argv: list[str]


class Note(Struct, tag="note", tag_field="kind", forbid_unknown_fields=True):
    message: str


class Job(Struct, rename="camel", forbid_unknown_fields=True):
    name: str
    timeout_ms: Annotated[int, Meta(ge=1, le=50)] = 5
    mode: Literal["quick", "thorough"] = "quick"
    step: Shell | Note | None = None


class Jobs(Struct):
    jobs: dict[str, Job]


def failure(text, **options):
    with pytest.raises(FileError) as caught:
        read_bytes(text, "f.yaml", **options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *((word, word) for word in ("on", "off", "yes", "No", "2024-01-02", "1:30", "1_000", "=")),
        *[("1e-9", 1e-9), ("1.", 1.0), ("-.5", -0.5), ("-.inf", -math.inf), ("010", 10)],
        *[("0o17", 15), ("0xff", 255), ("True", True), ("FALSE", False), ("~", None), ("", None)],
        *[("'12'", "12"), ('""', ""), ("!!str 12", "12"), ("1.2.3", "1.2.3")],
    ],
)
def test_scalars_are_read_as_yaml_1_2(text, value):
    found = read_bytes(f"key: {text}", "f.yaml").value["key"]
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-le"), ("\ufeff", "utf-16-be")],
)
def test_a_file_reads_the_same_however_it_was_saved(mark, encoding, newline):
    document = read_bytes((mark + SAMPLE.replace("\n", newline)).encode(encoding), "f.yaml")
    assert document.value == {"name": "café", "steps": [{"on": "start", "note": "one\ntwo\n"}]}
    assert document.at("steps", 0, "note").line == 5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: 2\na: 3", "f.yaml:3: a: already set on line 1."),
        ("a:\n\tb: 1", "Indent with spaces"),
        ("a: b: c", "quote a value"),
        ("a: [1,\nb: 2", "from line 1"),
        ("a: 1\n---\nb: 2", "f.yaml:3: a second document"),
        ("a: !!python/name:os.getcwd ''", "isn't supported"),
        ("? [a]\n: 1", "a key must be plain text"),
        ("a: &a [*a]", "names no earlier anchor"),
        ("a: 1\nb: café".encode("latin-1") + b"\n\n\n", "Save the file as UTF-8"),
        ("[" * 70 + "]" * 70, "deeper than the limit of 64"),
        ("- " * 100_000, "deeper than the limit of 64"),
        ("[" * 100_000, "f.yaml:1: "),
        ("#" * 2_000_000, "larger than the limit of 1,048,576 bytes"),
    ],
    ids=lambda case: case[:20],
)
def test_a_malformed_file_gets_its_cause_and_line(text, message):
    assert message in failure(text)


def test_aliases_are_followed_unless_refused_and_cannot_blow_up():
    assert read_bytes("a: &x [1]\nb: *x", "f.yaml").value == {"a": [1], "b": [1]}
    assert "f.yaml:2: b: the alias *x isn't allowed" in failure("a: &x [1]\nb: *x", aliases=False)
    levels = [f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(12)]
    assert "counting aliases" in failure("\n".join(["a0: &a0 x", *levels]))
    assert "counting aliases" in failure(f"a: &a {'x' * 500_000}\nb: [{'*a, ' * 100}]")


def test_a_pipe_or_folder_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path / "pipe", tmp_path):
        with pytest.raises(FileError, match=r"not a regular file|Is a directory"):
            read_file(path)
    with pytest.raises(FileNotFoundError):
        read_file(tmp_path / "absent")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("timeoutMS: 3", "timeoutMS: unknown key. Did you mean timeoutMs?"),
        ("zzz: 3", "zzz: unknown key. The keys here are name, timeoutMs, mode, step."),
        (
            "timeoutMs: 99",
            "timeoutMs: expected a whole number (at least 1 and at most 50), found 99.",
        ),
        (
            "mode: Quick",
            "mode: expected one of quick, thorough, found 'Quick'. Did you mean quick?",
        ),
        ("step: {kind: note}", "step.message: this key is required. Add it."),
        (
            "step: {kind: shell, argv: [sleep, 5]}",
            "step.argv[1]: expected text, found 5. Put it in quotes.",
        ),
    ],
)
def test_a_wrong_value_gets_file_line_key_and_what_was_expected(line, message):
    document = read_bytes(f"jobs:\n  lint:\n    name: Lint\n    {line}\n", "f.yaml")
    with pytest.raises(FileError) as caught:
        document.convert(Jobs)
    assert str(caught.value) == f"f.yaml:4: jobs.lint.{message}"


def test_an_unknown_kind_lists_the_known_ones():
    with pytest.raises(FileError, match=r"step\.kind: expected one of shell, note, found 'shel'"):
        read_bytes("name: a\nstep: {kind: shel}", "f.yaml").convert(Job)


def test_free_text_is_never_quoted_back_for_it_may_be_a_key():
    with pytest.raises(FileError) as caught:
        read_bytes("jobs: sk-12345", "f.yaml").convert(Jobs)
    assert "sk-12345" not in str(caught.value) + failure("key: sk-12345: x")


def test_a_caller_can_close_a_type_and_raise_at_a_line_of_front_matter():
    document = read_bytes("jobs: {}\njbos: 1\n", "SKILL.md", first_line=2)
    assert document.convert(Jobs) == Jobs({})
    with pytest.raises(FileError, match=r"SKILL\.md:3: jbos: unknown key"):
        document.convert(Jobs, closed=True)
    assert str(document.at("jobs", "x").error("is gone")) == "SKILL.md:2: jobs.x: is gone."


def random_value(chance, depth=0):
    def text():
        return "".join(chance.choices('ab:#"\\/ \n\té😀-1\x7f\x85\u2028', k=chance.randrange(6)))

    if depth < 4 and chance.random() < 0.6:
        items = [random_value(chance, depth + 1) for _ in range(chance.randrange(4))]
        return items if chance.random() < 0.5 else {text(): item for item in items}
    number = chance.random() * 10 ** chance.randint(-30, 30)
    return chance.choice([None, True, chance.randint(-999, 999), number, text()])


def test_any_json_reads_as_json_does():
    chance = random.Random(1)
    for _ in range(500):
        value = random_value(chance)
        text = json.dumps(value, indent=chance.choice([None, 2, "\t"]))
        assert read_bytes(text, "f.json").value == value, text


def test_a_damaged_file_gives_a_value_or_a_message_and_nothing_else():
    chance, outcomes = random.Random(2), set()
    whole = b"jobs:\n  a: &j {name: x, timeoutMs: 3, step: {kind: shell, argv: [a]}}\n  b: *j\n"
    for _ in range(2000):
        data = bytearray(whole)
        for _ in range(chance.randint(1, 3)):
            data[chance.randrange(len(data))] = chance.choice(b"\0\xff\n :-[]{}&*!|>%'\"#?,1~")
        try:
            outcomes.add(type(read_bytes(bytes(data), "f.yaml").convert(Jobs)))
        except FileError:
            outcomes.add(FileError)
    assert outcomes == {Jobs, FileError}


@pytest.mark.parametrize(
    ("text", "kind", "problem"),
    [
        ('{"a": 1', dict, "not valid JSON: .* Check the quotes, commas and brackets"),
        ('"2"', Literal[2], "expected 2, found '2'. Write it without quotes"),
        ('"A"', Annotated[str, msgspec.Meta(pattern="^a$")], "and this doesn't match"),
    ],
)
def test_a_message_names_the_mistake_that_was_made(text, kind, problem):
    with pytest.raises(FileError, match=problem):
        read_bytes(text, "plugin.json").convert(kind)


@pytest.mark.parametrize("item", ["*.example.org", "*log"])
def test_a_bare_wildcard_is_told_to_take_quotes(item):
    with pytest.raises(FileError, match=r"Put text that starts with \* in quotes"):
        read_bytes(f"hosts:\n  - {item}\n", "settings.yaml")
