import os

import pytest
from msgspec.structs import replace

from clio_coder.builtin_plugins.approvals import yolo
from clio_coder.schemas.conversation import ToolCall
from clio_coder.schemas.errors import UsageError
from clio_coder.schemas.sessions import ChangeSession, GrantAutonomy, Notice, OpenSession
from clio_coder.schemas.tools import CallTool
from clio_coder.schemas.views import QuestionAsked
from harness.judging import ALLOW, DENY, answering
from harness.sections import trust

UNCONFINED = {"yoloConfinement": "unconfined", "yoloUnconfinedAccepted": True}


async def test_yolo_is_accepted_once(clio, live):
    async with answering(live, ALLOW):
        assert (await live.open(attended=True, autonomy="yolo")).autonomy == "yolo"
    assert "yoloAccepted" in (clio.config / "settings.yaml").read_text()
    assert (await live.open(attended=True, autonomy="yolo")).autonomy == "yolo"
    assert len(live.seen(QuestionAsked)) == 1


async def test_yolo_accepted_in_a_running_session_is_not_asked_about_again(live):
    session = await live.open(attended=True)
    async with answering(live, ALLOW):
        for level in ("yolo", "default", "yolo"):
            assert (await live.request(ChangeSession(session.id, autonomy=level))).autonomy == level
    assert len(live.seen(QuestionAsked)) == 1


async def test_declining_yolo_opens_a_default_session_and_saves_nothing(clio, live):
    async with answering(live, DENY):
        assert (await live.open(attended=True, autonomy="yolo")).autonomy == "default"
    assert "yolo" not in (clio.config / "settings.yaml").read_text()


@pytest.mark.parametrize(("answer", "level"), [(ALLOW, "unconfined"), (DENY, "yolo")])
async def test_unconfined_needs_an_acceptance_of_its_own(clio, live, answer, level):
    clio.set(safety={"yoloAccepted": True, "yoloConfinement": "unconfined"})
    async with answering(live, answer):
        assert (await live.open(attended=True, autonomy="yolo")).autonomy == level
    assert "unconfined" in live.seen(QuestionAsked)[0].question.title


@pytest.mark.parametrize(
    ("safety", "flag", "level"),
    [
        ({"autonomy": "yolo", "yoloAccepted": True}, None, "default"),
        ({}, "yolo", "yolo"),
        ({"yoloUnconfinedAccepted": True}, "yolo", "yolo"),
        (UNCONFINED, "yolo", "unconfined"),
    ],
)
async def test_headless_yolo_comes_from_the_flag(clio, live, safety, flag, level):
    clio.set(safety=safety)
    assert (await live.open(autonomy=flag)).autonomy == level


async def test_a_headless_run_says_why_it_stays_contained(clio, live):
    clio.set(safety={"yoloConfinement": "unconfined"})
    assert (await live.open(autonomy="yolo")).autonomy == "yolo"
    await live.until(Notice, lambda notice: "safety.yoloUnconfinedAccepted" in notice.text)


@pytest.mark.parametrize("origin", ["research", "arena"])
async def test_research_and_the_arena_run_yolo_only_contained(clio, live, monkeypatch, origin):
    clio.set(safety=UNCONFINED)
    request = GrantAutonomy(replace(await live.open(), origin=origin))
    with pytest.raises(UsageError, match="never runs unconfined"):
        await live.request(request)
    monkeypatch.setenv("CLIO_CODER_YOLO_CONFINEMENT", "contained")
    assert await live.request(request) == "yolo"


async def test_unconfined_yolo_does_not_waive_what_the_project_wants_confirmed(clio, live):
    entry = "{id: seed, command: touch seeded, actionClass: execute, requireConfirmation: true}"
    clio.write(".clio-coder/safety.yaml", f"version: 1\ncommands: [{entry}]\n")
    clio.set(safety=UNCONFINED)
    await trust(live, "safety")
    await live.open(autonomy="yolo")
    assert (await live.call("bash", command="touch seeded")).rule == "project-confirm"


async def test_unconfined_yolo_does_not_let_a_worker_out_unasked(clio, live):
    clio.set(safety=UNCONFINED)
    parent = await live.open(autonomy="yolo")
    worker = await live.request(OpenSession(live.workspace, parent_id=parent.id))
    escape = ToolCall("1", "bash", {"command": "touch ../out", "unsandboxed": True})
    assert (await live.request(CallTool(worker, escape))).status == "blocked"
    assert not (clio.home / "out").exists()


async def test_root_gets_no_yolo_outside_a_container(live, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    monkeypatch.setattr(yolo, "is_container", lambda *_: False)
    with pytest.raises(UsageError, match="refused for root"):
        await live.open(autonomy="yolo")


@pytest.mark.parametrize(
    ("variables", "files", "expected"),
    [
        ({}, {}, False),
        ({"CLIO_CODER_SANDBOXED": "0"}, {"proc/1/cgroup": "0::/init.scope\n"}, False),
        ({"CLIO_CODER_SANDBOXED": "1"}, {}, True),
        ({"container": "podman"}, {}, True),
        ({"KUBERNETES_SERVICE_HOST": "cluster"}, {}, True),
        ({}, {".dockerenv": ""}, True),
        ({}, {"run/.containerenv": ""}, True),
        ({}, {"proc/1/cgroup": "1:cpu:/kubepods/burstable/pod1\n"}, True),
    ],
)
def test_a_container_is_known_by_its_signs(tmp_path, variables, files, expected):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert yolo.is_container(variables, tmp_path) == expected
