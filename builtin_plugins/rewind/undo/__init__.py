"""The undo log, which saves each file just before the agent changes it."""
