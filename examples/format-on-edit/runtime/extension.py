import subprocess

from clio_coder.sdk import (
    AnnotateToolResult,
    Context,
    Display,
    Extension,
    HookResult,
    Status,
    ToolCall,
)

extension = Extension()


@extension.after_tool
def format_file(call: ToolCall, ctx: Context) -> HookResult | None:
    name = call.target and call.target.workspace_path
    if call.outcome != "ok" or not name or not name.endswith((".py", ".pyi")):
        return None
    path = ctx.workspace / name
    before = path.read_bytes()
    command = ["ruff", "format", "--no-cache", "--force-exclude", "--", name]
    try:
        subprocess.run(command, cwd=ctx.workspace, capture_output=True, text=True, check=True)
    except FileNotFoundError:
        return report("not installed")
    except subprocess.CalledProcessError as error:
        return report(f"failed on {path.name}", AnnotateToolResult(error.stderr[:1000], "warn"))
    if path.read_bytes() == before:
        return report(f"{path.name} unchanged")
    # The model's next edit must quote the file as it now is.
    note = AnnotateToolResult(f"ruff reformatted {name}. Read it before you edit it again.")
    return report(f"formatted {path.name}", note)


def report(status: str, *notes: AnnotateToolResult) -> HookResult:
    return HookResult(notes, Display(status=Status(f"ruff: {status}")))
