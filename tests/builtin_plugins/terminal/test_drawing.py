"""Views, Markdown and the draft, drawn without a terminal."""

import random
import re
from os import terminal_size
from types import SimpleNamespace
from typing import get_args

import pytest
import trio
from rich.cells import cell_len
from rich.console import Group

from clio_coder.builtin_plugins.terminal.keys import Key
from clio_coder.builtin_plugins.terminal.render import styles
from clio_coder.builtin_plugins.terminal.render.markup import (
    Highlighter,
    MarkdownStream,
    diff_lines,
    highlighted,
    markdown,
)
from clio_coder.builtin_plugins.terminal.render.nodes import NodeRenderer
from clio_coder.builtin_plugins.terminal.widgets.card import Card
from clio_coder.builtin_plugins.terminal.widgets.display import Display
from clio_coder.builtin_plugins.terminal.widgets.editor import Editor
from clio_coder.builtin_plugins.terminal.widgets.panel import Panel
from clio_coder.builtin_plugins.terminal.widgets.status import (
    Activity,
    BackgroundWork,
    RunningCall,
    Slots,
    branch_at,
)
from clio_coder.schemas import views as v
from clio_coder.schemas.models import Progress

TRAP = "漢🙂\x1b[2J[bold]"
SPELLED = r"漢🙂\x1b[2J[bold]"
DOCUMENT = """\
# Title
Some **bold**, `code` and [a link](https://example.org/x).

- one
  1. two
> quoted

| name | count |
|------|------:|
| 漢字 | 7 |

````python
def f():
\treturn "```"


````
The end."""


def plain(rows):
    return [re.sub(r"\x1b\[[\d;]*m", "", row).rstrip() for row in rows]


def every_node(text):
    item = v.Item("k", text, text, children=(v.Item("child", text),))
    card = v.BoardCard("card", text, text, (text,))
    return [
        v.Box((v.Label(text), v.Box((v.Label(text),), grow=1)), "row", 1, 1, "round", text, text),
        v.Label(text, align="right"),
        v.Markdown(text),
        v.Code(text, "python"),
        v.Diff(f"@@ -1 +1 @@\n-a\n+{text}"),
        v.Badge(text),
        v.Pairs((v.Pair(text, text),)),
        v.Steps((v.Step(text, "active"),)),
        v.Table((text, "b"), ((text, v.Cell(value=1, max=0)),), ("row",), "open"),
        v.Items((item,), "open"),
        v.Tree((item,), "open"),
        v.Board((v.BoardColumn(text, (card,)),), "open"),
        v.Meter(3, 2, text),
        v.Art((text,)),
        v.Buttons((v.Button("go", text, "g"),)),
        v.Spark((1, 1, float("nan"))),
        v.Divider(),
        v.Spacer(),
    ]


def test_every_node_shows_its_text_as_text():
    nodes = every_node(TRAP)
    assert set(map(type, nodes)) == set(get_args(v.Node))
    for node in nodes[:-3]:
        assert SPELLED in "".join(plain(styles.draw(NodeRenderer().node(node), 120))), node


@pytest.mark.parametrize("width", [5, 6, 9, 14, 23, 40, 80])
def test_nothing_overflows_or_steers_at_any_width(width):
    odd = (v.Box((v.Label(TRAP),), grow=grow) for grow in (-1, 1e308))
    body = v.Box(
        (*every_node(TRAP), v.Box(tuple(odd), "row"), v.Spark((-1e308, 1e308)), v.Board(()))
    )
    field = v.Field("f", TRAP, "multi", (v.Option("a", TRAP, TRAP),), TRAP, allows_other=True)
    card = Card(v.Question("question", TRAP, (field,), body), print)
    rows = [
        *Panel(v.View("x", "x", body, TRAP, TRAP), width).rows(width, 999),
        *card.frame(width, 999, has_keys=True).rows,
        *Editor(TRAP * 9).frame(width, 99).rows,
        *styles.draw(Group(*markdown(DOCUMENT)), width),
    ]
    assert all(cell_len(row) <= width and "\x1b" not in row for row in plain(rows))


