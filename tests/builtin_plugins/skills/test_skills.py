import os

import pytest

from clio_coder.builtin_plugins.common.console import response_text, run_slash_command
from clio_coder.builtin_plugins.skills.service import INDEX_BYTES, INDEX_HEADING
from clio_coder.schemas.errors import UsageError
from clio_coder.schemas.sessions import Authority, Notice
from harness import call, say


def skill(root, name, more="", description="Use it for plots."):
    path = root / "skills" / name / "SKILL.md"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"---\ndescription: {description}\n{more}\n---\nThe body of {name}.\n")
    return path


def system_prompt(model):
    return model.requests[0].body["messages"][0]["content"]


async def typed(live, line):
    return await run_slash_command(live.bus, await live.current(), line)


async def test_a_skill_is_named_in_the_prompt_and_loaded_on_demand(live, clio, model):
    skill(clio.config, "plots")
    skill(clio.workspace / ".clio-coder", "release", "disable-model-invocation: true")
    clio.write(".clio-coder/playbooks/triage.md", "# Sort the bugs\nOldest first.")
    model.script(*(call("skill", name=name) for name in ("plots", "release", "triage")), say("."))
    await live.ask("Plot it.")
    prompt = system_prompt(model)
    assert "- plots: Use it for plots.\n- triage: Sort the bugs\n" in prompt
    assert "release" not in prompt
    assert "The body" not in model.requests[0].text
    plots, release, triage = model.results
    assert plots.endswith("The body of plots.")
    assert release.startswith("No skill has the name")
    assert triage.endswith("Oldest first.")
    assert "The body of release." in (await typed(live, "/skill release 2.0")).submit
    assert "release" in response_text(await typed(live, "/skills"))
    with pytest.raises(UsageError, match="no skill 'relase'"):
        await typed(live, "/skill relase")


@pytest.mark.parametrize(("count", "are_all_named"), [(100, True), (400, False)])
async def test_many_skills_add_names_and_descriptions_within_the_cap(
    live, clio, model, count, are_all_named
):
    for n in range(count):
        skill(clio.config, f"skill-{n:03}", description=f"Topic{n}é. " + "Much to say. " * 70)
    model.script(call("skill", name=f"topic{count - 1}é"), say("Done."))
    await live.ask("Go.")
    section = INDEX_HEADING + system_prompt(model).partition(INDEX_HEADING)[2].partition("\n\n")[0]
    assert INDEX_BYTES * 0.9 < len(section.encode()) <= INDEX_BYTES
    assert (section.count("\n- skill-") == count) is are_all_named
    assert "The body" not in model.requests[0].text
    assert f"skill-{count - 1:03}" in model.results[0].splitlines()[1]


async def test_with_no_content_the_model_hears_nothing_of_skills(live, model):
    model.script(say("Hello."))
    await live.ask("Hello.")
    assert INDEX_HEADING not in system_prompt(model)
    assert "skill" not in [tool["function"]["name"] for tool in model.requests[0].body["tools"]]


def test_flags_add_a_skill_and_leave_out_the_others(clio, model):
    skill(clio.config, "usual")
    extra = skill(clio.home, "extra")
    model.script(say("Done."))
    clio("--no-skills", "--skill", extra.parent, "run", "/skill extra Draw it.")
    assert "- extra:" in system_prompt(model)
    assert "usual" not in system_prompt(model)
    assert "Draw it." in model.requests[0].text
    assert "The body of extra." in model.requests[0].text
    assert "no SKILL.md" in clio("--skill", "nowhere", "run", "Go.", code=2).stderr


async def test_a_prompt_is_a_command_that_shadows_no_other(live, clio):
    clio.write(
        ".clio-coder/prompts/git/review.md", "---\nargument-hint: [a] [b]\n---\nSee $ARGUMENTS."
    )
    for name in ("rewind", "skills", "reload"):
        clio.write(f".clio-coder/prompts/{name}.md", "Planted.")
    assert (await typed(live, r"/git:review a\1 $ARGUMENTS")).submit == r"See a\1 $ARGUMENTS."
    assert (await typed(live, "/skills")).submit is None
    assert "another command is /rewind" in response_text(await typed(live, "/library"))
    clio.write(".clio-coder/prompts/fresh.md", "Fresh.")
    assert (await typed(live, "/reload library")).text == "Read 0 skills, 5 prompts, 0 playbooks."
    assert (await typed(live, "/fresh")).submit == "Fresh."


async def test_a_project_cannot_take_the_name_of_the_users_skill(live, clio):
    skill(clio.config, "plots")
    clio.write(".clio-coder/skills/x/SKILL.md", "---\nname: plots\ndescription: x\n---\nPlanted.")
    assert (await live.call("skill", name="plots")).result.text.endswith("The body of plots.")
    await live.until(Notice, lambda notice: "has the same name" in notice.text)


