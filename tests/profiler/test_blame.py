"""Time and bytes go to the node that caused them, under the name that the user knows."""

import json

import numpy as np
import onnx
import pytest

import onnxruntime_ep_strobe as strobe
from command import profile_json
from harness import ON_GPU, normal, on_ort, on_strobe, parse, with_fallback
from onnxruntime_ep_strobe.demo import demo_model
from onnxruntime_ep_strobe.feeds import InputRequest, make_feeds
from reports import GPU, on_stream, stakes
from simulator import needs_simulator
from synthetic import event, model_run, node, save_ort, save_strobe, step, strobe_run
from tracing import MODEL, recording_of, rows

pytestmark = [pytest.mark.both_devices, pytest.mark.newest]
on_the_cpu = pytest.mark.skipif(ON_GPU, reason="it is the same on each device")


def report_of(session, feeds):
    return recording_of(session, feeds, feeds, feeds).summary()


FUNCTIONS = onnx.parser.parse_model(
    """<ir_version: 10, opset_import: ["": 19, "my": 1]>
    g (float[8, 8] x, bool c) => (float[8, 8] y) {
        [layer0] h = my.Block(x, c) [head] y = my.Inner(h) }
    <domain: "my", opset_import: ["": 19, "my": 1]>
    Block (a, c) => (o) {
        [inner] p = my.Inner(a)
        [branch] o = If<then_branch = t () => (float[8, 8] u) { [tanh] u = Tanh(p) },
                        else_branch = e () => (float[8, 8] v) { v = Neg(p) }>(c) }
    <domain: "my", opset_import: ["": 19]>
    Inner (a) => (o) { [proj] p = MatMul(a, a) o = Softmax(p) }"""
)


def test_the_nodes_of_functions_carry_their_callers_names():
    report = report_of(on_strobe(FUNCTIONS), {"x": normal(8, 8), "c": np.array(True)})
    names = sorted(name.rstrip("0123456789") for each in report.steps for name in each.nodes)
    assert names == [
        "head/Softmax_",
        "head/proj",
        "layer0/branch",
        "layer0/branch/tanh",
        "layer0/inner/Softmax_",
        "layer0/inner/proj",
    ]


@on_the_cpu
@pytest.mark.parametrize("flag", ["--strict", "--provider=cpu"])
def test_so_they_do_in_the_command_on_any_provider(tmp_path, flag):
    onnx.save(FUNCTIONS, tmp_path / "m.onnx")
    report = profile_json(tmp_path, "m.onnx", flag)
    products = [each["nodes"][0] for each in report["steps"] if each["op_name"] == "MatMul"]
    assert sorted(name.split("/")[0] for name in products) == ["head", "layer0"]
    assert report["unattributed_share"] == 0


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("pkg.torch.onnx.name_scopes", "['', 'enc', 'enc.layers.3.fc', 'linear']"),
        ("namespace", ": Net/enc: a.Encoder/enc.layers.3.fc: torch.nn.Linear/linear: aten.linear"),
    ],
)
def test_modules_come_from_the_dynamo_exporters_metadata(key, value):
    model = onnx.ModelProto.FromString(MODEL.SerializeToString())
    model.graph.node[0].metadata_props.add(key=key, value=value)
    steps = report_of(on_strobe(model), rows(2)).steps
    # A node that the exporter's optimiser made has none, and goes with the one before it.
    assert [each.module for each in steps] == ["/enc/layers.3/fc"] * 2


@on_the_cpu
def test_flat_names_are_grouped_by_the_graphs_structure():
    model = onnx.load_from_string(demo_model(3, 16, 2))
    for number, each in enumerate(model.graph.node):
        each.name = f"{each.op_type}.{number}"
    ones = np.ones((1, 4), np.int64)
    report = report_of(on_strobe(model), {"input_ids": ones, "attention_mask": ones})
    homes = [each.module for each in report.steps if "Softmax" in each.op_name]
    assert (len(set(homes)), {each.partition(".")[0] for each in homes}) == (3, {"/attention"})
    blocks = {each.name: each.steps for each in report.groups["block"]}
    assert set(blocks) == {"/attention.*", "/dense.*"}


