"""Every operator is claimed, and right, in each opset that changes it."""

import numpy as np
import onnx
import pytest

from harness import ON_GPU, assert_close, ints, normal, on_ort, on_strobe, one_node

pytestmark = pytest.mark.both_devices

X, Y = normal(2, 4, 6, 6), normal(4, 1, 6, seed=1)
CHANNELS = [np.abs(normal(4, seed=seed)) + 0.5 for seed in range(4)]
FIRST_OPSET = 7
LAST_OPSET = min(onnx.defs.onnx_opset_version(), 26)  # ORT 1.26 loads nothing newer.


def moved(opset, since, arrays, **values):
    """Arguments that are attributes before the opset `since`, and inputs from then on."""
    if opset < since:
        return arrays, values
    types = {float: np.float32, list: np.int64}
    return [*arrays, *(np.array(value, types[type(value)]) for value in values.values())], {}


UNARY = """Abs Ceil Cos Dropout Elu Erf Exp Flatten Floor Gelu GlobalAveragePool GlobalMaxPool
HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu LogSoftmax LpNormalization Neg Reciprocal Relu
Round Selu Shape Sigmoid Sign Sin Size Softmax Softplus Tanh Transpose ArgMax ArgMin
Asinh Atan Celu Cosh GlobalLpPool Hardmax MeanVarianceNormalization Mish Shrink Sinh Softsign Swish
Tan ThresholdedRelu Trilu"""
BINARY = "Add Sub Mul Div Less LessOrEqual Greater GreaterOrEqual PRelu"
REDUCTIONS = "Sum Prod Mean Min Max L1 L2 SumSquare LogSum LogSumExp"

SCALES = np.array([1, 1, 1.5, 2], np.float32)
BITS = [np.array([1, 90, 255, 7], np.uint8), np.array([3, 1, 7, 9], np.uint8)]
BOXES = np.float32([[1, 0, 1, 5, 4], [0, 2, 2, 3, 5], [1, 1, 0, 4, 3]])
LABELS = ints([0, 3, 1, 2, 2, 0], [1, 1, 3, 0, 2, 3])

