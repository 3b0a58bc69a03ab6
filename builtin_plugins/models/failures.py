"""Turns what a server says has gone wrong into one line, and decides whether to try again."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.models.endpoints import WITHHELD, Endpoint
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import ContextOverflow

OVERFLOW = "|".join(
    (
        "context.length.exceeded|exceed_context_size|request_too_large|ContextWindowExceeded",
        "(prompt|input) is too long|maximum (context|prompt|model) length",
        "exceed(s|ed)? (the )?(model's )?(available |max(imum)? )?context",
        "(input|prompt) token count.* exceeds|exceeded model token limit",
        "(greater|longer) than the (model's )?context|context length (of|is) only",
        "n_keep.*>= n_ctx",
        "context (size|window) (has been )?exceeded|context overflow",
        "reduce the length of the messages",
    )
)
BEFORE_WINDOW = "|".join(
    (
        r"n_ctx\W+|maximum (?:context|prompt|model) length (?:is|of) ",
        r"context length (?:of|is) only |context (?:length|size) \(",
        r"tokens allowed \(?|exceeds the limit of |\d (?:tokens )?> ",
    )
)
WINDOW = rf"(?:{BEFORE_WINDOW})(\d+)|(\d+) maximum context length"
"""Where a refusal of a long request says how large the context is."""
OUT_OF_CREDIT = "insufficient_quota|credit balance|usage_limit_(exceeded|reached)"
UNKNOWN_MODEL = (
    r"model.*(not.found|not exist)|(invalid|unknown|not a valid|no such) model|\"model: "
)
BAD_KEY = "authentication_error|invalid_api_key|API key not valid|valid API key"

POLICY = (
    r'"code": ?"(content_filter|(?!image)\w+_policy(_violation)?)"|violating our usage polic'
    "|Content Exists Risk|input was flagged"
)
STATUS_OF_CODE = {
    "authentication": 401,
    "permission|not_included|not_eligible": 403,
    "billing|usage_limit": 402,
    "request_too_large": 413,
    "invalid|unsupported|image|policy|mismatch|not_found|content_filter": 400,
}
"""An error inside a stream has no status, but its code may show that it will come again."""
WAIT = r"(?:try again in|retry after|retry in) ((?:\d+(?:\.\d+)? ?(?:ms|h|m|s)[a-z]*)+)"
UNIT_SECONDS = {"ms": 0.001, "mil": 0.001, "h": 3600, "m": 60, "s": 1}


class Transient(UserError):
    """Trying again may help."""

    def __init__(
        self, message: str, retry_after: float | None = None, status: int | None = None
    ) -> None:
        super().__init__(message)
        self.retry_after, self.status = retry_after, status


class Unexplained(UserError):
    """The server keeps failing on this request, which may be for something that it holds."""


class AccessRefused(UserError):
    """The server does not accept the key."""


class Declined(UserError):
    """The provider's content policy stopped the request."""


class Rejected(UserError):
    """The server found fault with the request itself. `body` is its whole reply."""

    def __init__(self, message: str, body: str) -> None:
        super().__init__(message)
        self.body = body


class TooManyBytes(ContextOverflow):
    """The request is over a proxy's limit on bytes, which one image can exceed."""


class ToolsRefused(UserError):
    """The server takes no tools for this model."""


class NotServed(UserError):
    """The server is there, but has nothing at this path."""


class ErrorEvent(Exception):
    """A stream that began well reports a failure."""

    def __init__(self, error: object) -> None:
        self.body = msgspec.json.encode({"error": error})
        fields = error if isinstance(error, dict) else {}
        codes = [str(fields.get(name)) for name in ("status_code", "code")]
        # A model's malformed call is reported as a bad request, yet a second try usually works.
        may_pass_next_time = "tool_use_failed" in codes
        statuses = [int(code) for code in codes if re.fullmatch(r"[45]\d\d", code)]
        words = f"{fields.get('type')} {fields.get('code')}"
        statuses += [status for key, status in STATUS_OF_CODE.items() if re.search(key, words)]
        statuses = [429] if "rate_limit" in words else statuses
        self.status = statuses[0] if statuses and not may_pass_next_time else None


