"""What an earlier release stored still opens. Add a sample for each new format; never edit one."""

import json

import pytest

from clio_coder.builtin_plugins.browser.chromium.engine import Profile
from clio_coder.builtin_plugins.browser.permissions import PermissionStore
from clio_coder.builtin_plugins.judge.scoring import require_pass
from clio_coder.builtin_plugins.marimo import notebooks
from clio_coder.builtin_plugins.terminal.widgets.composer import History
from clio_coder.schemas.browser import BrowserSettings, ListPermits
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import ResolveRoute
from clio_coder.schemas.sessions import ModelChoice
from harness import say
from harness.promises import lay_out, printed

SESSION = "20261225-151858-dc76df"


@pytest.fixture
def old_home(clio):
    lay_out(clio, "stored-0.1.json")
    clio.commit()


@pytest.fixture
def old_plugins(clio, as_user):
    lay_out(clio, "stored-0.1-plugins.json")


def test_settings_trust_keys_snapshots_and_sessions_open_whole(clio, model, old_home, as_user):
    assert "4096" in printed(clio, "config", "inspect")
    printed(clio, "rewind", "restore", "1", "--yes")
    assert (clio.workspace / "n.txt").read_text() == "9\n"

    printed(clio, "configure", "--id", "scripted", "--url", model.url)
    model.script(say("I remember."))
    assert "damaged" not in clio("run", "--continue", "And now?").stderr
    (request,) = model.requests
    assert all(words in request.text for words in ("Delete n.txt.", "rm n.txt", "Deleted it."))
    assert request.headers["authorization"] == "Bearer sample-key-not-real"


def test_campaigns_and_matches_open_whole(clio, old_home, as_user):
    status = json.loads(printed(clio, "research", "status", "--json"))
    assert len(status["iterations"]) == 1
    assert "Every verdict follows" in printed(clio, "research", "report", status["id"])
    assert "scripted/a" in printed(clio, "arena", "show", "m", "--reveal")
    assert "scripted/b" in printed(clio, "arena", "standings")


def test_installs_trust_references_and_worktrees_open_whole(clio, old_plugins):
    def read(*words):
        return json.loads(printed(clio, *words, "--json"))

    extensions = read("extensions", "list", "--all")["extensions"]
    assert {one["id"]: one["state"] for one in extensions} == {
        "idle": "disabled",
        "lab": "eligible",
    }
    assert [one["name"] for one in read("library", "list")["packages"]] == ["kit"]
    (server,) = read("mcp", "list")["servers"]
    assert (server["trust"], server["actionClass"]) == ("trusted", "read")
    assert read("verifiers", "dry-run", "numbers")["passed"]
    limit = read("verifiers", "dry-run", "speed")["details"]["limitMs"]
    assert limit == pytest.approx(77.077 * 10_001)
    (spare,) = read("worktrees", "list")
    assert spare["worktree"]["name"] == "spare"
    assert spare["unsaved"]


def test_a_restore_that_was_cut_short_can_be_finished(clio, old_plugins, capsys):
    assert "rm data.csv n.txt" in printed(clio, "rewind", "list")
    assert "The rewind to #1 was cut short" in capsys.readouterr().err
    printed(clio, "rewind", "restore", "1", "--ignored", "--yes")
    assert (clio.workspace / "data.csv").read_text() == "kelvin\n293.1\n"


async def test_a_session_resumes_with_all_that_plugins_kept_for_it(old_plugins, live, model):
    session = await live.open(resume=SESSION)
    assert (await live.command("/ext:lab:count")).text == "2 in all, 2 here"
    assert (await live.call("skill", name="fit")).result.text.strip().endswith("Fit the curve.")
    assert "Tidy up" in str(await live.command("/tasks"))
    assert notebooks._chosen(session) == live.workspace / "plots.py"
    assert "Refused by you: git push" in str(await live.command("/decisions"))
    history = History()
    history.load(session)
    assert history.lines == ["Tidy this folder.", "two\nlines"]

    model.script(say("I remember."))
    await live.ask("And now?")
    (request,) = model.requests
    assert "Summary: the folder was tidied." in request.text
    assert "The user rewound the workspace to snapshot #1" in request.text
    assert "A wrong turn." not in request.text


async def test_the_browsers_permits_and_sign_ins_open_whole(old_plugins, live, clio):
    site, pinned = await live.request(ListPermits())
    assert (site.site, site.scope, site.holder) == ("https://example.org", "conversation", SESSION)
    assert (pinned.holder, pinned.certificate.fingerprint) == (str(clio.workspace), "AB:CD")
    home = clio.state / "private/browser"
    assert PermissionStore(home, print).pins() == {"c2FtcGxl"}
    (cookie,) = Profile(home, BrowserSettings()).take_session_cookies()
    assert (cookie["name"], cookie["value"]) == ("sid", "sample")


async def test_a_judge_that_passed_still_may_judge(old_plugins, live):
    settings = (await live.open()).settings
    passed = await live.request(ResolveRoute(settings, ModelChoice("scripted", "small")))
    require_pass(settings.directories, passed)
    with pytest.raises(UserError, match="only once it has passed"):
        require_pass(
            settings.directories, await live.request(ResolveRoute(settings, ModelChoice()))
        )
