import re
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
import trio
import trio.testing
from msgspec.structs import replace

from clio_coder import kernel
from clio_coder.builtin_plugins import NAMES
from clio_coder.kernel import router
from clio_coder.kernel.bus import Bus
from clio_coder.kernel.digest import declaration_digest, tree_digest
from clio_coder.kernel.registry import Registry
from clio_coder.kernel.router import Router
from clio_coder.schemas.bus import Ask, Event, Fault, Gate, Grant, Message, Refuse, Request, Revise
from clio_coder.schemas.errors import UserError, WiringError
from clio_coder.schemas.hooks import hookimpl
from clio_coder.schemas.models import Delta
from clio_coder.schemas.plugins import Envelope, Manifest, Seal, TreeNode


class Ping(Request[str]):
    pass


class Call(Request[str]):
    directed = True


class Tick(Event):
    content = {"private": "diary"}
    number: int
    private: str | None = None


class Door(Gate):
    stages = ("lock", "clerk", "chief", "late", "clerk", "chief")
    deciders = ("clerk", "chief")
    content = {"private": "diary"}
    visitor: str = "someone"
    private: str | None = "words"


class Vault(Gate):
    stages = required = ("lock",)


class Plugin:
    def __init__(self, wire=None, **envelope):
        self.wire, self.envelope, self.woken = wire, Envelope(**envelope), 0

    @hookimpl
    def manifest(self):
        return Manifest("A plugin", self.envelope)

    @hookimpl
    def connect(self, bus):
        self.woken += 1
        if self.wire:
            self.wire(bus)


def handler(kind, reply, **envelope):
    def wire(bus):
        async def answer(_):
            return await reply() if callable(reply) else f"{reply} to {bus.sender}"

        bus.handle(kind, answer)

    return Plugin(wire, handles=(kind,), **envelope)


def listener(kind, heard, **envelope):
    async def keep(event):
        heard.append(event)

    return Plugin(lambda bus: bus.listen(kind, keep), **(envelope or {"listens": (kind,)}))


def guard(stage, verdict, seconds=5, **envelope):
    async def check(gate):
        return await verdict(gate) if callable(verdict) else verdict

    def wire(bus):
        bus.guard(Door, stage, check, seconds)

    return Plugin(wire, guards=((Door, stage),), **envelope)


@asynccontextmanager
async def among(me=None, **plugins):
    registry = Registry({"me": me or Plugin(sends=(Message,))} | plugins)
    async with trio.open_nursery() as nursery:
        yield Bus(Router(registry, nursery, {}, Bus).wake("me"))


async def knock(*guards):
    async with among(**{f"guard{n}": one for n, one in enumerate(guards)}) as bus:
        return await bus.check(Door())


def seal(payload=b"code", declaration=None):
    files = (TreeNode("file", "main.py", b"code"),)
    given = (TreeNode("file", "main.py", payload),)
    return Seal(declaration or {}, declaration_digest({}), given, tree_digest(files))


async def test_a_plugin_sleeps_until_its_first_message_and_learns_who_sent_it():
    echo = handler(Ping, "pong")
    async with among(echo=echo) as bus:
        assert echo.woken == 0
        assert [await bus.request(Ping()) for _ in "12"] == ["pong to me"] * 2
    assert echo.woken == 1


async def test_a_directed_request_goes_to_the_plugin_named():
    async with among(a=handler(Call, "a"), b=handler(Call, "b")) as bus:
        assert await bus.request(Call(), "b") == "b to me"
        assert await bus.poll(Call()) == ["a to me", "b to me"]
        with pytest.raises(WiringError):
            await bus.request(Call())


def test_a_missing_or_duplicate_handler_is_an_error_at_start():
    with pytest.raises(WiringError, match="a sends Ping, which no plugin handles"):
        Registry({"a": Plugin(sends=(Ping,))})
    with pytest.raises(WiringError, match="a and b both handle Ping"):
        Registry({"a": handler(Ping, ""), "b": handler(Ping, "")})


async def test_nothing_outside_the_envelope_is_possible():
    async with among(Plugin(), echo=handler(Ping, "pong")) as bus:
        for attempt in (bus.request(Ping()), bus.check(Door())):
            with pytest.raises(WiringError, match="me may not send"):
                await attempt
        for attempt in (
            lambda: bus.publish(Tick(1)),
            lambda: bus.handle(Ping, None),
            lambda: bus.listen(Tick, None),
            lambda: bus.guard(Door, "lock", None),
            lambda: bus.attach("new", Plugin(), seal()),
            lambda: bus.detach("echo"),
        ):
            with pytest.raises(WiringError):
                attempt()


async def explode(_):
    raise UserError("It broke.")


async def hang(_):
    await trio.sleep_forever()


async def test_a_handlers_error_reaches_the_sender_bare_even_from_a_nursery():
    async def fail_in_a_task():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(explode, None)

    async with among(echo=handler(Ping, fail_in_a_task)) as bus:
        with pytest.raises(UserError, match="It broke"):
            await bus.request(Ping())


async def test_a_failing_listener_is_reported_and_stops_nobody():
    heard, faults = [], []
    broken = Plugin(lambda bus: bus.listen(Tick, explode), listens=(Tick,))
    async with among(broken=broken, fine=listener(Tick, heard), log=listener(Fault, faults)) as bus:
        for number in range(3):
            bus.publish(Tick(number))
    assert [tick.number for tick in heard] == [0, 1, 2]
    assert faults == [Fault("broken", "It broke.")] * 3


