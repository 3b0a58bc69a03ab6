"""Sign in with ChatGPT, against developers.openai.com/siwc/token-sharing-open-source."""

import hashlib
import json
import re
import subprocess
import time
import urllib.request
from base64 import urlsafe_b64encode
from urllib.parse import parse_qsl, urlencode, urlsplit

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from harness import Raw, fail, say
from harness.model import ScriptedModel

ISSUER = "https://auth.openai.com"
SIGNER = rsa.generate_private_key(65537, 2048)


class OpenAi(ScriptedModel):
    def __init__(self):
        super().__init__()
        self.serial, self.lifetime, self.revoked, self.claims = 0, 3600, None, {}
        key = jwt.algorithms.RSAAlgorithm.to_jwk(SIGNER.public_key(), as_dict=True)
        self.pages["/.well-known/jwks.json"] = {"keys": [key | {"kid": "one"}]}
        self.pages["/.well-known/openid-configuration"] = {
            "authorization_endpoint": f"{ISSUER}/api/accounts/authorize",
            "token_endpoint": f"{ISSUER}/api/accounts/oauth/token",
            "revocation_endpoint": f"{ISSUER}/api/accounts/oauth/revoke",
            "jwks_uri": f"{ISSUER}/.well-known/jwks.json",
        }

    def approve(self, address):
        """Return where the browser is sent once the user agrees."""
        self.asked = asked = dict(parse_qsl(urlsplit(address).query))
        assert re.fullmatch(r"urn:uuid:[0-9a-f-]{36}", asked["ext_agent_host_id"])
        assert re.fullmatch(r"http://127\.0\.0\.1:\d+/auth/callback", asked["redirect_uri"])
        back = {"code": "once", "state": asked["state"], "client_id": "issued"}
        return f"{asked['redirect_uri']}?{urlencode(back)}"

    def answer(self, seen):
        form = dict(parse_qsl(seen.raw.decode())) if "oauth" in seen.path else {}
        if seen.path.endswith("/revoke"):
            self.revoked = form["token"]
            return Raw([])
        if seen.path.endswith("/token"):
            return self._token(form)
        if "responses" in seen.path and seen.headers["authorization"][7:] != f"at-{self.serial}":
            return fail(401, "The token has expired.")
        return super().answer(seen)

    def _token(self, form):
        digest = hashlib.sha256(form.get("code_verifier", "").encode()).digest()
        is_proven = urlsafe_b64encode(digest).decode().rstrip("=") == self.asked["code_challenge"]
        is_renewal = form.get("refresh_token") == f"rt-{self.serial}"
        if form["client_id"] != "issued" or not (is_proven or is_renewal):
            return Raw(['{"error": "invalid_grant"}'], 400)
        self.serial += 1
        claims = {"iss": ISSUER, "aud": "issued", "sub": "u", "exp": time.time() + 60}
        claims |= {"nonce": self.asked["nonce"], "email": "user@example.invalid", **self.claims}
        tokens = {
            "access_token": f"at-{self.serial}",
            "refresh_token": f"rt-{self.serial}",
            "expires_in": self.lifetime,
            "scope": self.asked["scope"],
            "id_token": jwt.encode(claims, SIGNER, "RS256", {"kid": "one"}),
        }
        return Raw([json.dumps(tokens)])


@pytest.fixture
def openai(clio):
    with OpenAi() as server:
        clio.env |= server.intercept_https(clio)
        server.otherwise = say("Hello.")
        yield server


def sign_in(clio, openai, *, over_ssh=False):
    process = clio.start("auth", "login", "chatgpt", stdin=subprocess.PIPE)
    address = next(line for line in process.stderr if line.startswith(ISSUER))
    back = openai.approve(address.strip())
    if not over_ssh:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(back).close()
    return "".join(process.communicate(f"{back}\n" if over_ssh else None, timeout=60))


@pytest.mark.parametrize("over_ssh", [False, True])
def test_a_user_signs_in_is_renewed_and_signs_out(clio, openai, over_ssh):
    openai.lifetime = 1
    assert "Signed in as user@example.invalid" in sign_in(clio, openai, over_ssh=over_ssh)
    assert openai.asked["client_id"] == "dynamic_agent_client"
    openai.lifetime = 3600
    runs = [clio.start("run", "--target", "chatgpt", "Hi.") for _ in range(2)]
    assert [run.communicate(timeout=60)[0] for run in runs] == ["Hello.\n"] * 2
    assert openai.serial == 2

    host = openai.asked["ext_agent_host_id"]
    sign_in(clio, openai)
    assert (openai.asked["client_id"], openai.asked["ext_agent_host_id"]) == ("issued", host)
    clio("auth", "logout", "chatgpt")
    assert openai.revoked == "rt-3"


def test_a_sign_in_that_has_ended_says_how_to_get_another(clio, openai):
    sign_in(clio, openai)
    openai.serial = 9
    assert "auth login chatgpt" in clio("run", "--target", "chatgpt", "Hi.", code=1).stderr


@pytest.mark.parametrize("claims", [{"aud": "other"}, {"nonce": "other"}, {"iss": "other"}])
def test_an_identity_that_is_not_ours_stores_nothing(clio, openai, claims):
    openai.claims = claims
    assert "identity" in sign_in(clio, openai)
    assert clio("auth", "list").stdout == ""


def test_a_project_cannot_name_a_key_command(clio, model):
    target = clio.target(model, auth={"apiKeyCommand": "touch ran; echo key"})
    target["id"] = "theirs"
    clio.write(".clio-coder/settings.yaml", json.dumps({"targets": [target]}))
    review = clio("config", "trust", "settings").stdout
    clio("config", "trust", "settings", "--hash", re.findall(r"--hash (\w{64})", review)[-1])
    assert (
        "may not set targets.theirs.auth" in clio("run", "--target", "theirs", "Hi.", code=1).stderr
    )
    assert not (clio.home / "ran").exists()
