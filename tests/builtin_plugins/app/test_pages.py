from playwright.sync_api import expect
from ruamel.yaml import YAML

from harness import call, say
from harness.research import Project, costs, hangs_after, writes


def test_a_campaign_is_started_plotted_as_it_runs_and_stopped(clio, open_window):
    project = Project(clio)
    project.price(0.01)
    project.attempts(
        writes(one=costs(30)), writes(two=costs(55)), hangs_after(writes(two=costs(1)))
    )
    window = open_window()
    window.go("Research")
    expect(window.role("heading", "No campaigns yet")).to_be_visible()
    window.press("New campaign")
    window.role("textbox", "Goal").fill("Make the two parts cheaper")
    window.role("combobox", "Check that measures").select_option("bench")
    window.role("textbox", "Metric").fill("cost")
    window.role("spinbutton", "Trials").fill("2")
    window.shoot("research-form")
    window.press("Start")

    points = window.role("img", "cost by attempt").locator("circle title")
    expect(points).to_have_text(["Baseline: 100", "Attempt 1: 70", "Attempt 2: 85"])
    expect(window.role("region", "Attempts")).to_contain_text("attempting")
    window.shoot("research")
    window.press("Stop")
    expect(window.role("button", "Resume")).to_be_visible()
    assert project.status()["stop"]["reason"] == "stopped"
    assert project.on_branch("src/one.sh") == costs(30)


def test_a_match_is_blind_until_the_vote_and_then_counts_in_the_standings(
    clio, new_model, open_window
):
    models = {"heron": new_model("heron"), "walrus": new_model("walrus")}
    clio.set(targets=list(map(clio.target, models.values())), chat={"target": "heron"})
    clio.write("README.md", "A project\n")
    clio.commit()
    for (name, model), unit in zip(models.items(), ("kelvin", "celsius"), strict=True):
        write = call("write", path="unit.txt", content=f"{unit}\n")
        model.script(write, say(f"I am {name}, and chose **{unit}**."))
    window = open_window()
    window.go("Arena")
    window.press("New match")
    window.role("textbox", "Task").fill("Choose a unit")
    window.role("checkbox", "heron/heron").check()
    window.press("Run")
    expect(window.role("dialog").get_by_role("alert")).to_contain_text("Contenders")
    window.role("checkbox", "walrus/walrus").check()
    window.shoot("arena-form")
    window.press("Run")

    expect(window.role("group", "Vote")).to_be_visible()
    assert not any(name in window.page.content() for name in models)
    window.shoot("arena-blind")
    column = window.role("region").filter(has_text="kelvin")
    label = column.locator(".letter").inner_text()
    window.press(f"{label} is best")
    expect(column.get_by_role("heading")).to_have_text("heron/heron")
    window.press(f"Apply {label}")
    window.press("Apply")
    expect(window.page.get_by_text("Changed 1 file.")).to_be_visible()
    assert (clio.workspace / "unit.txt").read_text() == "kelvin\n"
    window.shoot("arena-voted")

    window.go("Arena")
    rows = window.role("region", "Standings").locator("tbody strong")
    expect(rows).to_have_text(["heron/heron", "walrus/walrus"])
    window.shoot("standings")


def test_settings_are_shown_checked_and_saved(clio, start_app, open_window):
    window = open_window()
    window.go("Settings")
    pages = window.role("spinbutton", "Most pages open")
    pages.fill("0")
    expect(window.role("textbox", "Browser to attach to")).to_be_hidden()
    window.press("Save")
    expect(window.role("alert")).to_contain_text("max_pages")
    pages.fill("3")
    window.role("checkbox", "Let the browser run without its sandbox").check()
    window.press("Save")
    expect(window.page.get_by_text("Saved the browser settings.")).to_be_visible()
    expect(window.role("region", "Shared browser").locator(".notice")).to_contain_text("sandbox")
    window.shoot("settings")

    twin = window.page.locator('[data-key="browser.max_pages"]')
    expect(twin).to_be_attached()
    expect(twin).to_be_hidden()
    window.role("searchbox", "Filter").fill("safety.snapshots")
    window.role("region", "Other settings").get_by_role("button").click()
    window.role("dialog").get_by_role("button", name="off").click()
    expect(window.role("region", "Other settings").get_by_role("button")).to_contain_text("off")
    saved = YAML(typ="safe").load((clio.config / "settings.yaml").read_text())
    assert saved["browser"] == {"max_pages": 3, "allow_unsandboxed": True}
    assert saved["safety"]["snapshots"] == "off"

    window.role("combobox", "Theme").select_option("dark")
    window.page.goto(start_app().address)  # A later start, and so another port.
    expect(window.page.locator("html")).to_have_css("color-scheme", "dark")
