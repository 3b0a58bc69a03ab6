"""A model that runs on this machine."""

from clio_coder.builtin_plugins.common.plugin import Plugin
from clio_coder.builtin_plugins.local_model.contract import LocalModel
from clio_coder.schemas.doctor import Diagnose
from clio_coder.schemas.models import Progress, StartLocalModel
from clio_coder.schemas.toolchain import FindInstalled, InstallPackage

PLUGIN = Plugin(
    __name__,
    {
        StartLocalModel: "service:LocalModelService.start",
        Diagnose: "service:diagnose",
    },
    sends=(Progress,),
    sends_if_served=(FindInstalled, InstallPackage),
    settings=[LocalModel],
)
