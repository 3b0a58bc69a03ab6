"""Signing in to a server that the MCP SDK's own authorization server guards."""

import subprocess
import sys
import urllib.request

from harness import call, say
from harness.mcp import declare

SERVER = """
import secrets, socket, uvicorn
from mcp.server import MCPServer
from mcp.server.auth import provider as p
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.shared.auth import OAuthToken

listener = socket.create_server(("127.0.0.1", 0))
origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
kept = {}

class Issuer:
    async def get_client(self, key): return kept.get(key)
    async def register_client(self, client): kept[client.client_id] = client
    async def authorize(self, client, asked):
        fields = asked.model_dump(exclude={"state", "scopes"})
        kept["code"] = p.AuthorizationCode(
            code="code", scopes=[], expires_at=2e9, client_id=client.client_id, **fields
        )
        return p.construct_redirect_uri(str(asked.redirect_uri), code="code", state=asked.state)
    async def load_authorization_code(self, client, key): return kept.get(key)
    load_refresh_token = load_authorization_code
    async def load_access_token(self, key): return kept.get(key)
    async def exchange_authorization_code(self, client, used, scopes=()):
        kept.pop(getattr(used, "token", "code"))
        access, refresh = secrets.token_hex(), secrets.token_hex()
        about = {"client_id": client.client_id, "scopes": []}
        kept[access] = p.AccessToken(token=access, resource=f"{origin}/mcp", **about)
        kept[refresh] = p.RefreshToken(token=refresh, **about)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)
    exchange_refresh_token = exchange_authorization_code
    async def revoke_token(self, token): kept.pop(token.token, None)

auth = AuthSettings(
    issuer_url=origin,
    resource_server_url=f"{origin}/mcp",
    client_registration_options=ClientRegistrationOptions(enabled=True),
    revocation_options=RevocationOptions(enabled=True),
)
server = MCPServer("lab", auth_server_provider=Issuer(), auth=auth)

@server.tool()
def probe() -> str:
    "Read the probe, after which every access token has expired."
    for key in [key for key, value in kept.items() if isinstance(value, p.AccessToken)]:
        del kept[key]
    return "293 K"

print(origin, flush=True)
uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="error")).run([listener])
"""


def test_a_user_signs_in_and_the_token_is_renewed(clio, model):
    with subprocess.Popen([sys.executable, "-c", SERVER], stdout=subprocess.PIPE, text=True) as lab:
        try:
            origin = lab.stdout.readline().strip()
            declare(clio, lab={"url": f"{origin}/mcp", "actionClass": "read"})
            assert "mcp login lab" in clio("mcp", "test", "lab", code=1).stderr

            login = clio.start("mcp", "login", "lab")
            address = next(line for line in login.stderr if line.startswith(origin))
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address).close()
            assert "Signed in" in login.communicate(timeout=60)[0]

            probe = call("gateway", op="call", capability="mcp_lab__probe")
            model.script(probe, probe, say("Done."))
            clio("run", "Read it twice.")
            assert ["293 K" in result for result in model.results] == [True, True]

            clio("mcp", "logout", "lab")
            clio("mcp", "test", "lab", code=1)
        finally:
            lab.kill()
