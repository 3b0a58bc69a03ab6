import pytest

from clio_coder.builtin_plugins.local_model.store import HubName, ModelStore
from clio_coder.schemas.doctor import Diagnose
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import Progress
from clio_coder.schemas.settings import LoadSettings
from harness import tiny_llama, wait_until

STAND_IN = "HuggingFaceTB/SmolLM2-360M-Instruct"
DATA = bytes(range(256)) * 1024 * 8


@pytest.fixture
def get(clio, hub, as_user):
    return lambda *name: ModelStore(clio.data / "models").get(HubName(*name), lambda _: None)


async def test_a_refused_model_gives_way_to_a_stand_in_that_then_needs_no_network(hub, live, start):
    hub.publish(STAND_IN, tiny_llama.files())

    server = await start()

    said = "\n".join(progress.label for progress in live.seen(Progress))
    assert server.model == STAND_IN
    assert "The hub refused HuggingFaceTB/SmolLM2-1.7B-Instruct (HTTP 403)" in said
    assert f"Using {STAND_IN} as a stand-in. It is far too weak" in said
    for path, headers in hub.requests:
        assert "/tree/" in path or "/resolve/" in path
        assert "agent/" not in headers["User-Agent"]

    hub.requests.clear()
    assert await start() == await start(STAND_IN) == server
    settings = await live.request(LoadSettings(live.workspace))
    [finding] = await live.request(Diagnose(settings, live.workspace), "local_model")
    assert "as a stand-in" in finding.detail
    assert hub.requests == []


async def test_a_hub_that_is_down_is_no_reason_to_settle_for_a_weaker_model(hub, start):
    hub.absent = 400
    hub.publish(STAND_IN, tiny_llama.files())
    with pytest.raises(UserError, match=r"Could not download unsloth/.*HTTP 400"):
        await start()


async def test_a_model_that_the_user_named_is_never_swapped_for_another(hub, start):
    hub.publish(STAND_IN, tiny_llama.files())
    with pytest.raises(UserError, match=r"refused lab/gated \(HTTP 403\).*HF_TOKEN"):
        await start("lab/gated")


@pytest.mark.parametrize(
    ("choice", "fetched"),
    [
        ("", ["m-Q4_K_M.gguf"]),
        ("f16", ["m-F16.gguf"]),
        ("Q8_0", ["m-Q8_0-00001-of-00002.gguf", "m-Q8_0-00002-of-00002.gguf"]),
    ],
)
async def test_only_the_chosen_gguf_is_fetched_with_all_its_parts(hub, get, choice, fetched):
    names = ["m-BF16", "m-F16", "m-Q4_K_M", "mmproj-F16"]
    names += [f"big/m-Q8_0-0000{part}-of-00002" for part in (1, 2)]
    hub.publish("lab/m", {f"{name}.gguf": name.encode() for name in names})

    path = await get("lab/m", choice)

    assert sorted(file.name for file in path.parent.iterdir()) == fetched
    assert path.name == fetched[0]


async def test_a_download_resumes_after_a_kill_and_after_a_broken_connection(clio, hub, get):
    path = hub.publish("lab/m", {"m.gguf": DATA})
    hub.hold.add(path)
    process = clio.start("run", "--local", "--model", "lab/m", "Hello")
    half = len(DATA) // 2
    wait_until(lambda: [p for p in clio.data.rglob("*.part") if p.stat().st_size > half // 2])
    process.kill()
    hub.hold.clear()
    hub.cut.add(path)

    assert (await get("lab/m")).read_bytes() == DATA
    starts = [int(headers.get("Range", "bytes=0-")[6:-1]) for headers in hub.asked_for(path)]
    assert 0 == starts[0] < starts[1] < starts[2]


async def test_a_damaged_download_is_thrown_away(hub, get):
    path = hub.publish("lab/m", {"m.gguf": DATA})
    hub.files[path] = DATA[::-1]
    with pytest.raises(UserError, match="arrived damaged"):
        await get("lab/m")
    hub.files[path] = DATA
    assert (await get("lab/m")).read_bytes() == DATA


@pytest.mark.parametrize(
    ("files", "size", "cause"),
    [
        ({"m.gguf": DATA}, 10**15, r"needs 1000000\.0 GB more.*localModel\.folder"),
        (tiny_llama.files(model_type="gpt2"), None, "model_type 'gpt2'"),
    ],
    ids=["disk", "family"],
)
async def test_weights_that_would_be_of_no_use_are_not_fetched(hub, get, files, size, cause):
    path = hub.publish("lab/m", files, size)
    with pytest.raises(UserError, match=cause):
        await get("lab/m")
    assert hub.asked_for(path) == []


async def test_a_folder_is_converted_again_only_when_it_changes(clio, start):
    folder = tiny_llama.save(clio.workspace / "tuned", tiny_llama.files())
    assert (await start(folder)).context_window == 8192
    assert await start(folder) == await start(folder)
    tiny_llama.save(folder, tiny_llama.files(max_position_embeddings=1024))
    assert (await start(folder)).context_window == 1024
