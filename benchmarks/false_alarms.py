"""Counts the files in which redaction by shape would change something: false_alarms.py FOLDER..."""

import sys
from pathlib import Path

from clio_coder.builtin_plugins.sandbox.secrets.scan import secrets_by_shape

SOURCE = (
    ".py",
    ".js",
    ".ts",
    ".go",
    ".rs",
    ".c",
    ".h",
    ".md",
    ".sh",
    ".yaml",
    ".toml",
    ".R",
    ".jl",
)

files = lines = alarms = 0
for path in (p for folder in sys.argv[1:] for p in Path(folder).rglob("*") if p.suffix in SOURCE):
    if path.is_file() and path.stat().st_size < 1 << 20:
        text = path.read_text(errors="replace")
        files, lines = files + 1, lines + text.count("\n")
        if found := secrets_by_shape(text):
            alarms += 1
            print(path, ascii(sorted(found)[0][:60]))
print(f"{alarms:,} of {files:,} files, of {lines:,} lines in all")
