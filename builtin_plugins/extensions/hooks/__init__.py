"""Hooks from files and from extensions, and running them at each gate."""
