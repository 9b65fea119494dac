"""What ORT's quantisers make with 4 bits, with floats of 8 bits, and of an LSTM."""

from collections.abc import Iterable
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx

from model_variants import quantised
from models import Feeds, cached, minilm, minilm_feeds

# The first with 4-bit Q/DQ.
_OPSET = 21
# That of Kokoro's LSTMs.
LSTM_INPUTS, LSTM_HIDDEN = 512, 256


def _converted(model: Path) -> onnx.ModelProto:
    proto = onnx.version_converter.convert_version(onnx.load(model), _OPSET)
    proto.ir_version = max(proto.ir_version, 10)
    return proto


def statically_quantised(
    model: Path, name: str, calibration: Iterable[Feeds], weights: str, activations: str
) -> Path:
    """With Q/DQ around each MatMul by a weight. The types are names in `QuantType`."""

    def quantise(path: Path) -> None:
        from onnxruntime.quantization import CalibrationMethod, QuantType, quantize_static

        onnx.save(_converted(model), path)
        samples, are_floats = iter(calibration), "FLOAT" in weights
        quantize_static(
            path,
            path,
            SimpleNamespace(get_next=lambda: next(samples, None)),
            op_types_to_quantize=["MatMul"],
            nodes_to_exclude=_matmuls_of_activations(onnx.load(path)),
            per_channel=not are_floats,
            weight_type=QuantType[weights],
            activation_type=QuantType[activations],
            calibrate_method=CalibrationMethod["Distribution" if are_floats else "MinMax"],
        )

    return cached(f"{name}-{weights}-{activations}.onnx".lower(), quantise)


def _matmuls_of_activations(model: onnx.ModelProto) -> list[str]:
    weights = {tensor.name for tensor in model.graph.initializer}
    matmuls = (node for node in model.graph.node if node.op_type == "MatMul")
    return [node.name for node in matmuls if node.input[1] not in weights]


def with_4_bit_blocks(model: Path, name: str) -> Path:
    """With a DequantizeLinear of int4, in blocks of 32, for the weight of each MatMul."""

    def quantise(path: Path) -> None:
        from onnxruntime.quantization import QuantFormat
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        quantiser = MatMulNBitsQuantizer(
            _converted(model), block_size=32, is_symmetric=True, quant_format=QuantFormat.QDQ
        )
        quantiser.process()
        onnx.save(quantiser.model.model, path)

    return cached(f"{name}-int4-blocks.onnx", quantise)


def with_fp4(model: Path, name: str) -> Path:
    """With a MatMulBnb4, in blocks of 64, for each MatMul by a weight."""

    def quantise(path: Path) -> None:
        from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer

        quantiser = MatMulBnb4Quantizer(onnx.load(model), MatMulBnb4Quantizer.FP4, 64)
        quantiser.process()
        onnx.save(quantiser.model.model, path)

    return cached(f"{name}-fp4.onnx", quantise)


def minilm_fp8() -> Path:
    fp8 = "QFLOAT8E4M3FN"
    return statically_quantised(minilm(), "minilm", [minilm_feeds(4, 32)], fp8, fp8)


def minilm_int4() -> Path:
    return statically_quantised(minilm(), "minilm", [minilm_feeds(4, 32)], "QInt4", "QUInt8")


def minilm_int4_blocks() -> Path:
    return with_4_bit_blocks(minilm(), "minilm")


def minilm_fp4() -> Path:
    return with_fp4(minilm(), "minilm")


def _write_lstm(path: Path) -> None:
    random, nodes, weights = np.random.default_rng(0), [], {"joined": np.array([0, 0, -1])}
    gates = 4 * LSTM_HIDDEN
    for layer in range(2):
        shapes = {"w": (gates, LSTM_INPUTS), "r": (gates, LSTM_HIDDEN), "b": (2 * gates,)}
        own = {
            f"{name}{layer}": random.uniform(-1, 1, (2, *shape)).astype("f4") / LSTM_HIDDEN**0.5
            for name, shape in shapes.items()
        }
        weights |= own
        given, ways, moved = f"x{layer}", f"ways{layer}", f"moved{layer}"
        make = onnx.helper.make_node
        nodes += [
            make(
                "LSTM",
                [given, *own],
                [ways],
                ways,
                hidden_size=LSTM_HIDDEN,
                direction="bidirectional",
            ),
            make("Transpose", [ways], [moved], perm=[0, 2, 1, 3]),
            make("Reshape", [moved, "joined"], [f"x{layer + 1}"]),
        ]
    x, y = (
        onnx.helper.make_tensor_value_info(name, 1, ["steps", "batch", LSTM_INPUTS])
        for name in ("x0", "x2")
    )
    stored = [onnx.numpy_helper.from_array(value, name) for name, value in weights.items()]
    graph = onnx.helper.make_graph(nodes, "lstm", [x], [y], stored)
    opsets = [onnx.helper.make_opsetid("", _OPSET)]
    onnx.save(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10), path)


def quantised_lstm() -> Path:
    """Two bidirectional layers with seeded weights."""
    return quantised(cached("lstm-seed0.onnx", _write_lstm), "lstm")


def lstm_feeds(steps: int, batch: int) -> Feeds:
    return {"x0": np.random.default_rng(0).standard_normal((steps, batch, LSTM_INPUTS), np.float32)}
