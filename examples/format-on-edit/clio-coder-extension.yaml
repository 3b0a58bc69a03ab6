id: format-on-edit
version: 0.1.0
description: Formats each Python file with ruff once the agent has changed it.
runtime:
  api: 2
  entrypoint: runtime/extension.py
  hooks:
    - on: after_tool
      tools: [write, edit]
      timeoutMs: 15000
  access: [tool-args]
  ui: [status]
  permissions:
    exec: true
    fs: {read: [workspace], write: [workspace]}
