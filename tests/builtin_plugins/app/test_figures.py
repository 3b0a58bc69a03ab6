"""Each figure, state and action on the Research and Arena pages is that of `--json`."""

import json
from itertools import count

import pytest
from playwright.sync_api import expect

from harness import call, say
from harness.research import Project, costs, instrument, writes


@pytest.mark.parametrize(
    ("base", "first", "fresh", "medians"),
    [
        (100, 62, 89.3, "100.0 to 89.3"),
        (-76.4, -76.41, -76.405, "-76.400 to -76.405"),
        (1.2e-7, 5e-8, 1e-7, "1.2e-7 to 1e-7"),
        (1e9, 5e8, 9e8, "1,000,000,000 to 900,000,000"),
    ],
)
def test_a_campaigns_figures_are_those_of_its_fresh_round(
    clio, open_window, base, first, fresh, medians
):
    project, runs = Project(clio), count()
    project.attempts(writes(one=costs(30)))

    def reading(side, source):
        return base if "30" not in source else first if next(runs) < 2 else fresh

    with instrument(project, reading):
        clio.write("notes.txt", "Uncommitted")
        status = project.run(1, "--min-improvement", "1e-5")
    (attempt,), summary = status["iterations"], status["summary"]
    assert (attempt["grade"]["candidateMedian"], summary["best"]) == (first, fresh)
    assert summary["change"] == attempt["confirmation"]["delta"]
    window = open_window()
    window.go("Research")
    expect(window.role("row").last).to_contain_text(summary["tiles"]["Change"])
    window.role("link", "Lower cost").click()
    page, (row,) = window.page, summary["rows"]
    expect(page.locator(".stat strong")).to_have_text(list(summary["tiles"].values()))
    assert " to ".join(list(summary["tiles"].values())[:2]) == row["medians"] == medians
    expect(page.locator("tbody td").nth(2)).to_have_text(medians)
    expect(page.locator("tbody td").nth(3)).to_have_text(row["change"] + row["interval"])
    ticks = [text for _, text in summary["ticks"]]
    assert len(set(ticks)) == len(ticks) > 2
    expect(page.locator(".tick")).to_have_text(ticks)
    expect(page.locator("circle title")).to_have_text([p["label"] for p in summary["points"]])
    expect(page.locator("h2 .badge")).to_have_text("finished")
    expect(window.role("button", "Resume")).to_be_hidden()
    expect(page.locator(".notice[data-tone=warning]")).to_contain_text("notes.txt")
    expect(window.role("region", "Plan")).to_contain_text("1 attempt")
    window.shoot(f"figures{base}")
    window.press("Diff of attempt 1")
    expect(window.role("dialog").locator(".added")).to_have_text(f"+{costs(30).strip()}")


def test_a_bare_project_is_told_what_to_do_and_a_failure_offers_the_form_again(clio, open_window):
    window = open_window()
    for name in ("Arena", "Research"):
        window.go(name)
        expect(window.page.get_by_text("Run git init")).to_be_visible()
    expect(window.role("button", "New campaign")).to_be_disabled()
    window.shoot("research-bare")
    window.press("Add a check")
    window.role("textbox", "Name").fill("bench")
    window.role("textbox", "Command").fill("""echo '{"cost": 1}'""")
    window.press("Add")
    expect(window.role("dialog")).to_be_hidden()
    clio.commit()
    window.press("New campaign")
    window.role("textbox", "Metric").fill("seconds")
    window.role("textbox", "Files that may change").fill("*.{py,c}, src/**")
    window.role("spinbutton", "Minimum improvement (%)").fill("150")
    window.press("Start")
    # The page behind may have looked at the repository while it was half made.
    refusal = window.role("dialog").get_by_role("alert")
    expect(refusal).to_contain_text("“Minimum improvement (%)” must be above 0%")
    window.role("spinbutton", "Minimum improvement (%)").fill("7")
    window.press("Start")
    expect(window.role("alert")).to_contain_text("printed no seconds")
    expect(window.role("button", "Resume")).to_be_hidden()
    window.press("Edit and start again")
    expect(window.role("textbox", "Files that may change")).to_have_value("*.py, *.c, src/**")
    expect(window.role("spinbutton", "Minimum improvement (%)")).to_have_value("7")
    window.shoot("research-again")


