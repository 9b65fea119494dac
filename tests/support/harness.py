"""Small models from ONNX's text syntax, run on Strobe and compared with ORT's CPU provider."""

import os

import numpy as np
import onnx
import onnxruntime as ort

import onnxruntime_ep_strobe as strobe

# The device under test. `./dev test` runs the suite on each, the GPU being the simulated one.
DEVICE = os.environ.get("STROBE_DEVICE", "cpu")
ON_GPU = DEVICE != "cpu"
SANITIZER = os.environ.get("STROBE_SANITIZER")
CPU_PROVIDER = "StrobeCpuExecutionProvider"
PROVIDER = "StrobeExecutionProvider" if ON_GPU else CPU_PROVIDER


def _name_nodes(graph):
    for node in graph.node:
        node.name = node.output[0]
        for attribute in node.attribute:
            _name_nodes(attribute.g)


def parse(graph, opset=21, **weights):
    """A model from `(inputs) => (outputs) { nodes }`. Each node is named after its first output."""
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "ai.onnx.ml": 1]>'
        f" test {graph}"
    )
    _name_nodes(model.graph)
    for name, value in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return model


def build(nodes, inputs, outputs, weights=None, opset=21):
    """A model whose inputs are typed as the given arrays. Shapes and outputs are left to ORT."""
    graph = onnx.helper.make_graph(
        nodes,
        "test",
        [
            onnx.helper.make_tensor_value_info(
                name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), [None] * array.ndim
            )
            for name, array in inputs.items()
        ],
        [onnx.helper.make_empty_tensor_value_info(name) for name in outputs],
        [onnx.numpy_helper.from_array(value, name) for name, value in (weights or {}).items()],
    )
    return onnx.helper.make_model(
        graph, opset_imports=[onnx.helper.make_opsetid("", opset)], ir_version=10
    )


def one_node(op, arrays, opset=21, constants=(), outputs=1, **attributes):
    """A model of one node, and its feeds. The `constants` positions become initializers."""
    names = ["" if array is None else f"x{i}" for i, array in enumerate(arrays)]
    given = {name: np.asarray(array) for name, array in zip(names, arrays, strict=True) if name}
    weights = {names[i]: given.pop(names[i]) for i in constants}
    results = [f"y{i}" for i in range(outputs)]
    node = onnx.helper.make_node(op, names, results, "node", **attributes)
    return build([node], given, results, weights, opset), given


def normal(*shape, seed=0, dtype=np.float32):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape), dtype)


def ints(*values):
    return np.array(values, np.int64)


def session_options(threads=2):
    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = threads
    # A sanitizer cannot see where a tensor ends within ORT's arena.
    options.enable_cpu_mem_arena = SANITIZER is None
    # Tests keep many sessions, and spinning threads would starve each other.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


def _source(model):
    return model.SerializeToString() if isinstance(model, onnx.ModelProto) else model


def on_strobe(model, options=None, **provider_options):
    """A session that cannot exist unless Strobe has taken every node."""
    options = options or session_options()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    return with_fallback(model, options, strict=True, **provider_options)


def with_fallback(model, options=None, **keywords):
    """A session in which Strobe takes every node that it can, however few lie together."""
    untimed = {"autotune": False, "candidates": "flash_attention,nibble_matmul"}
    keywords = {"use_tf32": False, "decline_islands": False} | untimed | keywords
    keywords.setdefault("sess_options", options or session_options())
    return strobe.session(_source(model), DEVICE, **keywords)


def on_ort(model):
    options = session_options()
    options.enable_mem_reuse = False  # Its search takes time quadratic in the number of shapes.
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(_source(model), options, providers=["CPUExecutionProvider"])


def assert_close(outputs, expected, tolerance=1e-5):
    """Equal types and shapes; equal integers; floats within `tolerance` of the largest."""
    assert len(outputs) == len(expected)
    for got, want in zip(outputs, expected, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype.kind != "f":
            np.testing.assert_array_equal(got, want)
            continue
        scale = float(np.abs(want[np.isfinite(want)]).max(initial=0.1))
        allowed = max(tolerance, 2 * float(np.finfo(want.dtype).eps))
        np.testing.assert_allclose(got, want, rtol=0, atol=allowed * scale)


def check(model, *all_feeds, tolerance=1e-5, **provider_options):
    """Runs each set of feeds on one Strobe session, compares with ORT, and returns the session."""
    ours, theirs = on_strobe(model, **provider_options), on_ort(model)
    for feeds in all_feeds:
        assert_close(ours.run(None, feeds), theirs.run(None, feeds), tolerance)
    assert all(part["runs"] == len(all_feeds) for part in strobe.inspect(ours)["partitions"])
    return ours


def latest_plan(session):
    (partition,) = strobe.inspect(session)["partitions"]
    return partition["plans"][0]


def step_nodes(session):
    return [sorted(step["nodes"]) for step in latest_plan(session)["steps"]]


def choices(session):
    return strobe.inspect(session)["choices"]


def plans_built(session):
    return sum(part["plans_built"] for part in strobe.inspect(session)["partitions"])


def instruction_sets(with_dot_products=False):
    """Those that this processor has, from the error that lists them. One with dot products, such as
    avx512_vnni, does all else as its plain form does."""
    if ON_GPU:
        return ["auto"]
    model, _ = one_node("Relu", [normal(1)])
    try:
        on_strobe(model, cpu_isa="none")
    except strobe.StrobeError as error:
        names = str(error).partition("choose from auto, ")[2].split(", ")
        return [name for name in names if with_dot_products or "_" not in name]
    raise AssertionError("an unknown instruction set was accepted")
