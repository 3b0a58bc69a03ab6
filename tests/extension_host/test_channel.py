import trio

from clio_coder.extension_host.channel import Channel


class Silent:
    """A process that takes everything and never answers."""

    def __init__(self):
        self.asked = trio.Event()

    async def send(self, data):
        self.asked.set()

    async def receive(self):
        await trio.sleep_forever()

    receive_errors = receive

    async def stop(self):
        return 1


async def test_a_call_and_its_channel_can_be_cancelled_together():
    # trio picks who wakes first, so one round would not show every order.
    for _ in range(200):
        channel = Channel(process := Silent(), len)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(channel.run)
            nursery.start_soon(channel.call, "dispose", "", "exit", {}, 60, None)
            await process.asked.wait()
            nursery.cancel_scope.cancel()
        assert channel.ended.is_set()
