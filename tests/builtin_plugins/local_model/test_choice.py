import os

import pytest

from clio_coder.builtin_plugins.common import process
from clio_coder.builtin_plugins.local_model.server_options import Header, context_for
from clio_coder.builtin_plugins.local_model.store import (
    Folder,
    HubName,
    candidates,
    parse_name,
    remark_on,
)
from clio_coder.schemas.errors import UsageError

GIB = 1 << 30


@pytest.mark.parametrize(
    ("gib", "has_gpu", "best"),
    [
        (32, False, "unsloth/Qwen3.6-35B-A3B-GGUF:UD-Q4_K_M"),
        (16, True, "unsloth/Qwen3.5-9B-GGUF:Q4_K_M"),
        (16, False, "unsloth/Qwen3.5-4B-GGUF:Q4_K_M"),
        (3, False, "ibm-granite/granite-3.3-2b-instruct"),
        (0.1, False, "HuggingFaceTB/SmolLM2-135M-Instruct"),
    ],
)
def test_the_best_model_that_fits_comes_first(tmp_path, gib, has_gpu, best):
    first = candidates(int(gib * GIB), has_gpu=has_gpu)[0]
    assert str(first) == best
    assert parse_name(best, tmp_path) == first.name


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        (
            "0::/job/step",
            {
                "job/memory.max": GIB,
                "job/step/memory.max": "max",
                "job/cpu.max": "350000 100000",
                "job/step/cpu.max": "max 100000",
            },
        ),
        (
            "4:memory:/docker/1\n3:cpu,cpuacct:/docker/1",
            {
                "memory/memory.limit_in_bytes": GIB,
                "cpu/cpu.cfs_quota_us": 300000,
                "cpu/cpu.cfs_period_us": 100000,
            },
        ),
    ],
)
def test_a_containers_or_jobs_limits_count(tmp_path, monkeypatch, groups, files):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert process.core_limit(tmp_path) is None
    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (texts | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert (process.memory_bytes(tmp_path), process.core_limit(tmp_path)) == (GIB, 3)


@pytest.mark.parametrize(
    ("trained", "spare_gib", "context"),
    [(262144, 24, 65536), (262144, 3, 32768), (262144, 0, 4096), (2048, 24, 2048)],
)
def test_the_context_fits_the_model_and_the_memory(trained, spare_gib, context):
    assert context_for(Header(trained, 32768), spare_gib * GIB) == context


def test_a_folder_means_its_model_and_not_what_lies_beside_it(tmp_path):
    for name in ("._tiny.GGUF", "._old.safetensors", "MMPROJ-F16.gguf", "tiny.GGUF"):
        (tmp_path / name).touch()
    assert parse_name(".", tmp_path) == tmp_path / "tiny.GGUF"


def test_a_file_of_weights_means_its_folder(tmp_path):
    (tmp_path / "model.safetensors").touch()
    assert parse_name("model.safetensors", tmp_path) == Folder(str(tmp_path))


def test_a_hub_name_may_go_on_to_a_file(tmp_path):
    assert parse_name("a/b/Q8/c.gguf", tmp_path) == HubName("a/b", "Q8/c.gguf")


@pytest.mark.parametrize(
    "name",
    ["gone.gguf", "models/gone.gguf", "/no/such", "../up", "a/b/c", ".", "~nobody-x/m", "x" * 300],
)
def test_a_name_that_is_no_model_is_refused_without_asking_the_hub(tmp_path, name):
    with pytest.raises(UsageError):
        parse_name(name, tmp_path)


def test_a_user_of_a_toy_hears_of_a_small_model_that_does_real_work():
    fitting = candidates(16 << 30, has_gpu=False)
    assert "(or the smaller ibm-granite/" in remark_on(fitting[-1], fitting)