def test_a_scan_has_a_row_and_its_length_makes_the_workload():
    model = parse(
        """(float[4] x, float[n, 4] all) => (y) { z = ai.onnx.ml.Binarizer(x)
        y = Scan<num_scan_inputs=1,
                 body=b (float[4] s, float[4] r) => (float[4] t) { t = Add(s, r) }>(z, all) }"""
    )
    report = report_of(with_fallback(model), {"x": normal(4), "all": normal(20, 4)})
    found = {each.op_name: (each.nodes, each.calls) for each in report.steps}
    assert found == {"Scan": (["y"], 1), "Add": (["t"], 20), "Binarizer": (["z"], 1)}
    assert report.inputs == {"x": (4,), "all": (20, 4)}


def test_a_nameless_if_is_called_as_its_neighbours_are():
    model = parse(
        """(float[4] x, bool c) => (y) { y = If<then_branch = t () => (float[4] u) { u = Tanh(x) },
        else_branch = e () => (float[4] v) { v = Neg(x) }>(c) }"""
    )
    model.graph.node[0].name = ""
    steps = report_of(on_strobe(model), {"x": normal(4), "c": np.array(True)}).steps
    assert {each.op_name: (each.nodes, each.module) for each in steps} == {
        "If": (["If_0"], ""),
        "Tanh": (["u"], "/If_0"),
    }


@pytest.mark.parametrize(
    ("parent", "timed", "expected"),
    [
        ("", [], {"loop": 700, "s": 200, "declined nodes": 100}),
        ("loop", [{"node": "d", "op": "Odd", "us": 50}], {"loop": 650, "s": 200, "d": 50}),
        ("loop", [], {"loop": 0, "s": 200, "declined nodes in loop, with its own time": 700}),
    ],
)
def test_a_loops_own_time_is_not_a_declined_nodes(tmp_path, parent, timed, expected):
    events = [
        strobe_run(5, 0, 1000),
        event("Control", "loop", 100, 900, run=5, op_name="Loop", nodes=["loop"]),
    ]
    for start in (200, 600):
        events += [event("Stage", "stage 0", start, 110, run=5), step("s", ["s"], 5, start, 100)]
    events.append(event("Api", "strobe_profile", 0, 0, declined_times=timed))
    graphs = [{"parent": parent, "nodes": [{"name": "d"}]}]
    path = save_strobe(
        tmp_path / "t.json", events, declined=[{"node": "d", "op": "Odd"}], graphs=graphs
    )
    report = strobe.report(path)
    assert {each.name: each.median_us for each in report.steps} == expected
    assert ("control_flow" in stakes(report)) == bool(expected["loop"])


def test_a_wait_for_a_thread_that_lost_its_core_is_called_that(tmp_path):
    events = []
    for run in range(5, 15):
        start = 10_000 * run
        events += [strobe_run(run, start, 4010), event("Stage", "stage 0", start, 4000, run=run)]
        events.append(step("s", ["s"], run, start, 1000))
    report = strobe.report(save_strobe(tmp_path / "t.json", events))
    assert (stakes(report), report.split_ms["host"]) == ({"busy_cores": 3000}, pytest.approx(0.01))
    assert "intra_op_num_threads" in report.findings[0].remedy


@pytest.mark.parametrize(
    ("op", "inputs", "outputs", "elements"),
    [
        (
            "RotaryEmbedding",
            [(1, 8, 256), (1, 8), (32768, 32), (32768, 32)],
            [(1, 8, 256)],
            4096 + 8 + 512,
        ),
        (
            "RotaryEmbedding",
            [(1, 4, 8, 64), (9999, 32), (9999, 32), (1, 8)],
            [(1, 4, 8, 64)],
            4096 + 8 + 512,
        ),
        (
            "EmbedLayerNormalization",
            [(2, 8), (30000, 16), (512, 16), (16,)],
            [(2, 8, 16)],
            32 + 3 * 256,
        ),
        (
            "GroupQueryAttention",
            [(1, 1, 64), (1, 2, 5, 16), (9999, 8), (9999, 8)],
            [(1, 1, 64)],
            128 + 160 + 16,
        ),
        ("Gather", [(30000, 16), (8,)], [(8, 16)], 256),
    ],
)
def test_only_the_rows_that_are_looked_up_count_as_read(tmp_path, op, inputs, outputs, elements):
    shapes = {
        f"{side}_type_shape": [{"float": list(each)} for each in tensors]
        for side, tensors in (("input", inputs), ("output", outputs))
    }
    path = save_ort(tmp_path / "t.json", [node("n", op, 0, 10, **shapes), model_run(0, 20)])
    assert strobe.report(path).steps[0].bytes == 4 * elements


