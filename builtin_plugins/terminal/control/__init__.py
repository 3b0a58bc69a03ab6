"""What connects the screen to the bus: keys, commands and the session's events."""
