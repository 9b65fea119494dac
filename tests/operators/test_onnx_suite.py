"""ONNX's own node tests: Strobe runs nearly all, and what it claims gives the published result."""

import re
from dataclasses import replace

import numpy as np
import onnxruntime as ort
import pytest

import onnxruntime_ep_strobe as strobe
from harness import on_ort, on_strobe, session_options
from node_cases import ordinary_cases
from onnxruntime_ep_strobe.graphs.fixed_noise import is_random

pytestmark = [pytest.mark.both_devices, pytest.mark.newest]

SHARDS = 24  # So that several processes can share the suite.
MIN_SHARE = 0.98  # As the README says.
# Whose published result changed between releases of onnx. ORT keeps the earlier, and so do we.
CONTESTED = {"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"}
DECLINED = re.compile("Strobe declined|fallback to CPU EP has been explicitly disabled")


def loads_on_ort(model):
    try:
        on_ort(model)
    except Exception:
        return False
    return True


def claimed_session(model):
    """None if Strobe declines a node, or ORT cannot load the model. Other errors are raised."""
    levels = ort.GraphOptimizationLevel
    # ORT folds some models away, which would test nothing of ours.
    for level in (levels.ORT_ENABLE_ALL, levels.ORT_DISABLE_ALL):
        options = session_options()
        options.graph_optimization_level = level
        try:
            session = on_strobe(model, options)
        except strobe.StrobeError as error:
            is_ours = "internal error" in str(error)
            if is_ours or (not DECLINED.search(str(error)) and loads_on_ort(model)):
                raise
            return None
        if strobe.inspect(session)["partitions"]:
            return session
    return None


def assert_published_result(session, case):
    for got, want in zip(session.run(None, case.feeds), case.expected, strict=True):
        if any(map(is_random, case.model.graph.node)):  # The published result is one draw.
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            continue
        tolerance = 4e-3 if want.dtype == np.float16 else 1e-3
        # A bin of a Fourier transform is a sum of large terms, even where it is 0.
        is_spectrum = any(node.op_type in ("DFT", "STFT") for node in case.model.graph.node)
        floor = 1e-6 * (np.abs(want).max() if is_spectrum else 1)
        if want.dtype.kind != "f":
            tolerance = floor = 0
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=floor, strict=True)


def settled(case):
    if case.name not in CONTESTED:
        return case
    return replace(case, expected=on_ort(case.model).run(None, case.feeds))


def passes_on_ort(case):
    try:
        assert_published_result(on_ort(case.model), case)
    except Exception:
        return False
    return True


@pytest.mark.parametrize("shard", range(SHARDS))
def test_every_claimed_case_is_right(shard, subtests: pytest.Subtests):
    claimed = 0
    for case in ordinary_cases()[shard::SHARDS]:
        with subtests.test(case.name):
            if session := claimed_session(case.model):
                claimed += 1
                assert_published_result(session, settled(case))
    assert claimed > 0


def test_strobe_runs_most_of_what_ort_passes():
    passed = list(filter(passes_on_ort, ordinary_cases()))
    left = [case.name for case in passed if claimed_session(case.model) is None]
    print(f"Strobe runs {len(passed) - len(left)} of {len(passed)} cases. Not:", *left)
    assert len(passed) > 1300
    assert 1 - len(left) / len(passed) >= MIN_SHARE
