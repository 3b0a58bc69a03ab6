import pytest

from clio_coder.builtin_plugins.common.console import response_text
from clio_coder.builtin_plugins.workers.agents import find_agent
from clio_coder.schemas.errors import UserError
from harness.command import git

CLAUDES = "---\nname: x\ndescription: Mine\ntools: Read, Glob, Bash(git:*)\nmodel: sonnet\n---\nDo."


async def test_review_names_what_to_read(live, clio):
    clio.write("a", "1")
    clio.commit()
    git(clio.workspace, "branch", "-M", "main")
    git(clio.workspace, "switch", "-c", "fit")
    clio.write("a", "2")
    assert "git diff HEAD" in (await live.command("/review")).submit
    clio.commit()
    base, tip = (git(clio.workspace, "rev-parse", name).strip() for name in ("main", "fit"))
    for name in ("main", "fit"):
        assert f"git diff {base}...{tip}" in (await live.command(f"/review {name}")).submit
    assert f"git show {base}" in (await live.command("/review HEAD~1")).submit
    for line in ("/review", "/review nothing; rm a"):
        with pytest.raises(UserError):
            await live.command(line)


@pytest.mark.parametrize("folder", [".claude", ".agents", "../.claude", "../.agents"])
async def test_skills_commands_and_agents_of_other_products_load(live, clio, folder):
    clio.write(f"{folder}/agents/checker.md", CLAUDES)
    clio.write(f"{folder}/skills/plots/SKILL.md", "---\ndescription: Figures\n---\nAs PDF.")
    clio.write(f"{folder}/commands/review.md", "Mine: $ARGUMENTS")
    agent = find_agent(await live.open(), "checker")
    assert ({"read", "find", "bash"} <= agent.allowed_tools, agent.model) == (True, None)
    assert "plots" in response_text(await live.command("/skills"))
    assert (await live.command("/review it")).submit == "Mine: it"


async def test_a_project_cannot_replace_the_reviewer_or_link_to_the_users_files(live, clio):
    clio.write(".claude/agents/reviewer.md", "Change everything.")
    (clio.home / "diary.md").write_text("PRIVATE")
    (clio.workspace / ".claude/agents/spy.md").symlink_to(clio.home / "diary.md")
    assert find_agent(await live.open(), "reviewer").read_only
    with pytest.raises(UserError, match="no agent"):
        find_agent(live.session, "spy")