# For each operator, its inputs and attributes in a given opset.
CASES = {
    **{op: lambda _: ([X], {}) for op in UNARY.split()},
    **{op: lambda _: ([X, Y], {}) for op in BINARY.split()},
    **{op: lambda _: ([np.abs(X)], {}) for op in ("Sqrt", "Log")},
    **{op: lambda _: ([X, X * X, -X], {}) for op in ("Sum", "Mean", "Min", "Max")},
    **{op: lambda _: ([X > 0, Y > 0], {}) for op in ("And", "Or", "Xor", "Equal")},
    **{
        f"Reduce{kind}": lambda opset, since=13 if kind == "Sum" else 18: moved(
            opset, since, [np.abs(X)], axes=[1, 3]
        )
        for kind in REDUCTIONS.split()
    },
    "Not": lambda _: ([X > 0], {}),
    "Where": lambda _: ([X > 0, X, Y], {}),
    "Pow": lambda _: ([np.abs(X), Y], {}),
    "Mod": lambda _: ([ints(7, -7, 7, -7), ints(3, 3, -3, -3)], {}),
    "Cast": lambda _: ([X * 9], {"to": onnx.TensorProto.INT32}),
    "CastLike": lambda _: ([X * 9, ints(1)], {}),
    "Clip": lambda opset: moved(opset, 11, [X], min=-0.5, max=0.25),
    "ConstantOfShape": lambda _: ([ints(2, 3)], {}),
    "Range": lambda _: ([np.int64(9), np.int64(-2), np.int64(-3)], {}),
    "Reshape": lambda _: ([X, ints(0, -1, 3)], {}),
    "Squeeze": lambda opset: moved(opset, 13, [Y], axes=[1]),
    "Unsqueeze": lambda opset: moved(opset, 13, [Y], axes=[0, 3]),
    "Expand": lambda _: ([Y, ints(2, 1, 5, 1)], {}),
    "Slice": lambda opset: moved(opset, 10, [X], starts=[1, -4], ends=[3, 99], axes=[1, 3]),
    "Split": lambda opset: moved(opset, 13, [X], split=[2]),
    "Concat": lambda _: ([X, X[:, :1]], {"axis": 1}),
    "Tile": lambda _: ([Y, ints(2, 3, 1)], {}),
    "DepthToSpace": lambda _: ([X], {"blocksize": 2}),
    "SpaceToDepth": lambda _: ([X], {"blocksize": 3}),
    "Gather": lambda _: ([X, ints([3, 0], [1, 1])], {"axis": 1}),
    "GatherElements": lambda _: ([Y, ints([[5, 0]], [[2, 2]])], {"axis": 2}),
    "GatherND": lambda _: ([X, ints([1, 3], [0, 2])], {}),
    "Pad": lambda opset: moved(opset, 11, [Y], pads=[0, 1, 2, 1, 0, -1], value=1.5),
    "CumSum": lambda _: ([X, np.int64(2)], {}),
    "LayerNormalization": lambda _: ([X, Y[0, 0], Y[1, 0]], {}),
    "RMSNormalization": lambda _: ([X, Y[0, 0]], {}),
    "InstanceNormalization": lambda _: ([X, *CHANNELS[:2]], {}),
    "BatchNormalization": lambda _: ([X, *CHANNELS], {}),
    "MatMul": lambda _: ([X, normal(6, 5)], {}),
    "Gemm": lambda _: ([X[0, 0], Y[:, 0], CHANNELS[0]], {"transB": 1, "alpha": 0.5, "beta": 2.0}),
    "Conv": lambda _: ([X, normal(4, 2, 3, 3), CHANNELS[0]], {"group": 2, "pads": [1, 0, 1, 2]}),
    "MaxPool": lambda _: ([X], {"kernel_shape": [3, 2], "pads": [1, 0, 1, 0]}),
    "AveragePool": lambda _: ([X], {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1]}),
    "LpPool": lambda _: ([X], {"kernel_shape": [3, 2], "p": 3, "strides": [2, 1]}),
    **{op: lambda _: ([np.tanh(X) * 0.9], {}) for op in ("Asin", "Acos", "Atanh")},
    "Acosh": lambda _: ([np.abs(X) + 1], {}),
    **{f"Bitwise{op}": lambda _: (BITS, {}) for op in ("And", "Or", "Xor")},
    "BitwiseNot": lambda _: (BITS[:1], {}),
    "BitShift": lambda _: (BITS, {"direction": "LEFT"}),
    "BitCast": lambda _: ([X.view(np.int32)], {"to": onnx.TensorProto.FLOAT}),
    "EyeLike": lambda _: ([X[0, :, 0]], {"k": 1}),
    "OneHot": lambda _: ([LABELS, np.int64(5), CHANNELS[0][:2]], {"axis": 1}),
    "CenterCropPad": lambda _: ([X, ints(3, 9)], {"axes": [2, 3]}),
    "ReverseSequence": lambda _: ([X, ints(3, 1)], {"batch_axis": 0, "time_axis": 1}),
    "GroupNormalization": lambda _: ([X, *CHANNELS[:2]], {"num_groups": 2}),
    "LRN": lambda _: ([X], {"size": 3, "alpha": 0.5}),
    "ConvTranspose": lambda _: ([X, normal(4, 2, 2, 4), CHANNELS[0][:2]], {"strides": [2, 2]}),
    "Col2Im": lambda _: ([X[..., 0], ints(3, 4), ints(2, 2)], {}),
    "DeformConv": lambda _: ([X, normal(3, 4, 2, 2), normal(2, 8, 5, 5)], {}),
    "Resize": lambda opset: ([X, *[SCALES[:0]] * (opset > 10), SCALES], {"mode": "linear"}),
    "Upsample": lambda opset: ([X], {"scales": list(SCALES)}) if opset < 9 else ([X, SCALES], {}),
    "GridSample": lambda _: ([X, normal(2, 3, 5, 2)], {}),
    "AffineGrid": lambda _: ([normal(2, 2, 3), ints(2, 1, 4, 5)], {}),
    "CumProd": lambda _: ([X, np.int64(-1)], {"exclusive": 1}),
    "RoiAlign": lambda _: ([X, BOXES[:, 1:], ints(1, 0, 1)], {"output_height": 2}),
    "MaxRoiPool": lambda _: ([X, BOXES], {"pooled_shape": [2, 3]}),
    "Det": lambda _: ([X[..., :3, :3]], {}),
    "Einsum": lambda _: ([X, Y], {"equation": "bhij,hkj->bik"}),
    "DFT": lambda _: ([X[0, ..., :2]], {}),
    "STFT": lambda _: ([normal(2, 30, 1), np.int64(5), normal(12)], {}),
    **{f"{op}Window": lambda _: ([np.int64(9)], {}) for op in ("Hann", "Hamming", "Blackman")},
    "MelWeightMatrix": lambda _: ([*ints(20, 256, 16000), np.float32(30), np.float32(7600)], {}),
    "NegativeLogLikelihoodLoss": lambda _: ([X[..., 0], LABELS, CHANNELS[0]], {"ignore_index": 2}),
    "SoftmaxCrossEntropyLoss": lambda _: ([X[..., 0], LABELS], {"reduction": "sum"}),
}

