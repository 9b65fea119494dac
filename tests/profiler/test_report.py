"""`strobe report`: the figures that follow from a trace's events."""

import csv
import json
import re
from collections import Counter

import pytest

import onnxruntime_ep_strobe as strobe
from command import strobe_command
from reports import GPU, approx, on_stream, public, stakes
from synthetic import (
    CPU,
    CUDA,
    event,
    model_run,
    node,
    save_ort,
    save_strobe,
    session_of,
    step,
    strobe_run,
)


@pytest.fixture
def of_ort(tmp_path):
    return lambda events, **how: strobe.report(save_ort(tmp_path / "t.json", events), **how)


@pytest.fixture
def of_strobe(tmp_path):
    return lambda events, **head: strobe.report(save_strobe(tmp_path / "t.json", events, **head))


def times(report):
    return {each.name: each.median_us for each in report.steps}


def split_us(report):
    return {part: approx(ms * 1000) for part, ms in report.split_ms.items()}


@pytest.mark.parametrize(
    "name",
    [
        "riscv_2021_resnet_two_eps.json",
        "quadric_2025_a_cpu.json",
        "quadric_2025_a_cpu_repeat.json",
        "vulkan_2026_plugin_ep_dev0.json",
    ],
)
def test_public_traces_agree_with_an_independent_sum(name):
    events, report = json.loads(public(name).read_text()), strobe.report(public(name))
    totals = Counter()
    for each in events:
        if each["name"].endswith("_kernel_time"):
            totals[each["name"].removesuffix("_kernel_time")] += each["dur"]
    (run,) = (each["dur"] for each in events if each["name"] == "model_run")
    assert (report.runs, report.latency_ms["median"]) == (1, run / 1000)
    assert {each.name: each.total_us for each in report.steps} == totals
    assert sum(report.split_ms.values()) == approx(run / 1000)
    assert report.outside_steps_share == approx(1 - totals.total() / run)


def test_the_public_trace_in_which_nothing_ran():
    with pytest.raises(strobe.StrobeError, match="holds 0 runs"):
        strobe.report(public("mlx_2026_no_runs.json"))


def test_warm_up_is_set_apart_from_the_statistics(of_ort):
    events = session_of([[("a", "Add", us)] for us in (999, 499, *range(99, 120))])
    report = of_ort(events)
    assert (report.runs, report.warmup, report.timed_runs) == (23, 2, 21)
    assert report.latency_ms == approx(
        {"median": 0.11, "p95": 0.119, "p99": 0.1198, "min": 0.1, "max": 0.12, "mean": 0.11}
        | {"spread": 10 / 110, "first": 1}
    )
    (a,) = report.steps
    assert (a.median_us, a.p95_us, a.spread, a.total_us) == approx((109, 118, 10 / 109, 21 * 109))
    assert of_ort(events, warmup=0).latency_ms["max"] == 1
    with pytest.raises(strobe.StrobeError, match="give a warm-up from 0 to 22"):
        of_ort(events, warmup=23)


def test_a_recording_begun_later_has_no_warm_up(of_strobe):
    assert of_strobe([strobe_run(n, 100 * n, 50) for n in (8, 9, 10)]).warmup == 0
    assert of_strobe([strobe_run(n, 100 * n, 50) for n in (1, 2, 3)]).warmup == 1


def test_a_node_in_a_subgraph_is_not_counted_twice(of_ort):
    body = [node("body", "Add", 20, 20), node("body", "Add", 45, 10), node("if", "If", 45, 30)]
    report = of_ort([*body, node("loop", "Loop", 10, 80), model_run(0, 100)])
    assert times(report) == {"body": 30, "if": 20, "loop": 30}
    assert split_us(report) == {"host": 20, "copies": 0, "device": 80, "waiting": 0}
    assert [each.calls for each in report.steps if each.name == "body"] == [2]


def test_a_rare_branch_is_ranked_by_what_it_costs_each_run(of_ort):
    usual, rare = ("usual", "Add", 50), ("rare", "Add", 100)
    report = of_ort(session_of([[usual], [usual], [usual], [usual, rare]]), warmup=0)
    assert [(s.name, s.median_us, s.per_run_us) for s in report.steps] == [
        ("usual", 50, 50),
        ("rare", 100, 25),
    ]


