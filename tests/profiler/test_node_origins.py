"""With the model at hand, ORT's renamed and fused nodes get the user's names, FLOPs and bytes."""

import onnxruntime as ort
import pytest

import models
import onnxruntime_ep_strobe as strobe
from fetching import fetch
from harness import ints, normal, parse, session_options
from onnxruntime_ep_strobe.graphs.model import Graph, load_structure
from synthetic import CUDA, save_ort, session_of

LEVELS = ort.GraphOptimizationLevel


def profiled(folder, model, feeds, level=LEVELS.ORT_ENABLE_ALL):
    model = model if not hasattr(model, "graph") else model.SerializeToString()
    options = session_options(threads=1)
    options.graph_optimization_level = level
    options.enable_profiling, options.profile_file_prefix = True, str(folder / "p")
    session = ort.InferenceSession(model, options, ["CPUExecutionProvider"])
    for _ in range(2):
        session.run(None, feeds)
    return strobe.report(session.end_profiling(), model=model)


def groups(report):
    return sorted(sorted(step.nodes) for step in report.steps if step.nodes)


def block():
    norm = dict.fromkeys(("scale", "bias", "mean", "variance"), abs(normal(16)))
    return parse(
        """(float[batch, 16, 8, 8] x) => (y) {
            c1 = Conv<pads=[1, 1, 1, 1]>(x, w1)
            b1 = BatchNormalization(c1, scale, bias, mean, variance)
            r1 = Relu(b1)
            c2 = Conv(r1, w2)
            y = Relu(c2)
        }""",
        opset=14,
        w1=normal(16, 16, 3, 3),
        w2=normal(32, 16, 1, 1),
        **norm,
    )


@pytest.mark.parametrize("level", [LEVELS.ORT_ENABLE_ALL, LEVELS.ORT_ENABLE_EXTENDED])
def test_conv_with_its_norm_and_activation(tmp_path, level):
    report = profiled(tmp_path, block(), {"x": normal(2, 16, 8, 8)}, level)
    assert groups(report) == [["b1", "c1", "r1"], ["c2", "y"]]
    (first,) = (step for step in report.steps if step.chief == "c1")
    points = 2 * 16 * 8 * 8
    assert first.flops == points * (2 * 16 * 9 + 2 + 1)
    assert first.bytes == 4 * (2 * points + 16 * 16 * 9 + 4 * 16)
    # A blocked layout loses the tensors' names, and with them the proof.
    assert first.guessed == first.name.endswith("_nchwc")


def test_a_fusion_with_a_name_of_its_own_and_nodes_with_none(tmp_path):
    model = parse(
        """(float[2, 4, 8] x) => (y) {
            half = Constant<value=float {0.5}>()
            p = MatMul(x, w)
            d = Div(p, root) e = Erf(d) a = Add(e, one) m = Mul(p, a) g = Mul(m, half)
            y = Softmax(g)
        }""",
        opset=17,
        w=normal(8, 8),
        root=normal() * 0 + 2**0.5,
        one=normal() * 0 + 1,
    )
    for each in model.graph.node:
        each.name = ""
    report = profiled(tmp_path, model, {"x": normal(2, 4, 8)})
    assert {step.op_name: step.nodes for step in report.steps} == {
        "MatMul": ["MatMul_0"],
        "Gelu": ["Div_1", "Erf_2", "Add_3", "Mul_4", "Mul_5"],
        "Softmax": ["Softmax_6"],
    }
    assert not any(step.guessed for step in report.steps)


def test_a_trace_with_no_shapes_from_another_optimiser_is_matched_by_guesses(tmp_path):
    model = block()
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1
    run = [("fused c1", "NhwcFusedConv", 9), ("c2_token_3", "NhwcFusedConv", 5), ("Odd", "Odd", 2)]
    events = session_of([run] * 2, provider=CUDA, input_type_shape=[], output_type_shape=[])
    report = strobe.report(save_ort(tmp_path / "t.json", events), model=model.SerializeToString())
    assert [(step.nodes, step.guessed) for step in report.steps] == [
        (["c1", "b1", "r1"], True),
        (["c2", "y"], True),
        ([], False),
    ]
    assert report.steps[1].flops == 32 * 64 * (2 * 16 + 1)
    assert report.unattributed_share == 2 / 16
    assert "c1, b1, r1 ?" in str(report)


def test_without_the_model_costs_come_from_the_traces_shapes(tmp_path):
    model = parse(
        """(int64[4] ids) => (y) {
            rows = Gather(table, ids) p = MatMul(rows, w) y = Reshape(p, flat)
        }""",
        table=normal(1000, 8),
        w=normal(8, 6),
        flat=ints(-1),
    )
    mapped = profiled(tmp_path, model, {"ids": ints(0, 1, 2, 3)})
    for report in (mapped, strobe.report(mapped.traces[0].path)):
        assert {step.name: (step.flops, step.bytes) for step in report.steps} == {
            "rows": (0, 2 * 4 * 8 * 4),
            "p": (2 * 4 * 8 * 6, 4 * (4 * 8 + 8 * 6 + 4 * 6)),
            "y": (0, 0),
        }


def test_the_wrong_model_is_noticed(tmp_path):
    path = save_ort(tmp_path / "t.json", session_of([[("elsewhere", "Abs", 5)]] * 2))
    assert "another model" in strobe.report(path, model=block().SerializeToString()).warnings[0]


@pytest.mark.parametrize(("name", "products"), [("minilm", 2.87e9), ("resnet50", 8.18e9)])
def test_each_node_of_a_real_model_is_in_exactly_one_step(tmp_path, name, products):
    path = fetch(models.CASES[name].model)
    report, graph = (
        profiled(tmp_path, path, models.CASES[name].feeds()),
        Graph(load_structure(path)),
    )
    listed = [node for step in report.steps for node in step.nodes]
    assert len(listed) == len(set(listed))
    assert set(listed) >= {node.name for node in graph.nodes if node not in graph.static}
    for step in report.steps:
        assert sum(graph.named[node].op in ("Conv", "MatMul") for node in step.nodes) <= 1
    assert sum(step.flops for step in report.steps) == pytest.approx(products, rel=0.02)
