"""Runs of different shapes and models: each figure is taken within a workload, then weighted."""

import runpy
from collections import Counter

import numpy as np
import pytest

import onnxruntime_ep_strobe as strobe
from command import strobe_command
from decoders import Shape, decoder, random_weights
from harness import normal, on_strobe, parse, with_fallback
from places import ROOT
from synthetic import Program, model_run, node, save_ort, save_strobe, session_of, step, strobe_run
from tracing import MODEL, record, rows

approx = pytest.approx
CEILING = 100  # GFLOP/s.


def random_traffic(seed):
    """With the true microseconds and FLOPs of each step, for each model and shape."""
    random, program, truth = np.random.default_rng(seed), Program(), {}
    for model in "abc"[: random.integers(1, 4)]:
        for batch in random.choice(40, random.integers(1, 6), replace=False) + 1:
            present = [name for name in "pqrs" if name == "p" or random.random() < 0.8]
            us = random.integers(5, 500, len(present)) * batch
            flops = (us * 1000 * random.uniform(1, CEILING, len(present))).astype(int)
            figures = np.stack([us, flops], 1).tolist()
            truth[model, int(batch)] = dict(zip(present, figures, strict=True))
    counts = {key: int(random.integers(5, 30)) for key in truth}
    order = [(key, at) for key, count in counts.items() for at in range(count)]
    for place in random.permutation(len(order)):
        (model, batch), at = order[place]
        slow = 3 if at == 0 else 1  # One run of each is disturbed, which no median sees.
        steps = [
            (name, us * slow, {"flops": flops, "bytes": 1000})
            for name, (us, flops) in truth[model, batch].items()
        ]
        program.run(model, {"x": [batch, 4]}, steps, host=7)
        program.now += 11
    return program, truth, counts


@pytest.mark.parametrize("seed", range(20))
def test_rates_shares_and_sums_are_the_true_ones(tmp_path, seed):
    program, truth, counts = random_traffic(seed)
    report = strobe.report(program.save(tmp_path / "t.json"), warmup=0)
    runs, models = sum(counts.values()), [each.model for each in report.sessions]
    time, work = Counter(), Counter()
    for (model, batch), steps in truth.items():
        for name, (us, flops) in steps.items():
            time[model, name] += us * counts[model, batch] / runs
            work[model] += flops * counts[model, batch] / runs

    assert {(models[s.session], s.chief): s.per_run_us for s in report.steps} == approx(dict(time))
    assert [s.share for s in report.steps] == approx(
        [s.per_run_us / time.total() for s in report.steps]
    )
    assert report.typical_ms * 1000 == approx(time.total() + 7)
    assert sum(report.split_ms.values()) == approx(report.latency_ms["median"])
    assert report.split_ms["host"] / report.latency_ms["median"] == approx(7 / (time.total() + 7))
    assert {models[g.session]: g.flops for g in report.groups["operator"]} == approx(
        dict(work), rel=1e-3
    )
    assert report.ceilings.gflops <= CEILING
    rates = [s.flops / s.median_us for s in report.steps]
    rates += [g.flops / g.per_run_us for groups in report.groups.values() for g in groups]
    assert max(rates) / 1000 <= report.ceilings.gflops * 1.0001

    found = {(models[w.session], w.inputs["x"][0]): w for w in report.workloads}
    assert {key: each.runs for key, each in found.items()} == counts
    for key, each in found.items():
        us = sum(us for us, _ in truth[key].values()) + 7
        assert (each.latency_ms["median"], each.items_per_s) == approx(
            (us / 1000, key[1] * 1e6 / us)
        )
    lengths = [event["dur"] for event in program.events if event.get("cat") == "Run"]
    assert report.latency_ms["p99"] * 1000 == approx(np.percentile(lengths, 99))
    assert report.outside_share == approx(11 * runs / program.now)
    assert sum(each.share for each in report.sessions) + report.outside_share == approx(1)


def test_overlapping_runs_share_their_time(tmp_path):
    program = Program()
    program.run("a", {}, [("s", 60)])
    program.now = 20
    program.run("b", {}, [("s", 60)], tid=8)
    program.now = 100
    report = strobe.report(program.save(tmp_path / "t.json"))
    assert [each.share for each in report.sessions] + [report.outside_share] == approx(
        [0.4, 0.4, 0.2]
    )


