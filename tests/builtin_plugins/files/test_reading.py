import json
import os

from harness.documents import pdf_of


async def read(live, path, **more):
    return (await live.call("read", path=path, **more)).result


async def test_a_window_of_lines_is_the_same_however_the_file_was_saved(clio, live):
    for codec, ending in [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]:
        clio.write("a.txt", ending.join("éabc").encode(codec))
        assert (await read(live, "a.txt")).text == "é\na\nb\nc"
        assert (await read(live, "a.txt", tail=2, line_numbers=True)).text == "3\tb\n4\tc"
        window = await read(live, "a.txt", offset=2, limit=2)
        assert window.text == "a\nb\n[Lines 2-3. For more, use offset 4.]"
        assert "only 4 lines" in (await read(live, "a.txt", offset=9)).text


async def test_the_caps_hold_and_say_how_to_go_on(clio, live):
    clio.write("many.txt", "x\n" * 3000)
    clio.write("wide.txt", ("x" * 99 + "\n") * 1000)
    assert (await read(live, "many.txt")).text.endswith("use offset 2001.]")
    wide = (await read(live, "wide.txt")).text
    assert wide == ("x" * 99 + "\n") * 512 + "[Lines 1-512. For more, use offset 513.]"
    clio.set(safety={"limits": {"readBytesPerCall": 1024}})
    await live.open()
    clio.write("long.txt", "é" * 5000)
    assert (await read(live, "long.txt")).text.startswith("é" * 512 + "\n[Line 1 is cut")


async def test_both_ends_of_a_huge_file_can_be_read(clio, live):
    path = clio.write("huge.log", "start\n" * 2000)
    os.truncate(path, 8 << 30)
    with path.open("a") as file:
        file.write("\nend\n")
    assert (await read(live, "huge.log", limit=1)).text.startswith("start\n[")
    assert (await read(live, "huge.log", tail=1)).text == "end"


async def test_images_pdfs_notebooks_and_other_encodings_are_read(clio, live):
    picture = clio.write("plot.dat", b"\x89PNG\r\n\x1a\n\0\0")
    clio.write("paper.pdf", pdf_of("Aim", "Results"))
    output = {"data": {"text/plain": ["<Figure>"], "image/png": "AAAA"}}
    cells = [{"cell_type": "code", "source": ["a = 1\n", "a"], "outputs": [output]}]
    clio.write("n.ipynb", json.dumps({"cells": cells}))
    clio.write("old.txt", b"caf\xe9")

    (image,) = (await read(live, "plot.dat")).images
    assert (image.media_type, image.data) == ("image/png", picture.read_bytes())
    assert (await read(live, "paper.pdf")).text.endswith("Aim\n--- Page 2 of 2 ---\nResults")
    assert (await read(live, "n.ipynb")).text.count("a\n--- Output ---\n<Figure> [image/png")
    assert (await read(live, "old.txt")).text.startswith("caf\\xe9\n[Not UTF-8")


async def test_what_is_not_a_readable_file_is_refused_at_once(clio, live, workspace):
    clio.write("a.bin", b"\x7fELF\0")
    clio.write("bad.pdf", b"%PDF-1.4 torn")
    os.mkfifo(workspace / "pipe")
    (workspace / "loop").symlink_to("loop")
    causes = {"a.bin": "binary", "bad.pdf": "not a PDF", "pipe": "a pipe", "/dev/null": "device"}
    causes |= {".": "a folder", "gone": "does not exist", "loop": "loops", "a\0": "NUL"}
    for path, cause in causes.items():
        result = await read(live, path)
        assert (result.is_error, cause in result.text) == (True, True), result.text
    assert "a pipe" in (await live.call("write", path="pipe", content="x")).result.text
