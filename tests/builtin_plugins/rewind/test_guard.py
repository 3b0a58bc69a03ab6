import os

import pytest
import trio

from clio_coder.builtin_plugins.rewind.records import MB
from clio_coder.schemas.agent import Prompt
from clio_coder.schemas.doctor import Diagnose
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sessions import CloseSession, Notice
from clio_coder.schemas.views import Buttons, Diff, FetchDetail, Label, Table
from harness import call, git, say, together
from harness.trees import account


def bash(command):
    return call("bash", command=command)


def refs(clio):
    return sorted(clio.state.glob("private/snapshots/stores/*/git/refs/clio-coder/*/*/*"))


def nodes(view, kind):
    return [node for node in view.body.children if isinstance(node, kind)]


async def turn(live, model, *steps, words="Go on."):
    model.script(*steps, say("Done."))
    await live.ask(words)


async def test_a_turn_gets_one_snapshot_and_each_destructive_step_its_own(live, model, clio):
    clio.write("old", "text")
    await turn(live, model, call("read", path="old"))
    assert "no snapshots yet" in (await live.command("/rewind")).text
    writes = [call("write", path=name, content="text") for name in "abc"]
    await turn(live, model, together(*writes[:2]), writes[2], bash("rm old"), bash("touch d"))
    await turn(live, model, bash("touch e"))
    items = (await live.command("/rewind")).view.body.items
    assert [(item.key, item.label.split("  ")[-1], item.detail) for item in items] == [
        ("#3", "“Go on.”", "1 file differs"),
        ("3", "bash touch e (before a turn's first change)", "1 file differs"),
        ("#1", "“Go on.”", "6 files differ"),
        ("2", "bash rm old (before a destructive step)", "3 files differ"),
        ("1", "write a (before a turn's first change)", "6 files differ"),
    ]


async def test_a_preview_writes_nothing_and_confirming_tells_the_model(
    live, model, clio, workspace
):
    clio.write("readings.csv", "293.1\n")
    before = account(workspace)
    await turn(live, model, bash("rm readings.csv; echo new > notes"))
    damaged = account(workspace)
    changes = (await live.command("/diff")).view
    assert nodes(changes, Table)[0].rows == (("added", "notes"), ("deleted", "readings.csv"))
    listed = (await live.command("/rewind")).view
    detail = await live.request(FetchDetail(live.session, listed.id, "1"), listed.owner)
    assert detail.rows == (("delete", "notes"), ("bring back", "readings.csv"))
    preview = (await live.act(listed, listed.body.action, "1")).view
    assert "+293.1" in nodes(preview, Diff)[0].text
    assert "the index, HEAD and branches don't move" in nodes(preview, Label)[0].text
    assert (await live.act(preview, "back")).view == listed
    assert account(workspace) == damaged

    assert "To undo that: /rewind 2" in (await live.act(preview, "restore")).text
    assert account(workspace) == before
    assert nodes((await live.command("/rewind #1")).view, Label)[0].text == (
        "The workspace already matches this snapshot. Nothing would change."
    )
    await turn(live, model)
    assert "Put back: readings.csv. Removed: notes." in model.requests[-1].text


async def test_a_hint_names_rewind_only_where_its_button_is_not_shown(live, model, clio):
    await turn(live, model, call("write", path="ours", content="text"), bash("echo a > shared"))
    clio.write("shared", "The user's own words.")
    preview = (await live.command("/rewind 1")).view
    assert "They stay. “Everything” puts them back." in nodes(preview, Label)[0].text
    assert "“Everything” in /rewind puts them back." in (await live.act(preview, "restore")).text


@pytest.mark.parametrize("number", [1, 2])
async def test_the_conversation_can_go_back_to_before_the_turn(number, live, model, workspace):
    await turn(live, model, bash("touch one"), words="First request.")
    await turn(live, model, bash("touch two"), words="Second request.")
    preview = (await live.command(f"/rewind {number}")).view
    assert "conversation" in [button.id for button in nodes(preview, Buttons)[0].items]
    message = (await live.act(preview, "conversation")).fill
    assert message == ("First request.", "Second request.")[number - 1]
    await turn(live, model, words="Third request.")
    heard = model.requests[-1].text
    assert ("First request." in heard, "Second request." in heard) == (number == 2, False)
    assert os.listdir(workspace) == ["one"] * (number - 1)


