"""A day's use: plans, jobs and queued messages."""

from playwright.sync_api import expect

from harness import call, say

WAITS = "echo begun; until test -e go; do sleep 0.05; done"


def test_a_plan_is_approved_and_its_job_wakes_the_agent(clio, model, open_window):
    job, clear = call("bash", command=WAITS, background=True), call("tasks", steps=[])
    model.script(
        say("1. Start the run\n2. Read it"), job, clear, say("Started."), say("It is over.")
    )
    window = open_window()
    window.role("combobox", "Mode").select_option("plan")
    expect(window.role("combobox", "Mode")).to_have_attribute("data-tone", "accent")
    window.ask("Run it", "Go ahead with this plan?")
    window.shoot("plan")
    window.page.get_by_role("button", name="Approve").click()
    window.sees("Started.")
    expect(window.role("combobox", "Mode")).to_have_value("work")
    expect(window.page.get_by_text("1 job running")).to_be_visible()
    window.send("/jobs 1")
    expect(window.page.get_by_role("dialog")).to_contain_text("begun")
    window.shoot("job")
    clio.write("go", "")
    window.sees("It is over.")
    expect(window.log.get_by_role("article", name="You")).to_have_count(2)


def test_queued_messages_are_edited_and_withdrawn(clio, model, open_window):
    model.script(call("bash", command=WAITS), say("Done."))
    window = open_window()
    window.send("Run it")
    window.sees("begun")
    window.send("use Kelvin")
    expect(window.role("button", "Edit")).to_be_visible()
    window.shoot("queued")
    window.press("Edit")
    expect(window.composer).to_have_value("use Kelvin")
    window.send("use Pa")
    window.press("Withdraw")
    expect(window.log).not_to_contain_text("use Pa")
    clio.write("go", "")
    window.sees("Done.")
    assert ("Kelvin" in model.requests[-1].text, "use Pa" in model.requests[-1].text) == (
        False,
        False,
    )
