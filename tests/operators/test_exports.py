"""Blocks as today's exporters spell them run whole. `./dev bench exported` has real exports."""

import numpy as np
import pytest

import onnxruntime_ep_strobe as strobe
from compiled import compiled
from exporter_spellings import (
    WIDTH,
    dynamo_decoder,
    dynamo_feeds,
    merged_decoder,
    unet_block,
    unet_feeds,
)
from harness import (
    assert_close,
    check,
    ints,
    normal,
    on_ort,
    on_strobe,
    parse,
    plans_built,
    step_nodes,
)
from simulator import bound, counts, needs_simulator

pytestmark = pytest.mark.both_devices

TOLERANCES = {np.float32: 1e-5, np.float16: 5e-3}


def check_unet(session, kind):
    for shape in [(1, 4, 4), (2, 6, 3)]:
        (expected,) = on_ort(unet_block(fused=False)).run(None, unet_feeds(*shape))
        got = session.run(None, unet_feeds(*shape, kind))
        assert_close(got, [kind(expected)], TOLERANCES[kind])
    assert [part["runs"] for part in strobe.inspect(session)["partitions"]] == [2]


@pytest.mark.parametrize("kind", TOLERANCES)
@pytest.mark.parametrize("fused", [False, True])
def test_a_unets_block_is_one_partition(fused, kind):
    check_unet(on_strobe(unet_block(fused, kind)), kind)


def test_a_fused_block_survives_compiling(tmp_path):
    check_unet(on_strobe(compiled(unet_block(True, np.float16), tmp_path)), np.float16)


def test_a_dynamo_decoder_takes_no_plan_for_a_new_length():
    steps = [(1, 5, 0), (1, 1, 5), (1, 1, 6), (2, 3, 4)]
    session = check(dynamo_decoder(), *(dynamo_feeds(*each) for each in steps))
    before, feeds = plans_built(session), dynamo_feeds(1, 1, 19)
    assert_close(session.run(None, feeds), on_ort(dynamo_decoder()).run(None, feeds))
    assert plans_built(session) == before


def repeating(axis=2, value_axis=2, between="Identity"):
    """Attention over heads that are repeated in runs on axis 2, or in turns on axis 1."""
    heads = "float[?, ?, ?, 8]"
    repeated = [
        f"""{x}_wide = Unsqueeze({x}, at{at}) {x}_copies = Expand({x}_wide, by{at})
            {x}_heads = Reshape({x}_copies, shape) {x}_all = {between}({x}_heads)"""
        for x, at in (("k", axis), ("v", value_axis))
    ]
    return parse(
        f"""({heads} q, {heads} k, {heads} v, int64[4] shape) => (y) {{
            {" ".join(repeated)} y = Attention(q, k_all, v_all)
        }}""",
        opset=23,
        at1=ints(1),
        at2=ints(2),
        by1=ints(1, 3, 1, 1, 1),
        by2=ints(1, 1, 3, 1, 1),
    )


def repeating_feeds(batch, shared, keys):
    return {
        "q": normal(batch, 3 * shared, 2, 8),
        "k": normal(batch, shared, keys, 8, seed=1),
        "v": normal(batch, shared, keys, 8, seed=2),
        "shape": ints(batch, 3 * shared, keys, 8),
    }


@pytest.mark.parametrize("sizes", [(1, 1, 5), (1, 2, 5), (2, 2, 7)])
def test_heads_that_an_exporter_repeats_are_not_copied(sizes):
    session = check(repeating(), repeating_feeds(*sizes), fusion=False)
    assert not [nodes for nodes in step_nodes(session) if "y" not in nodes]


@pytest.mark.parametrize(
    "form",
    [{}, {"axis": 1}, {"axis": 1, "value_axis": 1}, {"between": "Transpose<perm=[2, 1, 0, 3]>"}],
    ids=["runs", "mixed", "turns", "transposed"],
)
def test_other_repeats_keep_their_meaning(form):
    check(
        repeating(**form), *(repeating_feeds(*each) for each in [(2, 2, 2), (3, 4, 3), (1, 2, 1)])
    )


def test_a_merged_decoder_takes_the_cache_that_it_gave():
    ours, theirs = on_strobe(merged_decoder()), on_ort(merged_decoder())
    empty = normal(2, 0, WIDTH)
    feeds = {"sound": normal(2, 9, WIDTH), "past": empty, "past_sound": empty}
    for step, length in enumerate([3, 1, 1, 1]):
        feeds |= {"x": normal(2, length, WIDTH, seed=step), "use_cache": np.array([step > 0])}
        got = ours.run(None, feeds)
        assert_close(got, theirs.run(None, feeds))
        feeds |= {"past": got[1]} | ({} if step else {"past_sound": got[2]})
    assert sorted(part["runs"] for part in strobe.inspect(ours)["partitions"]) == [1, 3]


@needs_simulator
@pytest.mark.parametrize(
    ("model", "feeds"),
    [
        (unet_block(False), unet_feeds(1, 4, 4)),
        (unet_block(True, np.float16), unet_feeds(1, 4, 4, np.float16)),
        (dynamo_decoder(), dynamo_feeds(2, 40, 4)),
    ],
    ids=["unet", "fused unet", "decoder"],
)
def test_a_steady_run_is_one_graph(model, feeds):
    session = on_strobe(model)
    binding, _ = bound(session, feeds)
    for _ in range(2):
        session.run_with_iobinding(binding)
    once = {"cuGraphLaunch": 1, "host_launches": 1, "synchronisations": 1}
    assert counts(lambda: session.run_with_iobinding(binding), *once) == once
