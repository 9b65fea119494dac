"""The operators of hybrid decoders: linear attention, its convolution and gates, and M-RoPE."""

import numpy as np
import pytest

import onnxruntime_ep_strobe as strobe
from compiled import compiled
from harness import (
    ON_GPU,
    assert_close,
    check,
    instruction_sets,
    normal,
    on_ort,
    on_strobe,
    parse,
    with_fallback,
)
from in_place import run_in_place
from microsoft import in_bfloat16, microsoft_node, needs
from simulator import bound, counts, needs_simulator, on_device

pytestmark = [pytest.mark.both_devices, pytest.mark.newest]
on_the_cpu = pytest.mark.skipif(ON_GPU, reason="the GPU's kernels have no further case here")


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def linear(
    tokens, heads=(2, 2, 4), sizes=(24, 20), rule="gated_delta", by_row=False, past=True, dtype="f4"
):
    """The heads are those of queries, keys and values."""
    asking, keyed, valued = heads
    arrays = [
        normal(2, tokens, asking * sizes[0]),
        unit(normal(2, tokens, keyed, sizes[0], seed=1)).reshape(2, tokens, keyed * sizes[0]),
        normal(2, tokens, valued * sizes[1], seed=2),
        normal(2, valued, *sizes) if past else None,
        -abs(normal(2, tokens, valued * (sizes[0] if by_row else 1))) / 4
        if "gated" in rule
        else None,
        np.tanh(normal(2, tokens, 1 if by_row else valued, seed=3)) ** 2
        if "delta" in rule
        else None,
    ]
    arrays = [each if each is None else each.astype(dtype) for each in arrays]
    return microsoft_node(
        "LinearAttention",
        arrays,
        outputs=2,
        q_num_heads=asking,
        kv_num_heads=valued,
        update_rule=rule,
    )


@pytest.mark.parametrize(
    "form",
    [
        {"sizes": (128, 72), "dtype": "f2"},
        {"heads": (6, 2, 2), "by_row": True, "sizes": (37, 5)},
        {"rule": "linear", "past": False},
        pytest.param({"rule": "gated", "by_row": True, "heads": (3, 3, 3)}, marks=on_the_cpu),
        pytest.param({"rule": "delta", "heads": (1, 1, 1), "sizes": (1, 1)}, marks=on_the_cpu),
    ],
    ids=str,
)
def test_a_prompt_and_a_token(form):
    all_feeds = [linear(tokens, **form)[1] for tokens in ([7] if ON_GPU else [7, 2, 1])]
    check(linear(1, **form)[0], *all_feeds, tolerance=2e-3 if "dtype" in form else 1e-5)


@pytest.mark.parametrize("isa", instruction_sets())
@pytest.mark.parametrize("tokens", [1, 5])
def test_a_state_is_updated_in_place(isa, tokens):
    model, feeds = linear(tokens, sizes=(32, 150))
    expected = on_ort(model).run(None, feeds)
    assert_close(run_in_place(on_strobe(model, cpu_isa=isa), feeds, {"y1": "x3"}), expected)


@on_the_cpu
@pytest.mark.parametrize("kept", [0, 1])
def test_either_result_may_be_unused(kept):
    model, feeds = linear(3)
    del model.graph.output[1 - kept]
    check(model, feeds)


@on_the_cpu
def test_no_tokens_leave_the_state_and_wrong_shapes_are_named():
    model, feeds = linear(0)
    session = on_strobe(model)
    assert_close(session.run(None, feeds), [np.zeros((2, 0, 80), "f4"), feeds["x3"]])
    for changed, message in [
        ({"x3": normal(2, 4, 20, 24)}, r"the state has the shape \[2, 4, 20, 24\] and must have"),
        ({"x1": normal(2, 3, 72)}, "2 query heads and 3 key heads do not fit 4 value heads"),
        ({"x4": normal(2, 3, 8)}, "decay must have 1 or 24 elements for each head, and has 2"),
        ({"x0": normal(2, 3, 8194), "x1": normal(2, 3, 8194)}, "4097 and must be from 1 to 4096"),
    ]:
        with pytest.raises(Exception, match=message):
            session.run(None, linear(3)[1] | changed)


@on_the_cpu
def test_a_state_survives_a_compiled_model(tmp_path):
    model, feeds = linear(4)
    session = on_strobe(str(compiled(model, tmp_path)))
    assert_close(session.run(None, feeds), on_ort(model).run(None, feeds))


@on_the_cpu
def test_packed_requests_are_declined_with_a_remedy():
    needs("GatedDeltaNet")
    arrays = [*[normal(3, 2, 8)] * 3, np.int32([0, 3])]
    model, _ = microsoft_node("GatedDeltaNet", arrays, update_rule="linear")
    with pytest.raises(strobe.StrobeError, match="build the model without use_paged_attention"):
        with_fallback(model, strict=True)


@on_the_cpu
@pytest.mark.parametrize(("lead", "gate"), [((2, 5), "qwen"), ((10,), "sigmoid"), ((2, 1), "none")])
def test_gated_delta_net(lead, gate):
    needs("GatedDeltaNet")
    arrays = [normal(*lead, 2, 16), normal(*lead, 2, 16, seed=1), normal(*lead, 4, 8), None]
    arrays += [-abs(normal(*lead, 4)), normal(*lead, 4, seed=1), normal(2, 4, 8, 16)]
    arrays += [normal(4), normal(4, seed=1)] if gate != "none" else []
    given = {"gate_activation": gate, "beta_activation": "sigmoid", "qk_l2_norm": 1}
    check(*microsoft_node("GatedDeltaNet", arrays, outputs=2, **given))


