"""MoE and QMoE, against NumPy and, where it has a kernel, ORT's CPU provider."""

import numpy as np
import onnx
import pytest

import onnxruntime_ep_strobe as strobe
from compiled import compiled
from harness import (
    ON_GPU,
    assert_close,
    check,
    instruction_sets,
    normal,
    on_strobe,
    with_fallback,
)
from microsoft import in_bfloat16, needs
from mixtures import SWIGLU, Mixture
from simulator import bound, counts, needs_simulator, on_device
from tracing import recording_of, saved

pytestmark = pytest.mark.both_devices
on_the_cpu = pytest.mark.skipif(ON_GPU, reason="the GPU's kernels have no further case here")


def agrees(mixture, *lengths, **options):
    session = on_strobe(mixture.model, **options)
    for length in lengths:
        feeds = mixture.feeds(length)
        tolerance = 2e-5 if mixture.dtype == "f4" else 3e-3
        assert_close(session.run(None, feeds), mixture(feeds), tolerance)
    return session


@pytest.mark.parametrize(
    "form",
    [
        {"dtype": "f2", "hidden": 44, "inner": 20},
        {"bits": 4, "dtype": "f2", "cuda": True},
        {"bits": 8, "zeros": True, "hidden": 48, "inner": 80, "block": 16},
        pytest.param({"bits": 2, "cuda": True, "dtype": "f2"}, marks=on_the_cpu),
        pytest.param({"bits": 8, "cuda": True, "block": 0, "dtype": "f2"}, marks=on_the_cpu),
    ],
    ids=str,
)
def test_one_token_and_a_prompt(form):
    agrees(Mixture(**form, **SWIGLU), 1, 45)


