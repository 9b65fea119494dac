"""`strobe profile` as a user runs it."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxruntime_ep_strobe as strobe
from command import profile_json, strobe_command
from harness import ints, normal, parse

LOOKUP = parse(
    """(int64[batch, length] ids, float[batch, length, 8] x) => (y) {
        words = Gather(table, ids) y = Add(words, x)
    }""",
    table=normal(10, 8),
)


@pytest.fixture
def folder(tmp_path):
    onnx.save(LOOKUP, tmp_path / "m.onnx")
    return tmp_path


def test_the_demo_prints_a_ranked_table_and_saves_its_trace(tmp_path):
    result = strobe_command(tmp_path, "profile", "--runs=3")
    assert result.returncode == 0, result.stderr
    assert re.search(r"Share +Time us +Spread +GFLOP/s +GB/s +Operators +Nodes", result.stdout)
    times = [float(t) for t in re.findall(r"^ *\d+ +[\d.]+% +([\d.]+) ", result.stdout, re.M)]
    assert len(times) == 20
    assert times == sorted(times, reverse=True)
    assert "/layer.0/mlp/up/MatMul, /layer.0/mlp/up/Add" in result.stdout
    assert re.search(r"Profiled [\d.]+ ms median, an overhead of [+-]", result.stdout)
    assert "timed by the host's clock" in result.stdout
    assert "0 dropped, 0 untimed, 0 unattributed" in result.stdout
    assert re.search(r"Ceilings [\d.]+ GFLOP/s and [\d.]+ GB/s, measured", result.stdout)
    events = json.loads((tmp_path / "strobe-out/demo-1.json").read_text())["traceEvents"]
    steps = int(re.search(r"Steps +(\d+),", result.stdout)[1])
    assert sum(event.get("cat") == "Kernel" for event in events) == steps * (5 + 3)


def test_json(folder):
    report = profile_json(folder, "m.onnx", "--dim", "length=5", "--device=cpu", "--out=a/b")
    assert report["runs"] == 4
    assert 0 < report["latency_ms"]["median"] <= report["latency_ms"]["p95"]
    assert report["inputs"] == {"ids": [1, 5], "x": [1, 5, 8]}
    (step,) = report["steps"]
    assert (step["nodes"], step["flops"], step["share"]) == (["words", "y"], 40, 1)
    assert step["bytes"] == 5 * 8 + 3 * 40 * 4
    assert step["median_us"] > 0
    assert report["unattributed_share"] == 0
    assert report["warnings"] == [
        "batch dimension 'batch' of input 'ids' is taken as 1; set it with --dim batch=N"
    ]
    assert Path(report["trace"]) == folder / "a/b/m-1.json"
    assert (report["warmup"], report["timed_runs"], report["dropped_steps"]) == (1, 3, 0)
    latency = report["latency_ms"]
    assert report["overhead"] == pytest.approx(latency["profiled_median"] / latency["median"] - 1)

    again = json.loads(json.dumps(strobe.report(report["trace"]).to_dict()))
    for key in again.keys() - {"latency_ms", "warnings", "traces"}:
        assert again[key] == report[key], key


def test_one_inputs_size_settles_the_others_and_no_trace_is_overwritten(folder):
    np.savez(folder / "in.npz", ids=ints([1, 2, 3], [4, 5, 6]))
    first = profile_json(folder, "m.onnx", "--inputs=in.npz")
    second = profile_json(folder, "m.onnx", "--shape=x=2x3x8")
    assert first["inputs"] == second["inputs"] == {"ids": [2, 3], "x": [2, 3, 8]}
    assert sorted(path.name for path in (folder / "strobe-out").iterdir()) == [
        "m-1.json",
        "m-2.json",
    ]


def test_declined_nodes_with_awkward_names_are_ranked_too(tmp_path):
    model = parse("(float[4] x) => (y) { a = Exp(x) y = ai.onnx.ml.Binarizer(a) }")
    names = ['[bold]"a"\\q\x1b[2J', 'line\n"é"\\q']
    for node, name in zip(model.graph.node, names, strict=True):
        node.name = name
    onnx.save(model, tmp_path / "m.onnx")
    report = profile_json(tmp_path, "m.onnx")
    assert {step["nodes"][0]: step["provider"] for step in report["steps"]} == {
        names[0]: "StrobeCpuExecutionProvider",
        names[1]: "CPUExecutionProvider",
    }
    assert "the operator ai.onnx.ml.Binarizer is not supported" in report["warnings"][-1]
    assert json.loads(Path(report["trace"]).read_text())

    table = strobe_command(
        tmp_path, "profile", "m.onnx", "--runs=1", PYTHONIOENCODING="ascii"
    ).stdout
    assert '[bold]"a"\\q\\x1b[2J' in table
    assert "(on CPUExecutionProvider)" in table


def test_time_in_a_nameless_call_is_put_down_to_its_function(tmp_path):
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["": 21, "own": 1]>
        m (float[4] x) => (float[4] y) { y = own.Twice(x) }
        <domain: "own", opset_import: ["": 21]> Twice (a) => (b) { b = Add(a, a) }"""
    )
    onnx.save(model, tmp_path / "m.onnx")
    report = profile_json(tmp_path, "m.onnx")
    assert [step["nodes"] for step in report["steps"]] == [["Twice_0/Add_1"]]
    assert report["unattributed_share"] == 0


