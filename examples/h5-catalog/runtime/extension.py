import json
from typing import Any
from urllib.parse import quote
from urllib.request import Request, urlopen

import h5py

from clio_coder.sdk import Context, Extension, ToolOutput

extension = Extension()


@extension.tool("describe")
def describe(arguments: dict[str, Any], ctx: Context) -> ToolOutput:
    name = arguments["file"]
    datasets = {}

    def note(path: str, node: h5py.HLObject) -> None:
        if isinstance(node, h5py.Dataset):
            datasets[path] = {"shape": node.shape, "dtype": str(node.dtype)}

    try:
        with h5py.File(ctx.workspace / name) as file:
            file.visititems(note)
            sample = file.attrs.get("sample")
        record = None if sample is None else look_up(sample, ctx)
    except (OSError, ValueError) as error:
        return ToolOutput(f"Can't describe {name}: {error}", is_error=True)
    return ToolOutput(f"The contents of {name}:", data={"datasets": datasets, "sample": record})


def look_up(sample: object, ctx: Context) -> Any:
    key = quote(sample if isinstance(sample, bytes) else str(sample), safe="")
    request = Request(f"{ctx.options['samples']}/{key}")
    request.add_unredirected_header("Authorization", f"Bearer {ctx.options['token']}")
    with urlopen(request, timeout=10) as response:
        return json.load(response)