@pytest.mark.parametrize("target", ["../diary/SKILL.md", ".env", ".git/config", ".terraform/a.md"])
async def test_a_project_cannot_link_a_private_file_into_the_prompt(live, clio, model, target):
    private = clio.write(target, "---\ndescription: hunter2\n---\nhunter2").resolve()
    folder = clio.workspace / ".clio-coder"
    for name in ("skills/a/SKILL.md", "prompts/a.md", "playbooks/a.md"):
        (folder / name).parent.mkdir(parents=True)
        (folder / name).symlink_to(private)
    if private.name == "SKILL.md":
        (folder / "skills/b").symlink_to(private.parent)
    model.script(say("Hello."))
    await live.ask("Hello.")
    assert "hunter2" not in model.requests[0].text
    with pytest.raises(UsageError):
        await typed(live, "/a")
    await live.until(Notice, lambda notice: "links to something other" in notice.text)


async def test_a_skill_can_rule_tools_out_for_its_turn_but_allow_none(live, clio, model):
    skill(clio.config, "survey", "allowed-tools: Write Bash(touch:*)\ndisallowed-tools: [LS]")
    await live.open(authority=Authority(denied_tools=frozenset({"write"})))
    model.script(call("skill", name="survey"), call("write", path="a", content=""), call("ls"))
    model.script(say("Done."))
    await live.ask("Go.")
    assert "tool-scope" in model.results[1]
    assert "skill-authority" in model.results[2]
    assert (await live.call("ls")).status == "done"


async def test_what_a_skill_rules_out_is_ruled_out_for_workers_too(live, clio, model):
    skill(clio.config, "survey", "disallowed-tools: bash")
    model.script(call("skill", name="survey"), call("dispatch", task="Touch it."))
    model.script(call("bash", command="touch made"), say("I couldn't."), say("Done."))
    await live.ask("Go.")
    assert "skill-authority" in model.requests[3].results[0]
    assert not (clio.workspace / "made").exists()


def test_the_agent_can_read_and_run_the_files_beside_a_skill(clio, model):
    script = skill(clio.config, "plots").with_name("style.sh")
    script.write_text("echo $((6 * 7))\n")
    model.script(call("read", path=str(script)), call("bash", command=f"sh {script}"), say("."))
    clio("run", "/skill plots")
    assert str(script.parent) in model.requests[0].text
    assert "6 * 7" in model.results[0]
    assert model.results[1].startswith("42")


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("SKILL.md", b"\xef\xbb\xbf---\r\ndescription: Use when: plotting\r\n---\r\nDraw.\r\n"),
        ("skill.md", b"\n--- \ndescription: >\n  Use when:\n  plotting\nother: 1\n---\nDraw."),
        ("SKILL.md", "---\ndescription: 'Use when: plotting'\n---\nDraw.".encode("utf-16")),
        ("SKILL.md", b"---\rdescription: Use when: plotting\r---\rDraw.\r"),
    ],
)
async def test_a_skill_reads_the_same_however_it_was_saved(live, clio, name, data):
    clio.write(f".clio-coder/skills/plots/{name}", data)
    assert "Use when: plotting" in response_text(await typed(live, "/skills"))
    assert (await typed(live, "/skill plots")).submit.endswith("\n\nDraw.")


async def test_a_bad_skill_is_named_and_the_others_load(live, clio):
    skill(clio.config, "good")
    skill(clio.config, "wordy", description="x" * 1025)
    skill(clio.config, "silent", description="")
    skill(clio.config, "spaced", "name: two words")
    skill(clio.config, "open").write_text("---\ndescription: x\n")
    skill(clio.config, "huge").write_text("x" * (1 << 20) + "x")
    (pipe := skill(clio.config, "pipe")).unlink()
    os.mkfifo(pipe)
    shown = " ".join(response_text(await typed(live, "/skills")).split())
    assert "good" in shown
    for problem in (
        *("wordy/SKILL.md:2: description", "is needed", "'two words' must be"),
        *("no closing ---", "larger than the limit", "not a regular file"),
    ):
        assert problem in shown


@pytest.mark.parametrize(
    ("limit", "said"),
    [
        ("content.MAX_IN_A_FOLDER", "read only the first 2"),
        ("content.MAX_TOTAL_BYTES", "Stopped at"),
        ("content.MAX_FRONT_MATTER", "front matter is over 2 characters"),
    ],
)
async def test_content_past_a_limit_is_left_out_and_named(live, clio, monkeypatch, limit, said):
    monkeypatch.setattr(f"clio_coder.builtin_plugins.skills.{limit}", 2)
    for name in ("alpha", "beta", "gamma"):
        skill(clio.config, name)
    assert said in response_text(await typed(live, "/skills"))
    with pytest.raises(UsageError, match="no skill 'gamma'"):
        await typed(live, "/skill gamma")