async def test_each_lasting_slot_is_shown_until_it_is_cleared():
    slots = Slots()
    for slot in set(get_args(v.Slot)) - {"card", "panel", "dashboard"}:
        slots.show(v.View("x", slot, v.Label(f"in the {slot}"), slot=slot))
        assert f"in the {slot}" in "".join(slots.above(80) + slots.below(80))
        slots.clear("x", slot)
        assert slots.above(80) + slots.below(80) == []


async def test_a_download_and_a_calls_own_progress_bar_show_their_latest_state():
    activity = Activity()
    activity.progress = Progress("Downloading", 1, 4)
    activity.calls["1"] = RunningCall("bash", "make", "built a\n10%\r90%\r")
    shown = [text.plain for text in activity.lines(is_asking=False)]
    assert shown[:3] == ["○ bash make", "  │ built a", "  │ 90%"]
    assert shown[3].endswith("25% Downloading")


def test_the_cursor_reaches_every_choice_of_a_panel_and_keeps_it_in_sight():
    panel = Panel(v.View("x", "x", v.Box(tuple(every_node("text")))), 80)
    chosen = []
    for _ in range(6):
        shown = "".join(panel.rows(80, 12))
        choice = panel.press(Key("enter"))
        assert choice.button or "❯" in shown
        chosen.append(choice.key or choice.action)
        panel.press(Key("down"))
    assert chosen == ["row", "k", "k", "child", "card", "go"]


def test_a_list_of_any_length_lays_out_only_the_rows_in_sight(monkeypatch):
    items = tuple(v.Item(str(n), f"call {n}", f"detail {n % 7}", str(n)) for n in range(10_000))
    laid_out, lay_out = [], styles.lay_out
    monkeypatch.setattr(styles, "lay_out", lambda *given: laid_out.append(given) or lay_out(*given))
    panel = Panel(v.View("x", "x", v.Items(items, "open")), 80)
    panel.press(Key("end"))
    assert plain(panel.rows(80, 12))[-3].startswith("❯ 9999 call 9999")
    assert "9992–10000 of 10000" in plain(panel.rows(80, 12))[-2]
    for letter in "777 DETAIL":
        panel.press(Key(letter, letter))
    panel.press(Key("down"))
    assert plain(panel.rows(80, 12))[2].split() == ["❯", "1777", "call", "1777", "detail", "6"]
    assert panel.press(Key("enter")).key == "1777"
    assert len(laid_out) < 50


def test_at_40_columns_no_key_title_or_column_is_lost():
    title = "May the agent read the readings of the probe in the cellar?"
    field = v.Field("d", title, options=(v.Option("allow", "Allow"), v.Option("deny", "Deny")))
    card = Card(v.Question("approval", title, (field,), call_id="1"), print)
    table = v.Table(("", "Check", "Detail"), (("OK", "the shell sandbox", "bwrap " * 9),), (), "go")
    rows = [
        *card.frame(40, 20, has_keys=True).rows,
        *Panel(v.View("x", "x", table), 40).rows(40, 20),
    ]
    shown = " ".join(" ".join(plain(rows)).split())
    wanted = (title, "Esc denies", "Alt+X stops the turn", "❯ OK Check: the shell sandbox")
    assert all(text in shown for text in (*wanted, "Esc closes")), shown


@pytest.mark.parametrize(
    ("head", "branch"),
    [
        ("ref: refs/heads/fix/a\n", "fix/a"),
        ("ab" * 20, "abababa"),
        ("ref: refs/heads/.invalid\n", ""),
    ],
)
def test_the_branch_of_a_linked_worktree_is_read_from_its_head(tmp_path, head, branch):
    (tmp_path / "HEAD").write_text(head)
    (tmp_path / "linked/src").mkdir(parents=True)
    (tmp_path / "linked/.git").write_text("gitdir: ..\n")
    assert branch_at(tmp_path / "linked/src") == branch


