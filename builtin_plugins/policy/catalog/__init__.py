"""The built-in rules about commands: the harmless, the dangerous and the unsandboxed."""
