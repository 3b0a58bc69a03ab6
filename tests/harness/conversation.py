"""The conversation that every provider must take."""

from PIL import Image

from clio_coder.schemas.sessions import CloseSession, Notice
from harness.judging import allow
from harness.steps import Reply, call, say


async def hold_conversation(vendor, live, clio):
    """Calls, parallel calls, an image, a judge request, another model, a resume, a compaction."""

    async def turn(words, *steps):
        vendor.script(*steps, say("Done."))
        outcome = await live.ask(words)
        assert (vendor.refused, outcome.error, outcome.text) == ([], "", "Done."), (
            vendor.refused,
            outcome,
        )

    clio.write("a.txt", "Apples.")
    clio.write("text.png", "No picture.")
    Image.new("RGB", (900, 9500), "red").save(clio.workspace / "tall.png")
    reads = [("read", {"path": name}) for name in ("a.txt", "tall.png", "text.png")]
    await turn("Look.", call("ls"), Reply("Reading.", reads, thinking="Three files."))
    assert ("iVBOR" in vendor.requests[-1].text) == vendor.vendor.sees
    assert ("Three files." in vendor.requests[-1].text) == (vendor.vendor.reasoning != "none")

    await turn("Restart it.", call("bash", command="docker restart web", unsandboxed=True), allow())
    assert "stand-in docker ran" in vendor.requests[-1].text

    await live.command(f"/model it/{vendor.vendor.models[1]}")
    await turn("Again.", Reply("", reads[:1], thinking="One file."))
    await live.request(CloseSession(live.session.id))
    await live.open(resume=live.session.id)
    await turn("Resumed.", call("ls"))

    await live.command(f"/model it/{vendor.vendor.models[0]}")
    vendor.script(say("We read files."))
    await live.command("/compact")
    await turn("Go on.", call("ls"))
    assert "We read files." in vendor.requests[-1].text
    warnings = {notice.text for notice in live.seen(Notice) if "image" in notice.text}
    assert bool(warnings) != vendor.vendor.sees
