"""Explains the sandbox: what it enforces, and which failures it causes."""

import re
from collections.abc import Iterator

from clio_coder.builtin_plugins.common.fs import display_path, is_under
from clio_coder.builtin_plugins.common.text import counted, one_line
from clio_coder.builtin_plugins.sandbox.mounts.layout import Layout
from clio_coder.builtin_plugins.sandbox.mounts.planner import MountPlanner
from clio_coder.builtin_plugins.sandbox.mounts.roots import Roots, is_too_wide
from clio_coder.schemas.doctor import Finding
from clio_coder.schemas.sandbox import Containment

ROW = "shell sandbox"
PARTIAL = (
    "Landlock is a partial sandbox: it guards what lies outside the writable roots, but not secret "
    "files or git's hooks inside them."
)
LAST_CHARACTERS = 1 << 15
READ_ONLY = re.compile(
    r"Read-only file system|EROFS|Device or resource busy|could not write config"
)
PACKED_REFS = re.compile(r"packed-refs\.lock': Read-only file system")
"""Newer git says so after a commit in our worktrees, which has worked all the same."""
DENIED = re.compile(r"Permission denied|EACCES|Operation not permitted|EPERM")
SOCKET = re.compile(r"(?i)socket|forkserver|\.sock\b|\bbus\b|ssh-agent|keyring")
OFFLINE = re.compile(
    r"(?i)network is unreachable|name resolution|not resolve|name or service not known"
    r"|ENOTFOUND|EAI_AGAIN|ENETUNREACH|connection refused|(failed to|couldn't) connect"
)
GPU = re.compile(r"NVIDIA-SMI has failed|Failed to initialize NVML|no CUDA-capable device")
PRIVILEGE = re.compile(r"no new privileges|sudo: .*(setuid|owned by uid)")
CREDENTIALS = re.compile(r"(?i)credentials|could not read Username|\(publickey|API[_ ]KEY|_TOKEN")


def refusal(planner: MountPlanner) -> str:
    """Return why the settings let nothing run here, if they don't."""
    backend, safety = planner.backend, planner.safety
    if backend.name is None and safety.sandbox == "required":
        return f"safety.sandbox is required, and there is none: {backend.problem}"
    if backend.name is None and safety.network != "open":
        return f"safety.network is {safety.network}, which takes a sandbox: {backend.problem}"
    is_refused = safety.sandbox == "required" and not safety.accept_partial_sandbox
    if backend.name == "landlock" and is_refused:
        return (
            f"safety.sandbox is required. {PARTIAL} To accept that, set "
            f"safety.acceptPartialSandbox. For a full one: {backend.problem}"
        )
    return ""


def containment(planner: MountPlanner, roots: Roots) -> Containment:
    name, problem = planner.backend.name, planner.backend.problem
    if name == "landlock":
        problem = f"{PARTIAL} For a full one: {problem}"
    # A reader takes a protected folder as final, so those that hold a writable workspace stay out.
    above = set(planner.workspace.parents) if planner.workspace in roots.writable else set()
    protected = tuple(path for path in roots.protected if path not in above)
    refused = refusal(planner)
    is_full = name in ("bwrap", "seatbelt")
    problem = refused or problem
    return Containment(
        name, is_full, roots.writable, protected, problem, bool(refused), planner.intercepts
    )


def finding(planner: MountPlanner, roots: Roots, layout: Layout) -> Finding:
    found = containment(planner, roots)
    if found.refuses:
        return Finding("FAIL", ROW, f"No command can run. {found.problem}")
    if found.backend is None:
        return Finding(
            "WARN", ROW, f"none, so unrecognised commands need approval. {found.problem}"
        )
    masks = [
        mask
        for mask in layout.masks
        if found.guards_inside_roots or not is_under(mask.path, roots.writable)
    ]
    sockets = {"allow": "allowed", "block": "refused", "owned": "allowed if a command made them"}
    network: str = layout.network
    if layout.network != planner.safety.network:
        network = "off, since Landlock can't enforce an allowlist"
    yolo = (
        "contained" if planner.safety.sandbox == "required" else "contained unless set unconfined"
    )
    parts = [
        found.backend,
        f"writable: {', '.join(map(str, roots.writable))}",
        f"{counted(len(masks), 'secret file')} masked",
        f"Unix sockets {sockets[planner.unix_sockets]}",
        f"network {network}",
        f"yolo is {yolo}",
    ]
    if is_too_wide(planner.workspace):
        parts.append("this folder is read-only as a workspace, so work in a subfolder")
    detail = "; ".join(parts)
    if found.problem:
        return Finding("WARN", ROW, f"{detail}. {found.problem}")
    return Finding("OK", ROW, detail)


def explain(planner: MountPlanner, layout: Layout, output: str, failed: bool) -> str:
    if not (causes := list(_causes(planner, layout, output[-LAST_CHARACTERS:], failed))):
        return ""
    way_out = (
        "The user's settings let nothing run outside it."
        if planner.safety.sandbox == "required"
        else "If the task needs that, call again with `unsandboxed: true`, which needs approval."
    )
    return f"The sandbox may have caused this. {' '.join(causes)} {way_out}"


def _causes(planner: MountPlanner, layout: Layout, output: str, failed: bool) -> Iterator[str]:
    if planner.confinement.is_worktree and not failed:
        output = PACKED_REFS.sub("", output)
    # A pipe hides the exit code, so the plainest signs count without one.
    denied = DENIED.search(output) is not None
    about_sockets = denied and SOCKET.search(output) is not None
    by_rule = failed and denied and not about_sockets and planner.backend.name != "bwrap"
    if by_rule or READ_ONLY.search(output):
        yield _what_is_writable(planner, layout)
    if about_sockets and layout.unix_sockets == "owned":
        yield "It refuses the Unix sockets of other programs (setting: safety.sandboxUnixSockets)."
    if about_sockets and layout.unix_sockets == "block":
        yield (
            "It refuses all Unix sockets (setting: safety.sandboxUnixSockets). Python's `Pool` "
            "works with the `spawn` or `fork` start method, and a DataLoader with num_workers=0."
        )
    if layout.network != "open" and (about_sockets or OFFLINE.search(output)):
        setting = "safety.network" if planner.confinement.network else "safety.sandboxNetwork"
        reach = "off" if layout.network == "off" else "limited to a proxy for listed hosts"
        yield f"The network is {reach} (setting: {setting})."
    if failed:
        yield from _rarer_causes(planner, layout, output)


def _rarer_causes(planner: MountPlanner, layout: Layout, output: str) -> Iterator[str]:
    if GPU.search(output):
        yield "It passes on only the GPU devices that exist as it starts (setting: safety.sandbox)."
    if PRIVILEGE.search(output):
        yield "No program in it can gain privileges."
    inside = (mask.path for mask in layout.masks if is_under(mask.path, [layout.workspace]))
    if named := [display_path(path, layout.workspace) for path in inside if path.name in output]:
        yield f"It hides what is in {one_line(', '.join(named))}."
    elif CREDENTIALS.search(output):
        yield "It hides credential files and secret variables (setting: safety.sandboxPassEnv)."


def _what_is_writable(planner: MountPlanner, layout: Layout) -> str:
    if is_too_wide(layout.workspace):
        return "A workspace that is or holds the home folder is read-only: work in a subfolder."
    roots = [str(root) for root in layout.writable if root.parent != planner.store.parent]
    return (
        f"It can write only {one_line(', '.join(roots), 600)} (setting: safety.scratchRoots), "
        "and there not git's hooks, .clio-coder or secret files."
    )
