import random
import re
from typing import get_args

import pytest
from playwright.sync_api import expect

from clio_coder.builtin_plugins.app.json_api import encode, markdown_tree
from clio_coder.builtin_plugins.app.transcript import CardItem
from clio_coder.schemas import views
from harness import wait_until

LEAF = views.Item("leaf", "A leaf", "with detail")
CARD = views.BoardCard("c", "A card", "due today", ("small", views.Cell("late", tone="error")))
SAMPLES = {
    views.Box((views.Label("In a box"),), "row", border="round", title="Box"): "In a box",
    views.Label("A label", bold=True, tone="accent"): "A label",
    views.Markdown("Some *emphasis*"): "Some emphasis",
    views.Code("x = 1", "python"): "x = 1",
    views.Diff("--- a/q.sql\n+++ b/q.sql\n@@ -1 +1 @@\n--- old\n+-- new\n"): "--- old",
    views.Badge("A badge", tone="positive"): "A badge",
    views.Pairs((views.Pair("Name", "A value"),)): "A value",
    views.Steps((views.Step("A step", "done"), views.Step("Next", "active"))): "A step",
    views.Table(("one", "two"), (("A row", views.Cell("", 1, 2)),), ("row",), "pick"): "A row",
    views.Items((views.Item("item", "An item", mark="●"),), "pick"): "An item",
    views.Tree((views.Item("root", "A root", children=(LEAF,)),), "pick"): "A leaf",
    views.Board(
        (views.BoardColumn("To do", (CARD,)), views.BoardColumn("Done", ())), "pick"
    ): "late",
    views.Meter(1, 4, "A meter"): "A meter",
    views.Spark((1, 3, 2, 5)): "",
    views.Art(("/\\_/\\",)): "/\\_/\\",
    views.Buttons((views.Button("go", "A button", "g"),)): "A button",
    views.Divider(): "",
    views.Spacer(): "",
}


def test_every_node_and_slot_is_drawn_and_its_controls_act(open_window):
    assert {type(node) for node in SAMPLES} == set(get_args(views.Node))
    window = open_window()
    sockets, acts = [], []
    window.page.route_web_socket(re.compile("/sessions/.*/feed"), lambda one: sockets.append(one))

    def answer(route):
        acts.append(route.request.post_data_json)
        route.fulfill(json={})

    window.page.route("**/act", answer)
    with window.page.expect_response("**/api/sessions"):
        window.page.reload()
    wait_until(lambda: window.page.evaluate("1") and sockets)

    whole = views.View("lab", "all", views.Box(tuple(SAMPLES), gap=1), "Every node", revision=7)
    sockets[0].send(encode([("item:0", CardItem(whole))]))
    card = window.role("region", "Every node")
    for text in filter(None, SAMPLES.values()):
        expect(card).to_contain_text(text)
    window.shoot("nodes")
    for name in ("A row", "An item", "A leaf", "A card"):
        card.get_by_role("button", name=name).click()
    window.page.keyboard.press("g")
    wait_until(lambda: window.page.evaluate("1") and len(acts) == 5)
    assert [(act["action"], act.get("key"), act["revision"]) for act in acts] == [
        *(("pick", key, 7) for key in ("row", "item", "leaf", "c")),
        ("go", None, 7),
    ]

    for slot in sorted(set(get_args(views.Slot)) - {"card"}, key=lambda slot: slot == "panel"):
        view = views.View("lab", slot, views.Label(f"In the {slot}"), slot.title(), slot=slot)
        sockets[0].send(encode([(f"view:lab/{slot}", view)]))
        expect(window.page.get_by_text(f"In the {slot}", exact=True)).to_be_visible()
    window.press("Close")
    window.shoot("slots")
    sockets[0].send(encode([("view:lab/band", None)]))
    expect(window.page.get_by_text("In the band")).to_be_hidden()


def elements(pieces):
    for piece in pieces:
        if isinstance(piece, dict):
            yield piece
            yield from elements(piece["children"])


def test_any_markdown_gives_only_plain_tags_and_web_links():
    parts = [
        *("[a](", "![b](", ")", "<", ">", "*", "`", "```", "\n```html\n"),
        *("\n", "\n\n", "|", "-", "# ", "1. ", " "),
        *("javascript:x", "data:text/html,x", "/api/x", "//x", "https://x.test/", "HTTP://y"),
        *("<script>", "<a href=x>", "&#106;", "mailto:a@x.test", "[a]: ", "[a]", "> " * 40),
    ]
    plain = re.compile(
        "p|h[1-6r]|[ou]l|li|blockquote|br|em|strong|s|code|pre|span|a|t[rhd]|table|t(head|body)"
    )
    chance, links = random.Random(1), []
    for _ in range(1500):
        text = "".join(chance.choices(parts, k=12))
        for element in elements(markdown_tree(text)):
            assert plain.fullmatch(element["tag"]), text
            links += [element["href"]] if "href" in element else []
    assert len(links) > 100
    assert all(link.lower().startswith(("http://", "https://")) for link in links)


@pytest.mark.parametrize(
    ("language", "code", "is_coloured"),
    [
        ("Python", "\n\nif x:\n\treturn '<b>'\n", True),
        ("python", "x = 1\n" * 2000, False),
        ("no-such-language", "if x: 1\n", False),
    ],
    ids=["known", "long", "unknown"],
)
def test_colouring_leaves_code_as_it_is(language, code, is_coloured):
    [block] = markdown_tree(f"```{language}\n{code}```")
    runs = [run if isinstance(run, str) else run["children"][0] for run in block["children"]]
    assert ("".join(runs), len(runs) > 1) == (code, is_coloured)


@pytest.mark.parametrize(
    "text",
    [
        "*" * 3000 + "core" + "*" * 3000,
        "![" + "*" * 3000 + "core" + "*" * 3000 + "](http://x.test)",
        *(f"{mark * depth}core" for mark in ("> ", "- ") for depth in (9, 10, 19, 20, 21, 3000)),
    ],
    ids=len,
)
def test_deeply_nested_markdown_is_still_shown(text):
    assert "core" in encode(views.Markdown(text))