SIZED = ["m.onnx", "--dim=length=3"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.onnx"], "cannot read absent.onnx: No such file or directory"),
        (["."], "cannot read .: Is a directory"),
        (["cut.onnx"], "cut.onnx is not an ONNX model, or is truncated"),
        (["text.onnx"], "text.onnx is not an ONNX model"),
        (["empty.onnx"], "empty.onnx is not an ONNX model"),
        (["hf://owner"], "write hf://owner/repo/path/to/file.onnx"),
        (["m.onnx"], "dimension 'length' of input 'ids' has no size; set it with --dim length=N"),
        (["unnamed.onnx"], "axis 1 of input 'x' has no size; set it with --shape x=3xN"),
        (["strings.onnx"], "input 'x' has the type tensor(string)"),
        (["m.onnx", "--dim=lenght=3"], "no dimension 'lenght'; its named dimensions are batch, "),
        (["m.onnx", "--dim=length=-3"], "write it like --dim sequence_length=128"),
        ([*SIZED, "--dim=length=4"], "--dim gives 'length' two values"),
        (["m.onnx", f"--dim=length={10**15}"], "does not fit in memory"),
        (["m.onnx", "--shape=z=1x3"], "no input 'z'; its inputs are ids, x"),
        (
            ["m.onnx", "--shape=x=1x3x9"],
            "'x' must have the shape batch x length x 8, not 1 x 3 x 9",
        ),
        (["m.onnx", "--shape=x=1,024"], "write it like --shape input=1x3x224x224"),
        (["m.onnx", "--shape=1,3"], "--shape names no input, and the model's inputs are ids, x"),
        (["m.onnx", "--inputs=floats.npz"], "'ids' must be int64, but the file has float64"),
        (["m.onnx", "--inputs=range.npz"], "node 'words' (Gather): index 10 is out of range"),
        (["m.onnx", "--inputs=text.onnx"], "text.onnx is not an .npz file"),
        (["m.onnx", "--inputs=absent.npz"], "cannot read absent.npz"),
        ([*SIZED, "--option=use_tf23=0"], "unknown option 'use_tf23'; the options are"),
        ([*SIZED, "--frobnicate"], "No such option"),
        ([*SIZED, "--runs=0"], "--runs"),
        ([*SIZED, "--device=cuda"], "device 'cuda' is not available"),
        ([*SIZED, "--provider=Odd"], "no provider 'Odd'; choose from "),
        (
            [*SIZED, "--provider=CPUExecutionProvider", "--device=cpu"],
            "leave it out with --provider",
        ),
        ([*SIZED, "--out=m.onnx/traces"], "cannot write to m.onnx/traces: Not a directory"),
        (["unnamed.onnx", "--strict"], "'y' (the operator ai.onnx.ml.Binarizer is not supported; "),
    ],
)
def test_bad_input_gets_one_message_and_status_2(folder, arguments, message):
    (folder / "cut.onnx").write_bytes(LOOKUP.SerializeToString()[:200])
    (folder / "text.onnx").write_text("not a model\n")
    (folder / "empty.onnx").touch()
    onnx.save(
        parse("(float[3, ?] x) => (y) { y = ai.onnx.ml.Binarizer(x) }"), folder / "unnamed.onnx"
    )
    onnx.save(parse("(string[3] x) => (y) { y = Identity(x) }"), folder / "strings.onnx")
    np.savez(folder / "floats.npz", ids=np.ones((1, 3)))
    np.savez(folder / "range.npz", ids=ints([1, 10]))
    result = strobe_command(folder, "profile", "--json", *arguments)
    assert (result.returncode, result.stdout) == (2, "")
    (line,) = result.stderr.splitlines()
    assert line.startswith("strobe: error: ")
    assert message in line
    assert not list(folder.glob("strobe-out/*"))
