"""The `browser` tool: what the agent may do to a page, and what it is shown."""
