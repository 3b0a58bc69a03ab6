"""Finds secrets by their shape, in secret files, and in commits about to be pushed.

Shapes are needed since lists of files and names always lag. The vendors' token formats come from
detect-secrets, which loads only once a text has a long word.
"""

import os
import re
from collections.abc import Iterator, Sequence
from functools import cache
from importlib import import_module
from pathlib import Path

from clio_coder.builtin_plugins.common.secrets import (
    has_secret_name,
    holds_secret,
    is_harmless_value,
    is_plain_setting,
    is_secret_name,
)
from clio_coder.builtin_plugins.common.text import decoded
from clio_coder.builtin_plugins.sandbox.git.repository import Git, read_start
from clio_coder.builtin_plugins.sandbox.mounts.layout import MAX_MASKS, by_repository
from clio_coder.builtin_plugins.sandbox.secrets.redaction import is_distinctive, secrets_in
from clio_coder.schemas.errors import UserError

MARK = "[redacted:shape]"
DETECTORS = {
    "aws": "AWSKeyDetector",
    "azure_storage_key": "AzureStorageKeyDetector",
    "discord": "DiscordBotTokenDetector",
    "github_token": "GitHubTokenDetector",
    "gitlab_token": "GitLabTokenDetector",
    "mailchimp": "MailchimpDetector",
    "npm": "NpmDetector",
    "openai": "OpenAIDetector",
    "pypi_token": "PypiTokenDetector",
    "sendgrid": "SendGridDetector",
    "slack": "SlackDetector",
    "square_oauth": "SquareOAuthDetector",
    "stripe": "StripeDetector",
}
"""Those that match a token's own prefix or marks. The others raise false alarms in source code."""
NEWER_TOKENS = (
    r"\bsk-(?:ant|proj|or|svcacct)-[\w-]{30,}",
    r"\bgithub_pat_\w{40,}",
    r"\b(?:hf|gsk|npm)_[A-Za-z0-9]{30,}",
    r"\bAIza[\w-]{35}(?![\w-])",
    r"\beyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{20,}",
    r"https://discord(?:app)?\.com/api/webhooks/\d+/[\w-]{30,}",
)
LONG_WORD = r"(?<![\w-])(?=[\w-]{0,200}[A-Z_-])(?=[\w-]{0,200}\d)[\w-]{20}"
PRIVATE_KEY = r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----((?:[\s\w+/=:,\\]|-(?!-)){40,20000})"
IN_ADDRESS = (
    r"https?://((?=[A-Za-z]*\d)[A-Za-z0-9]{32,200})(?::[^\s/@]*)?@",
    r"://[^\s/:@'\"]{0,100}:([^\s/@'\"]{3,200})@",
    r"(?i)[?&](?:\w{0,20}_)?(?:token|password|secret|api_?key|sig|x-amz-signature)=([\w%.~+-]{12,})",
)
PLACEHOLDER = (
    r"^[$<{*%\[]|\$([{(]|[A-Z_]{3,}\b)|[<{\[]\w*[>}\]]|%(\(|s\b)|\*\*|\.\.\."
    r"|(?i:^x+$|^(my|your)?[_-]?(pass(word|wd)?|pwd?|secret|token|bar)$|EXAMPLE)"
)
ASSIGNED = (
    r"(?m)(?:^[+-]?|[\s:])([A-Z][A-Z0-9_]{2,60})=[\"']?([^\s\"'`;()]{8,500})(?=[\"']?(?:\s|$))"
)
FOUND_BY_GREP = (
    r"(?m)^(?:[^\s:]{0,300}/)?([^\s:/]{1,80})[:-](?:\d+[:-])?(?:export |[\s{]{0,20}\")?"
    r"[\w./:-]{1,200}(?: ?=|\":) ?([^\s,].*?)[,}\s]{0,3}$"
)
MAX_LINE_CHARACTERS = 2000
MAX_BYTES = 1 << 16
SECRET_FILES_AT_HOME = (
    *(".aws/credentials", ".netrc", ".git-credentials", ".npmrc", ".pypirc"),
    *(".config/gh/hosts.yml", ".docker/config.json", ".kaggle/kaggle.json"),
    *(".cdsapirc", ".cache/huggingface/token"),
)
_ASSIGNMENT = r"""(?<![\w.-])([\w.-]{1,80})["']?[ \t]*[=:][ \t]*("[^"\n]*"|'[^'\n]*'|[^\s,]+)"""
MAX_COMMITS = 2000
_LIST_ITEM = r"""[\[,\n]\s*["']([^\s"']{12,})["'](?=\s*[,\]])"""
_DOTENV_LINE = r"(?m)^\W?(?:export )?(\w+) *= *(.*?)(?: +#.*)?$"
_NETRC_PASSWORD = r"\bpassword[ \t]+([^\s=:]\S*)"
_RANDOM = r"(?=.*[0-9])(?=.*[a-z])(?=.*[A-Z])[A-Za-z0-9_+=]{24,}"
VALUED_OPTIONS = ("-o", "--push-option", "--repo", "--receive-pack", "--exec")
PUSH_TO_LOG_OPTIONS = {
    "--all": "--branches",
    "--mirror": "--all",
    "--tags": "--tags",
    "--branches": "--branches",
}
LOG = (
    *("-c", "core.quotePath=false", "log"),
    *("--no-ext-diff", "--no-textconv", "--no-renames", "--no-color", "--no-show-signature"),
)


