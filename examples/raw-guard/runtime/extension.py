from clio_coder.sdk import Context, Extension, ProtectPath, ToolCall

extension = Extension()


@extension.before_tool
def protect_raw(call: ToolCall, ctx: Context) -> ProtectPath:
    # No guard can tell from a command's text what it will write, so the sandbox is told instead.
    return ProtectPath("raw", "raw/ is the instrument's output. Write to derived/.")