def test_concurrent_runs_keep_their_own_nodes(of_ort):
    first = [node("a", "Add", 5, 10), node("a", "Add", 60, 10), model_run(0, 100)]
    second = [node("a", "Add", 55, 20) | {"tid": 8}, model_run(50, 100, tid=8)]
    (a,) = of_ort(first + second).steps
    assert (a.median_us, a.spread, a.runs) == (20, 0, 2)


def test_nodes_on_a_pool_thread_belong_to_the_run_around_them(of_ort):
    report = of_ort(
        [node("a", "Add", 0, 60), node("b", "Add", 20, 60) | {"tid": 9}, model_run(0, 100)]
    )
    assert (times(report), report.split_ms["device"]) == ({"a": 60, "b": 60}, 0.08)


def cuda_run(naming):
    """A MatMul whose launch is short and whose kernel is long, then a node on the CPU."""

    def work(name, ts, dur, parent=None):
        named = naming(f"{parent[0]}_kernel_time", parent[1]) if parent else {}
        return event("Kernel", name, ts, dur, -1, stream=7, **named)

    return [
        node("mm", "MatMul", 50, 10, CUDA, shape=(64, 64)),
        node("view", "Reshape", 61, 1, CUDA),
        node("Memcpy", "MemcpyToHost", 65, 680, CUDA),
        node("cpu", "Atan", 750, 200),
        model_run(0, 1000),
        work("MemcpyHostToDevice", 10, 30),
        work("gemm", 70, 500, ("mm", "MatMul")),
        work("splitk", 570, 100, ("mm", "MatMul")),
        work("MemcpyDeviceToHost", 700, 40, ("Memcpy", "MemcpyToHost")),
    ]


@pytest.mark.parametrize(
    "naming",
    [
        lambda name, op: {"parent_name": name, "op_name": op},
        lambda name, op: {"ort_event_name": name, "ort_op_name": op},
    ],
)
def test_kernels_of_orts_cuda_provider_give_their_nodes_device_time(of_ort, naming):
    report = of_ort(cuda_run(naming))
    assert times(report) == {"mm": 600, "cpu": 200}
    assert (report.steps[0].kernels, report.steps[0].flops) == (["gemm", "splitk"], 2 * 64**3)
    assert split_us(report) == {"host": 330, "copies": 70, "device": 600, "waiting": 0}
    assert stakes(report) == {"declined": 200 + 40, "unbound_io": 30}


def test_kernels_that_name_no_node_are_unattributed(of_ort):
    report = of_ort(cuda_run(lambda name, op: {}))
    assert times(report) == {"gemm": 500, "cpu": 200, "splitk": 100}
    assert report.unattributed_share == approx(0.75)


def test_a_cuda_trace_without_kernels_says_that_its_times_are_launches(of_ort):
    report = of_ort([each for each in cuda_run(lambda *_: {}) if each["cat"] != "Kernel"])
    assert "show the time to launch" in report.warnings[0]
    assert stakes(report)["declined"] == 200 + 680


def test_openvinos_events_inside_its_partition_are_the_steps(of_ort):
    provider = "OpenVINOExecutionProvider"
    whole = node(f"{provider}_1_0", f"{provider}_1", 10, 80, provider)
    inside = {"parent_ort_event_name": whole["name"], "ov_node_type": "Convolution"}
    observed = {"kind": "node", "nodes": [f"{provider}_1_0"], "parent_name": whole["name"]}
    seen = event("Kernel", "p", 10, 80, op_name=f"{provider}_1", provider=provider, **observed)
    events = [whole, model_run(0, 100), seen]
    assert of_ort(events).unattributed_share == 1
    (conv,) = of_ort([*events, event("Kernel", "OV::/c1/Conv", 10, 70, -1, **inside)]).steps
    assert (conv.nodes, conv.provider, conv.median_us, conv.flops) == (
        ["/c1/Conv"],
        provider,
        70,
        0,
    )


