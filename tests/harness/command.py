"""The installed command, in a throw-away home."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
PROGRAM = Path(sys.executable).with_name("clio-coder")
GIT_IDENTITY = {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in (("NAME", "Test"), ("EMAIL", "test@example.invalid"))
}


def need(found, what):
    """Return `found`. Without it, skip the test on a laptop and fail it in CI."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"This test needs {what}.")
    return found


def shared_file(name):
    """Return a path in the data that is kept beside the checkout, or skip the test."""
    path = REPOSITORY.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"There is no ../shared/{name}.", allow_module_level=True)
    return path


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "The condition never came true."
        time.sleep(0.02)
    return found


def git(folder, *arguments):
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1", **GIT_IDENTITY}
    command = ["git", "-c", "init.defaultBranch=main", "-C", folder, *arguments]
    return subprocess.run(command, env=env, check=True, capture_output=True, text=True).stdout


def _merged(base, changes):
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {key: _merged(base.get(key), value) for key, value in changes.items()}


class Clio:
    """A user with a home, a project in it, and the scripted model as their target."""

    def __init__(self, root, model):
        self.root, self.model, self.program = root, model, PROGRAM
        self.home = root / "home"
        self.workspace = self.home / "project"
        self.config = self.home / ".config/clio-coder"
        self.data = self.home / ".local/share/clio-coder"
        self.state = self.home / ".local/state/clio-coder"
        self.cache = self.home / ".cache/clio-coder"
        self.env = {
            "HOME": str(self.home),
            "PATH": os.pathsep.join([str(PROGRAM.parent), os.environ["PATH"]]),
            "LANG": "C.UTF-8",
            "CLIO_CODER_SANDBOXED": "1",
            **GIT_IDENTITY,
        }
        self.workspace.mkdir(parents=True)
        self.config.mkdir(parents=True)
        self._started = []
        self._settings = {"version": 2}
        self.set(
            targets=[self.target(model)],
            chat={"target": model.name, "retry": {"baseDelayMs": 10}},
            # Tests reach only servers that they started.
            discovery={"servers": []},
        )

    @staticmethod
    def target(model, runtime="openai-compat", **more):
        return {
            "id": model.name,
            "runtime": runtime,
            "url": model.url,
            "defaultModel": model.name,
        } | more

    def set(self, **sections):
        """Merge into the user's settings, as in `set(safety={"sandbox": "off"})`."""
        self._settings = _merged(self._settings, sections)
        (self.config / "settings.yaml").write_text(json.dumps(self._settings, indent=2))

    def write(self, name, content):
        path = self.workspace / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def commit(self, message="Start"):
        """Make the workspace a repository, if it isn't one, and commit all of it."""
        git(self.workspace, "init", "-q")
        git(self.workspace, "add", "-A")
        git(self.workspace, "commit", "-q", "--allow-empty", "-m", message)

    def start(self, *arguments, cwd=None, env=None, **options):
        """Start the command. The fixture ends it, if the test doesn't."""
        streams = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
        }
        process = subprocess.Popen(
            [self.program, *map(str, arguments)],
            cwd=cwd or self.workspace,
            env=self.env | (env or {}),
            text=True,
            **streams | options,
        )
        self._started.append(process)
        return process

    def __call__(self, *arguments, code=0, input=None, **options):
        """Run the command to its end, expecting this exit code and no traceback."""
        stdin = subprocess.DEVNULL if input is None else subprocess.PIPE
        process = self.start(*arguments, stdin=stdin, **options)
        stdout, stderr = process.communicate(input)
        # That of an extension's own code is for its author.
        assert "Traceback" not in stderr or arguments[:2] == ("extensions", "run"), stderr
        assert "kernel/main.py" not in stderr, stderr
        assert "(a bug;" not in stderr, stderr
        assert code is None or process.returncode == code, f"{process.returncode}\n{stdout}{stderr}"
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def frames(self, *arguments, **options):
        """Return the JSON stream of `run --json`."""
        stdout = self("run", "--json", *arguments, **options).stdout
        return [json.loads(line) for line in stdout.split("\n") if line]

    def close(self):
        for process in self._started:
            process.kill()
            process.wait()
            for stream in filter(None, (process.stdin, process.stdout, process.stderr)):
                stream.close()
