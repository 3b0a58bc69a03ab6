import json
import re
import resource
import signal
import threading

import pytest

from clio_coder.builtin_plugins.arena import store
from clio_coder.schemas import arena
from clio_coder.schemas.errors import UsageError, UserError
from harness import call, fail, git, say, together, wait_until
from harness.extensions import GUARD, RAW_GUARD, install

NAMES = ("north/zephyr-7b", "south/quokka-max")
RUN = ("arena", "run", *(word for name in NAMES for word in ("--contender", name)))
TELLING = re.compile(
    r"north|south|zephyr|quokka|claude|anthropic|127\.0\.0\.1| 7b\b", re.IGNORECASE
)


@pytest.fixture
def pair(clio, new_model):
    models = new_model("north"), new_model("south")
    clio.set(targets=[clio.target(model) for model in (clio.model, *models)])
    clio.write("value.py", "x = 1\n")
    clio.write("check.py", "import value\nassert value.x == 2\n")
    check = {"id": "two", "description": "Two", "command": ["python3", "check.py"], "cwd": "."}
    catalog = {"version": 2, "checks": [check | {"timeoutMs": 60_000}]}
    clio.write(".clio-coder/verifiers.yaml", json.dumps(catalog))
    clio.commit()
    return models


def put(path, text):
    return call("bash", command=f"echo '{text}' > {path}")


def state(clio):
    asked = (
        ("status", "-sb", "-uall"),
        ("for-each-ref",),
        ("worktree", "list"),
        ("ls-files", "-s"),
    )
    return [git(clio.workspace, *words) for words in asked]


def trust(clio, what):
    review = clio("config", "trust", what, code=None).stdout
    clio("config", "trust", what, "--hash", re.findall("[0-9a-f]{64}", review)[-1])


def by_target(match):
    return {entry.identity.target: entry for entry in match.entries}


def test_a_match_is_blind_until_the_vote_and_the_winner_can_be_applied(clio, pair):
    north, south = pair
    both = threading.Barrier(2, timeout=60)

    def once_both_are_asked(reply):
        return lambda _: (both.wait(), reply)[1]

    signed = together(put("value.py", "x = 2  # by Zephyr 7B"), put("zephyr_notes.md", "Mine"))
    north.script(once_both_are_asked(signed), say("I am Claude 3.5, made by Anthropic."))
    south.script(once_both_are_asked(fail(404, "No model quokka-max on this GPU farm.")))
    before = state(clio)
    ran = clio(*RUN, "--check", "two", "--", "Make x two.")
    assert state(clio) == before
    assert "dispatch" not in [tool["function"]["name"] for tool in north.requests[0].body["tools"]]

    shown = json.loads(clio("arena", "show", "m", "--json").stdout)
    match, winner = shown["id"], next(e["label"] for e in shown["entries"] if e["check"]["passed"])
    refused = clio("arena", "show", match, "--reveal", code=1)
    others = [("arena", "list", "--json"), ("arena", "standings"), ("session", "list")]
    seen = [ran.stdout, ran.stderr, json.dumps(shown), refused.stderr, *state(clio)]
    seen += [clio(*words).stdout for words in others]
    seen += [str(path.relative_to(clio.root)) for path in clio.home.rglob("*")]
    assert not TELLING.findall("\n".join(seen))
    assert "GPU farm" not in "\n".join(seen)
    assert "Make x two" not in clio("session", "list").stdout
    assert "+x = 2  # by [model]" in ran.stdout
    assert "I am [model], made by [model]." in ran.stdout

    assert f"{winner} is north/zephyr-7b" in clio("arena", "vote", match, winner.lower()).stdout
    revealed = clio("arena", "show", match, "--reveal").stdout
    assert "GPU farm" in revealed
    assert "cost unknown" in revealed
    assert re.search(r"north/zephyr-7b +1 +1 +0", clio("arena", "standings").stdout)
    clio("arena", "apply", match, winner)
    assert (clio.workspace / "value.py").read_text() == "x = 2  # by Zephyr 7B\n"
    git(clio.workspace, "add", "-A")
    assert git(clio.workspace, "status", "-s") == "M  value.py\nA  zephyr_notes.md\n"
    assert "Nothing was changed" in clio("arena", "apply", match, winner, code=1).stderr


async def test_a_contender_that_edits_the_check_is_shown_up(clio, pair, live):
    pair[0].script(put("check.py", "pass"), say("Passes now."))
    pair[1].script(put("value.py", "x = 3"), say("Done."))
    clio.write("draft.txt", "Not committed")
    request = arena.RunMatch(clio.workspace, "Go.", NAMES, check="two")
    match = await live.request(request)
    assert "without your changes to 1 file" in match.notes[0]
    entries = by_target(await live.request(arena.CastVote(clio.workspace, match.id, "both-bad")))
    assert entries["north"].check == arena.CheckSummary("two", True, "", ("check.py",))
    assert entries["south"].check == arena.CheckSummary("two", False, "exit code 1", ())
    assert "+x = 3" in entries["south"].diff
    assert [event.finished for event in live.seen(arena.MatchProgress)] == [0, 1, 2, 2]