def test_a_gpu_run_splits_into_parts_that_add_up(of_strobe):
    cost = {"flops": 10**9, "bytes": 10**6, "op": "MatMul"}
    report = of_strobe(
        [
            strobe_run(5, 0, 1000),
            event("Kernel", "MemcpyHostToDevice", 20, 100, 13, run=5, kind="memcpy", stream=13),
            on_stream("matmul y", ["y"], 100, 300, **cost),
            on_stream("matmul y", ["y"], 400, 300, **cost),
            event("Api", "cuStreamSynchronize", 200, 650, run=5, waits=True),
            {"ph": "i", "name": "strobe_dropped", "args": {"records": 2, "untimed": 3}},
        ],
        device=GPU,
        timing="cupti",
    )
    assert split_us(report) == {"host": 170, "copies": 80, "device": 600, "waiting": 150}
    (y,) = report.steps
    assert (y.median_us, y.calls, y.flops) == (600, 1, 10**9)
    assert (report.dropped_records, report.untimed_records) == (2, 3)
    # NVIDIA's data sheet for this card says 19.5 TFLOP/s and 1555 GB/s.
    roof = report.ceilings
    assert (roof.source, round(roof.gflops, -2), round(roof.gbytes_per_s)) == (
        "queried",
        19500,
        1555,
    )
    assert (y.bound, y.roofline_share) == ("compute", approx(1e9 / roof.gflops / 1000 / 600))
    assert stakes(report) == {"below_roofline": 600 * (1 - y.roofline_share), "unbound_io": 100}


@pytest.mark.parametrize(("dur", "expected"), [(2, {"launch_bound": 9 * 8}), (9, {})])
def test_a_launch_bound_stretch(of_strobe, dur, expected):
    kernels = [on_stream(f"map n{at}", [f"n{at}"], 10 * at, dur, at) for at in range(10)]
    report = of_strobe([strobe_run(5, 0, 100), *kernels], device=GPU)
    assert stakes(report) == expected
    assert all("9 kernels from n1 to n9" in each.evidence for each in report.findings)


def test_plans_after_warm_up(of_strobe):
    events = []
    for run in range(1, 6):
        planned = 400 if run in (1, 4) else 0
        events += [
            strobe_run(run, 1000 * run, 100 + planned),
            step("s", ["s"], run, 1000 * run, 99),
        ]
        if planned:
            plan = {"run": run, "input_shapes": f"(1x{run})"}
            events.append(event("Api", "strobe_plan", 1000 * run + 100, planned, **plan))
    report = of_strobe(events)
    assert stakes(report) == {"replanning": 400 / 4}
    assert "1 of 4 runs planned or compiled, for up to 400 us, at shapes (1x4)" in str(report)


def test_declined_nodes_have_the_time_outside_strobes_stages(of_strobe):
    events = [
        strobe_run(5, 0, 100),
        event("Stage", "stage 0", 0, 30, run=5),
        step("s", ["s"], 5, 0, 28),
    ]
    report = of_strobe(events, declined=[{"node": "b", "op": "Odd", "reason": "it is odd"}])
    assert [(s.nodes, s.provider, s.median_us, s.estimated) for s in report.steps[:1]] == [
        (["b"], CPU, 70, True)
    ]
    assert stakes(report) == {"declined": 70}
    assert "because it is odd" in report.findings[0].evidence


def test_findings_are_ranked_by_the_time_at_stake(of_ort):
    run = [("t", "Transpose", 300), ("slow", "Erf", 500), ("quick", "Add", 200)]
    events = session_of([run] * 2, shape=(1000, 100))
    report = of_ort(events, ceilings=strobe.Ceilings(gflops=100, gbytes_per_s=10))
    # Each moves 800 kB, which takes 80 us at the ceiling.
    assert [(each.kind, each.at_stake_us, each.steps) for each in report.findings] == [
        ("below_roofline", approx(420), [0]),
        ("data_movement", 300, [1]),
    ]
    assert of_ort(events).ceilings.source == "observed"


def test_a_long_tail_and_time_between_nodes_are_findings(of_ort):
    assert stakes(of_ort(session_of([[("a", "Add", 99)]] * 19 + [[("a", "Add", 599)]] * 2))) == {
        "unsteady": 50
    }
    tiny = session_of([[(f"n{at}", "Add", 1) for at in range(50)]] * 2)
    assert stakes(of_ort(tiny)) == {"host_overhead": 50}