def test_the_arena_follows_other_processes_and_shows_their_figures(clio, new_model, open_window):
    models = [new_model("heron"), new_model("walrus")]
    clio.set(targets=list(map(clio.target, models)), chat={"target": "heron"})
    clio.write(".gitignore", "results/\n")
    clio.commit()
    command = "seq -f '%0250.0f' 2000 > long.txt; mkdir results; echo 7 > results/r.csv"
    for model in models:
        model.script(call("bash", command=command), say("Made it."))
    both = ("--contender", "heron/heron", "--contender", "walrus/walrus")
    assert "itself" in clio("arena", "run", *both[:2], *both[:2], "--", "x", code=2).stderr
    window = open_window()
    window.go("Arena")
    match = json.loads(clio("arena", "run", *both, "--json", "--", "Make it").stdout)
    window.role("link", "Make it").click()
    page = window.page
    expect(page.locator(".counts")).to_have_text(["+2000−0"] * 2)
    last = page.locator(".added").last
    assert int(last.inner_text()) == int(last.get_attribute("data-line"))
    page.locator(".task").select_text()
    clio("arena", "vote", match["id"], "A")
    expect(page.get_by_text("Your vote: A is best.")).to_be_visible()
    assert page.evaluate("String(getSelection())").strip() == "Make it"
    window.press("Change to: B is best")
    window.press("Change")
    expect(page.get_by_text("B is best (changed after the reveal)")).to_be_visible()
    window.shoot("arena-changed")
    clio("arena", "apply", match["id"], "B")
    assert (clio.workspace / "results/r.csv").read_text() == "7\n"

    folder = clio.workspace / ".clio-coder/arena"
    stored = json.loads((folder / match["id"] / "match.json").read_text())
    twice = [stored["contenders"][0] | {"index": index} for index in (0, 1)]
    variants = [{}] * 5 + [{"contenders": twice}, {"order": []}, {"status": "failed"}]
    for number, changes in enumerate(variants):
        (copy := folder / f"m{number}").mkdir()
        (copy / "match.json").write_text(json.dumps(stored | changes))
        vote = {"schemaVersion": 1, "matchId": "", "choice": "AB"[number % 2], "votedAt": ""}
        if "status" not in changes:
            (copy / "vote.json").write_text(json.dumps(vote))
    standings = json.loads(clio("arena", "standings", "--json").stdout)
    assert standings["votes"] == 6
    window.go("Arena")
    cells = [
        [
            row["contender"],
            row["elo"],
            "{} to {}".format(*row["interval"]),
            *list(row.values())[1:6],
        ]
        for row in standings["rows"]
    ]
    shown = window.role("region", "Standings").locator("td")
    expect(shown).to_have_text([str(cell) for row in cells for cell in row])
    assert f" {cells[0][1]} " in clio("arena", "standings").stdout
    expect(page.get_by_text("Left out:")).to_contain_text("m6")
    window.shoot("standings-damaged")
    page.evaluate("location.hash = '#/arena/m7'")
    expect(window.role("button", "Apply A")).to_be_visible()
    expect(window.role("group", "Vote")).to_be_hidden()


def test_a_long_edit_shows_its_whole_counts(model, open_window):
    content = "".join(f"{number:060}\n" for number in range(1, 2001))
    model.script(call("write", path="a.txt", content=content), say("Done."))
    window = open_window()
    window.send("Write it")
    expect(window.page.locator(".counts")).to_have_text("+2000−0")
