"""Lets git work in the sandbox without becoming a way out of it."""