def tokens_in(text: str) -> Iterator[str]:
    """Yield what can only be a credential: a vendor's token, or the body of a private key."""
    if "PRIVATE KEY" in text:
        bodies = (found[1].strip() for found in re.finditer(PRIVATE_KEY, text))
        yield from (body for body in bodies if re.search(r"[A-Za-z0-9+/]{40}", body))
    end = 0
    for word in re.finditer(LONG_WORD, text):
        if word.start() >= end:
            start, end = max(word.start() - 100, 0), word.start() + MAX_LINE_CHARACTERS
            for pattern in _token_patterns():
                matches = pattern.finditer(text, start, end + MAX_LINE_CHARACTERS // 4)
                yield from (found[0] for found in matches if _is_random(found[0]))


def secrets_by_shape(text: str) -> set[str]:
    found = set(tokens_in(text))
    guesses = [value for form in IN_ADDRESS if "://" in text for value in re.findall(form, text)]
    if "=" in text:
        named = (value for name, value in re.findall(ASSIGNED, text) if has_secret_name(name))
        guesses += [v for v in named if is_distinctive(v) and not is_harmless_value(v)]
    if any(word in text for word in ("env", "secret", "npmrc", "credentials")):
        values = (
            v.strip("\"' \r") for file, v in re.findall(FOUND_BY_GREP, text) if is_secret_name(file)
        )
        guesses += [v for v in values if is_distinctive(v) and not is_plain_setting(v)]
    return found | {value for value in guesses if not re.search(PLACEHOLDER, value)}


def without_shapes(text: str) -> str:
    for secret in sorted(secrets_by_shape(text), key=len, reverse=True):
        if is_distinctive(secret):
            text = text.replace(secret, MARK)
        else:
            # A short password may be a common word, which must stay readable elsewhere.
            text = text.replace(f":{secret}@", f":{MARK}@")
    return text


def _is_random(token: str) -> bool:
    return "EXAMPLE" not in token and len(set(token[-20:])) > 7


@cache
def _token_patterns() -> list[re.Pattern[str]]:
    modules = {name: import_module(f"detect_secrets.plugins.{name}") for name in DETECTORS}
    detectors = (getattr(modules[name], kind) for name, kind in DETECTORS.items())
    return [*(p for one in detectors for p in one.denylist), *map(re.compile, NEWER_TOKENS)]


def files_at_home() -> list[Path]:
    return [Path.home() / name for name in SECRET_FILES_AT_HOME]


def read_values(paths: Sequence[Path]) -> set[str]:
    values: set[str] = set()
    for path in [*paths[:MAX_MASKS], *files_at_home()]:
        if path.suffix not in (".dump", ".sql") and (data := read_start(path, MAX_BYTES)):
            values |= values_in_file(decoded(data))
    return values


def read_past_values(git: Git, files: frozenset[Path]) -> set[str]:
    """Git's history is readable, and holds what they were, even if it tracks them no more."""
    values: set[str] = set()
    for top, paths in by_repository(files).items():
        commits = git(top, "rev-list", "--all", "-n", str(MAX_COMMITS)) or b""
        options = ("--stdin", "--root", "--no-ext-diff", "--no-textconv", "-p", "-U0", "--")
        history = git(top, "diff-tree", *options, *map(str, paths), input=commits) or b""
        lines = re.findall(r"(?m)^[+-](?!\+\+|--)(.*)", decoded(history[: MAX_BYTES * 16]))
        values |= values_in_file("\n".join(lines))
    return values


def values_in_file(text: str) -> set[str]:
    """Return what looks secret in a dotenv, INI, JSON, YAML, netrc or key file."""
    found = {*secrets_in("", text), *re.findall(_NETRC_PASSWORD, text)}
    for name, quoted in re.findall(_ASSIGNMENT, text):
        value = quoted.strip("\"'")
        found.update(secrets_in(name, value))
        if re.fullmatch(_RANDOM, value):
            found.add(value)
    for name, line in re.findall(_DOTENV_LINE, text):
        value = line.strip().strip("\"'")
        found.update(secrets_in(name, value))
        # Whatever its name, a long jumble in a secret file is no plain setting.
        pieces = (
            re.split(r"[,\s]+", value) if "://" not in value else re.split(r"[/?&=]", value)[3:]
        )
        found.update(p for p in pieces if len(p) >= 16 and "@" not in p and not is_plain_setting(p))
    found.update(item for item in re.findall(_LIST_ITEM, text) if not is_plain_setting(item))
    return set(filter(is_distinctive, found))


def files_with_secrets(
    git: Git, folder: Path, arguments: Sequence[str], known: Sequence[str]
) -> list[str]:
    """`arguments` are those after `push`."""
    if {"-d", "--delete"} & set(arguments) or not (revisions := _revisions(git, folder, arguments)):
        return []
    patches = git(folder, *LOG, "--format=", "-p", "-U0", "--cc", "--full-index", *revisions, "--")
    if patches is None:
        raise UserError("Nothing was pushed: its commits could not be checked for secrets.")
    found = []
    for patch in re.split(r"(?m)^diff --(?:git|cc) ", os.fsdecode(patches))[1:]:
        header, _, body = patch.partition("\n")
        if body.startswith("deleted file"):
            continue
        name = header.rpartition(" b/")[2].rpartition(' "b/')[2].strip('"')
        added = "\n".join(re.findall(r"(?m)^\+(?!\+\+ )(.*)", body))
        is_secret = False
        if is_secret_name(base := os.path.basename(name)) and (
            blob := re.search(r"\.\.(\w{40,})", body)
        ):
            is_secret = holds_secret(base, git(folder, "cat-file", "blob", blob[1]) or b"")
        if is_secret or any(value in added for value in known) or any(tokens_in(added)):
            found.append(name)
    return list(dict.fromkeys(found))


def _revisions(git: Git, folder: Path, arguments: Sequence[str]) -> list[str]:
    pairs = zip(arguments, ("", *arguments), strict=False)
    operands = [word for word, before in pairs if word[:1] != "-" and before not in VALUED_OPTIONS]
    sources = [spec.lstrip("+").partition(":")[0] for spec in operands[1:]]
    whole = [PUSH_TO_LOG_OPTIONS[word] for word in arguments if word in PUSH_TO_LOG_OPTIONS]
    if any("*" in source or not source.isprintable() for source in sources):
        whole.append("--branches")
    if not (sources or whole):
        sources = ["HEAD"]
    named = (source for source in sources if source and source[0] != "-")
    wanted = [*whole, *(s for s in named if git(folder, "rev-parse", "--verify", "-q", s))]
    # What one remote has already may still be new to another.
    published = f"--remotes={operands[0]}" if operands else "--remotes"
    return [*wanted, "--not", published] if wanted else []
