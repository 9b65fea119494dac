"""DynamicQuantizeLSTM, as ORT's quantiser makes it."""

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import QuantType, quantize_dynamic

from compiled import memory
from harness import check, normal, on_strobe
from recurrent import network
from simulator import bound, counts, needs_simulator

pytestmark = [pytest.mark.both_devices, pytest.mark.newest]


def quantised(folder, per_channel=False, weight_type=QuantType.QInt8, **keywords):
    """With 7 bits, so that ORT's sums do not saturate on a processor without VNNI."""
    model, feeds = network("LSTM", **keywords)
    model.opset_import[0].version = 21
    path = folder / "lstm.onnx"
    quantize_dynamic(model, path, None, per_channel, True, weight_type)
    model = onnx.load(path)
    assert [node.op_type for node in model.graph.node] == ["DynamicQuantizeLSTM"]
    return model, feeds


@pytest.mark.parametrize(
    "keywords",
    [
        {"full": False},
        {"direction": "bidirectional", "per_channel": True},
        {"direction": "bidirectional", "weight_type": QuantType.QUInt8, "hidden": 16},
        {"direction": "reverse", "lengths": [3], "clip": 1.5, "input_forget": 1},
    ],
)
def test_it_rounds_where_ort_does(tmp_path, keywords):
    check(*quantised(tmp_path, batch=1, **keywords), tolerance=1e-4)


def test_a_batch_of_several_lengths(tmp_path):
    """ORT rounds a batch's states over ranges that depend on its threads."""
    model, feeds = quantised(tmp_path, direction="bidirectional", lengths=[4, 1, 2])
    check(model, feeds, tolerance=2e-2)


def test_the_weights_stay_bytes(tmp_path):
    model, feeds = quantised(tmp_path, batch=1, hidden=64, steps=2, full=False)
    assert memory(check(model, feeds, tolerance=1e-3))["weights"] < 1.6 * 256 * (64 + 6)


def test_a_scale_of_the_wrong_shape_is_named(tmp_path):
    model, feeds = quantised(tmp_path, full=False)
    scale = next(w for w in model.graph.initializer if w.name == model.graph.node[0].input[10])
    scale.CopyFrom(onnx.numpy_helper.from_array(np.abs(normal(1, 3)), scale.name))
    del model.graph.value_info[:]
    with pytest.raises(Exception, match=r"a scale or zero point has the shape \[1, 3\]"):
        on_strobe(model).run(None, feeds)


@needs_simulator
def test_a_steady_run_is_one_graph(tmp_path):
    model, feeds = quantised(tmp_path, batch=1, direction="bidirectional", full=False)
    session = check(model, feeds, tolerance=1e-4)
    binding, _ = bound(session, feeds)
    for _ in range(2):
        session.run_with_iobinding(binding)
    found = counts(lambda: session.run_with_iobinding(binding), "cuGraphLaunch", "cuLaunchKernel")
    assert found == {"cuGraphLaunch": 1, "cuLaunchKernel": 0}
