import json
import shutil

import pytest
from msgspec.structs import replace

from clio_coder.builtin_plugins.common.console import response_text
from clio_coder.schemas import research
from clio_coder.schemas.errors import UsageError, UserError
from harness import say
from harness.research import costs, hangs_after, writes

OBJECTIVE = research.Objective("bench", "cost", "min", trials=2)
PLAN = research.Plan(OBJECTIVE, research.Budget(2))
MARKUP = "<script>alert(1)</script>\x1b[2J"


async def finished(live, plan=PLAN):
    status = await live.request(research.StartCampaign(live.workspace, plan))
    return await live.request(research.WaitForCampaign(live.workspace, status.id))


def test_the_report_has_a_plot_and_a_page_in_which_text_stays_text(project):
    def first(seen):
        return say(MARKUP) if seen.results else writes(one=costs(10))

    project.attempts(first, writes(two=costs(65)))
    project.run(2, "--goal", MARKUP, "--keep")
    path = project.clio.home / "report.html"

    text = project.clio("research", "report", project.id, "--html", path).stdout

    assert "│●─────\n" in text
    assert "│      ●──────\n" in text
    assert "Every verdict follows from the saved samples." in text
    assert "\x1b" not in text
    page = path.read_text()
    assert "cost from 100 to 50 (-50.0%); kept 1 of 2 attempts" in page
    assert not [word for word in ("<script", "http:", "https:", "src=") if word in page]
    assert page.count("<circle") == 3 + 8 + 4
    assert len(project.worktrees()) == 2
    assert project.id in project.clio("research").stdout


async def test_the_report_notices_whatever_was_tampered_with(project, live):
    project.attempts(writes(one=costs(10)), writes(two=costs(39)))
    await finished(live)
    aa, winner, loser = sorted((project.folder / "samples").iterdir())
    journal, plan = project.folder / "journal.jsonl", project.folder / "campaign.json"
    report = research.ReportCampaign(live.workspace)
    assert (await live.request(report)).problems == ()

    for path, old, new, found in [
        (winner, "50.0", "99.0", "the samples give"),
        (loser, "49.0", "49.00", "was changed after"),
        (aa, "100.0", "10.0", "A/A"),
        (winner, "{", "", "was changed after"),
        (journal, '"verdict":"unchanged"', '"verdict":"improved"', "the journal has improved"),
        (journal, '"type":"graded"', '"type":"lost"', "kept without a confirmed gain"),
        (plan, '"minImprovement": 0.05', '"minImprovement": 0.6', "the samples give unchanged"),
    ]:
        original = path.read_text()
        path.write_text(original.replace(old, new, 1))
        assert found in " ".join((await live.request(report)).problems)
        path.write_text(original)

    winner.unlink()
    assert "is missing" in project.clio("research", "report", code=1).stdout


async def test_a_campaign_that_cannot_be_read_is_named_and_the_others_are_listed(project, live):
    project.model.otherwise = say("Nothing to do.")
    good = await finished(live)
    folder = project.folder
    plan = json.loads((folder / "campaign.json").read_text())
    typescript = {key: plan[key] for key in plan.keys() - {"executor", "parallel"}}
    faults = [
        ("campaign.json", json.dumps(typescript), "from the TypeScript Clio Coder"),
        ("campaign.json", '{"version": 2}', "newer clio-coder"),
        ("campaign.json", json.dumps(plan)[:50], "is damaged"),
        ("campaign.json", None, "can't be read"),
        ("journal.jsonl", None, "can't be read"),
        ("journal.jsonl", '{"type": "opened", "at": "noon"}', "no longer adds up"),
    ]
    for number, (name, content, cause) in enumerate(faults):
        copy = shutil.copytree(folder, folder.with_name(f"r20200101-000000-{number}"))
        (copy / name).unlink()
        (copy / name).write_text(content) if content else (copy / name).mkdir()
        for kind in (research.GetCampaign, research.ReportCampaign, research.ResumeCampaign):
            with pytest.raises(UserError, match=cause):
                await live.request(kind(live.workspace, copy.name))

    listed = project.clio("research", "list", "--json")

    assert [status["id"] for status in json.loads(listed.stdout)] == [good.id]
    assert listed.stderr.count("Not listed") == len(faults)


async def test_a_front_end_follows_shows_and_stops_a_campaign(project, live):
    assert "No campaigns yet" in response_text(await live.command("/research"))
    project.attempts(writes(one=costs(10)), hangs_after(writes(two=costs(1))))
    status = await live.request(research.StartCampaign(live.workspace, PLAN))
    await live.until(research.CampaignProgress, lambda event: event.iteration == 2)

    shown = response_text(await live.command("/research"))
    assert "State: running" in shown
    assert "1 | kept | Idea 1." in shown
    assert "State: stopped" in response_text(await live.command("/research stop"))
    assert status.id in response_text(await live.command("/research list"))
    with pytest.raises(UserError, match="There is no campaign"):
        await live.command("/research ../elsewhere")


@pytest.mark.parametrize(
    "change",
    [
        {"objective": replace(OBJECTIVE, trials=1)},
        {"objective": replace(OBJECTIVE, min_improvement=0)},
        {"objective": replace(OBJECTIVE, min_improvement=float("nan"))},
        {"budget": research.Budget(0)},
        {"budget": research.Budget(1, max_wall_minutes=0)},
        {"budget": research.Budget(1, max_cost_usd=float("inf"))},
        {"parallel": 0},
        {"scope": ("../other",)},
        {"scope": ("/etc",)},
        {"scope": ("{a,b}" * 40,)},
    ],
)
async def test_a_plan_that_makes_no_sense_is_refused(live, change):
    with pytest.raises(UsageError, match="--"):
        await finished(live, replace(PLAN, **change))


async def test_a_folder_with_no_commit_is_told_what_to_do(live):
    with pytest.raises(UserError, match="git init"):
        await finished(live)
