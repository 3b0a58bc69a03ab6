"""Reads shell text into the steps that it would run."""
