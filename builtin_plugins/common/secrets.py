"""Which paths hold secrets. The sandbox hides them, and tools, searches and snapshots skip them."""

import os
from functools import lru_cache
from pathlib import Path

from clio_coder.builtin_plugins.common.paths import resolved
from clio_coder.schemas.settings import Directories

_NAMES = frozenset({
    ".env.development", ".env.production", ".env.staging", ".env.test",
    "id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", "dump.sql", "backup.sql",
    "credentials.json", "credentials.yaml", "secrets.yaml",
    "kubeconfig", ".git-credentials", ".netrc", ".pypirc",
})  # fmt: skip
_ENDINGS = (
    *(".env", ".pem", ".key", ".p12", ".pfx", ".tfstate", ".tfstate.backup", ".dump"),
    *("-credentials.json", "-secret.yaml"),
)
_IN_JSON_NAMES = ("firebase-adminsdk", "serviceaccount", "service-account")
FOLDER_NAMES = frozenset({".terraform", ".vercel", ".netlify", ".supabase"})
IN_HOME = (
    *(".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker/config.json", ".netrc", ".npmrc"),
    *(".git-credentials", ".pypirc", ".cargo/credentials", ".cargo/credentials.toml"),
    *(".password-store", ".local/share/keyrings", "Library/Keychains", ".vault-token"),
    *(".pgpass", ".my.cnf", ".terraformrc", ".terraform.d/credentials.tfrc.json"),
    *(".config/gh", ".config/hub", ".config/gcloud", ".config/github-copilot"),
    *(".config/configstore", ".config/rclone", ".config/op", ".config/sops"),
    *(".config/git/credentials", ".huggingface/token"),
    *(".cache/huggingface/token", ".cache/huggingface/stored_tokens"),
    *(".claude/.credentials.json", ".claude.json", ".codex/auth.json"),
    *(".gemini/oauth_creds.json", ".local/share/opencode/auth.json", ".pi/agent/auth.json"),
    *(".bash_history", ".zsh_history", ".python_history", ".psql_history", ".mysql_history"),
    *(".local/share/fish/fish_history", ".mozilla", ".config/google-chrome", ".config/chromium"),
    *(".config/microsoft-edge", ".config/BraveSoftware", ".config/mozilla"),
    *("snap/chromium", "snap/firefox", ".var/app/com.google.Chrome"),
    *(".var/app/org.chromium.Chromium", ".var/app/org.mozilla.firefox"),
    *("Library/Application Support/Google/Chrome", "Library/Application Support/Firefox"),
    *("Library/Application Support/Chromium", "Library/Application Support/Microsoft Edge"),
    *("Library/Application Support/BraveSoftware", "Library/Safari", "Library/Cookies"),
)
PRIVATE_FOLDER = "private"
"""In our state folder: tokens, browser profiles and all else that only we may read."""


def is_secret_name(name: str) -> bool:
    """Whether a file or folder of this name is a secret wherever it lies."""
    # Walks ask this of every file. A pattern would be slower to match, and to compile at start.
    folded = name.casefold()
    if name in FOLDER_NAMES or folded in _NAMES or folded.endswith(_ENDINGS):
        return True
    if folded.endswith(".json") and any(word in folded for word in _IN_JSON_NAMES):
        return True
    return folded.startswith("krb5cc_") or (
        folded.startswith(".env.") and folded.endswith(".local")
    )


def own_secrets(directories: Directories) -> tuple[Path, ...]:
    return directories.config / "credentials.yaml", directories.state / PRIVATE_FOLDER


def fixed_secrets(directories: Directories) -> list[Path]:
    """Return the secrets that are known by their place, whether or not they exist."""
    home = Path.home()
    return [*(home / name for name in IN_HOME), *own_secrets(directories)]


def is_secret(path: Path, directories: Directories) -> bool:
    """Whether an absolute path is a secret or lies in one, as spelled or where its links lead."""
    forms = {path, resolved(path)}
    if any(is_secret_name(form.name) or FOLDER_NAMES.intersection(form.parts) for form in forms):
        return True
    places = _spelled_places(os.path.expanduser("~"), directories)
    places += tuple(os.path.realpath(place) for place in places if os.access(place, os.F_OK))
    prefixes = tuple(f"{place}/" for place in places)
    return any(f"{form}/".startswith(prefixes) for form in forms)


@lru_cache(maxsize=8)
def _spelled_places(home: str, directories: Directories) -> tuple[str, ...]:
    """Every tool call asks, and making these paths anew would cost more than all the rest."""
    return tuple(map(str, [*(Path(home, name) for name in IN_HOME), *own_secrets(directories)]))
