"""Options that programs written for ORT's own providers pass."""

import numpy as np
import onnxruntime as ort
import pytest

import onnxruntime_ep_strobe as strobe
from harness import (
    ON_GPU,
    assert_close,
    check,
    normal,
    on_ort,
    on_strobe,
    parse,
    session_options,
)
from onnxruntime_ep_strobe.demo import demo_model

pytestmark = [pytest.mark.both_devices, pytest.mark.newest]

W, X = normal(64, 64), {"x": normal(2, 64)}
PRODUCT = "(float[n, 64] x) => (y) { a = MatMul(x, w) b = Tanh(a) y = MatMul(b, w) }"
MODEL = parse(PRODUCT, w=W)


def test_the_cuda_providers_defaults_as_it_reports_them_are_accepted():
    reported = {
        "arena_extend_strategy": "kNextPowerOfTwo",
        "cudnn_conv1d_pad_to_nc1d": "0",
        "cudnn_conv_algo_search": "EXHAUSTIVE",
        "cudnn_conv_use_max_workspace": "1",
        "device_id": "0",
        "do_copy_in_default_stream": "True",
        "enable_cuda_graph": "0",
        "enable_skip_layer_norm_strict_mode": "0",
        "fuse_conv_bias": "0",
        "gpu_external_alloc": "0",
        "gpu_external_empty_cache": "0",
        "gpu_external_free": "0",
        "gpu_mem_limit": str(2**64 - 1),
        "has_user_compute_stream": "0",
        "prefer_nhwc": "0",
        "sdpa_kernel": "0",
        "tunable_op_enable": "0",
        "tunable_op_max_tuning_duration_ms": "0",
        "tunable_op_tuning_enable": "0",
        "use_ep_level_unified_stream": "0",
        "user_compute_stream": "0",
    }
    check(MODEL, X, **reported)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"gpu_external_alloc": 140737}, "gpu_external_alloc is not supported"),
        ({"cudnn_conv_algo_search": "fast"}, "must be one of EXHAUSTIVE, HEURISTIC"),
        ({"prefer_nhwc": "maybe"}, "prefer_nhwc"),
        ({"gpu_mem_limit": 9, "arena.max_mem": 8}, "give only one"),
    ],
)
def test_what_cannot_be_honoured_is_an_error(option, message):
    with pytest.raises(strobe.StrobeError, match=message):
        on_strobe(MODEL, **option)


def test_one_stream_for_the_session():
    check(MODEL, X, X, X, use_ep_level_unified_stream=True)


def test_device_id_means_nothing_to_the_cpu():
    session = strobe.session(MODEL.SerializeToString(), "CPU", strict=True, device_id=1)
    assert_close(session.run(None, X), on_ort(MODEL).run(None, X))


def test_add_initializer_holds_with_keep_initializers():
    other, options = normal(64, 64, seed=1), session_options()
    value = owner = ort.OrtValue.ortvalue_from_numpy(other, "cuda" if ON_GPU else "cpu", 0)
    if ON_GPU:  # ORT takes only memory that is the caller's, and on the device that reads it.
        value = ort.OrtValue.from_dlpack(owner)
    options.add_initializer("w", value)
    session = on_strobe(MODEL, options, keep_initializers=True)
    for _ in range(3):
        assert_close(session.run(None, X), on_ort(parse(PRODUCT, w=other)).run(None, X))


def test_keep_initializers_with_shapes_among_them_and_several_sizes():
    sizes = [(1, 12), (2, 5), (1, 12)]
    feeds = [{"input_ids": np.ones(s, int), "attention_mask": np.ones(s, int)} for s in sizes]
    check(demo_model(layers=1, width=32, heads=2), *feeds, keep_initializers=True)


def test_shrinking_the_arena_gives_back_what_a_large_input_took():
    options = session_options()
    options.enable_cpu_mem_arena = True  # Even under a sanitizer, or ORT refuses the run option.
    session, large = on_strobe(MODEL, options), {"x": normal(2048, 64)}
    session.run(None, large)
    before = strobe.inspect(session)["memory"]["held"]
    shrink = ort.RunOptions()
    arenas = "cpu:0;gpu:0" if ON_GPU else "cpu:0"
    shrink.add_run_config_entry("memory.enable_memory_arena_shrinkage", arenas)
    assert_close(session.run(None, X, shrink), on_ort(MODEL).run(None, X))
    assert strobe.inspect(session)["memory"]["held"] <= before - large["x"].nbytes
