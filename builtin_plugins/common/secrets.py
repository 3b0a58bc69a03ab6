"""Which paths and variables hold secrets. The sandbox hides them, and our tools skip them."""

import os
import re
from functools import lru_cache
from pathlib import Path

from clio_coder.builtin_plugins.common.fs import open_to_read, resolved
from clio_coder.schemas.settings import Directories

_NAMES = frozenset({
    ".envrc", ".npmrc", ".renviron", ".pgpass", "secrets.toml", "kaggle.json", ".s3cfg",
    "id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", "dump.sql", "backup.sql",
    "credentials.json", "credentials.yaml", "secrets.yaml",
    "kubeconfig", ".git-credentials", ".netrc", ".pypirc",
})  # fmt: skip
_ENDINGS = (
    *(".env", ".pem", ".key", ".p12", ".pfx", ".tfstate", ".tfstate.backup", ".dump"),
    *("-credentials.json", "-secret.yaml"),
)
_DOUBTFUL = (".pem", ".key", ".dump", ".sql", ".envrc", ".npmrc", ".renviron")
"""A simulation's dump, a talk's slides and a plain configuration have such names too."""
_SAMPLES = ("example", "sample", "template", "dist", "default", "schema")
_SETTING = (
    r"(?i)_(mode|level|env|host|name|dir|path|file|region|user|db|database|type|backend|device|lang"
    r"|tz|format|model|port|url|version|root|home|engine|profile|debug|threads|seed|size|dataset|experiment|project|bucket|partition|queue|steps|epochs|rate)_.*="
    r"|=(true|false|on|off|yes|no|-?\d{1,6}|-?\d*\.[\d.e-]{1,10}|\de-?\d+|[~./$].*|\w+://.*|[\w/-]+\.[a-z]\w{0,6}|)$"
)
LOOKED_AT_BYTES = 1 << 16
# These are looked for in a name that has an underscore added at each end.
_VARIABLE_PARTS = (
    *("TOKEN", "SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "ASKPASS", "CREDENTIAL", "COOKIE"),
    *(
        "CONNECTION_STRING",
        "API_KEY",
        "ACCESS_KEY",
        "PRIVATE_KEY",
        "SESSION_KEY",
        "_AUTH_",
        "WEBHOOK",
    ),
)
_VARIABLE_ENDS = ("KEY_", "KEYS_", "PASS_", "PWD_", "_PW_", "_PAT_", "_DSN_", "_SALT_", "_PIN_")
_VARIABLE_STARTS = ("AWS_", "PYPI_", "TWINE_", "VAULT_")
_HARMLESS_VARIABLES = frozenset(
    {"PWD", "OLDPWD", "AWS_REGION", "AWS_DEFAULT_REGION", "AWS_PROFILE", "TOKENIZERS_PARALLELISM"}
)
_IN_JSON_NAMES = ("firebase-adminsdk", "serviceaccount", "service-account")
FOLDER_NAMES = frozenset({".terraform", ".vercel", ".netlify", ".supabase"})
IN_HOME = (
    *(".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker/config.json", ".netrc"),
    *(".git-credentials", ".pypirc", ".cargo/credentials", ".cargo/credentials.toml"),
    *(".password-store", ".local/share/keyrings", "Library/Keychains", ".vault-token"),
    *(".pgpass", ".my.cnf", ".terraformrc", ".terraform.d/credentials.tfrc.json"),
    *(".config/gh", ".config/hub", ".config/gcloud", ".config/github-copilot"),
    *(".config/configstore", ".config/rclone", ".config/op", ".config/sops"),
    *(".config/git/credentials", ".huggingface/token", ".kaggle", ".cdsapirc", ".globus"),
    *(".config/kaggle", ".config/wandb", ".streamlit/secrets.toml", ".edl_token", ".ecmwfapirc"),
    *(".gem/credentials", ".m2/settings-security.xml", ".oci", ".databrickscfg", ".boto"),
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
    """Whether a file or folder of this name may be a secret wherever it lies."""
    # Walks ask this of every file. A pattern would be slower to match, and to compile at start.
    folded = name.casefold()
    if name in FOLDER_NAMES or folded in _NAMES or folded.endswith(_ENDINGS):
        return True
    if folded.endswith(".json") and any(word in folded for word in _IN_JSON_NAMES):
        return True
    is_dotenv = folded.startswith((".env.", ".env-", ".env_")) and not any(
        w in folded for w in _SAMPLES
    )
    return is_dotenv or folded.startswith("krb5cc_")


def is_secret_file(path: str | Path) -> bool:
    """Whether a file is a secret by its name and, where that leaves doubt, by its content."""
    name = os.path.basename(path)
    if not is_secret_name(name) or not (name.casefold().endswith(_DOUBTFUL) or _is_named_env(name)):
        return is_secret_name(name)
    try:
        with open_to_read(path, os.O_NONBLOCK) as file:
            return holds_secret(name, file.read(LOOKED_AT_BYTES) or b"")
    except OSError as error:
        return isinstance(error, PermissionError)


def holds_secret(name: str, data: bytes) -> bool:
    """Whether the start of a file that has a secret's name bears that out."""
    name = name.casefold()
    if name.endswith((".dump", ".sql")):
        return bool(re.search(rb"\APGDMP|(?i:INSERT INTO |\nCOPY \S|CREATE (USER|ROLE))", data))
    if name.endswith((".key", ".pem")):
        is_public = data.startswith(b"PK\3\4") or (b"-----BEGIN" in data and b"PRIVATE" not in data)
        # An input deck or a table has words apart on its lines, where a key has none.
        is_prose = data.isascii() and len(re.findall(rb"\S[ \t,]+\S.*", data)) > 1
        is_small = 0 < len(data) < LOOKED_AT_BYTES
        return b"PRIVATE KEY" in data or (is_small and not is_public and not is_prose)
    if _is_named_env(name):
        return b"=" in data
    return not name.endswith(_DOUBTFUL) or without_secret_lines(name, data) != data


def _is_named_env(name: str) -> bool:
    """Such as `prod.env`, or the input deck of an acoustics code."""
    return name.casefold().endswith(".env") and not name.startswith(".")


def without_secret_lines(name: str, data: bytes) -> bytes:
    """Return the plain settings of a dotenv or npmrc file, and nothing of any other."""
    name = name.casefold()
    is_dotenv = name.startswith(".env") or name.endswith((".env", ".renviron"))
    if not (is_dotenv or name == ".npmrc"):
        return b""
    kept = []
    for line in data.splitlines(keepends=True):
        text = line.decode("utf-8-sig", "replace").strip()
        setting = re.fullmatch(r"(?:export )?([\w.@/:-]+) *= *(.*?)(?: +#.*)?", text)
        if setting:
            key, value = setting[1], setting[2].strip("\"'")
            # A password may be plain words too, so a word needs a name that says what it is.
            is_known = name == ".npmrc" or re.search(_SETTING, f"_{key}_={value}")
            is_plain = (
                bool(is_known) and not is_secret_setting(key, value) and is_plain_setting(value)
            )
        else:  # In a plain dotenv file, this is a comment or a piece of some long value.
            is_plain = name in (".envrc", ".npmrc") and not re.search(r"=|[\w+/-]{30}", text)
        kept += [line] * is_plain
    return b"".join(kept)


def is_harmless_value(value: str) -> bool:
    """Whether a value is plainly words, numbers, a path or an address with no credential."""
    word = r"[A-Z]?[a-z]{1,15}|[A-Z]{1,15}|v?\d{1,8}|[a-z]{1,8}\d{1,2}|\d+e"
    parts = re.split(r"[\s/.,:=_~${}()+-]+", value)
    return "@" not in value and all(re.fullmatch(word, part) for part in parts if part)


def is_plain_setting(value: str) -> bool:
    """Whether a value is harmless, or a name such as `Llama-3.1-8B` that is mostly words."""
    parts = re.findall(r"[^\W_]+", value)
    is_tidy = all(len(re.findall(r"[A-Z]?[a-z]{1,15}|[A-Z]{1,15}|\d{1,8}", p)) <= 3 for p in parts)
    words = re.findall(r"(?<![A-Za-z])[A-Z]?[a-z]{3,}(?![A-Z])", value)
    is_wordy = is_tidy and 3 * len("".join(words)) >= len("".join(parts))
    return is_harmless_value(value) or (is_wordy and not re.search(r"[^\w\s/.,:+-]", value))


def has_secret_name(variable: str) -> bool:
    name = variable.upper()
    if name in _HARMLESS_VARIABLES:
        return False
    if name in ("KUBECONFIG", "NETRC") or name.startswith(_VARIABLE_STARTS):
        return True
    padded = "_" + name.replace(":", "_").replace("-", "_").rstrip("0123456789_") + "_"
    return padded.endswith(_VARIABLE_ENDS) or any(part in padded for part in _VARIABLE_PARTS)


def is_secret_setting(name: str, value: str) -> bool:
    """Whether a name suggests a secret, and its value is no flag, count or place."""
    if not has_secret_name(name):
        return False
    name = name.upper()
    is_flag = (len(value) < 4 and value.isdigit()) or value.lower() in ("true", "false")
    is_count = "TOKENS" in name and value.isdigit() and len(value) < 8
    is_place = name.endswith(("_DIR", "_PATH", "_HOME", "_URL")) and "WEBHOOK" not in name
    is_column = name.endswith("_KEY") and name.startswith(("SORT", "GROUP", "INDEX", "PRIMARY"))
    return not (is_flag or is_count or ((is_place or is_column) and is_harmless_value(value)))


def own_secrets(directories: Directories) -> tuple[Path, ...]:
    return directories.config / "credentials.yaml", directories.state / PRIVATE_FOLDER


def fixed_secrets(directories: Directories) -> list[Path]:
    """Return the secrets that are known by their place, whether or not they exist."""
    home = Path.home()
    return [*(home / name for name in IN_HOME), *own_secrets(directories)]


def is_secret(path: Path, directories: Directories) -> bool:
    """Whether an absolute path is a secret or lies in one, as spelled or where its links lead."""
    forms = {path, resolved(path)}
    if any(is_secret_file(form) or FOLDER_NAMES.intersection(form.parts) for form in forms):
        return True
    places = _spelled_places(os.path.expanduser("~"), directories)
    places += tuple(os.path.realpath(place) for place in places if os.access(place, os.F_OK))
    prefixes = tuple(f"{place}/" for place in places)
    return any(f"{form}/".startswith(prefixes) for form in forms)


@lru_cache(maxsize=8)
def _spelled_places(home: str, directories: Directories) -> tuple[str, ...]:
    """Every tool call asks, and making these paths anew would cost more than all the rest."""
    return tuple(map(str, [*(Path(home, name) for name in IN_HOME), *own_secrets(directories)]))