def test_groups(of_ort):
    run = [
        ("/enc/layer.0/fc/MatMul", "MatMul", 40),
        ("/enc/layer.1/fc/MatMul", "MatMul", 30),
        ("enc.layer.1.act", "Relu", 20),
        ("Relu_7", "Relu", 5),
    ]
    groups = of_ort(session_of([run])).groups
    assert {key: {g.name: g.per_run_us for g in each} for key, each in groups.items()} == {
        "operator": {"MatMul": 70, "Relu": 25},
        "shape": {"MatMul 1x8": 70, "Relu 1x8": 25},
        "module": {"/enc": 90, "/enc/layer.1": 50, "/enc/layer.0": 40, "/enc/layer.0/fc": 40}
        | {"/enc/layer.1/fc": 30, "(no module)": 5},
        "block": {"/enc/layer.*/fc": 70, "/enc/layer.*": 20, "(no module)": 5},
    }


def test_a_narrow_terminal_keeps_a_row_to_a_line_and_the_layers_number(tmp_path):
    name = "/bert/encoder/layer.11/attention/self/a_long_way_down/query/MatMul"
    save_ort(tmp_path / "t.json", session_of([[(name, "MatMul", 50)]] * 2))
    terminal = {"TTY_COMPATIBLE": "1", "FORCE_COLOR": "1", "COLUMNS": "80", "TERM": "xterm"}
    text = re.sub("\x1b.*?m", "", strobe_command(tmp_path, "report", "t.json", **terminal).stdout)
    assert max(map(len, text.splitlines())) <= 80
    assert re.search(r"100.0% +50.0 .* layer.11/\.\.\.\S*/query/MatMul$", text, re.M)


def test_traces_merge_on_the_wall_clock(tmp_path):
    def process(name, start_ms, dur):
        events = [strobe_run(5, 0, dur + 1), step("s", ["s"], 5, 0, dur)]
        start = 1_800_000_000 * 10**9 + start_ms * 10**6
        return save_strobe(tmp_path / f"{name}.json", events, host=name, start_unix_ns=start)

    report = strobe.report(process("b", 250, 30), process("a", 0, 10), process("c", 1, 50))
    assert [(each.host, each.offset_ms) for each in report.traces] == [
        ("b", 250),
        ("a", 0),
        ("c", 1),
    ]
    assert (report.runs, times(report), report.warnings) == (3, {"s": 30}, [])

    names = ("p_2026-01-02_03-04-05_100.json", "p_2026-01-02_03-04-07.json", "renamed.json")
    events = session_of([[("a", "Add", 5)]] * 2)
    report = strobe.report(*(save_ort(tmp_path / name, events) for name in names))
    assert [each.offset_ms for each in report.traces] == [0, 1900, 0]
    assert (report.runs, report.warmup) == (6, 3)
    assert "no wall clock is known for" in report.warnings[0]


def test_the_command_writes_json_html_and_csv(tmp_path):
    names = ["=cmd|' /C calc'!A0", "@SUM(1)", " -1", "a,b;é"]
    save_ort(tmp_path / "t.json", session_of([[(name, "+x", 9) for name in names]] * 2))
    result = strobe_command(
        tmp_path, "report", "t.json", "--json", "--csv=a/s.csv", "--html=p.html"
    )
    assert (result.returncode, result.stderr) == (0, "")
    report = json.loads(result.stdout)
    assert (report["runs"], report["latency_ms"]["p95"], report["warnings"]) == (2, 0.04, [])
    assert [each["nodes"] for each in report["steps"]] == [[name] for name in names]
    with (tmp_path / "a/s.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["name"] for row in rows] == [f"'{name}" for name in names[:3]] + names[3:]
    assert [json.loads(row["nodes"]) for row in rows] == [[name] for name in names]
    assert (rows[0]["op_name"], rows[0]["median_us"]) == ("'+x", "9.0")
    assert (tmp_path / "p.html").read_text().startswith("<!doctype html>")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.json"], "cannot read absent.json: No such file or directory"),
        (["--html", "t.json", "u.json"], "--html would overwrite t.json"),
        (["t.json", "--csv=t.json/x.csv"], "cannot write t.json/x.csv"),
        (["t.json", "--model=t.json"], "t.json is not an ONNX model"),
        (["t.json", "--ceilings=fast"], "GFLOP/s and GB/s like 19500,1555"),
        (["t.json", "--ceilings=0,1"], "two rates above 0"),
    ],
)
def test_bad_input_gets_one_message_and_status_2(tmp_path, arguments, message):
    save_ort(tmp_path / "t.json", session_of([[("a", "Add", 1)]]))
    result = strobe_command(tmp_path, "report", *arguments)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr
