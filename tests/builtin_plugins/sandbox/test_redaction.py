import random

import pytest

from clio_coder.builtin_plugins.common.secrets import has_secret_name
from clio_coder.builtin_plugins.sandbox.secrets.redaction import MARK, StreamScrubber, scrub
from clio_coder.builtin_plugins.sandbox.secrets.scan import values_in_file
from clio_coder.schemas.sandbox import Redact

SECRET = "hush-0123456789"


def test_a_stream_is_redacted_the_same_however_it_is_split():
    dice, secrets = random.Random(3), [f"{SECRET}-longer", SECRET, "pässword-9h"]
    for _ in range(500):
        text = "".join(dice.choices([*secrets, "hush-01", "h", " ", "\n", "é"], k=8))
        data, scrubber, output = text.encode(), StreamScrubber(secrets), b""
        while data:
            size = dice.randint(1, 20)
            output, data = output + scrubber.feed(data[:size]), data[size:]
        assert (output + scrubber.feed(b"")).decode() == scrub(text, secrets)


def test_output_that_cannot_start_a_secret_is_not_held_back():
    assert StreamScrubber([SECRET]).feed(b"Listening on 8000") == b"Listening on 8000"


@pytest.mark.parametrize(
    "text",
    [
        f"DB_HOST=db.example.org\nDB_PASSWORD=postgres\nexport API_KEY='{SECRET}' # live\n",
        f"\ufeffapi_key = {SECRET}\r\n\r\nPORT=80808080\r\n",
        f"DATABASE_URL=postgres://me:{SECRET}@db/x",
        f'{{"client_secret": "{SECRET}", "token_uri": "https://example.org/token"}}',
        f"machine example.org login somebody password {SECRET}",
        f"//registry.example.org/:_authToken={SECRET}",
    ],
)
def test_a_secret_file_yields_its_secrets_and_not_its_ordinary_values(text):
    assert values_in_file(text) == {SECRET}


def test_a_variable_is_secret_by_whole_words_where_a_part_would_mislead():
    secret = "gh_token MY_API_KEY_2 AUTH NPM_AUTH_X SSHKEY KEYS DB_PASS PAT GH_PAT VAULT_ADDR NETRC"
    plain = "GIT_AUTHOR_NAME KEYMAP PASSES COMPAT PATH PWD AWS_REGION MY_AWS_X NETRC_X AWS"
    names = f"{secret} {plain}".split()
    assert list(filter(has_secret_name, names)) == secret.split()


async def test_a_secret_variable_is_redacted_from_the_users_words(live, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", SECRET)
    session = await live.open()
    request = Redact(session.settings, session.workspace, f"Use {SECRET}.")
    assert await live.request(request) == f"Use {MARK}."


async def test_reading_goes_on_redacted_when_the_cache_cannot_be_written(live, clio):
    clio.cache.parent.write_text("in the way")
    clio.write(".env", f"API_KEY={SECRET}\n")
    clio.write("notes.txt", SECRET)
    assert MARK in (await live.call("read", path="notes.txt")).result.text


async def test_a_value_from_a_secret_file_is_redacted_from_results_and_their_details(live, clio):
    clio.write(".env", f"API_KEY={SECRET}\n")
    clio.write("notes.txt", f"key: {SECRET}\nold\n")
    assert MARK in (await live.call("read", path="notes.txt")).result.text
    edited = await live.call("edit", path="notes.txt", edits=[{"oldText": "old", "newText": "new"}])
    assert MARK in repr(edited.result.details)
    assert SECRET not in (live.session.folder / "journal.jsonl").read_text()


async def test_a_credential_that_is_renewed_during_the_session_is_redacted(live, clio):
    for key in (f"old-{SECRET}", "renewed-9876543210"):
        clio.write("../.aws/credentials", f"aws_secret_access_key = {key}\n")
        clio.write("notes.txt", key)
        assert (await live.call("read", path="notes.txt")).result.text == MARK