def failure(
    endpoint: Endpoint, model: str, status: int | None, body: bytes, headers: Mapping[str, str]
) -> UserError:
    """Explain an error reply. No status means an error inside a stream."""
    text, message_text = body.decode(errors="replace"), _message(body)
    sent = " ".join([endpoint.key.secret, *endpoint.target.auth.headers.values()])
    for secret in (word for word in sent.split() if len(word) > 7):
        message_text = message_text.replace(secret, "[key]")
    name = endpoint.target.id
    message_text = one_line(message_text, 300).rstrip(".")
    detail = ": ".join(filter(None, (f"HTTP {status}" if status else "", message_text)))
    mentions = partial(error_mentions, text)
    if status == 413 or (status != 429 and mentions(OVERFLOW)):
        found = re.search(WINDOW, text)
        window = int(found[1] or found[2]) if found else None
        kind = TooManyBytes if status == 413 else ContextOverflow
        return kind(f"The request is too long for {name}/{model} ({detail}).", window)
    if mentions(POLICY):
        return Declined(detail)
    if status in (401, 403) or mentions(BAD_KEY):
        return AccessRefused(f"{name} refused access ({detail}). {_key_advice(endpoint)}")
    if status == 402 or mentions(OUT_OF_CREDIT):
        return UserError(f"The account at {name} is out of credit ({detail}).")
    if status is None or status in (408, 409, 425, 429) or status >= 500:
        return Transient(f"{name} failed ({detail}).", _retry_after(headers, text), status or 500)
    if model and mentions(UNKNOWN_MODEL):
        advice = f"To see its models, run: clio-coder models --target {name}"
        return UserError(f"{name} has no model {model!r} ({detail}). {advice}")
    if mentions("not support tools|enable-auto-tool-choice|requires --jinja"):
        return ToolsRefused(f"{name}/{model} can't call tools ({detail}).")
    # OpenRouter answers 404 when no provider takes what the request holds.
    if status in (400, 415, 422) or (status == 404 and model and mentions("support")):
        return Rejected(f"{name} rejected the request ({detail}).", text)
    moved = f" It has moved to {headers['location']}." if "location" in headers else ""
    return NotServed(
        f"{name} does not serve the {endpoint.wire} API at {endpoint.shown_url} ({detail})."
        f"{moved} Check the target's url and runtime."
    )


def error_mentions(body: str, pattern: str) -> bool:
    # Some servers go on to quote the request, which names every field and may say anything.
    complaint = re.split(r"""input\\?['"]: ?\\?[{\["']""", body)[0]
    return re.search(pattern, complaint, re.IGNORECASE) is not None


def not_answering(endpoint: Endpoint, cause: UserError) -> str:
    name = endpoint.target.id
    return f"{name} is not answering. {cause} Check that it is running and that its url is right."


def require_key(endpoint: Endpoint) -> None:
    """Spare the user a request that a provider is sure to refuse."""
    target = endpoint.target
    if endpoint.provider.kind == "hosted" and not (
        endpoint.key.secret or endpoint.key.command or target.url or target.auth.headers
    ):
        raise UserError(f"{target.id} can't be used yet. {_key_advice(endpoint)}")


def _key_advice(endpoint: Endpoint) -> str:
    key, login = endpoint.key, f"run: clio-coder auth login {endpoint.target.id}"
    if key.source == WITHHELD:
        return f"Your keys are {WITHHELD}. Add the target to your own settings to use one."
    if key.command:
        return f"Check what `{key.command}` prints."
    if endpoint.provider.issuer:
        return f"To sign in, {login}"
    if key.secret and not key.source.startswith("stored"):
        return f"Check the key in {key.source}."
    if key.secret:
        return f"To replace the stored key, {login}"
    variables = (endpoint.target.auth.api_key_env_var, *endpoint.provider.key_variables)
    if variable := next(filter(None, variables), None):
        return f"It has no key: set {variable}, or {login}"
    return f"It has no key: {login}"


def _message(body: bytes) -> str:
    try:
        found: Any = msgspec.json.decode(body)
    except (ValueError, RecursionError):
        return re.sub(r"<[^<>]*>", " ", body[:4000].decode(errors="replace"))
    while found and isinstance(found, dict | list):
        if isinstance(found, list):
            found = found[0]
        elif name := next((n for n in ("error", "message", "detail") if found.get(n)), None):
            # OpenRouter's own message says only that the provider behind it failed.
            metadata = found.get("metadata")
            behind = metadata.get("raw") if isinstance(metadata, dict) else None
            found = behind or found.get("message") or found[name]
        else:
            break
    return str(found or "")


def _retry_after(headers: Mapping[str, str], body: str) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if re.fullmatch(r"\d+(\.\d+)?", headers.get(name, "")):
            return float(headers[name]) * unit
    if "retry-after" in headers:
        from email.utils import parsedate_to_datetime

        with suppress(ValueError):
            return max(parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(), 0)
    # Some say it in the body alone, as all must inside a stream.
    if not (found := re.search(r'"retryDelay": ?"([\d.]+s)"', body) or re.search(WAIT, body, re.I)):
        return None
    parts = re.findall(r"(\d+(?:\.\d+)?) ?(ms|mil|h|m|s)", found[1].lower())
    return sum(float(number) * UNIT_SECONDS[unit] for number, unit in parts)
