"""Real LiteLLM, Ollama and llama.cpp on loopback. CLIO_TEST_GGUF names a model that calls tools."""

import json
import os
import shutil
import socket
import subprocess
import sys
import urllib.request
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import pytest

from harness import need, wait_until
from harness.command import REPOSITORY
from harness.conversation import hold_conversation
from harness.judging import stand_in
from harness.vendors import KEY, VENDORS, StandIn, messages_rules

pytestmark = pytest.mark.timeout(1800)
PREFIX = Path(os.environ.get("CLIO_TEST_SERVERS") or REPOSITORY / ".tools/servers")
GGUF, INSTALLING = os.environ.get("CLIO_TEST_GGUF"), dict(os.environ)


def installed(name):
    """Ollama needs a prefix of its own, since two builds of ggml in one abort."""
    prefix = PREFIX / name
    if not prefix.exists() and name == "litellm":
        subprocess.run([sys.executable, "-m", "venv", prefix], check=True)
        install = [prefix / "bin/pip", "install", "-q", "litellm[proxy]"]
        subprocess.run(install, env=INSTALLING, check=True)
    elif not prefix.exists():
        create = [need(shutil.which("micromamba"), "micromamba"), "create", "-qy", "-p", prefix]
        subprocess.run([*create, "-c", "conda-forge", f"{name}=*=cpu*"], env=INSTALLING, check=True)
    return prefix / "bin"


@contextmanager
def serving(clio, command, env=(), health="/v1/models"):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    env = clio.env | {name: value.format(port=port) for name, value in dict(env).items()}

    def is_up():
        with suppress(OSError):
            return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url + health)

    with subprocess.Popen([str(word).format(port=port) for word in command], env=env) as server:
        try:
            wait_until(is_up)
            yield url, env
        finally:
            server.terminate()


async def test_claude_through_litellm(clio, live):
    def rules(body):
        body.pop("output_format", None)  # The beta API's name, which LiteLLM uses.
        messages_rules(body)

    claude = replace(VENDORS["anthropic"], address=".*/v1/messages", rules=rules)
    with StandIn(claude) as upstream:
        routes = [
            {"model": f"anthropic/{name}", "api_base": upstream.origin, "api_key": KEY}
            for name in claude.models
        ]
        models = [{"model_name": r["model"][10:], "litellm_params": r} for r in routes]
        config = clio.write("../litellm.yaml", json.dumps({"model_list": models}))
        command = [installed("litellm") / "litellm", "-c", config, "--host", "127.0.0.1"]
        offline = {
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
        }
        key = f"sk-{os.urandom(24).hex()}"
        env = offline | {"LITELLM_MASTER_KEY": key}
        with serving(clio, [*command, "--port", "{port}"], env, "/health/liveliness") as (url, _):
            auth = {"apiKeyCommand": f"echo {key}"}
            target = {"id": "it", "runtime": "litellm", "url": url, "auth": auth}
            clio.set(targets=[target | {"defaultModel": claude.models[0]}], chat={"target": "it"})
            stand_in(clio, "docker")
            os.environ["PATH"] = clio.env["PATH"]
            await hold_conversation(upstream, live, clio)
    assert "cache_control" in upstream.requests[0].body


def check_live(clio, runtime, url):
    target = {"id": "it", "runtime": runtime, "url": url, "defaultModel": "small"}
    clio.set(targets=[target], chat={"target": "it"})
    report = clio.start("doctor", "--live", "--json").communicate()[0]
    rows = [row for row in json.loads(report)["findings"] if row["name"].startswith("live")]
    print(*rows, sep="\n")
    assert len(rows) == 8
    assert not [row for row in rows if row["level"] == "FAIL"]


def test_llama_cpp(clio):
    program = os.environ.get("CLIO_TEST_LLAMA") or installed("llama.cpp") / "llama-server"
    command = [program, "-m", need(GGUF, "CLIO_TEST_GGUF"), "-c", "8192", "--port", "{port}"]
    with serving(clio, command) as (url, _):
        check_live(clio, "llamacpp", url)


def test_ollama(clio):
    ollama = installed("ollama") / "ollama"
    env = {"OLLAMA_HOST": "127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
    with serving(clio, [ollama, "serve"], env) as (url, env):
        recipe = clio.write("Modelfile", f"FROM {need(GGUF, 'CLIO_TEST_GGUF')}\n")
        subprocess.run([ollama, "create", "small", "-f", recipe], env=env, check=True)
        check_live(clio, "ollama", url)