@pytest.mark.parametrize(
    ("taps", "length", "past", "given"),
    [
        (4, 9, True, {"activation": "silu"}),
        (3, 1, True, {}),
        pytest.param(4, 2, False, {"activation": "swish"}, marks=on_the_cpu),
        pytest.param(1, 3, True, {}, marks=on_the_cpu),
        pytest.param(12, 5, True, {}, marks=on_the_cpu),
        pytest.param(3, 5, True, {"dilation": 2, "channels_last": 1}, marks=on_the_cpu),
    ],
)
def test_a_causal_convolution_carries_its_state(taps, length, past, given):
    needs("CausalConvWithState", *given)
    x, state = normal(2, 20, length), normal(2, 20, (taps - 1) * given.get("dilation", 1))
    if "channels_last" in given:
        x, state = (each.mT.reshape(2, -1, 4, 5) for each in (x, state))
    arrays = [x, normal(20, 1, taps), normal(20), state if past else None]
    model, feeds = microsoft_node("CausalConvWithState", arrays, constants=[1], outputs=2, **given)
    session = check(model, feeds)
    if past and taps > 1:
        assert_close(run_in_place(session, feeds, {"y1": "x3"}), session.run(None, feeds))


@on_the_cpu
@pytest.mark.parametrize(
    ("op", "shapes", "given"),
    [
        ("GatedRMSNorm", [(2, 3, 24), (8,), (2, 3, 24)], {"epsilon": 0.1}),
        ("GatedRMSNorm", [(8,), (8,), (8,)], {"activation": "sigmoid"}),
        ("GatedAdd", [(2, 3, 8), (2, 3, 8), (2, 3, 1)], {}),
        ("LinearAttentionGate", [(2, 3, 4), (4,), (4,), (2, 3, 4)], {"outputs": 2}),
    ],
)
def test_gates(op, shapes, given):
    needs(op)
    check(*microsoft_node(op, [normal(*each, seed=i) for i, each in enumerate(shapes)], **given))


@pytest.mark.parametrize(
    ("shape", "given"),
    [
        ((2, 5, 96), {"mrope_layout": 1, "rotary_embedding_dim": 16, "num_heads": 3}),
        pytest.param((2, 3, 5, 16), {"interleaved": 1, "scale": 0.5}, marks=on_the_cpu),
    ],
)
def test_each_pair_turns_by_one_of_three_positions(shape, given):
    needs("MRotaryEmbedding")
    positions = np.random.default_rng(0).integers(0, 9, (3, 2, 5))
    arrays = [normal(*shape), positions, normal(9, 8), normal(9, 8, seed=1)]
    model, feeds = microsoft_node("MRotaryEmbedding", arrays, mrope_section=[4, 3, 1], **given)
    session = check(model, feeds)
    with pytest.raises(Exception, match="out of range"):
        session.run(None, feeds | {"x1": positions + 9})


@needs_simulator
def test_a_token_of_a_hybrid_is_one_graph_though_its_mask_grows():
    layers = "".join(
        f"""c{i}, conv{i} = com.microsoft.CausalConvWithState(x{i}, taps, "", past_conv{i})
        t{i} = Transpose<perm = [0, 2, 1]>(c{i})
        a{i}, state{i} = com.microsoft.LinearAttention<q_num_heads = 2, kv_num_heads = 2,
            update_rule = "linear">(t{i}, t{i}, t{i}, past_state{i})
        x{i + 1} = Transpose<perm = [0, 2, 1]>(a{i}) """
        for i in range(6)
    )
    states = {f"conv{i}": normal(1, 16, 3, seed=i) / 9 for i in range(6)}
    states |= {f"state{i}": normal(1, 2, 8, 8, seed=i) / 9 for i in range(6)}
    pasts = ", ".join(f"float{list(each.shape)} past_{name}" for name, each in states.items())
    model = parse(
        f"""(float[1, 16, 1] x0, float[1, n] mask, {pasts}) => (y, {", ".join(states)}) {{ {layers}
        count = ReduceSum(mask) y = Add(x6, count) }}""",
        taps=normal(16, 1, 4) / 3,
    )
    session, theirs = on_strobe(model), on_ort(model)
    feeds = {"x0": normal(1, 16, 1)} | {f"past_{name}": each for name, each in states.items()}
    binding, (y, *_) = bound(session, feeds | {"mask": normal(1, 2)})
    for name, each in states.items():
        binding.bind_ortvalue_input(f"past_{name}", shared := on_device(each))
        binding.bind_ortvalue_output(name, shared)
    for length in range(3, 10):
        binding.bind_ortvalue_input("mask", on_device(mask := normal(1, length)))
        found = counts(
            lambda: session.run_with_iobinding(binding), "cuGraphLaunch", "host_launches"
        )
        expected, *presents = theirs.run(None, feeds | {"mask": mask})
        feeds |= {f"past_{name}": each for name, each in zip(states, presents, strict=True)}
        assert_close([y.numpy()], [expected], 1e-4)
    # The others are the sum of the mask, and a copy of each convolution's state.
    assert found == {"cuGraphLaunch": 1, "host_launches": 1 + 1 + 6}


def test_a_state_of_bfloat16():
    model, feeds = linear(3, dtype="f2")
    expected = on_ort(model).run(None, feeds)
    assert_close(on_strobe(in_bfloat16(model)).run(None, feeds), expected, 0.02)
