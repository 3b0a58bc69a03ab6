"""Locks hold on the file systems of clusters, too."""

import errno
import fcntl
import os

import pytest

from clio_coder.builtin_plugins.common.locks import exclusively, holding, is_held


@pytest.mark.parametrize("refusal", [None, errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_lock_keeps_a_second_taker_out_until_it_is_given_back(tmp_path, monkeypatch, refusal):
    def refuse(*_):
        raise OSError(refusal, os.strerror(refusal))

    if refusal:
        monkeypatch.setattr(fcntl, "flock", refuse)
    with exclusively(tmp_path / "lock", seconds=0), pytest.raises(TimeoutError):
        exclusively(tmp_path / "lock", seconds=0)
    with exclusively(tmp_path / "lock", seconds=0):
        pass


def test_work_has_ended_though_a_forked_child_still_has_the_file_open(tmp_path):
    def descriptors():
        links = (f"/proc/self/fd/{name}" for name in os.listdir("/proc/self/fd"))
        return [link for link in links if os.path.realpath(link) == str(lock)]

    lock = tmp_path.resolve() / "lock"
    with holding(lock):
        assert is_held(lock)
        inherited = os.dup(int(os.path.basename(*descriptors())))
    assert not is_held(lock)
    os.close(inherited)
