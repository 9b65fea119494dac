"""A damaged, cut or forged compiled model is an error, and never a crash or a wrong result."""

import os
import random
import shutil

import onnx
import pytest

import onnxruntime_ep_strobe as strobe
from compiled import Context, compiled, context_of, sampler, sampler_feeds, set_attribute
from harness import assert_close, on_ort, with_fallback
from simulator import in_new_process

ROUNDS = int(os.environ.get("STROBE_FUZZ_ROUNDS", "300"))


@pytest.fixture
def path(tmp_path):
    (tmp_path / "model").mkdir()
    return compiled(sampler(), tmp_path / "model")


def refusal(model):
    with pytest.raises(strobe.StrobeError, match=r"compile it again") as caught:
        with_fallback(model)
    return str(caught.value)


def assert_runs(model):
    feeds = sampler_feeds()[0]
    assert_close(with_fallback(model).run(None, feeds), on_ort(sampler()).run(None, feeds))


def damaged_copies(whole, count):
    chance = random.Random(0)
    for at in [*range(64), len(whole) - 1, *chance.sample(range(len(whole)), count)]:
        yield whole[:at] + bytes([whole[at] ^ 1 << chance.randrange(8)]) + whole[at + 1 :]
    for size in [0, 7, 63, 64, len(whole) - 1, *chance.sample(range(len(whole)), count // 4)]:
        yield whole[:size]
    yield whole + b"\0"
    yield whole.replace(b"\n", b"\r\n")


def test_any_flipped_bit_or_cut_in_the_file_is_noticed(path):
    whole = context_of(path).read_bytes()
    for damaged in damaged_copies(whole, 40):
        context_of(path).write_bytes(damaged)
        assert "compiled_strobe.bin" in refusal(path)
    context_of(path).write_bytes(whole[:-100])
    assert f"cut short, with {len(whole) - 100} bytes instead of {len(whole)}" in refusal(path)
    context_of(path).write_bytes(whole)
    assert_runs(path)


def test_damage_is_noticed_while_another_session_has_a_good_copy(path):
    alive = with_fallback(path)
    copy = shutil.copytree(path.parent, path.parent.with_name("copy")) / path.name
    whole = bytearray(context_of(copy).read_bytes())
    whole[100] ^= 1
    context_of(copy).write_bytes(whole)
    assert "damaged" in refusal(copy)
    assert strobe.inspect(alive)["partitions"]


def test_any_flipped_bit_or_cut_in_an_embedded_context_is_noticed(tmp_path):
    path = compiled(sampler(), tmp_path, embed=True)
    attributes = [each for node in onnx.load(path).graph.node for each in node.attribute]
    (whole,) = [each.s for each in attributes if each.name == "ep_cache_context"]
    for damaged in damaged_copies(whole, 12):
        set_attribute(path, "ep_cache_context", damaged)
        assert "embedded context" in refusal(path)


def test_a_missing_a_foreign_and_a_newer_context_are_named(path, tmp_path):
    context = Context.of(path)
    context_of(path).unlink()
    assert "No such file" in refusal(path)
    shutil.copy(
        context_of(compiled(sampler(), tmp_path, warm_up_shapes="batch=1,side=4")), path.parent
    )
    assert "belongs to another compiled model" in refusal(path)
    context.replace(path, version=2)
    assert "format 2" in refusal(path)
    context.replace(path)
    assert_runs(path)


@pytest.mark.parametrize("number", ["1", "9", "-1", "0x", ""])
def test_a_node_with_the_wrong_partition_is_refused(path, number):
    for node in range(2):
        set_attribute(path, "partition_name", number, node)
    assert "damaged" in refusal(path)


def test_a_path_cannot_leave_the_models_folder(path, tmp_path):
    outside = context_of(path).rename(tmp_path / "outside.bin")
    (path.parent / "link.bin").symlink_to(outside)
    (path.parent / "up").symlink_to(tmp_path)
    (path.parent / "inner").mkdir()
    for name in [
        "../outside.bin",
        str(outside),
        "inner/../../outside.bin",
        "link.bin",
        "up/outside.bin",
        "",
        "a\0b",
    ]:
        set_attribute(path, "ep_cache_context", name)
        assert "outside the model's folder" in refusal(path), name
    outside.rename(path.parent / "inner" / "context.bin")
    set_attribute(path, "ep_cache_context", "inner/context.bin")
    assert_runs(path)


def test_a_model_and_its_context_may_both_be_links_as_in_the_hubs_cache(path, tmp_path):
    (snapshot := tmp_path / "snapshot").mkdir()
    for number, file in enumerate([path, context_of(path)]):
        (snapshot / file.name).symlink_to(file.rename(file.with_name(f"blob{number}")))
    assert_runs(snapshot / path.name)


FORGING = """
import copy, random, pathlib
from compiled import Context, sampler_feeds

def places(tree):
    for key in range(len(tree)) if isinstance(tree, list) else list(tree):
        yield tree, key
        if isinstance(tree[key], list | dict):
            yield from places(tree[key])

path = pathlib.Path({path!r})
good, result = Context.of(path), {{"refused": 0, "ran": 0}}
odd = [None, True, -1, 0, 1, 2, 3, 7, 64, 2**31, 2**62, -(2**63), 1e30, "", "If", [], [0], {{}}]
for seed in range({rounds}):
    chance, forged = random.Random(seed), Context(good.parts, copy.deepcopy(good.manifest))
    for _ in range(chance.choice([1, 1, 2])):
        found = list(places(forged.manifest))
        (tree, key), (other, its_key) = chance.sample(found, 2)
        kind = chance.randrange(4)
        if kind == 0:
            del tree[key]
        elif kind == 1 and type(tree[key]) is int:
            tree[key] += chance.choice([-64, -2, -1, 1, 2, 64])
        elif kind == 2:
            alike = [t[k] for t, k in found if k == key and type(t[k]) is type(tree[key])]
            tree[key] = copy.deepcopy(chance.choice(alike))
        else:
            tree[key] = copy.deepcopy(chance.choice(odd))
    forged.replace(path)
    print(seed, file=__import__("sys").stderr)
    try:
        session = with_fallback(path)
        for feeds in sampler_feeds()[:2]:
            session.run(None, feeds)
        result["ran"] += 1
    except Exception:
        result["refused"] += 1
"""


def test_a_forged_manifest_with_a_right_checksum_crashes_nothing(path):
    result = in_new_process(FORGING.format(path=str(path), rounds=ROUNDS))
    assert result["refused"] > ROUNDS / 4
    assert result["ran"] > ROUNDS / 20
