import pytest

from clio_coder.schemas.errors import UserError
from harness.sections import Lab


async def lab_settings(live):
    return (await live.current()).settings.of(Lab)


@pytest.mark.parametrize(
    ("key", "choice", "result"),
    [("lab.pace", "off", Lab(pace="off")), ("lab.loud", "true", Lab(loud=True))],
)
async def test_a_choice_made_in_the_panel_is_saved_and_takes_effect(live, key, choice, result):
    panel = (await live.command("/settings lab.")).view
    assert {item.key: item.detail for item in panel.body.items}["lab.pace"] == "slow  (default)"
    choices = (await live.act(panel, panel.body.action, key)).view
    panel = (await live.act(choices, choices.body.action, choice)).view
    assert {item.key: item.detail for item in panel.body.items}[key] == f"{choice}  (user)"
    assert await lab_settings(live) == result


async def test_what_the_user_has_set_is_listed_before_the_defaults(live, clio):
    clio.set(lab={"pace": "off"})
    items = (await live.command("/settings lab.")).view.body.items
    assert [item.key for item in items] == ["lab.pace", *sorted(item.key for item in items[1:])]


async def test_free_text_points_to_the_file(live, clio):
    panel = (await live.command("/config")).view
    assert str(clio.config) in (await live.act(panel, panel.body.action, "lab.name")).text


async def test_a_session_keeps_its_settings_until_a_reload_that_works(live, clio):
    await live.open()
    clio.set(lab={"name": "new"})
    assert await lab_settings(live) == Lab()
    assert "1 change: lab.name" in (await live.command("/reload settings")).text
    clio.set(lab={"pace": "warp"})
    with pytest.raises(UserError, match=r"lab\.pace"):
        await live.command("/reload settings")
    assert await lab_settings(live) == Lab("new")


async def test_trust_approves_what_it_showed_and_nothing_else(live, clio):
    assert "no configuration" in (await live.command("/trust")).text
    clio.write(".clio-coder/settings.yaml", "lab: {name: shown}")
    surfaces = (await live.command("/trust")).view
    review = (await live.act(surfaces, surfaces.body.action, "settings")).view
    assert review.body.children[1].text == "lab: {name: shown}"
    approve = review.body.children[-1].items[-1].id
    clio.write(".clio-coder/settings.yaml", "lab: {name: swapped}")
    with pytest.raises(UserError, match="Approved nothing"):
        await live.act(review, approve)
    clio.write(".clio-coder/settings.yaml", "lab: {name: shown}")
    await live.act(review, approve)
    assert await lab_settings(live) == Lab("shown")
    review = (await live.command("/trust settings")).view
    await live.act(review, review.body.children[-1].items[-1].id)
    assert await lab_settings(live) == Lab()
