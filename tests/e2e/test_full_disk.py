"""A full disk stops the work with one clear message, loses nothing, and freeing it is enough."""

import json
import os
import re

import pytest

from harness import call, say
from harness.disks import small_disk
from harness.trees import account

FULL = "No space left on device"


def test_a_session_runs_no_call_that_it_cannot_record_and_resumes_whole(clio, model):
    with small_disk(clio, clio.state) as disk:

        def fill_then_call(_):
            disk.fill()
            return call("bash", command=f"touch unrecorded # {'x' * 10_000}")

        model.script(say("Plums."), fill_then_call, say("Back."))
        clio("run", "Name a fruit.")
        failed = clio("run", "--continue", "Go on.", code=1)
        assert re.search(f"{FULL}: .*journal.jsonl. Free some space", failed.stderr)
        assert FULL in clio("run", "Another conversation.", code=1).stderr
        disk.free()

        resumed = clio("run", "--continue", "Where were we?")
        (journal,) = disk.seen.glob("sessions/*/journal.jsonl")
        assert all(json.loads(line) for line in journal.read_text().splitlines())
    assert (resumed.stdout, "damaged" in resumed.stderr) == ("Back.\n", False)
    assert all(words in model.requests[-1].text for words in ("Plums.", "Go on."))
    assert not (clio.workspace / "unrecorded").exists()


@pytest.mark.parametrize("change", ["none", "small", "large"])
def test_a_delete_whose_snapshot_does_not_fit_does_not_run(clio, model, change):
    """With no reserve, the commit, a loose object and a pack each meet the disk's end."""
    safety = {"judge": {"enabled": False}, "snapshotLimits": {"reserveMb": 0}}
    clio.set(safety=safety | {"snapshotDir": str(clio.home / "snapshots")})
    data = clio.write("data", "precious")
    with small_disk(clio, clio.home / "snapshots") as disk:

        def fill_then_delete(_):
            size = {"none": 0, "small": 4000, "large": 1 << 19}[change]
            # In this order, or a walk in the background could store the file while there is room.
            disk.fill(but=-(-(size + 500) // 4096) * 4096 if size else 0)
            if size:
                clio.write("new", os.urandom(size))
            return call("bash", command="rm data")

        def free_then_delete(_):
            assert data.exists()
            disk.free()
            return call("bash", command="rm data")

        model.script(call("bash", command="rm -f missing"), fill_then_delete, free_then_delete)
        model.script(say("Done."))
        clio("run", "Tidy up.", code=None)
        assert "Free some space" in model.results[1]
        assert "damaged" not in model.results[1]
        assert not data.exists()
        clio("rewind", "restore", 2, "--yes")
        (store,) = disk.seen.glob("clio-snapshots/stores/*/git")
        assert not [*store.rglob("tmp_*"), *store.rglob(".clio-*"), *store.rglob("*.lock")]
    assert data.read_text() == "precious"


def test_a_restore_that_does_not_fit_tears_no_file_and_can_be_finished(clio, model):
    clio.write(".gitignore", ".filler\n")
    clio.write("a", os.urandom(50_000))
    clio.write("b", os.urandom(500_000))
    with small_disk(clio, clio.workspace) as disk:
        before = account(disk.seen)
        model.script(call("bash", command="rm a; echo newer > b"), say("Done."))
        clio("run", "Tidy up.")
        disk.fill(but=1 << 17)
        failed = clio("rewind", "restore", 1, "--yes", code=1).stderr
        assert f"Could not restore {clio.workspace / 'b'}: {FULL}." in failed
        disk.free()
        assert account(disk.seen) == before | {b"b": (before[b"b"][0], b"newer\n")}
        clio(*re.search("To finish it: clio-coder (.*)", failed)[1].split(), "--yes")
        assert account(disk.seen) == before


def test_settings_that_do_not_fit_stay_as_they_were(clio, model):
    arguments = ("configure", "--id", "more", "--runtime", "openai-compat", "--url", model.url)
    with small_disk(clio, clio.config) as disk:
        before = (disk.seen / "settings.yaml").read_bytes()
        disk.fill()
        failed = clio(*arguments, "--model", "scripted", code=1).stderr
        assert f"{FULL}: {clio.config / 'settings.yaml'}. Free some space" in failed
        assert (disk.seen / "settings.yaml").read_bytes() == before
        assert not list(disk.seen.glob(".clio-*"))
        disk.free()
        clio(*arguments, "--model", "scripted")
        assert "more" in (disk.seen / "settings.yaml").read_text()


def test_a_command_is_stopped_before_the_disk_is_full_and_a_rewind_frees_it(clio, model):
    clio.set(safety={"snapshotLimits": {"reserveMb": 1}})
    with small_disk(clio, clio.home) as disk:
        flood = "while head -c 50000 /dev/zero >> flood; do sleep 0.01; done"
        model.script(call("bash", command=flood), say("Oh."))
        clio("run", "Write.")
        assert "is nearly full" in model.results[0]
        assert "No space" not in model.results[0]
        disk.fill()
        assert "Deleted for good" in clio("rewind", "restore", 1, "--yes").stdout
        assert not (disk.seen / "project/flood").exists()