def test_a_long_diff_scrolls_in_a_card_and_the_reason_stays_in_sight():
    diff = v.Diff("@@ -0,0 +1,99 @@\n" + "".join(f"+row {n}.\n" for n in range(99)))
    field = v.Field("d", "", options=(v.Option("allow", "Allow"), v.Option("deny", "Deny")))
    card = Card(v.Question("approval", "?", (field,), v.Box((diff, v.Label("Why.")))), print)
    seen = set()
    for _ in range(9):
        rows = card.frame(80, 20, has_keys=True).rows
        assert len(rows) <= 20
        assert "Why." in "".join(rows)
        seen |= set(re.findall(r"row (\d+)\.", "".join(rows)))
        card.scroll(1)
    assert len(seen) == 99


@pytest.mark.parametrize(
    ("kind", "call_id", "pause", "is_shown"),
    [
        ("approval", "call", 0.66, False),  # How long X11 holds a key before it repeats.
        ("approval", None, 0, False),
        ("question", "call", 0, False),
        ("approval", "call", 1, True),
        ("question", None, 0, True),
    ],
)
async def test_only_a_form_that_the_user_opened_needs_no_pause_in_the_typing(
    mock_clock, kind, call_id, pause, is_shown
):
    screen = SimpleNamespace(is_acquired=True, size=terminal_size((80, 24)), paint=lambda *_: None)
    display = Display(screen)
    display.activity.background = BackgroundWork("/ext:desk:add", 0)
    display.cards["1"] = Card(v.Question(kind, "?", (), call_id=call_id), print)
    display.last_key_at = trio.current_time()
    mock_clock.jump(pause)
    display.paint()
    assert bool(display.card) == is_shown


def test_a_diff_hides_no_line_that_looks_like_a_header():
    diff = "--- a/x\n+++ b/x\n@@ -7,2 +7,2 @@\n same\n--- old\n+++ new\n"
    shown = [text.plain for text in diff_lines(diff, names_files=False)]
    assert shown == ["   7  same", "   8 --- old", "   8 +++ new"]


def scrollback(parts):
    return [row for part in parts for row in styles.draw_for_scrollback(part, 60)]


def test_streamed_code_is_coloured_as_it_would_be_whole():
    lines = ['x = """start', *["if in a string"] * 99, 'end"""', "if x:  # it's", "    y = 1"]
    highlighter = Highlighter("python")
    streamed = scrollback(map(highlighter.line, lines))
    assert streamed == scrollback(highlighted("\n".join(lines), "python"))
    assert plain(streamed) == lines != streamed


def test_markdown_reads_the_same_however_it_was_cut():
    whole = scrollback(markdown(DOCUMENT))
    assert plain(whole)[1] == "Some bold, code and a link (https://example.org/x)."
    assert plain(whole)[-6:-2] == ["def f():", '\treturn "```"', "", ""]
    for seed in range(30):
        cuts = sorted(random.Random(seed).sample(range(len(DOCUMENT)), 25))
        stream, parts = MarkdownStream(), []
        for start, end in zip([0, *cuts], [*cuts, None], strict=True):
            parts += stream.feed(DOCUMENT[start:end])
            scrollback(stream.unfinished())
        assert scrollback(parts + stream.close()) == whole


@pytest.mark.parametrize("kind", [v.Code, v.Diff, v.Label])
def test_a_long_text_is_all_there_though_only_the_rows_in_sight_are_laid_out(kind, monkeypatch):
    text = "".join(f"+{number}\t{TRAP}\n" for number in range(20_000)) + "word " * 30 + "end"
    laid_out, lay_out = [], styles.lay_out

    def counting(*arguments):
        laid_out.extend(rows := lay_out(*arguments))
        return rows

    monkeypatch.setattr(styles, "lay_out", counting)
    panel = Panel(v.View("x", "x", kind(text)), 40)
    panel.press(Key("end"))
    shown = "\n".join(panel.rows(40, 20))
    assert f"+19999  {SPELLED}" in shown
    assert (shown.count("word"), shown.count("end")) == (30, 1)
    assert len(laid_out) < 100