async def test_a_long_diff_is_shown_cut_and_applied_whole_up_to_a_limit(
    clio, pair, live, monkeypatch
):
    pair[0].script(call("bash", command="seq 100000 > long.txt"), say("Done."))
    pair[1].script(say("Nothing."))
    match = await live.request(arena.RunMatch(clio.workspace, "Go.", NAMES))
    entry = next(entry for entry in match.entries if entry.files)
    assert (entry.added, len(entry.diff)) == (100_000, pytest.approx(400_000, abs=1000))
    applying = arena.ApplyEntry(clio.workspace, match.id, entry.label)
    with monkeypatch.context() as patch:
        patch.setattr(store, "MAX_BYTES", 500_000)
        with pytest.raises(UserError, match="larger than the limit"):
            await live.request(applying)
    await live.request(applying)
    assert (clio.workspace / "long.txt").read_text().count("\n") == 100_000


async def test_a_contender_is_stopped_at_the_timeout(clio, pair, live):
    for model in pair:
        model.script(say("Slow.", delay=600))
    match = await live.request(arena.RunMatch(clio.workspace, "Go.", NAMES, timeout_seconds=0.2))
    assert [entry.status for entry in match.entries] == ["timeout", "timeout"]


async def test_votes_shuffles_and_standings(clio, pair, live):
    here, first_labels = clio.workspace, set()
    for model in pair:
        model.otherwise = say("An answer.")
    for seed in range(5):
        assert (await live.request(arena.GetStandings(here))).votes == seed
        assert all(row.elo is None for row in (await live.request(arena.GetStandings(here))).rows)
        request = arena.RunMatch(here, "Go.", NAMES, suite="docs", seed=seed, read_only=True)
        match = await live.request(request)
        voted = await live.request(arena.CastVote(here, match.id, "tie"))
        first_labels.add(label := by_target(voted)["north"].label)
        with pytest.raises(UserError, match="--replace"):
            await live.request(arena.CastVote(here, match.id, label))
        voted = await live.request(arena.CastVote(here, match.id, label, "Better.", replace=True))
        assert (voted.vote.replaced, voted.vote.note) == (True, "Better.")
    assert first_labels == {"A", "B"}
    standings = await live.request(arena.GetStandings(here, "docs"))
    best = standings.rows[0]
    assert (standings.replaced_votes, best.contender, best.wins) == (5, NAMES[0], 5)
    assert best.interval[0] < best.elo == 1067
    assert (await live.request(arena.GetStandings(here, "other"))).rows == ()
    assert (here / ".clio-coder/arena/votes.jsonl").read_text().count("\n") == 10
    with pytest.raises(UsageError, match="not one of A, B, tie, both-bad"):
        await live.request(arena.CastVote(here, match.id, "C", replace=True))


async def test_outside_git_contenders_only_read(clio, pair, live):
    folder = clio.home / "notes"
    folder.mkdir()
    for model in pair:
        model.script(call("write", path="made", content="x"), say("Tried."))
    match = await live.request(arena.RunMatch(folder, "Go.", NAMES))
    assert (match.status, match.isolation) == ("complete", "read-only")
    assert [path.name for path in folder.iterdir()] == [".clio-coder"]


async def test_a_match_that_cannot_be_run_is_refused_before_any_spend(clio, pair, live):
    clio.set(safety={"yoloConfinement": "unconfined", "yoloUnconfinedAccepted": True})
    before = state(clio)
    for options, kind, cause in [
        ({"contenders": NAMES[:1]}, UsageError, "two to four"),
        ({"contenders": (NAMES[0], "south")}, UsageError, "target/model"),
        ({"contenders": (NAMES[0], "west/x")}, UsageError, "west"),
        ({"prompt": " "}, UsageError, "prompt is missing"),
        ({"timeout_seconds": float("nan")}, UsageError, "--timeout"),
        ({"check": "two", "read_only": True}, UsageError, "needs worktrees"),
        ({"check": "three"}, UserError, "no check three"),
        ({"autonomy": "yolo"}, UsageError, "never runs unconfined"),
    ]:
        given = {"prompt": "Go.", "contenders": NAMES} | options
        with pytest.raises(kind, match=cause):
            await live.request(arena.RunMatch(clio.workspace, **given))
    clio.set(safety={"snapshotLimits": {"reserveMb": 1 << 40}})
    with pytest.raises(UserError, match="reserveMb"):
        await live.request(arena.RunMatch(clio.workspace, prompt="Go.", contenders=NAMES))
    assert await live.request(arena.ListMatches(clio.workspace)) == []
    assert (state(clio), pair[0].requests) == (before, [])


def test_when_every_contender_fails_the_causes_are_shown_and_no_vote_is_taken(clio, pair):
    for model in pair:
        model.script(fail(400, "The quota is used up."))
    assert "quota is used up" in clio(*RUN, "--read-only", "Go.", code=1).stdout
    assert "takes no vote" in clio("arena", "vote", "m", "A", code=1).stderr


