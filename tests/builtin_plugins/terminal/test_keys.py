"""From the bytes that a terminal sends to the text of the draft."""

import random
from types import SimpleNamespace

import pytest

from clio_coder.builtin_plugins.terminal.keys import MAX_PASTED, Key, KeyDecoder
from clio_coder.builtin_plugins.terminal.widgets.composer import READ_BYTES, History
from clio_coder.builtin_plugins.terminal.widgets.editor import CUTS, DELETES, MOVES, Editor
from harness.terminal import DOWN, UP, alt, ctrl, pasted


def decoded(*reads):
    decoder = KeyDecoder()
    return [key for data in reads for key in decoder.feed(data)] + decoder.flush()


@pytest.mark.parametrize(
    ("sent", "names"),
    [
        ("\x1b", ["escape"]),
        ("\x1b\x1b", ["escape", "escape"]),
        ("\x1b\x03", ["escape", "c-c"]),
        ("\x1bm\x1b\r\x1b\x7f", ["m-m", "m-enter", "m-backspace"]),
        ("\x1b[13;2u\x1b[27;2;13~\r", ["c-j", "c-j", "enter"]),
        ("\x1b[99;5u\x1b[27;5;99~\x1b[97;3u\x1b[27u", ["c-c", "c-c", "m-a", "escape"]),
        ("\x1b[Z\x1b[9;2u\x1b[1;5D\x1b[1;3C", ["s-tab", "s-tab", "c-left", "m-right"]),
        ("\x1b\t\x1bOd\x1b[5C\x1b[1;9D", ["s-tab", "c-left", "c-right", "m-left"]),
        ("\x1b[7$a\x9b", ["a"]),
        ("\x1bO", ["m-o"]),
        ("\x1b[H\x1bOH\x1b[1~\x1b[7~", ["home"] * 4),
        ("\x1bOA\x1b[3~\x1b[6~\b\x1f", ["up", "delete", "pagedown", "backspace", "c-_"]),
        ("a\x1b[?997;1nb\x1b[I\x1bOP\x1b[15~\x1b[[A\x1b[57441;2u", ["a", "b"]),
        ("\x1b]11;rgb:0000/0000/0000\a\x1bP>|tmux 3.3\x1b\\", []),
    ],
)
def test_keys_are_named_and_unknown_sequences_type_nothing(sent, names):
    assert [key.name for key in decoded(sent)] == names


def test_keys_and_pastes_are_the_same_wherever_a_read_ends():
    sent = f"a{UP}\x1bOB{alt('m')}" + pasted("one\r\n\x1b[2J\x1b[201two\r") + "\x1b[1;5D\r"
    whole = decoded(sent)
    assert whole[4] == Key("paste", "one\n\x1b[2J\x1b[201two\n")
    assert decoded(*sent) == whole
    assert all(decoded(sent[:cut], sent[cut:]) == whole for cut in range(len(sent)))


def cut_at_random(text, chance):
    cuts = sorted(chance.choices(range(len(text) + 1), k=chance.randrange(8)))
    return [text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


def test_any_run_of_keys_reads_the_same_however_it_was_cut():
    chance = random.Random(5)
    keys = ["a", "[", "漢", "\r", UP, alt("m"), "\x1bOH", "\x1b[13;2u", pasted("x\r\n\x1b[2")]
    for _ in range(500):
        sent = chance.choices(keys, k=8)
        one_by_one = [key for data in sent for key in decoded(data)]
        assert decoded(*cut_at_random("".join(sent), chance)) == one_by_one


def test_no_noise_raises_or_types_a_control_character():
    chance = random.Random(6)
    pieces = [*"\x1b\x1b[[O];~u09\a\x00\x03漢", "200~", "201~", "27;", "999"]
    for _ in range(3000):
        for key in decoded(*cut_at_random("".join(chance.choices(pieces, k=12)), chance)):
            assert key.name == "paste" or key.text >= " " or not key.text


def test_a_pause_inside_a_paste_or_its_marks_sends_nothing():
    decoder, keys = KeyDecoder(), []
    for data in ("\x1b[2", "00~one\r", "two\x1b", "[201~"):
        keys += decoder.feed(data) + decoder.flush()
    assert keys == [Key("paste", "one\ntwo")]


def test_an_oversized_paste_is_left_out_and_an_endless_one_ends_at_ctrl_c():
    most = "x" * MAX_PASTED
    assert decoded(pasted(most)) == [Key("paste", most)]
    assert decoded("\x1b[200~", most, most, "\r\x1b[201~a") == [Key("oversized-paste"), Key(*"aa")]
    assert [key.name for key in decoded("\x1b[200~lost", ctrl("c"), "a")] == ["c-c", "a"]


@pytest.mark.parametrize(
    ("sent", "text"),
    [
        ("one two\x17\x01\x19 ", "two one "),
        (f"ab\ncd{UP}\x7f\x05!", "a!\ncd"),
        (f"a\nlong\nxyz{UP}1{UP}2{UP}{DOWN}{DOWN}3", "a2\nlon1g\nxy3z"),
        ("keep this\x15\x1f", "keep this"),
        ("keep this\x15\x15\x0b\x1f", "keep this"),
        ("a\nb\x15\x15", "a"),
        (f"a/b c-d{alt(chr(127))}\x01{alt('f')}{alt('d')}", "a c-"),
        ("a b\x1bb\x0b\x7f\x7f\x7f\x1b[3~", ""),
    ],
)
def test_the_draft_has_the_usual_editing_keys(sent, text):
    editor = Editor()
    for key in decoded(sent):
        editor.press(key)
    assert editor.text == text


def test_a_huge_message_pushes_no_other_out_of_the_history(tmp_path):
    settings = SimpleNamespace(directories=SimpleNamespace(state=tmp_path))
    session, before, after = (
        SimpleNamespace(workspace=tmp_path, settings=settings),
        History(),
        History(),
    )
    before.load(session)
    for text in ("first", "x" * READ_BYTES, "last"):
        before.store(text)
    after.load(session)
    assert after.lines == ["first", "last"]


def test_no_move_changes_the_draft_and_every_cut_can_be_undone():
    chance, editor = random.Random(3), Editor()
    for _ in range(2000):
        editor.insert(chance.choice(["word", " ", "\n", "漢", "-"]))
        text, name = editor.text, chance.choice([*MOVES, *DELETES, *CUTS])
        editor.press(Key(name))
        if name in CUTS and editor.text != text:
            editor.press(Key("c-_"))
        assert len(text) - len(editor.text) <= 1 if name in DELETES else editor.text == text
