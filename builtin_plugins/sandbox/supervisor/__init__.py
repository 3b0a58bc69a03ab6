"""The supervisor, a process that starts programs for us and ends all that they leave behind.

It runs on a bare interpreter, inside the sandbox where there is one. So this package imports only
the standard library and itself, and no more of the former than it must: it starts often.
(`signal` and `socket` would load `enum`, so it takes the modules underneath them.)
"""

import struct

LENGTH = struct.Struct("!I")
"""Before each request, which is a marshalled tuple. An empty request means stop."""

REPLY = struct.Struct("!Bi?")
"""A kind, a number, and whether no program is left, so that another may be asked for."""

READY, STARTED, FAILED, STALE, EXITED, STOPPED = range(6)
