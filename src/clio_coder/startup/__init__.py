"""Loads our libraries quickly, for that is most of a start. Nothing here changes what they do."""

import builtins
import re
from collections.abc import Iterator
from contextlib import contextmanager

from clio_coder.startup.postponed import postponing
from clio_coder.startup.precompiled import Precompiled

SELDOM_USED = ("hmac", "idna", "locale", "shutil", "ssl", "tempfile", "tokenize")
"""Modules that come with trio, although nothing uses them until much later, if ever."""


@contextmanager
def quick_imports() -> Iterator[None]:
    """Import trio, and spare the imports inside this block what an earlier start compiled."""
    precompiled = Precompiled()
    try:
        with _replaced(re, "compile", precompiled.pattern):
            with postponing(SELDOM_USED), _replaced(builtins, "compile", precompiled.code):
                _import_trio()
            yield
    finally:
        precompiled.save()


def _import_trio() -> None:
    import ctypes.util

    # trio would run `ldconfig`, only to find the function that names its threads for `top`.
    with _replaced(ctypes.util, "find_library", lambda name: None):
        import trio  # noqa: F401


@contextmanager
def _replaced(module: object, name: str, value: object) -> Iterator[None]:
    original = getattr(module, name)
    setattr(module, name, value)
    try:
        yield
    finally:
        setattr(module, name, original)
