"""Finds secret files and values, and redacts them."""
