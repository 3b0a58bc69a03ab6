"""Agents: what a worker is told, may use and runs on. Some are built in, the rest are files."""

import re
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from clio_coder.builtin_plugins.common import fs
from clio_coder.builtin_plugins.common.text import decoded, one_line, read_front_matter
from clio_coder.builtin_plugins.common.workspace import PROJECT_FOLDER, SHARED_FOLDERS, find_upwards
from clio_coder.builtin_plugins.workers.contract import DefaultRoute, FleetSettings, Profile
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.reader import FileError, load_bytes
from clio_coder.schemas.sessions import ModelChoice, Session, ThinkingLevel
from clio_coder.schemas.settings import Settings

MAX_BYTES = 64 * 1024
MAX_IN_PROMPT, MAX_FILES = 30, 200
TOOL_ALIASES = {
    "glob": "find",
    "multiedit": "edit",
    "notebookedit": "notebook",
    "todowrite": "tasks",
    "webfetch": "web_fetch",
}
_FENCE = re.compile(r"^---[ \t]*$", re.MULTILINE)


class Agent(Data, rename="camel"):
    description: str = ""
    read_only: bool = False
    tools: str | tuple[str, ...] | None = None
    disallowed_tools: str | tuple[str, ...] = ()
    permission_mode: str = ""
    target: str | None = None
    model: str | None = None
    thinking_level: ThinkingLevel | None = None
    instructions: str = ""

    @property
    def allowed_tools(self) -> frozenset[str] | None:
        return None if self.tools is None else _tool_names(self.tools)

    @property
    def denied_tools(self) -> frozenset[str]:
        names = _tool_names(self.disallowed_tools)
        return names | {"notebook"} if "edit" in names else names


def _tool_names(given: str | tuple[str, ...]) -> frozenset[str]:
    """Other products capitalise the names of built-in tools, and have their own for some."""
    text = given if isinstance(given, str) else " ".join(given)
    names = re.findall(r"[\w*.:-]+", re.sub(r"\(.*?\)", "", text))
    return frozenset((*names, *(TOOL_ALIASES.get(name.lower(), name.lower()) for name in names)))


BUILT_IN = {
    "coder": Agent("Makes a change and checks it"),
    "scout": Agent(
        "Finds things out, and changes nothing",
        read_only=True,
        instructions="Answer from the files, and give the path and line of each finding.",
    ),
    "reviewer": Agent(
        "Looks for faults, and changes nothing",
        read_only=True,
        instructions="List real faults, the worst first, each with its path, line and a remedy.",
    ),
}


class AgentFile(NamedTuple):
    path: Path
    is_own: bool
    """Only a file in the user's config folder may choose a model, and so where code is sent."""


def find_agent(session: Session, name: str) -> Agent:
    files, wanted = _agent_files(session), name.lower()
    if wanted in files:
        return _read_agent(files[wanted])
    if wanted in BUILT_IN:
        return BUILT_IN[wanted]
    names = one_line(", ".join(BUILT_IN | files), 1000)
    raise UserError(f"There is no agent {one_line(name, 80)!r}. The agents are: {names}.")


def describe_agents(session: Session) -> dict[str, str]:
    """Return each agent's description, or what is wrong with its file."""
    described = {name: agent.description for name, agent in BUILT_IN.items()}
    for name, file in _agent_files(session).items():
        try:
            described[name] = _read_agent(file).description
        except (UserError, OSError) as error:
            described[name] = f"Unusable. {error}"
    return described


def agents_prompt(session: Session) -> str:
    agents = list(describe_agents(session).items())[:MAX_IN_PROMPT]
    return "\n".join(["Agents for dispatch:", *(one_line(f"{n}: {text}") for n, text in agents)])


def choose_model(settings: Settings, name: str, agent: Agent, asked: Profile) -> ModelChoice:
    """The first that names a route wins: the call, the agent's profile, its file, the default."""
    fleet, default = settings.of(FleetSettings), settings.of(DefaultRoute)
    profile_name = {k.lower(): v for k, v in fleet.agent_profiles.items()}.get(name.lower())
    if profile_name and profile_name not in fleet.profiles:
        raise UserError(
            f"Nothing ran: fleet.agentProfiles gives {name} the profile {profile_name}, which "
            "fleet.profiles doesn't have. Add it there."
        )
    layers = (asked, fleet.profiles.get(profile_name or "", Profile()), agent, default)
    thinking = next(layer.thinking_level for layer in layers if layer.thinking_level)
    route = next((layer for layer in layers if layer.target or layer.model), default)
    return ModelChoice(route.target or None, route.model or None, thinking)


def _agent_files(session: Session) -> dict[str, AgentFile]:
    """Of files with one name the first stands, and a project's never replaces a built-in agent."""
    config, root = session.settings.directories.config, session.project_root
    files: dict[str, AgentFile] = {}
    for folder in (config, *(Path.home() / name for name in SHARED_FOLDERS)):
        for path in _markdown_in(folder / "agents"):
            files.setdefault(path.stem.lower(), AgentFile(path, folder == config))
    for name in (PROJECT_FOLDER, *SHARED_FOLDERS):
        for path in _markdown_in(find_upwards(f"{name}/agents", root, session.workspace)):
            real = fs.resolved(path)
            is_inside = fs.is_under(real, [fs.resolved(root)]) and real.suffix.lower() == ".md"
            if is_inside and path.stem.lower() not in BUILT_IN:
                files.setdefault(path.stem.lower(), AgentFile(path, is_own=False))
    return files


def _markdown_in(folder: Path | None) -> list[Path]:
    if folder is None:
        return []
    patterns = ("[!.]*.[mM][dD]", "[!.]*/[!.]*.[mM][dD]")
    return [path for pattern in patterns for path in sorted(folder.glob(pattern))][:MAX_FILES]


def _read_agent(file: AgentFile) -> Agent:
    agent = _parse(file.path)
    agent = replace(agent, read_only=agent.read_only or agent.permission_mode == "plan")
    return agent if file.is_own else replace(agent, target=None, model=None)


def _parse(path: Path) -> Agent:
    text = decoded(load_bytes(path, MAX_BYTES)).replace("\r", "\n")
    if not text.strip():
        raise FileError(str(path), "is empty. Say in it what the agent is to do")
    before, *parts = _FENCE.split(text, maxsplit=2)
    if before.strip() or not parts:
        return Agent(instructions=text.strip())
    if len(parts) == 1:
        raise FileError(str(path), "its front matter has no closing line of ---")
    head = read_front_matter(parts[0], path, before.count("\n") + 1)
    agent = Agent() if head.value is None else head.convert(Agent)
    # A misspelt readOnly must not leave a worker free to write.
    for part, known in head.unknown_keys(Agent):
        if re.sub("[-_ ]", "", str(part.key[-1]).lower()) in map(str.lower, known):
            raise part.error(part.describe_unknown(known))
    model = None if agent.model == "inherit" else agent.model
    return replace(agent, model=model, instructions=parts[1].strip())
