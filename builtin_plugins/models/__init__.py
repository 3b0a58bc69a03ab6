"""Talks to models: their targets and keys, and the three APIs that serve them."""

from clio_coder.builtin_plugins.common.plugin import IfLoaded, Plugin
from clio_coder.builtin_plugins.models.contract import Chat, Discovery, Targets
from clio_coder.schemas.doctor import Diagnose
from clio_coder.schemas.models import (
    AdoptOffer,
    Delta,
    FindOffers,
    Generate,
    ListKeys,
    ListModels,
    Progress,
    RequestSent,
    ResolveRoute,
    Retrying,
    StartLocalModel,
    Waiting,
)
from clio_coder.schemas.plugins import Command, Flag
from clio_coder.schemas.sessions import ChangeSession, Notice, SessionClosed
from clio_coder.schemas.settings import FindDirectories, LoadSettings, SaveSettings
from clio_coder.schemas.views import Act, SlashCommand

PLUGIN = Plugin(
    __name__,
    {
        ResolveRoute: "routes:Routes.resolve",
        Generate: "generate:generate",
        ListKeys: "endpoints:Endpoints.list_keys",
        ListModels: "catalog:Catalog.list_all",
        FindOffers: "catalog:Catalog.find_offers",
        AdoptOffer: "catalog:adopt_offer",
        Diagnose: "doctor:diagnose",
        IfLoaded(SessionClosed): "generate:Generator.forget",
        Act: "slash_commands:act",
        SlashCommand("model", "Choose the model", "[pattern]"): "slash_commands:model",
        SlashCommand(
            "thinking", "Choose how hard the model thinks", "[level]"
        ): "slash_commands:thinking",
        Command("configure", "Set up a model"): "cli.configure:configure",
        Command("targets", "List the endpoints that serve models"): "cli.targets:show",
        Command("targets add", "Add a target, as configure does"): "cli.configure:configure",
        Command("targets use", "Use a target from now on"): "cli.targets:use",
        Command("targets remove", "Remove a target"): "cli.targets:remove",
        Command("targets rename", "Give a target another id"): "cli.targets:rename",
        Command("models", "List the models that the targets serve"): "cli.targets:models",
        Command("auth", "Show, store and delete keys"): "cli.targets:status",
        Command("auth list", "List the stored keys by name"): "cli.targets:list_keys",
        Command("auth status", "Show where each target's key comes from"): "cli.targets:status",
        Command("auth login", "Store a key"): "cli.targets:login",
        Command("auth logout", "Delete a stored key"): "cli.targets:logout",
    },
    sends=(
        *(RequestSent, Delta, Waiting, Retrying, Notice, Progress),
        *(FindDirectories, LoadSettings, SaveSettings, ChangeSession),
        *(ResolveRoute, Generate, ListModels, FindOffers),
    ),
    sends_if_served=(StartLocalModel,),
    settings=[Targets, Chat, Discovery],
    flags=[Flag(("--api-key",), "Use this key for the chosen target, this time only.", "KEY")],
)
