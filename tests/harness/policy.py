"""Routes calls without running them, in a real project, for any kind of sandbox."""

from pathlib import Path

from clio_coder.builtin_plugins.policy.context import CallContext
from clio_coder.builtin_plugins.policy.contract import AllowSettings, ReviewSettings
from clio_coder.builtin_plugins.policy.project import ProjectRules
from clio_coder.builtin_plugins.policy.routing import route
from clio_coder.schemas.sandbox import Containment, SandboxSettings
from clio_coder.schemas.sessions import Session
from clio_coder.schemas.settings import Directories, Settings
from clio_coder.schemas.tools import Footprint


def context_in(home, backend="bwrap", safety=None, allow=(), review="risky", rules=None, **session):
    workspace = home / "project"
    places = (".config", ".local/share", ".local/state", ".cache")
    own = [home / place / "clio-coder" for place in places]
    sections = (SandboxSettings(**safety or {}), AllowSettings(allow), ReviewSettings(review))
    settings = Settings(Directories(*own), workspace, {type(each): each for each in sections})
    protected = (*own, workspace / ".clio-coder", workspace / ".git/hooks")
    sandbox = Containment(backend, backend == "bwrap", (workspace, Path("/tmp/scratch")), protected)
    opened = Session("s", workspace, workspace, home, "test", settings, **session)
    return CallContext(opened, sandbox, rules or ProjectRules())


def route_of(context, call, tool="bash"):
    footprint = (
        Footprint("execute", command=call, can_split=True) if isinstance(call, str) else call
    )
    return route(tool, footprint, context)


def outcome(found):
    """Sum a route up, as in "judge git-push outside"."""
    if found.refusal:
        return f"block {found.refusal.rule}"
    first = [found.asks[0].of, found.asks[0].rule] if found.asks else ["run"]
    return " ".join(first + ["outside"] * found.unsandboxed + ["snapshot"] * found.destructive)
