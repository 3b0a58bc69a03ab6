"""Signs commits and tags for contained git, which can reach neither the user's key nor their agent.

Git is given a script in place of its signing program. The script passes the object to us through
a pipe, and we sign it outside, with the key that the user's own settings name.
"""

import contextlib
import os
import re
import shlex
import stat
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

import trio

from clio_coder.builtin_plugins.common.fs import write_atomically
from clio_coder.builtin_plugins.common.process import find_program

SIGN_SECONDS, MAX_OBJECT_BYTES = 60, 1 << 20
GIT_OBJECT = re.compile(rb"(tree|object) [0-9a-f]{40,64}\n(parent|author|type) ")
CLIENT = """#!/bin/sh
case "$1 $2" in
  "-Y sign") for object; do :; done; exec < "$object" > "$object.sig" ;;
  "--status-fd=2 -bsau") ;;
  *) exec {program} "$@" ;;
esac
folder=$(mktemp -d {folder}/XXXXXXXX) || exit 1
trap 'rm -r "$folder"' EXIT
cat > "$folder/object" && mkfifo "$folder/reply" && exec 3<> "$folder/reply" || exit 1
echo "${{folder##*/}}" > {folder}/requests
read -r code <&3
cat "$folder/signature"; cat "$folder/errors" >&2
exit "$code"
"""


class Signer:
    def __init__(self, settings: Mapping[str, str], folder: Path, workspace: Path) -> None:
        """`folder` is one that contained programs can write."""
        self._folder, key = folder, settings.get("user.signingkey", "")
        self._is_ssh = settings.get("gpg.format") == "ssh"
        self._setting = "gpg.ssh.program" if self._is_ssh else "gpg.program"
        name = settings.get(self._setting) or ("ssh-keygen" if self._is_ssh else "gpg")
        self._program = str(find_program(name, workspace) or "")
        self._key = key or f"{settings.get('user.name')} <{settings.get('user.email')}>"

    @staticmethod
    def is_wanted(settings: Mapping[str, str]) -> bool:
        is_set_up = "user.signingkey" in settings or "commit.gpgsign" in settings
        return is_set_up and settings.get("gpg.format") != "x509"

    def git_settings(self, store: Path) -> dict[str, str]:
        program, folder = shlex.quote(self._program), shlex.quote(str(self._folder))
        script = store / f"sign-{self._folder.name}"
        write_atomically(script, os.fsencode(CLIENT.format(program=program, folder=folder)), 0o700)
        return {self._setting: str(script)} if self._program else {}

    def listen(self) -> trio.lowlevel.FdStream:
        self._folder.mkdir(0o700)
        os.mkfifo(self._folder / "requests", 0o600)
        return trio.lowlevel.FdStream(os.open(self._folder / "requests", os.O_RDWR))

    async def serve(self, requests: trio.lowlevel.FdStream) -> None:
        with contextlib.suppress(trio.ClosedResourceError):
            async for chunk in requests:
                for name in re.findall(rb"(?m)^\w+$", chunk):
                    with contextlib.suppress(OSError):
                        await trio.to_thread.run_sync(self._answer, os.fsdecode(name))

    def _answer(self, name: str) -> None:
        """A program can put links in this folder, so nothing in it is followed."""
        folder = os.open(self._folder / name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            flags = os.O_NOFOLLOW | os.O_NONBLOCK
            with open("object", "rb", opener=lambda n, _: os.open(n, flags, dir_fd=folder)) as file:
                code, signature, errors = self._sign(file.read(MAX_OBJECT_BYTES) or b"")
            for part, data in (("signature", signature), ("errors", errors)):
                made = os.open(part, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
                with open(made, "wb") as file:
                    file.write(data)
            with open(os.open("reply", os.O_WRONLY | flags, dir_fd=folder), "wb") as reply:
                if stat.S_ISFIFO(os.fstat(reply.fileno()).st_mode):
                    reply.write(b"%d\n" % code)
        finally:
            os.close(folder)

    def _sign(self, data: bytes) -> tuple[int, bytes, bytes]:
        if not GIT_OBJECT.match(data) or len(data) == MAX_OBJECT_BYTES:
            return 1, b"", b"The sandbox signs only commits and tags.\n"
        with tempfile.NamedTemporaryFile("w") as public:
            options = ["--status-fd=2", "-bsau", self._key]
            if self._is_ssh:
                public.write(self._key.removeprefix("key::"))
                public.flush()
                if self._key.startswith(("key::", "ssh-")):
                    key = ["-U", "-f", public.name]
                else:
                    key = ["-f", os.path.expanduser(self._key)]
                options = ["-Y", "sign", "-n", "git", *key]
            try:
                done = subprocess.run(
                    [self._program, *options],
                    input=data,
                    capture_output=True,
                    timeout=SIGN_SECONDS,
                    start_new_session=True,
                )
            except subprocess.TimeoutExpired:
                return 1, b"", b"The key was not unlocked in time.\n"
        return abs(done.returncode), done.stdout, done.stderr