def test_a_step_has_one_row_though_its_place_and_nodes_differ_between_plans(tmp_path):
    program = Program()
    for _ in range(3):
        program.run("m", {"x": [1, 4]}, [("a", 10), ("twice", 1), ("twice", 2)])
        fused = ("a", 50, {"nodes": ["a", "bias"]})
        program.run("m", {"x": [8, 4]}, [("extra", 4), fused, ("twice", 3), ("twice", 6)])
    steps = strobe.report(program.save(tmp_path / "t.json")).steps
    assert [(s.nodes, s.per_run_us, s.runs) for s in steps] == [
        (["a", "bias"], 30, 6),
        (["twice"], 4, 6),
        (["twice"], 2, 6),
        (["extra"], 2, 3),
    ]


def test_many_shapes_become_ranges_that_lose_no_run(tmp_path):
    program = Program()
    for length in range(10, 310):
        program.run("m", {"x": [2, length]}, [("s", length)])
    report = strobe.report(program.save(tmp_path / "t.json"))
    assert (len(report.workloads), sum(each.runs for each in report.workloads)) == (8, 300)
    first, last = report.workloads[0], report.workloads[-1]
    assert (first.name, first.range["from"], last.range["to"]) == (
        "x 2x10-15",
        {"x": (2, 10)},
        {"x": (2, 309)},
    )
    assert report.steps[0].per_run_us == approx(159.5)
    assert report.findings == []  # Sizes that differ are no unsteadiness.


def test_a_report_is_narrowed_by_number_shape_or_name(tmp_path):
    program = Program()
    for model, length, us in [("det.onnx", 8, 10), ("det.onnx", 80, 20), ("rec.onnx", 8, 40)] * 2:
        program.run(model, {"x": [1, length]}, [("s", us)])
    path = program.save(tmp_path / "t.json")

    def times(**choice):
        return sorted(each.median_us for each in strobe.report(path, **choice).steps)

    assert times(workload=1) == times(workload="2") == times(workload="[1, 80]") == [20]
    assert times(workload="1X8") == [10, 40]
    assert times(session="REC") == times(session=1, workload="1x8") == [40]
    assert "Only     x 1x80" in strobe_command(tmp_path, "report", "t.json", "--workload=2").stdout
    with pytest.raises(strobe.StrobeError, match=r"no workload '9'.* 1: x 1x8; 2: x 1x80"):
        times(workload="9")
    with pytest.raises(strobe.StrobeError, match=r"no timed run is of rec\.onnx and x 1x80"):
        times(session="rec", workload=1)


def test_older_traces_get_their_workloads_from_the_sizes_of_their_steps(tmp_path):
    ours, theirs = [], []
    for run, batch in enumerate([1, 1, 8] * 4, 2):
        sizes = {"flops": batch * 10**6, "bytes": batch * 100, "shape": f"{batch}x4"}
        ours += [
            strobe_run(run, 1000 * run, 10 * batch),
            step("s", ["s"], run, 1000 * run, 10 * batch, **sizes),
        ]
        theirs += [
            node("s", "Add", 1000 * run, 10 * batch, shape=(batch, 4)),
            model_run(1000 * run, 10 * batch),
        ]
    for path in save_strobe(tmp_path / "a.json", ours), save_ort(tmp_path / "b.json", theirs):
        report = strobe.report(path)
        assert [(each.inputs, each.runs) for each in report.workloads] == [
            ({"s": (1, 4)}, 8),
            ({"s": (8, 4)}, 4),
        ]
        assert report.steps[0].per_run_us == approx(100 / 3)


def test_older_traces_are_pooled_only_if_they_are_of_one_model(tmp_path):
    def ours(file, model):
        events = [strobe_run(5, 0, 10), step("conv Conv.3", ["Conv.3"], 5, 0, 10)]
        return save_strobe(tmp_path / file, events, model={"name": model})

    def theirs(file, *others):
        return save_ort(
            tmp_path / file, session_of([[(n, "Conv", 10) for n in ("Conv.3", *others)]] * 2)
        )

    for paths in (
        [ours("a.json", "det"), ours("b.json", "rec"), ours("c.json", "det")],
        [theirs("d.json", "x"), theirs("e.json", "y", "z"), theirs("f.json", "x")],
    ):
        steps = strobe.report(*paths).steps
        assert sorted((s.session, s.runs) for s in steps if s.nodes == ["Conv.3"]) == [
            (0, 2),
            (1, 1),
        ]


