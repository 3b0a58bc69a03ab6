id: raw-guard
version: 0.1.0
description: Keeps tools, commands and scripts from changing raw/.
runtime:
  api: 2
  entrypoint: runtime/extension.py
  hooks:
    # With no `tools`, the hook precedes every call.
    - on: before_tool
      timeoutMs: 1000
