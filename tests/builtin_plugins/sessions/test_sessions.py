import json
import random

import pytest

from clio_coder.builtin_plugins.common.storage import append_line
from clio_coder.builtin_plugins.sessions.journal import LOST, Journal, Line
from clio_coder.schemas.conversation import Note
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sessions import (
    Authority,
    ChangeSession,
    CloseSession,
    ExportSession,
    GetSession,
    ModelChoice,
    Notice,
    Record,
)
from harness import call, say, together, wait_until


def only_journal(clio):
    (path,) = clio.state.glob("sessions/*/journal.jsonl")
    return path


async def reopen(live, damage=None):
    await live.request(CloseSession(live.session.id))
    if damage:
        path = live.session.folder / "journal.jsonl"
        path.write_bytes(damage(path.read_bytes()))
    return await live.open(resume=live.session.id)


async def test_a_damaged_journal_resumes_with_every_good_record(live, model):
    def damage(data):
        lines = data.splitlines(keepends=True)
        lost = next(n for n, line in enumerate(lines) if b"second answer" in line)
        lines[lost] = b"\0" * 500
        return b"".join(lines) + b'{"type":"entry","n":9'

    model.script(call("bash", command=r"printf 'a\342\200\250b'"), say("first answer"))
    model.script(say("second answer"), say("third answer"), say("fourth answer"), say("end"))
    for words in ("one", "two", "three"):
        await live.ask(words)
    await reopen(live, damage)
    await live.ask("four")
    await reopen(live)
    await live.ask("five")
    sent = model.requests[-1].text
    assert all(w in sent for w in ("a\u2028b", "first answer", "third answer", "fourth answer"))
    assert any("is damaged at line" in notice.text for notice in live.seen(Notice))


@pytest.mark.parametrize("cut", [1, 2, 30])
async def test_a_last_line_that_a_kill_tore_is_no_damage_now_or_later(cut, live, model):
    model.script(say("Plums."), say("Pears."))
    await live.ask("Name a fruit.")
    await live.request(Record(live.session.id, Note("Torn é.")))
    await reopen(live, lambda data: data[:-cut])
    await live.ask("Another.")
    await reopen(live)
    told = [notice.level for notice in live.seen(Notice) if "record" in notice.text]
    assert told == ["info"] * (cut > 1)
    assert "Plums." in model.requests[-1].text
    # With only its newline missing, the record is whole.
    assert ("Torn" in model.requests[-1].text) == (cut == 1)
    exported = await live.request(ExportSession(live.session.id, "jsonl"))
    assert all(json.loads(line) for line in exported.splitlines())


def test_damage_anywhere_loses_only_the_records_that_it_touches(tmp_path):
    rng, journal = random.Random(7), Journal(tmp_path)
    notes = [Note(f"note {n} é\n") for n in range(20)]
    for index, note in enumerate(notes):
        append_line(journal.path, Line(index, "", note))
    whole = journal.path.read_bytes()
    for _ in range(200):
        start, length = rng.randrange(len(whole)), rng.randrange(1, 60)
        kept = whole[:start] + rng.choice([b"", b"\0" * length + whole[start + length :]])
        journal.path.write_bytes(kept)
        append_line(journal.path, Line(len(notes), "", Note("last")))
        entries, _ = journal.load()
        intact = [line in kept for line in whole.splitlines()]
        wanted = [
            note if is_intact else LOST for note, is_intact in zip(notes, intact, strict=True)
        ]
        assert entries == [*wanted, Note("last")]


async def test_a_journal_from_a_newer_release_is_refused_and_kept(live, model):
    model.script(say("Hi."))
    await live.ask("Hello.")
    with pytest.raises(UserError, match="newer clio-coder"):
        await reopen(live, lambda data: data.replace(b'"version":1', b'"version":99'))
    assert b"Hello." in (live.session.folder / "journal.jsonl").read_bytes()


def test_after_a_kill_each_call_has_one_result_and_none_runs_again(clio, model):
    commands = ("echo 1 >> log", "echo 2 >> log; sleep 60", "echo 3 >> log")
    model.script(together(*(call("bash", command=c) for c in commands)), say("Back."))
    process, log = clio.start("run", "Go."), clio.workspace / "log"
    wait_until(lambda: log.exists() and "2" in log.read_text())
    assert "is open elsewhere" in clio("run", "--continue", "Me too.", code=1).stderr
    process.kill()
    process.wait()

    assert clio("run", "--continue", "Where were we?").stdout == "Back.\n"
    assert [text.split(":")[0] for text in model.results[1:]] == ["Outcome unknown", "Not run"]
    assert log.read_text() == "1\n2\n"
    first, resumed = (request.body["messages"] for request in model.requests)
    assert resumed[: len(first)] == first


