"""The main program of a Python extension's process."""

import itertools
import json
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from clio_coder.sdk.extension import answer_json, describe, dispatch, load, registration
from clio_coder.sdk.inputs import Context, Frame, TableError
from clio_coder.sdk.lockdown import forbid_programs

INPUT, OUTPUT = 3, 4
HEAD_BYTES, MAX_FRAME_BYTES = 4, 17 << 20


def main() -> None:
    for descriptor in (INPUT, OUTPUT):
        os.set_inheritable(descriptor, False)
    frames = _frames()
    Server(next(frames)).serve(frames)
    # The author's threads must not keep the process alive once its channel has closed.
    os._exit(0)


def _frames() -> Iterator[Frame]:
    with open(INPUT, "rb") as channel:
        while head := channel.read(HEAD_BYTES):
            yield json.loads(channel.read(int.from_bytes(head, "big")))


def _encode(frame: Frame) -> bytes:
    body = json.dumps(frame, ensure_ascii=False).encode()
    if len(body) > MAX_FRAME_BYTES:
        raise ValueError(
            f"A message of {len(body):,} bytes is over the limit of {MAX_FRAME_BYTES:,}."
        )
    return len(body).to_bytes(HEAD_BYTES, "big") + body


def _reply(call: Frame, **outcome: Any) -> bytes:
    return _encode({"t": "reply", "id": call["id"], **outcome})


class Server:
    """Answers the host's calls, each on a worker thread."""

    def __init__(self, start: Frame) -> None:
        given = start["input"]
        self._root, self._options = Path(given["root"]), given["options"]
        self._output = open(OUTPUT, "wb")  # noqa: SIM115
        self._writing = threading.Lock()
        self._calls: SimpleQueue[tuple[Frame, Context]] = SimpleQueue()
        self._running: dict[int, Context] = {}
        self._threads = 0
        self._ids = itertools.count(1)
        self._answers: dict[int, SimpleQueue[Frame]] = {}
        try:
            if not given["exec"]:
                forbid_programs()
            self._extension = load(self._root, given["entrypoint"])
            self._send(_reply(start, value=registration(self._extension)))
        except BaseException as error:
            self._send(_reply(start, error=describe(error, self._root)))

    def serve(self, frames: Iterator[Frame]) -> None:
        for frame in frames:
            if frame["t"] == "call":
                self._begin(frame)
            elif frame["t"] == "reply":
                self._answers.pop(frame["id"]).put(frame)
            elif context := self._running.get(frame["id"]):
                context.cancelled.set()

    def _begin(self, call: Frame) -> None:
        context = self._running[call["id"]] = Context(call, self._options, self._use_table)
        if len(self._running) > self._threads:
            self._threads += 1
            threading.Thread(target=self._work, daemon=True).start()
        self._calls.put((call, context))

    def _work(self) -> None:
        while True:
            call, context = self._calls.get()
            try:
                answer = dispatch(self._extension, call, context)
                data = _reply(call, value=answer_json(call["kind"], answer))
            except BaseException as error:
                data = _reply(call, error=describe(error, self._root))
            del self._running[call["id"]]
            self._send(data)

    def _use_table(self, use: Frame) -> Any:
        data = _encode(use := use | {"id": next(self._ids)})
        answers = self._answers[use["id"]] = SimpleQueue()
        self._send(data)
        reply = answers.get()
        if reply["error"] is not None:
            raise TableError(reply["error"])
        return reply["value"]

    def _send(self, data: bytes) -> None:
        with self._writing:
            self._output.write(data)
            self._output.flush()
