"""Keeps what libraries compile anew at each import: attrs' methods, and regular expressions.

The file lies beside our bytecode, so only someone who could change our code can change it. Like
bytecode it is specific to one Python, and is made again if it is missing or can't be read.
"""

import marshal
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.util import cache_from_source
from typing import Any

FILE = f"{cache_from_source(__file__)}.{sys.hexversion:x}"
MOST_BYTES = 4 << 20
"""A file that upgrades have grown past this can't be read, and so is made again."""
_IS_FUNCTION = 1  # inspect.CO_OPTIMIZED
_compile_code, _compile_pattern = compile, re.compile
_re_insides: Any = re
_SALT = re.compile(r"hash\(\(\n +-?\d+,")


class Precompiled:
    def __init__(self, file: str = FILE) -> None:
        self._file, self._has_news = file, False
        self._kept: dict[object, bytes] = {}
        with suppress(OSError, EOFError, ValueError, TypeError), open(file, "rb") as stream:
            self._kept = dict(marshal.loads(stream.read(MOST_BYTES)))

    def code(self, source: Any, filename: Any, *rest: Any, **options: Any) -> Any:
        """Stands in for the built-in `compile`."""
        if options or not str(filename).startswith("<attrs "):
            return _compile_code(source, filename, *rest, **options)
        # attrs salts each `__hash__` with a number that differs in every process. Any will do.
        arguments = (_SALT.sub("hash((\n0,", source), filename, *rest)
        return self._recall(arguments, lambda: _compile_code(*arguments))

    def pattern(self, pattern: Any, flags: int = 0) -> Any:
        """Stands in for `re.compile`."""
        # A function may build its pattern from the user's data, which must not be stored.
        is_constant = not sys._getframe(1).f_code.co_flags & _IS_FUNCTION
        if is_constant and type(pattern) in (str, bytes):
            # Whatever fails here, a bad pattern or a Python whose insides differ, `re` decides.
            with suppress(Exception):
                program = self._recall((pattern, int(flags)), lambda: _program(pattern, int(flags)))
                return _re_insides._compiler._sre.compile(pattern, *program)
        return _compile_pattern(pattern, flags)

    def save(self) -> None:
        if not self._has_news or sys.dont_write_bytecode:
            return
        draft = f"{self._file}.{os.getpid()}"
        try:
            with open(draft, "wb", opener=_open_for_owner) as stream:
                stream.write(marshal.dumps(self._kept.copy()))
            os.replace(draft, self._file)
        except OSError:
            with suppress(OSError):
                os.unlink(draft)

    def _recall(self, key: object, make: Callable[[], Any]) -> Any:
        if key not in self._kept:
            self._kept[key], self._has_news = marshal.dumps(make()), True
        return marshal.loads(self._kept[key])


def _open_for_owner(path: str, flags: int) -> int:
    """The file holds code, so a lax umask must not let others write it."""
    return os.open(path, flags, 0o644)


def _program(pattern: str | bytes, flags: int) -> tuple[object, ...]:
    """Return the arguments, after the pattern, from which `re` has its engine make a `Pattern`."""
    parsed = _re_insides._parser.parse(pattern, flags)
    code = [int(word) for word in _re_insides._compiler._code(parsed, flags)]
    state = parsed.state
    names = {number: name for name, number in state.groupdict.items()}
    by_number = tuple(map(names.get, range(state.groups)))
    return flags | state.flags, code, state.groups - 1, state.groupdict, by_number