def test_a_conversation_can_be_listed_forked_exported_and_deleted(clio, model):
    model.script(call("bash", command="echo '```'"), say("Plums."), say("Pears."))
    clio("run", "Name a fruit.")
    (listed,) = json.loads(clio("session", "list", "--json").stdout)["sessions"]
    assert (listed["title"], listed["workspace"]) == ("Name a fruit.", str(clio.workspace))

    copy = clio("session", "fork", listed["id"]).stdout.strip()
    clio("run", "--session", copy[-6:], "Another.")
    original = clio("session", "export", listed["id"]).stdout
    assert "````\n```" in original
    assert "Pears." not in original
    assert "Plums." in model.requests[-1].text

    clio("session", "delete", listed["id"])
    assert only_journal(clio).parent.name == copy
    assert "no session" in clio("run", "--session", listed["id"], "Hi.", code=2).stderr


async def test_the_chosen_model_is_kept_over_a_resume(live):
    session = await live.open()
    await live.request(ChangeSession(session.id, ModelChoice(model="other", thinking="high")))
    assert (await reopen(live)).choice == ModelChoice(model="other", thinking="high")


async def test_a_session_that_was_never_used_leaves_nothing(live):
    await live.request(CloseSession((await live.open()).id))
    assert not live.session.folder.exists()


async def test_a_child_only_narrows_its_parents_authority_and_closes_with_it(live, clio):
    tools = frozenset({"read", "bash"})
    parents_authority = Authority(True, False, tools, scope=(("src/**",),), max_cost_usd=1)
    parent = await live.open(authority=parents_authority)
    greedy = Authority(
        tools=frozenset({"bash", "write"}), allowed_commands=("git push",), max_cost_usd=9
    )
    (clio.home / "other").mkdir()
    child = await live.open(
        clio.home / "other", parent_id=parent.id, authority=greedy, autonomy="yolo"
    )
    assert child.authority == Authority(
        True, False, frozenset({"bash"}), scope=parents_authority.scope, max_cost_usd=1
    )
    assert (child.autonomy, child.project_root) == ("default", parent.project_root)
    await live.request(CloseSession(parent.id))
    with pytest.raises(UserError, match="not open"):
        await live.request(GetSession(child.id))


async def test_the_slash_commands_resume_fork_export_and_count(live, clio, model):
    model.script(say("Plums.", tokens=(1200, 34)))
    await live.ask("Name a fruit.")
    first = live.session.id
    pairs = {pair.label: pair.value for pair in (await live.command("/cost")).view.body.items}
    assert (pairs["Tokens in"], pairs["Tokens out"], pairs["Cost"]) == ("1,200", "34", "unknown")
    await live.command("/export talk.md")
    assert "Plums." in (clio.workspace / "talk.md").read_text()
    with pytest.raises(UserError, match="already exists"):
        await live.command("/export talk.md")
    with pytest.raises(UserError, match="no folder"):
        await live.command("/export typo/talk.md")
    copy = (await live.command("/fork")).switch_to

    await live.open()
    panel = (await live.command("/resume")).view
    assert {item.key for item in panel.body.items} == {first, copy}
    assert len({item.detail for item in panel.body.items}) == 2
    assert (await live.act(panel, "resume", first)).switch_to == first


async def test_a_session_that_is_open_elsewhere_is_not_deleted_even_in_part(live, clio):
    parent = await live.open()
    child = await live.open(parent_id=parent.id)
    await live.request(Record(child.id, Note("Work.")))
    await live.request(CloseSession(child.id))
    assert "open elsewhere" in clio("session", "delete", parent.id, code=1).stderr
    assert child.folder.exists()


async def test_a_session_that_is_open_elsewhere_goes_on_only_in_a_copy(live, clio, model):
    model.script(say("Plums."), say("Pears."), say("Figs."))
    await live.ask("Name a fruit.")
    journal = live.session.folder / "journal.jsonl"
    before = journal.read_bytes()
    refusal = clio("run", "--session", live.session.id, "Me too.", code=1).stderr
    copy = clio(*refusal.partition("in a copy: clio-coder ")[2].split()).stdout.strip()
    assert journal.read_bytes() == before

    await live.ask("Another, in the original.")
    await live.open(resume=copy)
    await live.ask("Another, in the copy.")
    assert [word in model.requests[-1].text for word in ("Plums.", "Pears.")] == [True, False]


async def test_a_reload_keeps_to_the_sessions_project(live, clio):
    (tree := clio.home / "tree").mkdir()
    session = await live.open(tree, project_root=clio.workspace)
    session = await live.request(ChangeSession(session.id, reload_settings=True))
    assert session.settings.project_root == clio.workspace