async def test_a_lagging_listener_gets_deltas_merged_and_its_losses_stated(monkeypatch):
    monkeypatch.setattr(router, "CAPACITY", 3)
    deltas, ticks, faults = [], [], []
    listeners = {"d": listener(Delta, deltas), "t": listener(Tick, ticks)}
    async with among(**listeners, log=listener(Fault, faults)) as bus:
        for number in range(5):
            bus.publish(Delta("session", "text", 0, str(number)))
            bus.publish(Tick(number))
    assert [delta.text for delta in deltas] == ["01234"]
    assert [tick.number for tick in ticks] == [2, 3, 4]
    assert faults == [Fault("t", "It fell behind and missed 2 events.")]


async def test_overhearing_wakes_nobody_and_unseen_content_is_removed():
    heard = []
    asleep = listener(Tick, heard, listens_if_loaded=(Tick,))
    blind = listener(Tick, heard, listens=(Tick,), sees=frozenset())
    async with among(asleep=asleep, blind=blind) as bus:
        bus.publish(Tick(1, "dear diary"))
    assert (asleep.woken, heard) == (0, [Tick(1, None)])


@pytest.mark.parametrize("verdict", [explode, hang, "yes", True, Grant()])
async def test_a_guard_that_fails_in_any_way_refuses(verdict, autojump_clock):
    assert (await knock(guard("lock", verdict))).refusal.rule == "guard-failed"


async def test_a_required_stage_with_no_guard_refuses_and_so_does_one_that_cannot_start():
    async with among(lazy=Plugin(guards=((Door, "lock"),))) as bus:
        assert "no plugin provides it" in (await bus.check(Vault())).refusal.reason
        assert "connects none" in (await bus.check(Door())).refusal.reason


async def test_a_refusal_is_final():
    refusal = Refuse("no", "Never.")
    assert (await knock(guard("lock", refusal), guard("chief", Grant()))).refusal == refusal


@pytest.mark.parametrize("asked_in", ["lock", "late"])
@pytest.mark.parametrize(
    ("asked_of", "granted_by", "passes"),
    [
        ("clerk", "clerk", True),
        ("clerk", "chief", True),
        ("chief", "chief", True),
        ("chief", "clerk", False),
        ("nobody", "chief", False),
    ],
)
async def test_an_ask_needs_a_grant_from_high_enough(asked_in, asked_of, granted_by, passes):
    outcome = await knock(guard(asked_in, Ask("r", "Why.", asked_of)), guard(granted_by, Grant()))
    assert outcome.refusal == (None if passes else Refuse("r", "Why. Nobody approved it.", False))


async def test_a_decider_is_left_asleep_when_nothing_is_asked():
    clerk = guard("clerk", Grant())
    assert (await knock(clerk)).refusal is None
    assert clerk.woken == 0


async def test_a_revision_can_neither_drop_an_ask_nor_blank_what_it_did_not_see():
    async def revise(gate):
        assert gate.private is None
        return Revise(replace(gate, visitor="another", asks=()))

    blind = guard("lock", revise, sees=frozenset())
    outcome = await knock(guard("lock", Ask("r", "", "chief")), blind)
    assert (outcome.gate.visitor, outcome.gate.private) == ("another", "words")
    assert outcome.refusal.rule == "r"


def host():
    return Plugin(sends=(Call,), hosts=Envelope(handles=(Call,), sees=frozenset({"diary"})))


def guest(reply):
    return handler(Call, reply, sees=frozenset())


async def test_a_swapped_plugin_finishes_its_calls_in_flight(nursery):
    release, replies = trio.Event(), []

    async def slow():
        await release.wait()
        return "old"

    async with among(host()) as bus:

        async def ask():
            replies.append(await bus.request(Call(), "guest"))

        bus.attach("guest", guest(slow), seal())
        nursery.start_soon(ask)
        await trio.testing.wait_all_tasks_blocked()
        bus.attach("guest", guest("new"), seal())
        await ask()
        release.set()
        await trio.testing.wait_all_tasks_blocked()
        bus.detach("guest")
        assert not bus.serves(Call)
    assert replies == ["new to me", "old"]


async def test_a_plugin_attaches_only_as_approved_and_within_its_hosts_bounds():
    async with among(host(), other=Plugin()) as bus:
        with pytest.raises(UserError, match="its files changed"):
            bus.attach("guest", guest(""), seal(b"other code"))
        with pytest.raises(UserError, match="what it asks for changed"):
            bus.attach("guest", guest(""), seal(declaration={"net": True}))
        with pytest.raises(WiringError, match="Tick, Door, all content"):
            bus.attach("guest", Plugin(sends=(Tick,), guards=((Door, "lock"),)), seal())
        with pytest.raises(WiringError, match="may not replace other"):
            bus.attach("other", guest(""), seal())
        assert "guest" not in bus.manifests


def test_the_digest_of_a_declaration_is_the_compatible_one_in_any_order():
    declaration = {name: [] for name in ("workspaces", "watch", "ui", "tools", "hooks", "events")}
    permissions = {"net": False, "fs": {"write": [], "read": []}, "exec": False}
    declaration |= {"commands": ["hi"], "access": [], "permissions": permissions}
    assert declaration_digest(declaration).startswith("40f1a806c71a71b6d842862eb881512849705bbf")
    assert declaration_digest({"a": [2, "é"]}) == declaration_digest({"a": ["é", 2]})


def test_the_kernel_is_small_and_names_no_feature():
    source = "".join(path.read_text() for path in Path(kernel.__file__).parent.glob("*.py"))
    assert source.count("\n") < 1000
    # These are ordinary words too.
    features = set(NAMES) - {"files", "settings", "terminal", "app"}
    assert not features & set(re.findall(r"\w+", source))
