import hashlib
import os
import random

import pytest

from clio_coder.extension_host import channel
from clio_coder.extension_host.channel import Call, Cancel, FrameError, FrameReader, Reply, encode
from clio_coder.kernel.digest import declaration_digest, tree_digest
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.plugins import TreeNode
from clio_coder.schemas.reader.tree import read_tree, write_tree


def any_value(dice, depth=3):
    text = "".join(dice.choices('ab"\\\n\0é\u2028😀', k=dice.randrange(8)))
    options = [None, True, dice.randrange(-(10**12), 10**12), text]
    if depth:
        options.append([any_value(dice, depth - 1) for _ in range(dice.randrange(3))])
        options.append(
            {text + str(n): any_value(dice, depth - 1) for n in range(dice.randrange(3))}
        )
    return dice.choice(options)


def shuffled(dice, value):
    if isinstance(value, dict):
        return {key: shuffled(dice, value[key]) for key in dice.sample(list(value), len(value))}
    if isinstance(value, list):
        return [shuffled(dice, item) for item in dice.sample(value, len(value))]
    return value


def test_frames_come_back_whole_wherever_the_stream_is_cut():
    dice = random.Random(1)
    for _ in range(100):
        sent = [Reply(1, any_value(dice)), Cancel(2), Call(3, "hook", "x", any_value(dice), {})]
        data = b"".join(map(encode, sent))
        cuts = [0, *sorted(dice.sample(range(len(data)), dice.randrange(30))), len(data)]
        reader = FrameReader()
        pieces = (data[start:end] for start, end in zip(cuts, cuts[1:], strict=False))  # noqa: RUF007
        assert [frame for piece in pieces for frame in reader.feed(piece)] == sent


def test_damaged_bytes_give_a_frame_error_and_no_other():
    dice, refused = random.Random(2), 0
    for _ in range(500):
        data = bytearray(encode(Reply(1, any_value(dice))))
        data[dice.randrange(len(data))] = dice.randrange(256)
        try:
            list(FrameReader().feed(bytes(data)))
        except FrameError:
            refused += 1
    assert refused > 300


def test_a_frame_over_the_limit_is_refused_by_its_head_alone():
    with pytest.raises(FrameError, match="over the limit"):
        list(FrameReader().feed((channel.MAX_FRAME_BYTES + 1).to_bytes(4)))


def test_a_frame_nested_without_end_is_refused():
    body = b'{"t":"reply","id":1,"value":' + b"[" * 100_000
    with pytest.raises(FrameError):
        list(FrameReader().feed(len(body).to_bytes(4) + body))


def test_the_envelope_digest_ignores_order_and_nothing_else():
    dice = random.Random(3)
    for _ in range(200):
        value = {"a": any_value(dice), "b": [any_value(dice) for _ in range(4)]}
        assert declaration_digest(shuffled(dice, value)) == declaration_digest(value)
        assert declaration_digest(value | {"b": value["b"][1:]}) != declaration_digest(value)


def test_the_files_digest_follows_its_published_rule(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/b").write_text("hi")
    (tmp_path / "a.l").symlink_to("a/b")
    fed = b"|".join([b"directory||0|", b"directory|a|0|", b"file|a/b|2|hi", b"link|a.l|3|a/b", b""])
    assert tree_digest(read_tree(tmp_path)) == hashlib.sha256(fed.replace(b"|", b"\0")).hexdigest()


def test_the_files_digest_survives_a_copy_and_no_change(tmp_path):
    dice = random.Random(4)
    for round_ in range(30):
        nodes, folders = [TreeNode("directory", "")], [""]
        for number in range(dice.randrange(1, 10)):
            folders.append(f"{dice.choice(folders)}d{number}/")
            nodes.append(TreeNode("directory", folders[-1][:-1]))
            nodes.append(TreeNode("file", f"{dice.choice(folders)}f{number}", dice.randbytes(9)))
        write_tree(nodes, root := tmp_path / str(round_))
        assert tree_digest(read_tree(root)) == tree_digest(nodes)
        last = nodes[-1]
        for other in (
            TreeNode("file", last.path, last.payload + b"\0"),
            TreeNode("file", last.path + "x", last.payload),
            TreeNode("link", last.path, last.payload),
        ):
            assert tree_digest([*nodes[:-1], other]) != tree_digest(nodes)


@pytest.mark.parametrize(
    ("spoil", "problem"),
    [
        (lambda root: os.link(root / "a", root / "b"), "hard link"),
        (lambda root: os.mkfifo(root / "pipe"), "special file"),
        (lambda root: (root / "up").symlink_to("../x"), "leads out"),
        (lambda root: (root / "abs").symlink_to(root / "a"), "leads out"),
        (lambda r: [(r / "dot").symlink_to("."), (r / "up").symlink_to("dot/..")], "leads out"),
        (lambda root: (root / "A").write_text(""), "one name on some disks"),
    ],
)
def test_files_that_a_copy_could_not_vouch_for_are_refused(tmp_path, spoil, problem):
    (tmp_path / "a").write_text("")
    spoil(tmp_path)
    with pytest.raises(UserError, match=problem):
        read_tree(tmp_path)