async def test_a_rewind_waits_for_the_running_turn_to_be_stopped(live, model, workspace):
    model.script(bash("touch new"), say("Slow.", delay=600))
    session = await live.open()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(live.request, Prompt(session.id, "Go on."))
        await live.until(object, lambda _: len(model.requests) == 2)
        preview = (await live.command("/rewind 1")).view
        with pytest.raises(UserError, match="A turn is running"):
            await live.act(preview, "restore")
        nursery.cancel_scope.cancel()
    await live.act(preview, "restore")
    assert not (workspace / "new").exists()


@pytest.mark.parametrize(
    ("safety", "command", "cause"),
    [
        ({"snapshotLimits": {"reserveMb": 1 << 40}}, "touch new", "Free some space"),
        ({"snapshotDir": "/dev/null/store"}, "rm data.h5", "No snapshot could be taken"),
        ({"snapshots": "off"}, "rm data.h5", "Snapshots are off"),
        ({"sandbox": "off", "allow": ["rm"]}, "rm -r keys", "it is a secret"),
    ],
)
async def test_a_step_that_no_snapshot_can_undo_does_not_run_unasked(
    safety, command, cause, live, clio, workspace
):
    clio.set(safety={"judge": {"enabled": False}} | safety)
    clio.write("data.h5", "text")
    clio.write("keys/server.pem", "text")
    before = account(workspace)
    message = await live.call("bash", command=command)
    assert message.status == "blocked"
    assert cause in message.result.text
    assert account(workspace) == before


async def test_the_user_hears_once_of_what_snapshots_leave_out(live, model, clio):
    clio.set(safety={"sandbox": "off", "allow": ["touch", "rm"]})
    os.truncate(clio.write("big.h5", ""), 17 * MB)
    await turn(live, model, bash("touch a"), bash("rm a"))
    assert len([n for n in live.seen(Notice) if "big.h5 (too large)" in n.text]) == 1


async def test_a_child_in_the_same_folder_adds_to_its_parents_snapshots(live, model, clio):
    clio.write("file", "text")
    parent = await live.open()
    await live.open(parent_id=parent.id)
    await live.call("bash", command="rm file")
    live.session = parent
    assert (await live.command("/rewind")).view.body.items[0].detail == "1 file differs"


async def test_a_worktree_shares_its_projects_store_and_leaves_no_snapshots(live, clio, workspace):
    clio.write("file", "text")
    clio.commit()
    worktree = workspace / ".clio-coder/worktrees/one"
    git(workspace, "worktree", "add", "-q", worktree)
    parent = await live.open()
    await live.call("write", path="new", content="text")
    own = refs(clio)
    child = await live.open(worktree, parent_id=parent.id, project_root=workspace, is_worktree=True)
    await live.call("bash", command="rm file")
    assert len(refs(clio)) == 2
    assert len(list(clio.state.glob("private/snapshots/stores/*"))) == 1
    await live.request(CloseSession(child.id))
    await live.until(object, lambda _: refs(clio) == own)


@pytest.mark.parametrize(
    ("safety", "level"),
    [
        ({}, "OK"),
        ({"snapshots": "off"}, "WARN"),
        ({"snapshotDir": "/dev/null/store"}, "FAIL"),
        ({"snapshotLimits": {"reserveMb": 1 << 40}}, "FAIL"),
    ],
)
async def test_doctor_says_whether_snapshots_can_be_taken(safety, level, live, clio, workspace):
    clio.set(safety=safety)
    [row] = await live.request(Diagnose((await live.open()).settings, workspace), "rewind")
    assert (row.name, row.level) == ("snapshots", level)
