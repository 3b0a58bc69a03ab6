"""Leads a small model through a task by narrow questions, since it can't choose its own steps."""

from clio_coder.builtin_plugins.common.plugin import Plugin
from clio_coder.builtin_plugins.small_model.contract import SmallModel
from clio_coder.schemas.agent import GuideModel, NeedsGuidance
from clio_coder.schemas.checks import FindGoal

PLUGIN = Plugin(
    __name__,
    {
        NeedsGuidance: "contract:needs_guidance",
        GuideModel: "guide:guide",
    },
    sends_if_served=(FindGoal,),
    settings=[SmallModel],
)
