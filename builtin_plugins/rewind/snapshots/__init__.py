"""Whole states of a workspace, kept in a private git store."""
