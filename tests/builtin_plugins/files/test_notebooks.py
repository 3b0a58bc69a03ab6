import base64
import io
import json

import nbformat
import pytest
from nbformat import v4
from PIL import Image

from clio_coder.builtin_plugins.common.console import response_text
from harness import call, say


@pytest.fixture
def book(clio):
    Image.effect_noise((40, 40), 50).save(png := io.BytesIO(), "png")
    plot = v4.new_output("display_data", {"image/png": base64.b64encode(png.getvalue()).decode()})
    cells = [v4.new_markdown_cell("# Title"), v4.new_code_cell("x = 1\nplot(x)", outputs=[plot])]
    return clio.write("a.ipynb", nbformat.writes(v4.new_notebook(cells=cells)) + "\n")


def sources(path):
    nbformat.validate(notebook := nbformat.read(path, 4))
    return [cell.source for cell in notebook.cells]


async def test_read_gives_cells_and_their_pictures(live, book):
    result = (await live.call("read", path="a.ipynb")).result
    assert "--- Cell 2 (code) ---\nx = 1\nplot(x)" in result.text
    assert len(result.images) == 1


async def test_an_edit_quotes_what_read_showed_and_leaves_a_valid_notebook(live, book):
    edit = {"oldText": "x = 1\nplot(x)", "newText": 'x = "é\\n"\nplot(x)'}
    result = (await live.call("edit", path="a.ipynb", edits=[edit])).result
    assert sources(book) == ["# Title", edit["newText"]]
    assert '+x = "é' in result.details["diff"]
    assert "iVBOR" not in result.details["diff"]


async def test_cells_are_added_replaced_and_deleted(live, book):
    await live.call("notebook", path="a.ipynb", action="add", cell=0, source="import os")
    await live.call("notebook", path="a.ipynb", cell=2, source="pass", cell_type="code")
    await live.call("notebook", path="a.ipynb", action="delete", cell=3)
    assert sources(book) == ["import os", "pass"]
    await live.call("notebook", path="new/b.ipynb", action="add", source="1")
    assert sources(book.parent / "new/b.ipynb") == ["1"]


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("write", {"content": "{ not json"}),
        ("notebook", {"cell": 9, "source": "x"}),
        ("notebook", {"cell": 2}),
        ("edit", {"edits": [{"oldText": '"nbformat": 4', "newText": '"nbformat: 4'}]}),
    ],
)
async def test_a_change_that_would_break_it_is_refused(live, book, tool, arguments):
    before = book.read_bytes()
    await live.call("read", path="a.ipynb")
    assert (await live.call(tool, path="a.ipynb", **arguments)).result.is_error
    assert book.read_bytes() == before


async def test_other_cells_stay_as_they_were(live, book):
    before = json.loads(book.read_text())
    await live.call("edit", path="a.ipynb", edits=[{"oldText": "Title", "newText": "Name"}])
    assert json.loads(book.read_text())["cells"][1] == before["cells"][1]


async def test_the_sessions_diff_shows_cells(live, model, book):
    model.script(call("notebook", path="a.ipynb", action="delete", cell=2), say("Done."))
    await live.ask("Drop the plot")
    text = response_text(await live.command("/diff"))
    assert ("-plot(x)" in text, "iVBOR" in text) == (True, False)


async def test_nan_in_an_output_changes_nothing_and_outputs_cannot_be_edited(live, clio):
    output = v4.new_output(
        "display_data", {"application/json": {"a": float("nan")}, "text/plain": "0.71"}
    )
    cells = [v4.new_code_cell("import os"), v4.new_code_cell("fit()", outputs=[output])]
    book = clio.write("a.ipynb", nbformat.writes(v4.new_notebook(cells=cells)))
    await live.call(
        "edit", path="a.ipynb", edits=[{"oldText": "import os\n", "newText": 'x = "a"\n'}]
    )
    await live.call("edit", path="a.ipynb", edits=[{"oldText": "0.71", "newText": "0.99"}])
    assert (sources(book), "0.71" in book.read_text()) == (['x = "a"', "fit()"], True)
