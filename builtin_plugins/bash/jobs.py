"""Commands that keep running between calls, and `/jobs`."""

import contextlib
from functools import partial
from pathlib import Path

import trio
from msgspec.structs import replace

from clio_coder.builtin_plugins.bash import kept_jobs
from clio_coder.builtin_plugins.bash.command import (
    Capture,
    follow,
    readable,
    review,
    run_in_foreground,
    segments_of,
    start,
)
from clio_coder.builtin_plugins.bash.contract import Bash, Jobs
from clio_coder.builtin_plugins.common.text import counted, one_line
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import views
from clio_coder.schemas.agent import Wake
from clio_coder.schemas.conversation import ToolResult
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.sandbox import Process
from clio_coder.schemas.sessions import Notice, Session, SessionClosed, WarnOfClosing
from clio_coder.schemas.views import Button, Response, View

MAX_RUNNING = 16
FIRST_WAIT_SECONDS = 0.3
"""Long enough to see a command that fails at once."""
TAIL_BYTES, FOLLOWED_LINES, FOLLOW_SECONDS = 8000, 7, 0.5


class Job:
    def __init__(self, number: int, command: str, session: Session, folder: Path | None) -> None:
        self.number, self.session = number, session
        self.title = one_line(command, 100)
        self.folder = folder
        """Of a job that outlives the session."""
        self.state = "running"
        self.exit_code: int | None = None
        self.note, self.tail = "", b""
        self.is_awaited = self.is_followed = self.is_lost = False
        self.running, self.ended = trio.CancelScope(), trio.Event()
        self.unread = Capture(session.folder / "output")

    @property
    def row(self) -> tuple[str, str, str]:
        is_kept = self.folder and not self.ended.is_set()
        state = f"{self.state}, kept" if is_kept else self.state
        return str(self.number), state, self.title

    def add_output(self, chunk: bytes) -> None:
        self.unread.add(chunk)
        self.tail = (self.tail + chunk[-TAIL_BYTES:])[-TAIL_BYTES:]

    def last_lines(self, count: int) -> str:
        return "\n".join(readable(self.tail).rstrip("\n").split("\n")[-count:])

    async def wait(self, seconds: float) -> None:
        self.is_awaited = True
        try:
            with trio.move_on_after(seconds):
                await self.ended.wait()
        finally:
            self.is_awaited = False

    async def stop(self) -> None:
        if self.folder and not self.ended.is_set():
            (self.folder / "stop").touch()
        else:
            self.running.cancel()
        await self.ended.wait()

    def read(self) -> ToolResult:
        capture, self.unread = self.unread, Capture(self.session.folder / "output")
        note, self.note = self.note, ""
        parts = [f"Job {self.number}: {self.state}.", capture.text().rstrip("\n"), note]
        details = {"job": self.number, "exit_code": self.exit_code, "lines": capture.lines}
        return ToolResult("\n".join(filter(None, parts)), bool(self.exit_code), details=details)


