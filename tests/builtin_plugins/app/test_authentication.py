import json
import socket
import stat
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

from playwright.sync_api import expect

from clio_coder.builtin_plugins.app.server import opened_window
from clio_coder.builtin_plugins.common.secrets import IN_HOME
from clio_coder.schemas.browser import APP_HEADER
from harness import call, say, wait_until

UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "c2l4dGVlbiBieXRlcyEhIQ==",
}


def fetch(app, path, headers, method="GET", body=None):
    connection = HTTPConnection("127.0.0.1", app.port, timeout=60)
    connection.request(method, path, body, headers)
    with connection.getresponse() as response:
        answer = response.status, response.headers, response.read().decode()
    connection.close()
    return answer


def test_nothing_is_served_without_the_token_or_to_another_host_or_origin(start_app):
    app = start_app()
    token = {"Authorization": f"Bearer {app.token}"}
    session = app.api("POST", "/sessions")["id"]
    routes = [
        *((path, {}, 200) for path in ("/", "/api/sessions", "/api/permits")),
        ("/assets/other/main.js", {}, 404),
        *((f"/api/{path}", UPGRADE, 101) for path in ("feed", f"sessions/{session}/feed")),
        ("/api/pages/none/screen", UPGRADE, 101),
    ]
    for path, usual, served in routes:
        for headers, wanted in [
            ({}, 401),
            ({"Authorization": f"Bearer {app.token[:-1]}é"}, 401),
            ({"Cookie": f"token={app.token}"}, 401),
            (token | {"Host": f"rebound.example:{app.port}"}, 403),
            (token | {"Host": "localhost.example"}, 403),
            (token | {"Origin": "http://127.0.0.1:1"}, 403),
            (token | {"Origin": "null"}, 403),
            (token | {"Origin": app.origin}, served),
            (token | {"Host": "localhost:9000", "Origin": "http://localhost:9000"}, served),
        ]:
            status, marks, text = fetch(app, path, usual | headers)
            assert status == wanted, (path, headers)
            assert status == 200 or app.token not in text
            if status != 101:
                assert marks[APP_HEADER]
                assert "default-src 'none'" in marks["content-security-policy"]
                assert "set-cookie" not in marks


def test_a_faulty_request_gets_one_clear_message(start_app):
    app = start_app()
    session = f"/api/sessions/{app.api('POST', '/sessions')['id']}"
    for path, body, words in [
        (f"{session}/messages", b"{", "faulty"),
        (f"{session}/messages", b'{"text": 1}', "Expected `str`"),
        (f"{session}/messages", b'{"text": "\xff"}', "faulty"),
        (f"{session}/messages", b'{"text": ' + b"[" * 100_000, "faulty"),
        (f"{session}/messages", b" " * (2**24 + 1), "over 16 MB"),
        (f"{session}/messages", b'{"text": " "}', "empty"),
        (f"{session}/views/none/act", b'{"view_id": "a", "action": "b"}', "no plugin"),
        (f"{session}/views/app/act", b'{"view_id": "a", "action": "b"}', "no plugin"),
        ("/api/sessions/none/messages", b'{"text": "Hi"}', "not open"),
        ("/api/sessions", b'{"resume": "../none"}', "none"),
        ("/api/matches", b'{"prompt": "Hi", "contenders": []}', "Contenders"),
        ("/api/campaigns", b"{}", "plan"),
    ]:
        status, _, text = fetch(app, f"{path}?token={app.token}", {}, "POST", body)
        assert (status, words in json.loads(text)["error"]) == (400, True), (path, text)


def test_the_window_gets_the_token_from_a_file_that_commands_cannot_read(
    clio, model, start_app, open_window
):
    recorder = clio.root / "bin/google-chrome"
    recorder.parent.mkdir()
    recorder.write_text('#!/bin/sh\necho "$@" > "$0.part" && mv "$0.part" "$0.argv"\n')
    recorder.chmod(0o755)
    planted = clio.write("bin/google-chrome", "#!/bin/sh\n")
    planted.chmod(0o755)
    env = {"PATH": f"{planted.parent}:{recorder.parent}:{clio.env['PATH']}", "DISPLAY": ":none"}
    app = start_app("--port", 0, env=env)
    wait_until(recorder.with_suffix(".argv").exists)
    argv = recorder.with_suffix(".argv").read_text().strip()
    assert app.token not in argv
    forward = Path(urlsplit(argv.removeprefix("--app=")).path)
    assert stat.S_IMODE(forward.stat().st_mode) == 0o600

    model.script(call("bash", command=f"cat {forward}"), say("Looked."))
    window = open_window(forward.as_uri())
    expect(window.composer).to_be_visible()
    window.ask("Look", "Looked.")
    assert "private to clio-coder" in model.results[0]
    app.stop()
    assert not forward.exists()


def test_a_snap_browser_gets_that_file_in_the_one_folder_that_it_can_read(
    clio, as_user, monkeypatch
):
    (folder := clio.home / "snap/chromium/common").mkdir(parents=True)
    (program := clio.root / "chromium").write_text('#!/bin/sh\necho "$@" > "$0.argv"\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(clio.root))
    monkeypatch.setenv("DISPLAY", ":none")
    argv = program.with_suffix(".argv")
    with opened_window("http://127.0.0.1/", clio.state, clio.workspace):
        [forward] = folder.iterdir()
        wait_until(lambda: argv.exists() and argv.read_text() == f"--app={forward.as_uri()}\n")
    assert str(folder.parent.relative_to(clio.home)) in IN_HOME


def test_a_port_in_use_is_explained(clio):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = clio("gui", "--no-open", "--port", taken.getsockname()[1], code=1)
    assert "in use" in done.stderr