@on_the_cpu
@pytest.mark.parametrize(
    "form",
    [{}, {"dtype": "f2", "hidden": 32, "inner": 48}, {"dtype": "f2", "weights_prepacked": 0}],
    ids=str,
)
def test_old_exports_declare_the_depth_first_and_are_not_prepacked(form):
    needs("QMoE", *form.keys() & {"weights_prepacked"})
    mixture = Mixture(bits=4, block=0, **form, **SWIGLU)
    for weights in mixture.model.graph.initializer:
        if len(weights.dims) == 3:
            experts, columns, depth = weights.dims
            weights.dims[:] = [experts, depth * 2, columns // 2]
    agrees(mixture, 3)


@on_the_cpu
def test_square_experts_are_prepacked_if_they_say_so():
    needs("QMoE", "weights_prepacked")
    form = {"block": 0, "cuda": True, "separate": True, "weights_prepacked": 1}
    agrees(Mixture(64, 64, bits=4, activation_type="silu", **form), 3)


@on_the_cpu
@pytest.mark.parametrize("isa", instruction_sets())
@pytest.mark.parametrize("bits", [0, 4])
def test_groups_of_every_length_on_each_instruction_set(isa, bits):
    mixture = Mixture(288, 96, 3, bits, zeros=bits > 0, dtype="f4" if bits else "f2", **SWIGLU)
    agrees(mixture, 0, 1, 3, 8, 310, cpu_isa=isa)


@pytest.mark.parametrize("seed", range(2 if ON_GPU else 40))
def test_random_forms(seed):
    def pick(*options):
        return options[random.integers(len(options))]

    random = np.random.default_rng(seed)
    kind = pick("relu", "relu2", "gelu", "silu", "identity", "swiglu", "geglu")
    mixture = Mixture(
        hidden=pick(16, 40, 96),
        inner=pick(8, 32, 72),
        experts=pick(2, 7),
        bits=(bits := pick(2, 0, 4, 8)),
        block=pick(0, 16, 32),
        zeros=bits > 0 and pick(False, True),
        separate=kind != "geglu" and pick(False, True),
        constant=pick(True, True, False),
        dtype=pick("f4", "f2"),
        k=pick(1, 2),
        activation_type=kind,
        swiglu_fusion=pick(1, 2),
        normalize_routing_weights=pick(0, 1),
    )
    agrees(mixture, pick(1, 2, 19), fusion=pick(True, True, False))


@on_the_cpu
@pytest.mark.parametrize(
    "form",
    [
        SWIGLU,
        {"activation_type": "gelu", "k": 3},
        SWIGLU | {"bits": 4},
        SWIGLU | {"bits": 4, "zeros": True},
        SWIGLU | {"bits": 8, "block": 0},
    ],
    ids=str,
)
def test_as_ort(form):
    mixture = Mixture(**form)
    check(mixture.model, mixture.feeds(1), mixture.feeds(9), tolerance=1e-4)


@on_the_cpu
@pytest.mark.parametrize("normalises", [0, 1])
def test_other_weights_than_the_routers_may_mix(normalises):
    mixture = Mixture(bits=4, **SWIGLU | {"normalize_routing_weights": normalises})
    inputs = mixture.model.graph.node[0].input
    inputs.extend([""] * (14 - len(inputs)) + ["shares"])
    mixture.model.graph.initializer.append(
        onnx.numpy_helper.from_array(normal(6, 5) ** 2, "shares")
    )
    check(mixture.model, mixture.feeds(6), tolerance=1e-4)


@on_the_cpu
def test_the_sparse_mixer_shares_only_with_close_experts():
    mixture = Mixture(separate=True, activation_type="silu", use_sparse_mixer=1)
    feeds = mixture.feeds(30)
    feeds["x1"] = 4 + feeds["x1"] / 10
    assert_close(on_strobe(mixture.model).run(None, feeds), mixture(feeds))


@on_the_cpu
def test_a_limit_after_the_activation():
    needs("MoE", "swiglu_limit_after_activation")
    agrees(Mixture(**SWIGLU, swiglu_limit_after_activation=1), 4)


@on_the_cpu
@pytest.mark.parametrize("tokens", [1, 40])
def test_activations_are_rounded_only_if_the_model_and_the_session_allow_it(tokens):
    needs("QMoE", "accuracy_level")
    for level, precision in (4, "exact"), (0, "auto"), (4, "auto"):
        mixture = Mixture(bits=4, zeros=True, accuracy_level=level, **SWIGLU)
        feeds = mixture.feeds(tokens)
        (got,) = on_strobe(mixture.model, precision=precision).run(None, feeds)
        assert_close([got], mixture(feeds), 0.03)
        assert (abs(got - mixture(feeds)[0]).max() > 1e-4) == (level == 4 and precision == "auto")


def test_experts_of_bfloat16():
    mixture = Mixture(bits=4, dtype="f2", **SWIGLU)
    feeds = mixture.feeds(20)
    feeds["x1"] = np.float16(feeds["x1"].argsort())  # Rounding must not change the choices.
    assert_close(on_strobe(in_bfloat16(mixture.model)).run(None, feeds), mixture(feeds), 0.02)


def test_routers_that_are_not_numbers_choose_real_experts():
    mixture = Mixture(bits=4, dtype="f2", cuda=True, **SWIGLU)
    feeds = mixture.feeds(45)
    (expected,) = mixture(feeds)
    feeds["x1"][0], feeds["x1"][1, 2] = np.nan, np.inf
    (got,) = on_strobe(mixture.model).run(None, feeds)
    assert np.isnan(got[0, :2]).all()
    assert_close([got[0, 2:]], [expected[0, 2:]], 3e-3)


@pytest.mark.parametrize("cuda", [False, True])
def test_weights_stay_narrow_and_a_token_reads_only_its_experts(cuda):
    mixture = Mixture(128, 64, 64, bits=4, dtype="f2", cuda=cuda, **SWIGLU)
    stored = sum(len(each.raw_data) for each in mixture.model.graph.initializer)
    session = agrees(mixture, 1)
    # The CPU device also counts the weights as they came, if they were for CUDA.
    assert strobe.inspect(session)["memory"]["weights"] <= stored * (1 + (cuda and not ON_GPU))
    if not ON_GPU:
        steps = saved(recording_of(session, mixture.feeds(1))).work()
        assert 0 < sum(step["args"]["bytes"] for step in steps) < stored / 16


@needs_simulator
def test_a_token_is_one_graph_whichever_experts_it_takes():
    mixture = Mixture(128, 64, 64, bits=4, dtype="f2", **SWIGLU)
    stored = sum(len(each.raw_data) for each in mixture.model.graph.initializer)
    session = on_strobe(mixture.model)
    feeds = mixture.feeds(1)
    binding, (result,) = bound(session, feeds)
    router = on_device(feeds["x1"])
    binding.bind_ortvalue_input("x1", router)
    for seed in range(4):
        feeds["x1"] = normal(1, 64, seed=seed, dtype="f2")
        router.update_inplace(feeds["x1"])
        names = ("cuGraphLaunch", "host_launches", "synchronisations", "bytes")
        found = counts(lambda: session.run_with_iobinding(binding), *names)
        assert_close([result.numpy()], mixture(feeds), 3e-3)
    assert found.pop("bytes") < stored / 4
    assert found == {"cuGraphLaunch": 1, "host_launches": 1, "synchronisations": 1}


@pytest.mark.parametrize("cuda", [False, True])
def test_experts_survive_a_compiled_model(tmp_path, cuda):
    mixture = Mixture(bits=4, dtype="f2", cuda=cuda, **SWIGLU)
    mixture.model = str(compiled(mixture.model, tmp_path))
    agrees(mixture, 1)


@on_the_cpu
@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"x1": normal(2, 1)}, "k is 2, but there are 1 experts"),
        ({"x1": normal(3, 5)}, r"router_probs has the shape \[3, 5\] and must have \[2, 5\]"),
        (
            {"x1": normal(2, 9)},
            r"fc1_experts_weights has the shape \[5, 256, 32\] and must have \[9,",
        ),
        ({"x3": normal(5, 256, 1)}, r"fc1_scales has the shape \[5, 256, 1\] and must have"),
        ({"x7": normal(4, 64)}, r"fc2_experts_bias has the shape \[4, 64\] and must have"),
    ],
)
def test_a_shape_that_does_not_fit_is_named(changed, message):
    mixture = Mixture(bits=4, constant=False, **SWIGLU)
    with pytest.raises(Exception, match=message):
        on_strobe(mixture.model).run(None, mixture.feeds(2) | changed)


@on_the_cpu
def test_other_codes_are_declined_with_a_remedy():
    needs("QMoE", "quant_type")
    with pytest.raises(strobe.StrobeError, match=r"experts in fp4 .* moe_quant_type=int4"):
        with_fallback(Mixture(bits=4, quant_type="fp4", **SWIGLU).model, strict=True)