class JobTable:
    """The jobs of every open session."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._jobs: dict[str, dict[int, Job]] = {}
        self._revision = 0
        bus.on_close(self._close)

    async def adopt(self, session: Session) -> None:
        """Find again the jobs that were kept running when this session last closed."""
        jobs = self._jobs.setdefault(session.id, {})
        for folder in kept_jobs.folders_of(session):
            number = int(folder.name)
            job = jobs[number] = Job(number, kept_jobs.read_job(folder).command, session, folder)
            is_running = kept_jobs.is_running(folder)
            self._bus.spawn(partial(self._monitor_kept, job, folder, wakes=is_running))
        self._publish_status(session.id)

    async def start(self, request: Bash) -> ToolResult:
        session = request.call.session
        jobs = self._jobs.setdefault(session.id, {})
        if len(self._running(session.id)) >= MAX_RUNNING:
            raise UserError(f"Nothing ran: {MAX_RUNNING} jobs are running. Stop one with `jobs`.")
        number = max(jobs, default=0) + 1
        if request.keep:
            job = Job(number, request.command, session, folder := kept_jobs.launch(request, number))
            self._bus.spawn(partial(self._monitor_kept, job, folder, wakes=True))
        else:
            process = await start(self._bus, request, segments_of(request)[0])
            job = Job(number, request.command, session, None)
            self._bus.spawn(partial(self._monitor, job, request, process))
        jobs[number] = job
        self._publish_status(session.id)
        request.call.keep_partial(f"It goes on as job {job.number}.")
        await job.wait(FIRST_WAIT_SECONDS)
        if not job.ended.is_set():
            job.note = "Read or stop it with the `jobs` tool."
            if session.attended:
                job.note += " You are told when it ends, so you need not wait."
        return job.read()

    async def manage(self, request: Jobs) -> ToolResult:
        jobs = self._jobs.get(request.call.session.id, {})
        listing = "\n".join("  ".join(job.row) for job in jobs.values()) or "There are no jobs."
        if request.action == "list":
            return ToolResult(listing)
        if not (job := jobs.get(request.id or 0)):
            raise UserError(f"Give the id of a job to {request.action}.\n{listing}")
        if request.action == "stop":
            await job.stop()
        await job.wait(request.wait_ms / 1000)
        return job.read()

    async def command(self, request: views.RunSlashCommand) -> Response:
        session_id, words = request.session.id, request.arguments.lower().split()
        if words:
            return await self._run_action(session_id, words[0] if words[1:] else "open", words[-1])
        if not (jobs := self._jobs.get(session_id)):
            return Response("There are no jobs in this conversation.")
        rows = (job.row for job in reversed(jobs.values()))
        items = tuple(views.Item(number, text, state, number) for number, state, text in rows)
        meta = "/jobs follow N, /jobs stop N"
        view = View(self._bus.name, "list", views.Items(items, "open"), "Jobs", meta, "panel")
        return Response(view=view)

    async def act(self, act: views.Act) -> Response:
        number = act.key or act.view_id.partition("-")[2]
        return await self._run_action(act.session.id, act.action, number)

    async def warn(self, request: WarnOfClosing) -> str:
        ending = [job.title for job in self._running(request.session.id) if not job.folder]
        if not ending:
            return ""
        return f"{counted(len(ending), 'job')} would be stopped: {'; '.join(ending)}"

    async def forget(self, event: SessionClosed) -> None:
        await _release(list(self._jobs.pop(event.session_id, {}).values()))

    async def _close(self) -> None:
        await _release([job for jobs in self._jobs.values() for job in jobs.values()])

    def _running(self, session_id: str) -> list[Job]:
        return [job for job in self._jobs.get(session_id, {}).values() if not job.ended.is_set()]

    async def _run_action(self, session_id: str, action: str, number: str) -> Response:
        jobs = {str(key): job for key, job in self._jobs.get(session_id, {}).items()}
        if not (job := jobs.get(number)) or action not in ("open", "follow", "stop"):
            raise UsageError("Use /jobs, or with a job's number: /jobs [follow | stop] N")
        if action == "stop":
            await job.stop()
            await self._wake(job, is_urgent=False)
            return Response(f"Job {number} {job.state}.")
        if action == "follow" and not job.ended.is_set():
            job.is_followed = not job.is_followed
            if not job.is_followed:
                return Response(f"Left job {number}.")
            self._bus.spawn(partial(self._follow, job))
            return Response(f"Following job {number}.\n{job.last_lines(FOLLOWED_LINES)}".strip())
        buttons = (Button("follow", "Follow", "f"), Button("stop", "Stop", "s"))
        output = views.Code(job.last_lines(200) or "(no output yet)")
        body = views.Box((output,) if job.ended.is_set() else (output, views.Buttons(buttons)))
        title = f"Job {number}: {job.title}"
        return Response(
            view=View(self._bus.name, f"job-{number}", body, title, job.row[1], "panel")
        )

    async def _follow(self, job: Job) -> None:
        name, shown = f"output-{job.number}", None
        while job.is_followed and not job.ended.is_set():
            if (text := job.last_lines(FOLLOWED_LINES)) != shown:
                shown, title = text, f"Job {job.number}: {job.title}"
                self._publish(
                    job.session.id, View(self._bus.name, name, views.Code(text), title, slot="dock")
                )
            await trio.sleep(FOLLOW_SECONDS)
        self._bus.publish(views.ViewCleared(job.session.id, self._bus.name, name))

    async def _monitor(self, job: Job, request: Bash, process: Process) -> None:
        try:
            job.exit_code, _ = await follow(process, job.add_output, job.running)
            job.note = await review(self._bus, request, process, job.exit_code, job.unread.text())
        finally:
            must_tell = self._end(job)
        if must_tell:
            await self._wake(job, is_urgent=True)

    async def _monitor_kept(self, job: Job, folder: Path, *, wakes: bool) -> None:
        try:
            with job.running:
                job.exit_code = await kept_jobs.follow_output(folder, job.add_output)
                job.is_lost = job.exit_code is None and not (folder / "stop").exists()
        finally:
            must_tell = self._end(job)
        if must_tell and not (folder / "told").exists():
            (folder / "told").touch()
            await self._wake(job, is_urgent=wakes)

    def _end(self, job: Job) -> bool:
        """Mark a job as ended, and return whether the model must be told."""
        job.state = "stopped" if job.exit_code is None else f"ended with exit code {job.exit_code}"
        if job.is_lost:
            job.state = "was killed before its end, as by a restart"
        job.ended.set()
        if job.session.id not in self._jobs:
            return False
        self._publish_status(job.session.id)
        return job.state != "stopped" and not job.is_awaited

    async def _wake(self, job: Job, *, is_urgent: bool) -> None:
        if job.state != "stopped":
            text = f"Job {job.number} {job.state}: {job.title}"
            self._bus.publish(
                Notice(job.session.id, text, "info" if job.exit_code == 0 else "warning")
            )
        if self._bus.serves(Wake):
            with contextlib.suppress(UserError):
                message = f"Job {job.number} {job.state}. Read its output with `jobs`."
                await self._bus.request(Wake(job.session.id, message, is_urgent))

    def _publish_status(self, session_id: str) -> None:
        rows = tuple(job.row for job in self._jobs[session_id].values())[-2 * MAX_RUNNING :]
        table = views.Table(("Job", "State", "Command"), rows, tuple(r[0] for r in rows), "open")
        self._publish(session_id, View(self._bus.name, "jobs", table, "Jobs", slot="dashboard"))
        if running := self._running(session_id):
            count = views.Label(f"{counted(len(running), 'job')} running (/jobs)", tone="info")
            self._publish(session_id, View(self._bus.name, "count", count, slot="status"))
        else:
            self._bus.publish(views.ViewCleared(session_id, self._bus.name, "count"))

    def _publish(self, session_id: str, view: View) -> None:
        self._revision += 1
        self._bus.publish(views.ViewShown(session_id, replace(view, revision=self._revision)))


async def _release(jobs: list[Job]) -> None:
    """Stop the jobs. Those that are kept run on, and we only stop reading their output."""
    for job in jobs:
        job.running.cancel()
    for job in jobs:
        await job.ended.wait()


async def run_bash(bus: Bus, request: Bash) -> ToolResult:
    if request.call.session.origin == bus.name:
        return await kept_jobs.run_and_log(bus, request)
    if request.is_job:
        return await bus.instance(JobTable).start(request)
    return await run_in_foreground(bus, request)
