"""Knows a secret by its shape, since lists of files and names always lag.

The vendors' token formats come from detect-secrets, which loads only once a text has a long word.
"""

import re
from collections.abc import Iterator
from functools import cache
from importlib import import_module

from clio_coder.builtin_plugins.common.secrets import (
    has_secret_name,
    is_harmless_value,
    is_plain_setting,
    is_secret_name,
)
from clio_coder.builtin_plugins.sandbox.variables import is_distinctive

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
        # A short password may be a common word, which must stay readable elsewhere.
        is_short = not is_distinctive(secret)
        text = text.replace(*((f":{secret}@", f":{MARK}@") if is_short else (secret, MARK)))
    return text


def _is_random(token: str) -> bool:
    return "EXAMPLE" not in token and len(set(token[-20:])) > 7


@cache
def _token_patterns() -> list[re.Pattern[str]]:
    modules = {name: import_module(f"detect_secrets.plugins.{name}") for name in DETECTORS}
    detectors = (getattr(modules[name], kind) for name, kind in DETECTORS.items())
    return [*(p for one in detectors for p in one.denylist), *map(re.compile, NEWER_TOKENS)]
