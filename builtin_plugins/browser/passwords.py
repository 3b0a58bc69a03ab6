"""Keeps what is typed into password fields from the model."""

import json
import re
from collections import defaultdict
from contextlib import suppress
from functools import cache
from typing import NamedTuple
from urllib.parse import quote, quote_plus

from playwright.async_api import Error, Locator, Page

FIELDS = "input:is([type=password i], [autocomplete*=-password], [data-clio-secret])"
HIDDEN = "[password]"
MIN_LENGTH_IN_TEXT = 4
"""A shorter one is hidden only where it is a whole value, or it would riddle every page."""
COMMON_GUESSES = 10_000
MAX_LENGTH = 1024
MAX_PER_SITE = 50
_VALUES = "(all, secret) => all.map((field) => [field.value, field.matches(secret)])"


class Field(NamedTuple):
    locator: Locator
    value: str
    is_password: bool


async def filled_fields(page: Page) -> list[Field]:
    """Return the text fields that hold something, in every frame. Runs on Playwright's thread."""
    found = []
    for frame in page.frames:
        fields = frame.locator("input, textarea")
        # A frame without an address is yet to load, and asking it would wait for that.
        with suppress(Error):
            values = await fields.evaluate_all(_VALUES, FIELDS) if frame.url else []
            found += [Field(fields.nth(n), *pair) for n, pair in enumerate(values) if pair[0]]
    return found


async def is_password_field(element: Locator) -> bool:
    # Typing on a label goes to its field.
    test = "(element, secret) => (element.closest('label')?.control ?? element).matches(secret)"
    return bool(await element.evaluate(test, FIELDS))


async def is_password_focused(page: Page) -> bool:
    loaded = [frame for frame in page.frames if frame.url]
    return any([await frame.locator(f"{FIELDS}:focus").count() for frame in loaded])


class Passwords:
    """The passwords seen so far. They are kept only in memory."""

    def __init__(self) -> None:
        self._by_site: dict[str, dict[str, str]] = defaultdict(dict)
        self._words: set[str] = set()
        self.patterns: list[re.Pattern[str]] = []
        self.values: set[str] = set()

    def remember(self, site: str, key: str, value: str) -> None:
        """Keep a value in place of the last with that key. No site can crowd out another's."""
        known = self._by_site[site]
        known[key] = value
        if len(known) > MAX_PER_SITE:
            del known[next(iter(known))]
        self.values = {value for known in self._by_site.values() for value in known.values()}
        self.values.discard("")
        self._words = set(filter(_is_common_word, self.values))
        long = (value for value in self.values if len(value.strip()) >= MIN_LENGTH_IN_TEXT)
        forms = {form for value in long for form in _forms(value)}
        ordered = sorted(forms, key=len, reverse=True)
        self.patterns = [re.compile(_pattern(form, form in self._words)) for form in ordered]

    def scrub(self, text: str, is_typed: bool = False) -> str:
        """`is_typed` says that the text is the value of a field."""
        if text in self.values and (is_typed or text not in self._words):
            return HIDDEN
        for pattern in self.patterns:
            text = pattern.sub(lambda found: found[1] + HIDDEN, text)
        return text


@cache
def _is_common_word(value: str) -> bool:
    if not (value.isalpha() and len(value) < 20):
        return False
    from zxcvbn import zxcvbn

    return bool(zxcvbn(value)["guesses"] < COMMON_GUESSES)


def _pattern(form: str, is_word: bool) -> str:
    """Hiding a common word everywhere would garble the page, and its gaps would spell the word."""
    spelled = re.escape(form)
    if is_word:
        return rf"((?:[Pp]ass(?:word|wd|code)|PASSWORD|\b[Pp]wd?\b)[\s\S]{{1,80}}?\b){spelled}\b"
    # A short number would also be found within every other.
    return rf"(^|\D){spelled}(?!\d)" if form.isdigit() else f"(){spelled}"


def _forms(value: str) -> tuple[str, ...]:
    """Return it as a page, JSON, an address and a submitted form spell it."""
    value = value.encode(errors="replace").decode()
    in_form = quote_plus(value, safe="*").replace("~", "%7E")
    in_json = json.dumps(value, ensure_ascii=False)[1:-1]
    return value, " ".join(value.split()), in_json, quote(value, safe="!*'()"), in_form