def test_models_of_one_name_are_told_apart_by_their_weights(tmp_path):
    sessions = []
    for folder, seed in (("en", 0), ("zh", 1), ("en", 0)):
        (tmp_path / folder).mkdir(exist_ok=True)
        model = parse("(float[n, 64] x) => (y) { y = MatMul(x, w) }", w=normal(64, 8, seed=seed))
        (tmp_path / folder / "model.onnx").write_bytes(model.SerializeToString())
        sessions.append(on_strobe(tmp_path / folder / "model.onnx"))
    with strobe.profile(sessions) as recording:
        for session in sessions:
            session.run(None, rows(2))
    report = recording.summary()
    assert [(each.model, each.runs) for each in report.sessions] == [
        ("en/model.onnx", 2),
        ("zh/model.onnx", 1),
    ]
    assert sorted(each.session for each in report.steps) == [0, 1]


@pytest.mark.both_devices
def test_each_run_has_its_session_and_shapes_and_the_header_its_threads():
    trace = record(on_strobe(MODEL), rows(1), rows(5), rows(7), rows(0))
    runs = [each["args"] for each in trace.of("Run")]
    assert [each["inputs"] for each in runs] == [{"x": [n, 64]} for n in (1, 5, 7, 0)]
    assert {each["session"] for each in runs} == {trace.header["session"]}
    assert (trace.header["threads"], trace.header["options"]["fusion"]) == (2, "1")


@pytest.mark.both_devices
def test_an_input_that_only_a_declined_node_reads_has_a_stand_in():
    model = parse(
        """(float[n] x, float[3] fixed) => (y, z) {
        a = ai.onnx.ml.Binarizer(x) y = Neg(a) z = ai.onnx.ml.Binarizer(fixed) }"""
    )
    (run,) = record(with_fallback(model), {"x": normal(5), "fixed": normal(3)}).of("Run")
    assert run["args"]["inputs"] == {"fixed": [3], "a": [5]}


def test_a_decoders_figures(tmp_path):
    program = Program()

    def run(new, earlier, us):
        inputs = {"input_ids": [2, new], "past_key_values.0.key": [2, 3, earlier, 8]}
        program.run("m", inputs, [("s", us)])

    for _ in range(3):  # The prompt comes in two pieces.
        run(16, 0, 4000)
        run(4, 16, 1000)
        for earlier in range(20, 30):
            run(1, earlier, 500)
    report = strobe.report(program.save(tmp_path / "t.json"))
    assert [(each.phase, each.runs) for each in report.workloads] == [
        ("prefill", 3),
        ("prefill", 3),
        ("decode", 30),
    ]
    expected = {"first_token_ms": 5, "prompt_tokens_per_s": 8000, "tokens_per_s": 4000}
    assert report.sessions[0].generation == approx(expected)
    assert "5.00 ms to the first token" in str(report)


@pytest.mark.parametrize("capacity", [None, 2000])
def test_a_real_decoders_prompt_is_apart_from_its_tokens(capacity):
    example = runpy.run_path(str(ROOT / "examples" / "generate.py"))
    shape = Shape(layers=1, width=32, heads=2, kv_heads=1, vocabulary=50)
    session = on_strobe(decoder(shape, random_weights(shape)))
    with strobe.profile(session) as recording:
        list(example["greedy"](example["Decoder"](session, capacity), [1, 2, 3, 4, 5], 4))
    report = recording.summary()
    assert Counter(w.phase for w in report.workloads for _ in range(w.runs)) == {
        "prefill": 1,
        "decode": 3,
    }
    assert report.workloads[0].timed_runs == 1  # Though it is the session's first.
    assert min(report.sessions[0].generation.values()) > 0
    # The room in a cache is not read.
    assert max(step.bytes for step in recording.summary(workload="decode").steps) < 20_000