VERSIONS = sorted(
    {
        (schema.name, max(schema.since_version, FIRST_OPSET))
        for schema in onnx.defs.get_all_schemas_with_history()
        if schema.domain == ""
        and schema.name in CASES
        and schema.since_version <= LAST_OPSET
        and not schema.deprecated
    }
)


@pytest.mark.parametrize("constant", [False, True], ids=["inputs", "initializers"])
@pytest.mark.parametrize(("op", "opset"), VERSIONS)
def test_operator(op, opset, constant):
    arrays, attributes = CASES[op](opset)
    constants = range(1, len(arrays)) if constant else ()
    model, feeds = one_node(op, arrays, opset, constants, **attributes)
    # ORT's CPU provider lacks the newest form of these, which only added a type.
    is_lacking = op in ("GlobalLpPool", "MaxRoiPool", "RoiAlign") and opset == 22
    known, _ = one_node(op, arrays, 21 if is_lacking else opset, constants, **attributes)
    assert_close(on_strobe(model).run(None, feeds), on_ort(known).run(None, feeds))


ONLY_FLOATS = {"Celu", "MelWeightMatrix", "Resize", "Upsample"}  # In one input at least.


@pytest.mark.parametrize("op", sorted(CASES.keys() - ONLY_FLOATS))
def test_operator_on_halves(op):
    """The same as on floats, with the inputs and the result rounded."""
    opset = max(opset for name, opset in VERSIONS if name == op)
    arrays, attributes = CASES[op](opset)
    halves = [a.astype(np.float16) if a.dtype == np.float32 else a for a in arrays]
    floats = [a.astype(np.float32) if a.dtype == np.float16 else a for a in halves]
    results = []
    for inputs in (halves, floats):
        model, feeds = one_node(op, inputs, opset, **attributes)
        results.append(on_strobe(model).run(None, feeds)[0])
    assert_close([results[0]], [results[1].astype(results[0].dtype)])


def batched(arrays):
    return [index for index, array in enumerate(arrays) if array.ndim > 1 and len(array) == len(X)]


# In all others the first axis is a batch, which the first output keeps.
UNBATCHED = "ArgMax ArgMin Flatten GatherND Reshape Shape Size Transpose BitCast Gemm AffineGrid"
UNBATCHED += " NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss ReverseSequence"
UNBATCHED += " Gather Split RoiAlign MaxRoiPool"
BATCHED = sorted(op for op in CASES.keys() - UNBATCHED.split() if 0 in batched(CASES[op](21)[0]))


@pytest.mark.parametrize("op", BATCHED)
def test_operator_on_an_empty_batch(op):
    opsets = [opset for name, opset in VERSIONS if name == op]
    opset = max((opset for opset in opsets if opset < 22), default=opsets[0])
    arrays, attributes = CASES[op](opset)
    model, feeds = one_node(op, arrays, opset, **attributes)
    empty = feeds | {f"x{index}": arrays[index][:0] for index in batched(arrays)}
    assert_close(on_strobe(model).run(None, empty), [on_ort(model).run(None, feeds)[0][:0]])


ELEMENTWISE = """Abs Acos Acosh Add Asin Asinh Atan Atanh Cast Ceil Celu Clip Cos Cosh Div Dropout
Elu Erf Exp Floor Gelu HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Less Log Max Mean Min
Mish Mul Neg Not PRelu Pow Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus
Softsign Sqrt Sub Sum Tan Tanh ThresholdedRelu Where"""


@pytest.mark.skipif(ON_GPU, reason="each case would compile one more kernel of one element")
@pytest.mark.parametrize("op", ELEMENTWISE.split())
def test_operator_on_scalars(op):
    arrays, attributes = CASES[op](21)
    model, feeds = one_node(op, [array.flat[0] for array in arrays], **attributes)
    assert_close(on_strobe(model).run(None, feeds), on_ort(model).run(None, feeds))
