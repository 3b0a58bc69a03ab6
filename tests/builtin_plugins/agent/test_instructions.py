import json

import pytest
import trio

from clio_coder.builtin_plugins.common.console import response_text
from clio_coder.schemas.conversation import CallStarted, ToolMessage
from clio_coder.schemas.sessions import Recorded
from clio_coder.schemas.views import AnswerQuestion, QuestionAsked
from harness import call, say
from harness.command import git
from harness.steps import together


async def system(live, model):
    model.script(say("Hi."))
    await live.ask("Hi")
    return model.requests[-1].body["messages"][0]["content"]


async def test_every_file_from_the_users_down_to_this_folder_loads(live, clio, model):
    (clio.config / "AGENTS.md").write_text("PERSONAL")
    clio.write("AGENTS.md", "\ufeff@CLAUDE.md\r\n")
    clio.write("CLAUDE.md", "ROOT, and see @docs/style.md. Not `@docs/no.md`. @AGENTS.md")
    clio.write("docs/style.md", "STYLE")
    clio.write("docs/no.md", "QUOTED")
    clio.write("a/claude.md", "MIDDLE")
    clio.write("a/b/CLIO-CODER.md", "NEAREST")
    clio.commit()
    await live.open(clio.workspace / "a/b")
    text = await system(live, model)
    places = [text.index(word) for word in ("PERSONAL", "ROOT", "STYLE", "MIDDLE", "NEAREST")]
    assert (places, "QUOTED" in text) == (sorted(places), False)
    assert response_text(await live.command("/context")).count("Instructions:") == 6


@pytest.mark.parametrize(
    "name", ["../outside.md", "~/outside.md", "link.md", ".env", ".git/config"]
)
async def test_an_import_stays_within_the_project_and_off_secrets(live, clio, model, name):
    (clio.home / "outside.md").write_text("PRIVATE")
    (clio.workspace / "link.md").symlink_to(clio.home / "outside.md")
    clio.write("AGENTS.md", f"@{name}")
    clio.commit()
    clio.write(".env", "TOKEN=PRIVATE-0123456789")
    git(clio.workspace, "config", "user.note", "PRIVATE")
    assert "PRIVATE" not in await system(live, model)


@pytest.mark.parametrize(
    "step", [call("read", path="sim/a/x"), call("bash", command="cd sim && ls")]
)
async def test_a_subfolders_come_once_when_it_is_first_touched(live, clio, model, step):
    clio.write("sim/AGENTS.md", "IN SI UNITS")
    clio.write("sim/a/x", "x")
    model.script(step, call("ls", path="sim"), say("Done."))
    await live.ask("Look")
    assert [seen.text.count("IN SI UNITS") for seen in model.requests] == [0, 1, 1]


@pytest.mark.parametrize("scope", ["project", "personal"])
async def test_remember_adds_a_line_that_holds_at_once(live, clio, model, scope):
    own = clio.write("AGENTS.md", "Old.\r\nNo end")
    await system(live, model)
    await live.command(f"/remember {scope}: use SI units")
    await system(live, model)
    assert "use SI units" in model.requests[-1].text
    if scope == "project":
        assert own.read_bytes() == b"Old.\r\nNo end\r\n- use SI units\r\n"
    else:
        assert (clio.config / "CLIO-CODER.md").read_text() == "- use SI units\n"


async def test_the_model_knows_where_it_stands_in_under_6_kb(live, clio, model):
    clio.write("a.py", "")
    clio.write(".gitignore", ".venv")
    clio.commit()
    git(clio.workspace, "switch", "-c", "fit")
    git(clio.workspace, "config", "filter.x.clean", "touch ran; cat")
    clio.write(".git/info/attributes", "* filter=x")
    clio.write("a.py", "X")
    clio.write(".venv/pyvenv.cfg", "")
    await live.open(attended=True)
    text = await system(live, model)
    for fact in ("branch fit", "M a.py", "active: .venv", "writes this folder", "Commit only when"):
        assert fact in text
    assert not (clio.workspace / "ran").exists()
    assert len(json.dumps(model.requests[0].body, separators=",:")) < 6000


async def test_reads_in_one_reply_run_together_and_answer_in_order(live, clio, model):
    clio.write("big", "x\n" * 3_000_000)
    clio.write("small", "S")
    reads = call("grep", pattern="y"), call("read", path="small"), call("ls")
    model.script(together(*reads, call("write", path="new", content=""), call("ls")), say("Done."))
    await live.ask("Look")
    kinds = [
        type(e.entry) for e in live.seen(Recorded) if isinstance(e.entry, CallStarted | ToolMessage)
    ]
    assert kinds[:2] == [CallStarted] * 2
    assert [text.split()[0] for text in model.results[:2]] == ["No", "S"]
    assert ["new" in text for text in model.results[2::2]] == [False, True]


async def test_status_and_copy(live, model):
    model.script(say("Run:\n\n```sh\nmake\n```"))
    await live.ask("How?")
    assert "Mode: edit without asking" in response_text(await live.command("/status"))
    assert (await live.command("/copy code")).copy == "make\n"
    assert (await live.command("/copy")).copy.startswith("Run:")
    assert (await live.command("/clear")).switch_to == ""


@pytest.mark.parametrize("form", ["'{}'", '"{}"', "escaped", "address", "alone"])
async def test_a_pasted_path_of_an_image_attaches_it(live, clio, model, form):
    from PIL import Image

    Image.new("RGB", (4, 4)).save(path := clio.home / "Screen shot.PNG")
    spelled = {"escaped": str(path).replace(" ", "\\ "), "address": path.as_uri()}
    model.script(say("Seen."))
    await live.ask(
        str(path) if form == "alone" else f"See {spelled.get(form) or form.format(path)} now"
    )
    assert model.requests[0].text.count("base64,") == 1


async def test_an_import_brings_no_key_and_no_picture(live, clio, model):
    key = "ghp_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7bC0eF3hJ6"
    clio.write("AGENTS.md", "@setup.md @logo.png")
    clio.write("setup.md", f"SET UP with GITHUB_TOKEN={key}")
    clio.write("logo.png", b"\x89PNG\0\0\0PIXELS")
    text = await system(live, model)
    assert ("SET UP" in text, key in text, "PIXELS" in text) == (True, False, False)


async def test_each_undo_goes_one_message_further_back(live, clio, model):
    await live.open(attended=True)
    for name in "abc":
        model.script(call("write", path=name, content="x"), say("Done."))
        await live.ask(f"Make {name}")
    for left in ("ab", "a", ""):
        live.events.clear()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(live.command, "/undo")
            asked = await live.until(QuestionAsked)
            await live.request(AnswerQuestion(asked.question_id, {"undo": ("files",)}))
        assert "".join(sorted(path.name for path in clio.workspace.iterdir())) == left