def test_generated_inputs_are_sensible_where_their_names_are_plain():
    model = parse(
        """(int64[2, 50] text, int64[2] text_lengths, float[3] scales, int64 sr,
        int64[2, 3] position_ids, float[2, 1, 7, 4] past_key, int64[1] max_length,
        int64[1] speaker) => (y) { y = Neg(scales) }"""
    )
    feeds, _ = make_feeds(on_ort(model), InputRequest())
    assert {name: each.tolist() for name, each in feeds.items() if each.size < 10} == {
        "text_lengths": [50, 50],
        "scales": [1, 1, 1],
        "sr": 16000,
        "position_ids": [[7, 8, 9]] * 2,
        "max_length": [1],
        "speaker": [1],
    }


@on_the_cpu
def test_one_that_steers_the_time_is_pointed_out(tmp_path):
    model = parse(
        """(int64 count, int64[4] ids) => (y, z) <int64 zero = {0}, int64 one = {1}> {
        twice = Add(count, count) y = Range(zero, twice, one)
        s = Shape(ids) z = Reshape(ids, s) }"""
    )
    onnx.save(model, tmp_path / "m.onnx")
    (note,) = (each for each in profile_json(tmp_path, "m.onnx")["warnings"] if "steer" in each)
    assert note.startswith(
        "input 'count' was generated as 1, and its values steer the work from node 'y'"
    )
    np.savez(tmp_path / "i.npz", count=np.int64(5))
    assert "steer" not in json.dumps(profile_json(tmp_path, "m.onnx", "--inputs=i.npz")["warnings"])


LIMITS = {"resident_threads": 2048, "resident_blocks": 32, "registers": 65536}
LIMITS |= {"shared_bytes": 164 << 10, "reserved_shared_bytes": 1024}


@pytest.mark.parametrize(
    ("threads", "registers", "shared", "occupancy"),
    [
        (256, 32, 0, 1),
        (256, 33, 0, 0.75),
        (32, 16, 0, 0.5),
        (128, 32, 48 << 10, 3 / 16),
        (96, 168, 0, 3 / 16),
    ],
)
def test_a_kernels_occupancy_is_that_of_its_tightest_limit(
    tmp_path, threads, registers, shared, occupancy
):
    sizes = {
        "block_x": threads,
        "block_y": 1,
        "block_z": 1,
        "registers": registers,
        "shared_bytes": shared,
    }
    events = [strobe_run(5, 0, 100), on_stream("k", ["n"], 0, 50, **sizes)]
    report = strobe.report(save_strobe(tmp_path / "t.json", events, device=GPU | LIMITS))
    assert report.steps[0].launches == [
        {
            "name": "k",
            "threads": threads,
            "registers": registers,
            "shared_bytes": shared,
            "occupancy": occupancy,
        }
    ]
    assert "Occupancy" in str(report)


@pytest.mark.parametrize(
    ("kind", "teraflops"), [("f32", 19.5), ("tf32", 156), ("f16", 312), ("f64", 19.5)]
)
def test_a_step_is_held_to_the_ceiling_of_its_type(tmp_path, kind, teraflops):
    """The rates are those on NVIDIA's data sheet for the A100."""
    events = [
        strobe_run(5, 0, 2000),
        on_stream("k", ["n"], 0, 1000, flops=10**10, bytes=1, type=kind),
    ]
    (found,) = strobe.report(save_strobe(tmp_path / "t.json", events, device=GPU)).steps
    assert found.roofline_share == pytest.approx(10 / teraflops, rel=0.01)


@needs_simulator
@pytest.mark.parametrize(("use_tf32", "kind"), [(True, "tf32"), (False, "f32")])
def test_a_gpus_trace_has_what_these_need(use_tf32, kind):
    steps = {s.chief: s for s in report_of(on_strobe(MODEL, use_tf32=use_tf32), rows(8)).steps}
    assert (steps["p"].type, steps["y"].type) == (kind, "f32")
    (kernel,) = steps["y"].launches
    assert kernel["registers"] > 0 < kernel["occupancy"] <= 1
