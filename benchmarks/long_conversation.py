"""How long a stored conversation takes to open in the app, by its number of calls.

Usage: python benchmarks/long_conversation.py
"""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from harness import Clio, ScriptedModel
from harness.app import App, Window, launched_chromium, store_long_conversation

CALLS = (500, 5000)
RUNS = 3
OUTPUT = "probe A reads 293.1 kelvin, within limits\n" * 50
IS_DRAWN = """() => document.querySelector(".items-log")?.lastChild?.textContent.includes("All are")
  && new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve, 0, true)))"""


def seconds_to_open(chromium, calls: int) -> float:
    """From the click in the list until the last answer is drawn, in an app that is new to it."""
    with tempfile.TemporaryDirectory() as root, ScriptedModel() as model:
        user = Clio(Path(root).resolve(), model)
        store_long_conversation(user, calls, OUTPUT)
        app = App(user)
        try:
            window = Window(chromium, app.address)
            window.composer.wait_for()
            began = time.perf_counter()
            window.go("Measure every probe")
            window.page.wait_for_function(IS_DRAWN)
            seconds = time.perf_counter() - began
            window.close()
            return seconds
        finally:
            app.stop()


def main() -> None:
    with launched_chromium() as chromium:
        for calls in CALLS:
            median = statistics.median(seconds_to_open(chromium, calls) for _ in range(RUNS))
            print(f"{calls:,} calls: median of {RUNS}, {median:.2f} s")
    print(f"load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")


if __name__ == "__main__":
    main()