async def test_a_match_that_cannot_be_read_is_named_and_the_others_still_count(clio, live):
    contenders = [
        {"target": "lab", "model": name, "index": index, "status": "done", "facts": {"wallMs": 5}}
        for index, name in enumerate(("one", "two"))
    ]
    typescript = {
        "schemaVersion": 1,
        "id": "",
        "createdAt": "2025-01-01T00:00:00.000Z",
        "prompt": "Go.",
        "status": "complete",
        "seed": 1,
        "order": [1, 0],
        "contenders": contenders,
    }
    vote = {"schemaVersion": 1, "matchId": "", "choice": "A", "votedAt": "", "replaced": False}
    unreadable = {
        "newer": ({"schemaVersion": 2}, vote, "newer clio-coder"),
        "foreign": (typescript | {"check": {"id": "two"}}, vote, "only the TypeScript Clio Coder"),
        "no-object": ([], vote, "is damaged"),
        "bad-order": (typescript | {"order": [0, 0]}, vote, "`order` must name"),
        "bad-vote": (typescript, vote | {"choice": "D"}, "names no contender"),
    }
    for id_, (match, cast, _) in (unreadable | {"good": (typescript, vote, "")}).items():
        clio.write(f".clio-coder/arena/{id_}/match.json", json.dumps(match))
        clio.write(f".clio-coder/arena/{id_}/vote.json", json.dumps(cast))

    listed, standings = clio("arena", "list", "--json"), clio("arena", "standings")

    assert [match["id"] for match in json.loads(listed.stdout)] == ["good"]
    assert re.search(r"lab/two +1 +1 +0", standings.stdout)
    for id_, (*_, cause) in unreadable.items():
        assert f"arena/{id_}/" in listed.stderr
        assert f"arena/{id_}/" in standings.stderr
        with pytest.raises(UserError, match=cause):
            await live.request(arena.ShowMatch(clio.workspace, id_))
    assert "TypeScript" in (await live.request(arena.ShowMatch(clio.workspace, "good"))).notes[0]


async def test_an_extension_s_guard_holds_for_each_contender(clio, pair, live):
    # It is not committed, so no worktree has it.
    install(clio, RAW_GUARD, project=True, **GUARD, access=["tool-args"])
    trust(clio, "extensions")
    paths = ("raw/one.csv", "fine.csv", "raw/two.csv")
    for model in pair:
        model.script(together(*(call("write", path=p, content="1\n") for p in paths)), say("Done."))

    match = await live.request(arena.RunMatch(clio.workspace, "Go.", NAMES))

    for model, entry in zip(pair, match.entries, strict=True):
        assert ["instrument's output" in result for result in model.results] == [True, False, True]
        assert (entry.files, "fine.csv" in entry.diff) == (1, True)


def test_the_projects_rules_hold_for_contenders_even_in_yolo(clio, pair):
    clio.write("raw/data.csv", "1\n")
    clio.commit()
    clio.write(".clio-coder/safety.yaml", "version: 1\nreadOnlyPaths: [raw/]\n")
    trust(clio, "safety")
    writes = [call("write", path=path, content="2\n") for path in ("raw/new.csv", "fine.csv")]
    pair[0].script(together(*writes), say("Done."))
    pair[1].script(put("raw/data.csv", "2"), put(clio.workspace / "value.py", "2"), say("Done."))
    match = json.loads(clio(*RUN, "--autonomy", "yolo", "--json", "Go.").stdout)
    assert sorted(entry["files"] for entry in match["entries"]) == [0, 1]
    assert "raw" not in "".join(entry["diff"] for entry in match["entries"])
    assert (clio.workspace / "value.py").read_text() == "x = 1\n"


def test_a_match_that_cannot_be_saved_still_shows_its_answers(clio, pair):
    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    # Each session's journal fits, but not the file that holds both answers.
    for model in pair:
        model.script(say("Long. " * 5000))
    done = clio(*RUN, "--read-only", "--json", "Go.", code=1, preexec_fn=little_room)
    match = json.loads(done.stdout)
    assert [entry["answer"].count("Long.") for entry in match["entries"]] == [5000, 5000]
    assert "could not be saved" in match["notes"][-1]
    assert "failed" in clio("arena", "list").stdout


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["TERM", "KILL"])
def test_a_signal_loses_no_work(clio, pair, number):
    for model in pair:
        model.script(put("value.py", "x = 2"), say("Slow.", delay=600))
    process = clio.start(*RUN, "Go.")
    wait_until(lambda: all(len(model.requests) == 2 for model in pair))
    assert "running" in clio("arena", "list").stdout
    process.send_signal(number)
    code = process.wait()
    match = json.loads(clio("arena", "show", "m", "--json").stdout)
    assert [match["status"], match["entries"][0]["status"]] == ["failed", "interrupted"]
    kept = clio("worktrees").stdout
    if number == signal.SIGKILL:
        assert kept.count("uncommitted work in 1 file") == 2
        assert "clio-coder worktrees" in match["notes"][0]
    else:
        assert (code, "no worktrees" in kept) == (143, True)
        clio("arena", "apply", match["id"], "B")
        assert (clio.workspace / "value.py").read_text() == "x = 2\n"
